package padding

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// This file holds the rules of elementwise ops, reductions, products and losses.

func (w *walker) elementwise(n pair, in []tensor) []tensor {
	rank := n.padded.Out[0].Rank()
	axes := w.broadcast(in, rank)
	out := n.laidOut(axes, valuesOf(in)...)
	op, _ := n.padded.Op.(ir.Map)
	out[0].zeroed = op.Fn == ir.Cast && in[0].zeroed
	for axis := range rank {
		changes := slices.ContainsFunc(in, func(t tensor) bool {
			own := axis - rank + t.Rank()
			return own >= 0 && !t.isUniform(own)
		})
		if !changes {
			out[0].uniform |= 1 << axis
		}
	}
	return out
}

func (w *walker) reduced(op ir.Reduce, x tensor) tensor {
	var operand *ir.Value
	if op.Fn == ir.Add {
		operand = w.masked(x, op.Axes...)
	} else {
		operand = w.filled(x, ir.Apply(op.Fn.Identity(x.DType))[0], op.Axes...)
	}
	axes := slices.Clone(x.axes)
	for _, axis := range op.Axes {
		axes[axis] = nil
	}
	return tensor{Value: ir.Apply(op, operand)[0], axes: axes}
}

func (w *walker) normalize(n pair, op ir.Normalize, in []tensor) []tensor {
	axes := w.broadcast(in, in[0].Rank())
	x := in[0]
	count := fixed(1)
	varies := false
	kept := slices.Clone(axes)
	for _, axis := range op.Axes {
		count = count.times(x.size(axis))
		varies = varies || axes[axis].varies()
		kept[axis] = nil
	}
	var out []*ir.Value
	if varies {
		out = w.normalizeMasked(op, in, count)
	} else {
		out = n.padded.With(valuesOf(in)...)
	}
	return []tensor{{Value: out[0], axes: axes}, {Value: out[1], axes: kept}, {Value: out[2], axes: kept}}
}

// normalizeMasked takes its statistics from the count real elements alone.
func (w *walker) normalizeMasked(op ir.Normalize, in []tensor, count extent) []*ir.Value {
	x, scale, bias := in[0], in[1], in[2]
	wide := x.DType.Compute()
	divisor := w.fit.numberAs(wide, count)
	average := func(v *ir.Value) *ir.Value {
		sum := w.reduced(ir.Reduce{Fn: ir.Add, Axes: op.Axes}, tensor{Value: v, axes: x.axes})
		return ir.Div.Of(sum.Value, divisor)
	}
	y := x.Cast(wide)
	mean := average(y)
	y = ir.Sub.Of(y, mean)
	variance := average(compose.Square(y))
	y = ir.Mul.Of(y, compose.InverseDeviation(variance, op.Epsilon))
	if scale.Value != nil {
		y = ir.Mul.Of(y, scale.Cast(wide))
	}
	if bias.Value != nil {
		y = ir.Add.Of(y, bias.Cast(wide))
	}
	return []*ir.Value{y.Cast(x.DType), mean, variance}
}

func (w *walker) product(n pair, op ir.MatMul, in []tensor) []tensor {
	n.require(in[ir.BiasOperand].Value == nil && in[ir.ResidualOperand].Value == nil)
	a, b := &in[0], &in[1]
	batched := a.Rank() - 2
	rows, depthA := batched, batched+1
	if op.TransA {
		rows, depthA = depthA, rows
	}
	depthB, columns := batched, batched+1
	if op.TransB {
		depthB, columns = columns, depthB
	}
	var axes []layout
	if batched > 0 {
		axes = append(axes, w.align(side{a, 0}, side{b, 0}))
	}
	w.align(side{a, depthA}, side{b, depthB})
	axes = append(axes, a.axes[rows], b.axes[columns])
	// Both are masked, since zero times NaN is NaN.
	return n.laidOut(axes, w.masked(*a, depthA), w.masked(*b, depthB), nil, nil)
}

func (w *walker) crossEntropy(n pair, in []tensor) []tensor {
	rows := w.align(side{&in[0], 0}, side{&in[1], 0})
	logits := w.prefixed(in[0], 1)
	out := w.apply(n, w.filled(logits, logits.Like(math.Inf(-1)), 1), in[1].Value)
	for i := range out {
		out[i].axes[0] = rows
	}
	return out
}

// ctc relies on the op's own lengths, which have been checked against the exact extents.
func (w *walker) ctc(n pair, in []tensor) []tensor {
	for i := range in {
		in[i] = w.box(in[i])
	}
	logProbs := in[ir.CTCLogProbs]
	n.require(!logProbs.axes[2].varies())
	rows := func(operand int) *ir.Value { return w.masked(in[operand], 0) }
	out := w.apply(n, logProbs.Value, rows(ir.CTCTargets), rows(ir.CTCInputLengths), rows(ir.CTCTargetLengths))
	out[0].axes[0] = logProbs.axes[1]
	if len(out) > 1 {
		out[1].axes = logProbs.axes
	}
	return out
}
