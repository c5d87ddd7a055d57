package inspect

import (
	"cmp"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/decompose"
)

// Layer is an op of a model that uses parameters, or multiplies by weights.
type Layer struct {
	Op, Site   string
	Result     ir.Type // the first
	Parameters []nodes.Parameter
	// Operations counts the multiplications and additions in its products.
	Operations int64
}

// Layers returns those of a model on inputs of some types, in order, and the parameters that
// it uses.
func Layers(model nodes.Model, inputs []ir.Array) (layers []Layer, used []nodes.Parameter, err error) {
	var calls []nodes.Call
	err = ir.Try(func() {
		_, used = nodes.Trace(func(g *gorgonia.ExprGraph, inputs []*gorgonia.Node) []*gorgonia.Node {
			outputs := model(g, inputs)
			calls = nodes.Calls(outputs)
			return outputs
		}, typesOf(inputs))
	})
	for _, c := range calls {
		layers = append(layers, layersOf(c)...)
	}
	idle := func(l Layer) bool { return len(l.Parameters) == 0 && l.Operations == 0 }
	return slices.DeleteFunc(layers, idle), used, err
}

// layersOf returns a call as one layer or, if it is an imported model, as one for each node.
func layersOf(c nodes.Call) []Layer {
	var layers []Layer
	places := map[string]int{} // of each inner site among the layers
	origins := map[*ir.Node]nodes.Origin{}
	for _, n := range ir.Sorted(c.Results...) {
		if input, isInput := n.Op.(ir.Input); isInput {
			origins[n] = c.Operands[input.Index]
			continue
		}
		var o nodes.Origin
		for _, v := range n.In {
			if v != nil {
				o.Add(origins[v.Node])
			}
		}
		origins[n] = o
		if !o.Data {
			continue
		}
		origins[n] = nodes.Origin{Data: true}
		inner := ""
		if c.Site != "" && n.Site != c.Site {
			inner = n.Site
		}
		if _, known := places[inner]; !known {
			places[inner] = len(layers)
			layers = append(layers, Layer{Op: cmp.Or(inner, c.Name), Site: c.Site})
		}
		l := &layers[places[inner]]
		o.Add(nodes.Origin{Parameters: l.Parameters})
		l.Parameters = o.Parameters
		l.Operations += operationsOf(n)
		l.Result = n.Out[0].Type
	}
	if len(layers) == 1 {
		layers[0].Result = c.Results[0].Type
	}
	return layers
}

// operationsOf counts two for each term of each product in a node. A loop without a bound
// counts as one step, and a branch as its dearer side.
func operationsOf(n *ir.Node) int64 {
	switch op := n.Op.(type) {
	case ir.MatMul:
		batch, rows, columns, terms := op.Dims(n.In[0].Shape, n.In[1].Shape)
		return 2 * int64(batch) * int64(rows) * int64(columns) * int64(terms)
	case ir.Conv:
		return 2 * int64(n.Out[0].Shape.Size()) * int64(n.In[1].Shape[1:].Size())
	case ir.ConvDataGrad:
		return 2 * int64(n.In[0].Shape.Size()) * int64(n.In[1].Shape[1:].Size())
	case ir.RNN, ir.Attention:
		return operations(decompose.Form(op, ir.Placeholders(ir.Types(n.In))))
	case ir.Scan:
		return int64(op.Steps) * operations(op.Body.Out)
	case ir.Nested:
		var most int64
		for _, body := range op.Bodies() {
			most = max(most, operations(body.Out))
		}
		return most
	}
	return 0
}

func operations(roots []*ir.Value) (total int64) {
	for _, n := range ir.Sorted(roots...) {
		total += operationsOf(n)
	}
	return total
}
