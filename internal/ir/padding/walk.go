package padding

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// walker goes through an exact and a padded graph, or a body of each, side by side.
type walker struct {
	template *Template
	fit      *Fit
	varies   [][]bool
	// done is by pairs, since tracing merges equal nodes, which may be equal in one graph only.
	done map[pair][]tensor
}

// pair is a node of the exact graph with its like in the padded one.
type pair struct{ exact, padded *ir.Node }

func newWalker(t *Template, fit *Fit) *walker {
	return &walker{template: t, fit: fit, done: map[pair][]tensor{}}
}

func (w *walker) boxedRoots(exact, padded []*ir.Value) []*ir.Value {
	roots := w.values(exact, padded)
	for i, t := range roots {
		roots[i] = w.box(t)
	}
	return valuesOf(roots)
}

func (w *walker) values(exact, padded []*ir.Value) []tensor {
	if len(exact) != len(padded) {
		ir.Failf("an op has %d operands or results in one trace and %d in the other", len(exact), len(padded))
	}
	tensors := make([]tensor, len(exact))
	for i, e := range exact {
		p := padded[i]
		if e == nil && p == nil {
			continue
		}
		if e == nil || p == nil || e.Index != p.Index || e.DType != p.DType || e.Rank() != p.Rank() {
			ir.Failf("the traces differ in more than extents")
		}
		tensors[i] = w.node(pair{e.Node, p.Node})[e.Index]
	}
	return tensors
}

func (w *walker) node(n pair) []tensor {
	if out, known := w.done[n]; known {
		return out
	}
	if reflect.TypeOf(n.exact.Op) != reflect.TypeOf(n.padded.Op) || len(n.exact.Out) != len(n.padded.Out) {
		ir.Failf("%s: %v is %v at another size", n.exact.Site, n.exact, n.padded)
	}
	out := w.rule(n, w.values(n.exact.In, n.padded.In))
	for i, t := range out {
		n.check(i, t)
		ir.Stamp(n.padded.Site, t.Value)
	}
	w.done[n] = out
	return out
}

// check refuses a rule's result unless it has the extents of both traces.
func (n pair) check(result int, t tensor) {
	exact, padded := n.exact.Out[result], n.padded.Out[result]
	fits := t.Equal(padded.Type) && len(t.axes) == exact.Rank()
	for axis := 0; fits && axis < len(t.axes); axis++ {
		size, room := t.axes[axis].extents()
		fits = size == exact.Shape[axis] && room == padded.Shape[axis]
	}
	n.require(fits)
}

func (n pair) require(condition bool) {
	if !condition {
		ir.Failf("%s: %v cannot be padded to %v", n.exact.Site, n.exact, n.padded)
	}
}

func (n pair) requireSameOp() { n.require(reflect.DeepEqual(n.exact.Op, n.padded.Op)) }

// apply returns the results of the padded op, boxed.
func (n pair) apply(in ...*ir.Value) []tensor { return n.boxed(n.padded.With(in...)) }

func (n pair) boxed(results []*ir.Value) []tensor {
	out := make([]tensor, len(results))
	for i, v := range results {
		out[i] = boxed(v, n.exact.Out[i].Shape)
	}
	return out
}

// laidOut returns the padded op's one result with the given layouts.
func (n pair) laidOut(axes []layout, in ...*ir.Value) []tensor {
	return []tensor{{Value: n.padded.With(in...)[0], axes: axes}}
}

func valuesOf(tensors []tensor) []*ir.Value {
	values := make([]*ir.Value, len(tensors))
	for i, t := range tensors {
		values[i] = t.Value
	}
	return values
}

