// Package view does the index arithmetic of shape ops, which lets them move no
// data.
package view

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// View locates the element at index p at Offset plus the sum of p[i]*Strides[i].
// It is never changed once shared.
type View struct {
	Offset  int
	Strides []int
}

// Dense returns the view of a row-major tensor.
func Dense(shape ir.Shape) View { return View{Strides: shape.Strides()} }

// InOrder returns the view of a tensor without gaps whose axes lie in memory in
// the given order, outermost first.
func InOrder(shape ir.Shape, order []int) View {
	return Dense(ir.Permute(shape, order)).Transpose(ir.Inverse(order))
}

// IsDense reports whether the elements follow one another in row-major order.
func (v View) IsDense(shape ir.Shape) bool {
	for axis, stride := range shape.Strides() {
		if shape[axis] > 1 && v.Strides[axis] != stride {
			return false
		}
	}
	return true
}

// Reach returns how many elements are told apart, which is fewer than the shape
// has where the view broadcasts.
func (v View) Reach(shape ir.Shape) int {
	n := 1
	for axis, stride := range v.Strides {
		if stride != 0 {
			n *= shape[axis]
		}
	}
	return n
}

// Order returns the axes from the widest stride to the narrowest.
func (v View) Order() []int {
	order := ir.Axes(len(v.Strides))
	width := func(axis int) int { return max(v.Strides[axis], -v.Strides[axis]) }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(width(b), width(a)) })
	return order
}

// Transpose follows [ir.Transpose].
func (v View) Transpose(perm []int) View { return View{v.Offset, ir.Permute(v.Strides, perm)} }

// Slice follows [ir.Slice].
func (v View) Slice(op ir.Slice) View {
	stride := v.Strides[op.Axis]
	return View{v.Offset + op.Start*stride, ir.Shape(v.Strides).With(op.Axis, stride*op.Step)}
}

// Broadcast follows [ir.Broadcast].
func (v View) Broadcast(from, to ir.Shape) View {
	strides := make([]int, len(to))
	for axis, extent := range from {
		if extent > 1 {
			strides[len(to)-len(from)+axis] = v.Strides[axis]
		}
	}
	return View{v.Offset, strides}
}

// Reshape follows [ir.Reshape] of a tensor that is not empty, unless that would
// merge axes that do not follow one another in memory.
func (v View) Reshape(from, to ir.Shape) (View, bool) {
	strides := make([]int, len(to))
	// The old axes taken so far leave a run of this many elements, a stride apart.
	old, run, stride := len(from)-1, 1, 0
	for axis, extent := range slices.Backward(to) {
		if extent == 1 {
			continue
		}
		for ; run%extent != 0; old-- {
			switch {
			case from[old] == 1:
			case run == 1:
				run, stride = from[old], v.Strides[old]
			case v.Strides[old] == run*stride:
				run *= from[old]
			default:
				return View{}, false
			}
		}
		strides[axis], run, stride = stride, run/extent, stride*extent
	}
	return View{v.Offset, strides}, true
}

// After follows any op that [ir.IsMovement] on a tensor of a shape, if it can.
func (v View) After(op ir.Op, from ir.Shape) (View, bool) {
	switch op := op.(type) {
	case ir.Transpose:
		return v.Transpose(op.Perm), true
	case ir.Slice:
		return v.Slice(op), true
	case ir.Broadcast:
		return v.Broadcast(from, op.Shape), true
	case ir.Reshape:
		return v.Reshape(from, op.Shape)
	}
	return View{}, false
}

// Copy returns the elements of data that v picks for t, in row-major order.
func (v View) Copy(t ir.Type, data []byte) ir.Array {
	out, size := ir.NewArray(t), t.DType.Size()
	if v.IsDense(t.Shape) {
		copy(out.Data, data[min(v.Offset*size, len(data)):])
		return out
	}
	index, at := make([]int, t.Rank()), v.Offset
	for element := range slices.Chunk(out.Data, size) {
		copy(element, data[at*size:])
		for axis := range slices.Backward(index) {
			index[axis]++
			if at += v.Strides[axis]; index[axis] < t.Shape[axis] {
				break
			}
			index[axis], at = 0, at-t.Shape[axis]*v.Strides[axis]
		}
	}
	return out
}

// Transposed returns a copy of a with its axes reordered.
func Transposed(a ir.Array, perm []int) ir.Array {
	return Dense(a.Shape).Transpose(perm).Copy(ir.Type{DType: a.DType, Shape: ir.Permute(a.Shape, perm)}, a.Data)
}
