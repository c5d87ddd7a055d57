package padding

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the rules of the ops that rearrange or pick elements.

func (w *walker) reshape(n pair, x tensor) []tensor {
	room := n.padded.Out[0].Shape
	plain := w.apply(n, x.Value)
	if !x.varies() && !plain[0].varies() || room.Size() == 0 {
		return plain
	}
	if !slices.ContainsFunc(ir.Axes(x.Rank()), func(axis int) bool { return !x.isUniform(axis) }) {
		plain[0].uniform = math.MaxUint64
		return plain
	}
	flat := merged(x.axes)
	if axes, ok := flat.split(w.readAll(n.exact.Out[0].Shape), room); ok {
		return []tensor{{Value: plain[0].Value, axes: axes, zeroed: x.zeroed}}
	}
	n.require(room.Size() <= math.MaxInt32)
	vector := tensor{Value: x.Reshape(room.Size()), axes: []layout{flat}, counts: x.counts}
	plain[0].Value = w.moved(vector, 0, merged(plain[0].axes)).Reshape(room...)
	return plain
}

func (w *walker) stretch(n pair, x tensor) []tensor {
	out := w.apply(n, x.Value)
	added := out[0].Rank() - x.Rank()
	for axis := range out[0].axes {
		own := axis - added
		if own < 0 || x.isUniform(own) {
			out[0].uniform |= 1 << axis
		}
		if own >= 0 && x.Shape[own] != 1 {
			out[0].axes[axis] = x.axes[own]
		}
	}
	return out
}

func transposed(n pair, op ir.Transpose, x tensor) []tensor {
	out := n.laidOut(ir.Permute(x.axes, op.Perm), x.Value)
	out[0].zeroed = x.zeroed
	for axis, source := range op.Perm {
		if x.isUniform(source) {
			out[0].uniform |= 1 << axis
		}
	}
	return out
}

func (w *walker) slice(n pair, op ir.Slice, x tensor) []tensor {
	exact := n.exact.Op.(ir.Slice)
	start := w.read(exact.Start)
	step := w.read(exact.Step)
	from := x.axes[op.Axis]
	// A slice that takes most of an axis most likely grows with it.
	grows := from.varies() && 2*op.Count*op.Step > x.Shape[op.Axis]
	l := prefix(w.read(exact.Count), op.Count, grows)
	if op.Count == 0 || len(from) < 2 && start.is(op.Start) && step.is(op.Step) {
		out := n.laidOut(x.with(op.Axis, l), x.Value)
		out[0].zeroed = x.zeroed && !l.varies()
		return out
	}
	steps := ir.Mul.Of(positions(op.Count), w.fit.number(step))
	return []tensor{w.picked(x, op.Axis, ir.Add.Of(steps, w.fit.number(start)), l)}
}

func (w *walker) concat(n pair, op ir.Concat, parts []tensor) []tensor {
	axes := make([]layout, parts[0].Rank())
	for axis := range axes {
		if axis == op.Axis {
			continue
		}
		sides := make([]side, len(parts))
		for i := range parts {
			sides[i] = side{&parts[i], axis}
		}
		axes[axis] = w.align(sides...)
	}

	// Each position moves past the padding of the parts before its own.
	size := fixed(0)
	room := n.padded.Out[0].Shape[op.Axis]
	var position, place *ir.Value
	varies := false
	for i := range parts {
		parts[i] = w.prefixed(parts[i], op.Axis)
		part := parts[i]
		size = size.plus(part.size(op.Axis))
		varies = varies || part.axes[op.Axis].varies()
		if i == len(parts)-1 || !part.axes[op.Axis].varies() {
			continue
		}
		if position == nil {
			position = positions(room)
			place = position
		}
		gap := w.fit.number(fixed(part.Shape[op.Axis]).minus(part.size(op.Axis)))
		place = ir.Select.Of(ir.Less.Of(position, w.fit.number(size)), place, ir.Add.Of(place, gap))
	}
	axes[op.Axis] = prefix(size, room, varies)
	out := n.laidOut(axes, valuesOf(parts)...)
	if place != nil {
		out[0] = w.picked(out[0], op.Axis, place, axes[op.Axis])
	}
	return out
}

func (w *walker) gather(n pair, in []tensor) []tensor {
	data, indices := &in[0], &in[1]
	outer := w.align(side{data, 0}, side{indices, 0})
	inner := w.align(side{data, 2}, side{indices, 2})
	*data = w.prefixed(*data, 1)
	// An index past the real elements must yield zero.
	return n.laidOut([]layout{outer, indices.axes[1], inner}, w.masked(*data, 1), indices.Value)
}

func (w *walker) scatter(n pair, op ir.Scatter, in []tensor) []tensor {
	updates, indices, base := &in[0], &in[1], &in[2]
	outer := w.align(side{updates, 0}, side{indices, 0}, side{base, 0})
	inner := w.align(side{updates, 2}, side{indices, 2}, side{base, 2})
	w.align(side{updates, 1}, side{indices, 1})
	if base.Value != nil {
		*base = w.prefixed(*base, 1)
	}
	passedOver := ir.Int(indices.DType, -1)
	axes := []layout{outer, w.prefixOn(axisOf{n.padded.Out[0], 1}, n.exact.Op.(ir.Scatter).N, op.N), inner}
	return n.laidOut(axes, updates.Value, w.filled(*indices, passedOver, 1), base.Value)
}
