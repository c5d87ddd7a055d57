package compose

import "github.com/volute-ml/volute/internal/ir"

// Corner returns the part of x that indices cover on every axis but one.
func Corner(x, indices *ir.Value, axis int) *ir.Value {
	check(indices.Rank() == x.Rank(), "the index is %v, want rank %d", indices.Type, x.Rank())
	for i, extent := range indices.Shape {
		if i != axis && extent != x.Shape[i] {
			x = x.Slice(i, 0, extent)
		}
	}
	return x
}

// Replaced returns x with the box that starts at origin replaced by patch.
func Replaced(x, patch *ir.Value, origin []int) *ir.Value {
	for axis, extent := range patch.Shape {
		if extent != x.Shape[axis] {
			start, end := origin[axis], origin[axis]+extent
			middle := Replaced(x.Slice(axis, start, extent), patch, origin)
			return Join(axis, x.Slice(axis, 0, start), middle, x.Slice(axis, end, x.Shape[axis]-end))
		}
	}
	return patch
}

// ScatterAlong is the reverse of [TakeAlong]: it returns x with each update combined
// into the element that its index names along an axis. Combine is as in [ir.Scatter].
// The indices have the updates' shape, and may cover just a [Corner] of x.
func ScatterAlong(x, indices, updates *ir.Value, axis int, combine ir.Fn) *ir.Value {
	axis = Axis(axis, x.Rank())
	check(updates.Shape.Equal(indices.Shape), "updates is %v, want shape %v", updates.Type, indices.Shape)
	base := Corner(x, indices, axis)
	scatter := ir.Scatter{N: x.Shape[axis], Combine: combine, What: "index"}
	patch := ir.Apply(scatter, around(updates, axis), around(Indices(indices), axis), around(base, axis))[0]
	return Replaced(x, patch.Reshape(base.Shape...), make([]int, x.Rank()))
}
