package inspect

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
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
		l := Layer{Op: c.Name, Site: c.Site, Result: c.Results[0].Type, Parameters: c.Parameters, Operations: operations(c.Results)}
		if len(l.Parameters) > 0 || l.Operations > 0 {
			layers = append(layers, l)
		}
	}
	return layers, used, err
}

// operations counts two for each term of each product behind some values. A loop without a
// bound counts as one step, and a branch as its dearer side.
func operations(roots []*ir.Value) (total int64) {
	for _, n := range ir.Sorted(stepwise(roots)...) {
		switch op := n.Op.(type) {
		case ir.MatMul:
			batch, rows, columns, terms := op.Dims(n.In[0].Shape, n.In[1].Shape)
			total += 2 * int64(batch) * int64(rows) * int64(columns) * int64(terms)
		case ir.Conv:
			total += 2 * int64(n.Out[0].Shape.Size()) * int64(n.In[1].Shape[1:].Size())
		case ir.ConvDataGrad:
			total += 2 * int64(n.In[0].Shape.Size()) * int64(n.In[1].Shape[1:].Size())
		case ir.Scan:
			total += int64(op.Steps) * operations(op.Body.Out)
		case ir.Nested:
			var each []int64
			for _, body := range op.Bodies() {
				each = append(each, operations(body.Out))
			}
			total += slices.Max(each)
		}
	}
	return total
}
