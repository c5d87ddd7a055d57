// Package compose builds the ops that are not primitives out of those that are,
// for the public constructors and for ONNX alike. Fusion makes them fast, and
// their gradients come free.
//
// Axes may count from the end, as negative numbers. Mistakes are reported
// through [ir.Failf].
package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Axis returns axis counted from the front.
func Axis(axis, rank int) int {
	if axis < -rank || axis >= rank {
		ir.Failf("axis %d is out of range for rank %d", axis, rank)
	}
	return (axis + rank) % rank
}

// SortedAxes returns axes counted from the front, in ascending order.
func SortedAxes(axes []int, rank int) []int {
	out := make([]int, len(axes))
	for i, axis := range axes {
		if out[i] = Axis(axis, rank); slices.Contains(out[:i], out[i]) {
			ir.Failf("axis %d is given twice", axis)
		}
	}
	slices.Sort(out)
	return out
}

// Reshape gives x a shape in which one extent may be -1, for what is left.
func Reshape(x *ir.Value, shape ...int) *ir.Value {
	if free := slices.Index(shape, -1); free >= 0 {
		rest := ir.Shape(shape).With(free, 1)
		if rest.Check() != nil || rest.Size() == 0 || x.Shape.Size()%rest.Size() != 0 {
			ir.Failf("cannot reshape %v to %v", x.Shape, ir.Shape(shape))
		}
		shape = rest.With(free, x.Shape.Size()/rest.Size())
	}
	return x.Reshape(slices.Clone(shape)...)
}

// Squeeze drops axes of extent 1.
func Squeeze(x *ir.Value, axes ...int) *ir.Value {
	shape := slices.Clone(x.Shape)
	for _, axis := range slices.Backward(SortedAxes(axes, x.Rank())) {
		if shape[axis] != 1 {
			ir.Failf("cannot drop axis %d of %v: its extent is not 1", axis, x.Shape)
		}
		shape = slices.Delete(shape, axis, axis+1)
	}
	return x.Reshape(shape...)
}

// Unsqueeze adds axes of extent 1, at these places in the result.
func Unsqueeze(x *ir.Value, axes ...int) *ir.Value {
	shape := slices.Clone(x.Shape)
	for _, axis := range SortedAxes(axes, x.Rank()+len(axes)) {
		shape = slices.Insert(shape, axis, 1)
	}
	return x.Reshape(shape...)
}

// MoveAxis moves one axis and keeps the order of the others.
func MoveAxis(x *ir.Value, from, to int) *ir.Value {
	from, to = Axis(from, x.Rank()), Axis(to, x.Rank())
	return x.Transpose(slices.Insert(slices.Delete(ir.Axes(x.Rank()), from, from+1), to, from)...)
}

// Along reshapes a vector so that it lies along one axis of a tensor of rank.
func Along(vector *ir.Value, axis, rank int) *ir.Value {
	return vector.Reshape(ir.Shape(slices.Repeat([]int{1}, rank)).With(Axis(axis, rank), vector.Shape.Size())...)
}

// Positions returns 0, 1, … along one axis of shape, with extent 1 elsewhere.
func Positions(d ir.DType, shape ir.Shape, axis int) *ir.Value {
	return Along(ir.Apply(ir.Iota{DType: d, N: shape[Axis(axis, len(shape))]})[0], axis, len(shape))
}

// Flip reverses an axis.
func Flip(x *ir.Value, axis int) *ir.Value {
	axis = Axis(axis, x.Rank())
	n := x.Shape[axis]
	return ir.Apply(ir.Slice{Axis: axis, Start: n - 1, Count: n, Step: -1}, x)[0]
}

// Stack joins tensors of one shape along a new axis.
func Stack(axis int, parts ...*ir.Value) *ir.Value {
	if len(parts) == 0 {
		ir.Failf("there is nothing to stack")
	}
	raised := make([]*ir.Value, len(parts))
	for i, part := range parts {
		raised[i] = Unsqueeze(part, axis)
	}
	return ir.Join(Axis(axis, raised[0].Rank()), raised...)
}

// Join is [ir.Join] without the empty parts, and without a copy of just one.
func Join(axis int, parts ...*ir.Value) *ir.Value {
	all := ir.Join(axis, parts...)
	parts = slices.DeleteFunc(slices.Clone(parts), func(v *ir.Value) bool { return v.Shape[axis] == 0 })
	switch len(parts) {
	case 0:
		return all
	case 1:
		return parts[0]
	default:
		return ir.Join(axis, parts...)
	}
}

// Pad puts a scalar before and after x on one axis. A negative amount cuts.
func Pad(x *ir.Value, axis, before, after int, fill *ir.Value) *ir.Value {
	axis = Axis(axis, x.Rank())
	if before < 0 || after < 0 {
		x = x.Slice(axis, -min(before, 0), x.Shape[axis]+min(before, 0)+min(after, 0))
	}
	if before <= 0 && after <= 0 {
		return x
	}
	border := func(n int) *ir.Value { return fill.Broadcast(x.Shape.With(axis, max(n, 0))...) }
	return ir.Join(axis, border(before), x, border(after))
}

// Repeat repeats each element along an axis.
func Repeat(x *ir.Value, axis, times int) *ir.Value {
	axis = Axis(axis, x.Rank())
	raised := Unsqueeze(x, axis+1)
	return raised.Broadcast(raised.Shape.With(axis+1, times)...).Reshape(x.Shape.With(axis, x.Shape[axis]*times)...)
}

// around views x as [outer, n, inner] about an axis, as the indexing primitives
// want it.
func around(x *ir.Value, axis int) *ir.Value {
	return x.Reshape(x.Shape[:axis].Size(), x.Shape[axis], x.Shape[axis+1:].Size())
}
