package padding

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// walker goes through an exact and a padded graph, or a body of each, side by side.
type walker struct {
	*ledger
	template *Template
	fit      *Fit
	done     map[pair][]tensor
	masks    map[block]*ir.Value
}

func newWalker(t *Template, fit *Fit) *walker {
	return &walker{ledger: fit.ledger, template: t, fit: fit, done: map[pair][]tensor{}, masks: map[block]*ir.Value{}}
}

func (w *walker) boxedRoots(exact, padded []*ir.Value) []*ir.Value {
	roots := w.values(exact, padded)
	for i, t := range roots {
		roots[i] = w.box(t)
	}
	return valuesOf(roots)
}

func (w *walker) values(exact, padded []*ir.Value) []tensor {
	tensors := make([]tensor, len(exact))
	for i, v := range exact {
		if v != nil {
			tensors[i] = w.node(pair{v.Node, padded[i].Node})[v.Index]
		}
	}
	return tensors
}

func (w *walker) node(n pair) []tensor {
	out, known := w.done[n]
	switch {
	case known:
	case n.exact == n.padded:
		for _, v := range n.padded.Out {
			out = append(out, whole(v))
		}
	default:
		out = w.rule(n, w.values(n.exact.In, n.padded.In))
		for i, t := range out {
			w.check(n, i, t)
			ir.Stamp(n.padded.Site, t.Value)
		}
	}
	w.done[n] = out
	return out
}

// check refuses a rule's result unless it has the extents of both traces.
func (w *walker) check(n pair, result int, t tensor) {
	exact, padded := n.exact.Out[result], n.padded.Out[result]
	fits := t.Equal(padded.Type) && len(t.axes) == exact.Rank()
	for axis := 0; fits && axis < len(t.axes); axis++ {
		size, room := t.axes[axis].extents()
		fits = size.equals(w.read(exact.Shape[axis])) && room == padded.Shape[axis]
	}
	n.require(fits)
}

func (n pair) require(condition bool) {
	if !condition {
		ir.Failf("%s: %v cannot be padded to %v", n.exact.Site, n.exact, n.padded)
	}
}

// apply returns the results of the padded op, boxed.
func (w *walker) apply(n pair, in ...*ir.Value) []tensor { return w.boxed(n, n.padded.With(in...)) }

// boxed returns a pair's results as tensors whose real elements come first on each axis.
func (w *walker) boxed(n pair, results []*ir.Value) []tensor {
	out := make([]tensor, len(results))
	for i, v := range results {
		out[i] = tensor{Value: v, axes: make([]layout, v.Rank())}
		for axis, size := range n.exact.Out[i].Shape {
			out[i].axes[axis] = w.prefixOn(axisOf{n.padded.Out[i], axis}, size, v.Shape[axis])
		}
	}
	return out
}

// prefixOn returns the layout of an axis with its real elements first, which varies if it ever has.
func (w *walker) prefixOn(a axisOf, size, room int) layout {
	l := prefix(w.read(size), room, w.template.varyingAxes[a])
	if l.varies() {
		w.template.varyingAxes[a] = true
	}
	return l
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
		return w.scalar(n)
	case ir.Variable:
		return w.variable(n)
	case ir.Iota:
		out := w.apply(n)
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
	if !slices.ContainsFunc(in, tensor.varies) {
		return w.apply(n, valuesOf(in)...)
	}
	return w.sameOp(n, in)
}

// sameOp is the rule of an op whose attributes hold no extent, on operands that vary.
func (w *walker) sameOp(n pair, in []tensor) []tensor {
	switch op := n.padded.Op.(type) {
	case ir.Subroutine: // whose operands only seem to vary, or it would be another
		return w.apply(n, valuesOf(in)...)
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
		return n.laidOut(in[0].with(1, prefix(fixed(kept), kept, false)), in[0].Value)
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
	n.require(op.Index < len(w.fit.varies))
	out := w.apply(n)
	for axis, varies := range w.fit.varies[op.Index] {
		out[0].axes[axis] = prefix(out[0].size(axis), op.Type.Shape[axis], varies)
	}
	out[0].zeroed = true
	return out
}

func (w *walker) scalar(n pair) []tensor {
	if n.sameConstant() && !w.template.varying[n.padded] {
		w.fit.keep(n)
		return w.apply(n)
	}
	w.template.varying[n.padded] = true
	return []tensor{{Value: w.fit.constant(n)}}
}

// variable makes an argument of a table that the model computes from its shapes.
func (w *walker) variable(n pair) []tensor {
	out := w.apply(n)
	if n.sameConstant() {
		w.fit.keep(n)
		return out
	}
	n.require(ir.LiteralOf(n.exact) != nil && ir.LiteralOf(n.padded) != nil)
	out[0].Value = w.fit.constant(n)
	out[0].zeroed = true
	return out
}