// rule returns the tensors that hold a node's results. It may change in.
func (w *walker) rule(n pair, in []tensor) []tensor {
	switch op := n.padded.Op.(type) {
	case ir.Input:
		return w.input(n, op)
	case ir.Scalar:
		return w.scalar(n, op)
	case ir.Variable:
		return w.variable(n)
	case ir.Iota:
		out := n.apply()
		out[0].counts = true
		return out
	case ir.Custom: // its gradient has been taken
		return in[op.Inputs:]
	case ir.Reshape:
		return w.reshape(n, in[0])
	case ir.Broadcast:
		return w.stretch(n, in[0])
	case ir.Slice:
		return w.slice(n, op, in[0])
	case ir.Scatter:
		return w.scatter(n, op, in)
	case ir.Nested:
		return w.nested(n, op, in)
	case ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad, ir.Pool, ir.PoolGrad:
		return w.window(n, in)
	}
	n.requireSameOp()
	if !slices.ContainsFunc(in, tensor.varies) {
		return n.apply(valuesOf(in)...)
	}
	return w.sameOp(n, in)
}

// sameOp is the rule of an op whose attributes hold no extent, on operands that vary.
func (w *walker) sameOp(n pair, in []tensor) []tensor {
	switch op := n.padded.Op.(type) {
	case ir.Identity:
		in[0].Value = n.padded.With(in[0].Value)[0]
		return in
	case ir.Transpose:
		return transposed(n, op, in[0])
	case ir.Concat:
		return w.concat(n, op, in)
	case ir.Map, ir.Quantize, ir.Dequantize:
		return w.elementwise(n, in)
	case ir.Reduce:
		return []tensor{w.reduced(op, in[0])}
	case ir.Normalize:
		return w.normalize(n, op, in)
	case ir.MatMul:
		return w.product(n, op, in)
	case ir.Gather:
		return w.gather(n, in)
	case ir.Cumulate:
		x := w.prefixed(in[0], 1)
		return n.laidOut(x.axes, x.Value)
	case ir.ArgSort:
		n.require(!in[0].axes[1].varies())
		kept := n.padded.Out[0].Shape[1]
		return n.laidOut(in[0].with(1, prefix(kept, kept, false)), in[0].Value)
	case ir.CrossEntropy:
		return w.crossEntropy(n, in)
	case ir.CTC:
		return w.ctc(n, in)
	case ir.Attention:
		return w.attention(n, op, in)
	case ir.AttentionGrad:
		return w.attentionGradient(n, in)
	case ir.RNN:
		return w.recurrent(n, in, op.Train)
	case ir.Int8RNN:
		return w.recurrent(n, in, false)
	case ir.RNNGrad:
		return w.recurrentGradient(n, op, in)
	}
	n.require(false)
	return nil
}

func (w *walker) input(n pair, op ir.Input) []tensor {
	n.require(n.exact.Op.(ir.Input).Index == op.Index && op.Index < len(w.varies))
	out := n.apply()
	for axis, varies := range w.varies[op.Index] {
		out[0].axes[axis] = prefix(out[0].size(axis), op.Type.Shape[axis], varies)
	}
	out[0].zeroed = true
	return out
}

func (w *walker) scalar(n pair, op ir.Scalar) []tensor {
	exact := n.exact.Op.(ir.Scalar)
	if exact == op && !w.template.varying[n.padded] {
		return n.apply()
	}
	w.template.varying[n.padded] = true
	return []tensor{{Value: w.fit.argument(exact.Array())}}
}

// variable makes an argument of a table that the model computes from its shapes.
func (w *walker) variable(n pair) []tensor {
	if ir.StorageOf(n.exact) == ir.StorageOf(n.padded) {
		return n.apply()
	}
	n.require(ir.LiteralOf(n.exact) != nil && ir.LiteralOf(n.padded) != nil)
	exact, padded := ir.LiteralOf(n.exact).Array(), ir.LiteralOf(n.padded).Array()
	out := n.apply()
	if !exact.Equal(padded.Type) || !bytes.Equal(exact.Data, padded.Data) {
		table := ir.NewArray(padded.Type)
		Embed(table, exact)
		out[0].Value = w.fit.argument(table)
		out[0].zeroed = true
	}
	return out
}
