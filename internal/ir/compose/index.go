package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// In this file, what names an index in the error for one that is out of range;
// an empty name turns the check off.

// Indices returns integers in a type that the indexing primitives take.
func Indices(v *ir.Value) *ir.Value {
	switch {
	case !v.DType.IsInt():
		ir.Failf("indices must be integers, not %v", v.DType)
	case v.DType.Size() < 4 || v.DType == ir.Int32:
		return v.Cast(ir.Int32)
	}
	return v.Cast(ir.Int64)
}

// Narrow returns integers as Int32, as lengths are given to kernels.
func Narrow(v *ir.Value) *ir.Value { return Indices(v).Cast(ir.Int32) }

// Take picks slices of x along an axis, which the indices' axes replace.
func Take(x, indices *ir.Value, axis int, what string) *ir.Value {
	axis = Axis(axis, x.Rank())
	picked := ir.Apply(ir.Gather{What: what}, around(x, axis), Indices(indices).Reshape(1, indices.Shape.Size(), 1))[0]
	return picked.Reshape(slices.Concat(x.Shape[:axis], indices.Shape, x.Shape[axis+1:])...)
}

// TakeAt picks constant places along an axis. Evenly spaced ones make a view,
// which costs nothing.
func TakeAt(x *ir.Value, axis int, places []int) *ir.Value {
	if len(places) == 0 {
		return x.Slice(axis, 0, 0)
	}
	step := places[min(1, len(places)-1)] - places[0]
	for i, at := range places {
		if at != places[0]+i*step {
			return Take(x, indexVector(places), axis, "")
		}
	}
	if step == 0 {
		return x.Slice(axis, places[0], 1).Broadcast(x.Shape.With(axis, len(places))...)
	}
	return ir.Apply(ir.Slice{Axis: axis, Start: places[0], Count: len(places), Step: step}, x)[0]
}

func indexVector(places []int) *ir.Value {
	indices := ir.NewArray(ir.TypeOf(ir.Int64, len(places)))
	for i, at := range places {
		indices.SetInt(i, int64(at))
	}
	return ir.Constant(indices)
}

// TakeAlong picks elements of x along an axis. The indices have x's rank, and
// on its other axes they broadcast to it.
func TakeAlong(x, indices *ir.Value, axis int, what string) *ir.Value {
	axis = Axis(axis, x.Rank())
	if indices.Rank() != x.Rank() {
		ir.Failf("indices %v do not have the rank of %v", indices.Shape, x.Shape)
	}
	shape := x.Shape.With(axis, indices.Shape[axis])
	// The primitive itself broadcasts over everything before or after the axis.
	spread := slices.Clone(shape)
	if indices.Shape[:axis].Size() == 1 {
		copy(spread, indices.Shape[:axis])
	}
	if indices.Shape[axis+1:].Size() == 1 {
		copy(spread[axis+1:], indices.Shape[axis+1:])
	}
	where := around(Indices(indices).Broadcast(spread...), axis)
	return ir.Apply(ir.Gather{What: what}, around(x, axis), where)[0].Reshape(shape...)
}

// ArgSort returns the first count of the Int64 positions that order x along an
// axis.
func ArgSort(x *ir.Value, axis, count int, descending bool) *ir.Value {
	axis = Axis(axis, x.Rank())
	order := ir.Apply(ir.ArgSort{Descending: descending, Keep: count}, around(x, axis))[0]
	return order.Slice(1, 0, count).Reshape(x.Shape.With(axis, count)...)
}

// TopK returns the k largest or smallest elements along an axis, in order, and their
// Int64 positions.
func TopK(x *ir.Value, axis, k int, largest bool) (values, order *ir.Value) {
	axis = Axis(axis, x.Rank())
	check(0 <= k && k <= x.Shape[axis], "k is %d, but axis %d has %d elements", k, axis, x.Shape[axis])
	order = ArgSort(x, axis, k, largest)
	return TakeAlong(x, order, axis, ""), order
}

// OneHot adds a last axis of Bool, which is true at each index.
func OneHot(indices *ir.Value, classes int) *ir.Value {
	indices = Indices(indices)
	return ir.Equal.Of(Unsqueeze(indices, -1), Positions(indices.DType, ir.Shape{classes}, 0))
}

// Tap is one term of an interpolation.
type Tap struct {
	Index  int
	Weight float64
}

// Interpolate gives an axis a new extent: each element is the weighted sum that
// taps lists for it. Images are best given channels last.
func Interpolate(x *ir.Value, axis, extent int, taps func(position int) []Tap) *ir.Value {
	axis = Axis(axis, x.Rank())
	if err := x.Shape.With(axis, extent).Check(); err != nil {
		panic(err)
	}
	if extent > maxInterpolated {
		ir.Failf("an extent of %d is past the limit of %d for resizing", extent, maxInterpolated)
	}
	var indices, weights []ir.Array // one of each for every term
	times := max(extent/max(x.Shape[axis], 1), 1)
	copies, repeats := true, extent == times*x.Shape[axis]
	for position := range extent {
		terms := taps(position)
		copies = copies && len(terms) == 1 && terms[0].Weight == 1
		repeats = repeats && copies && terms[0].Index == position/times
		for i, tap := range terms {
			if i == len(indices) {
				indices = append(indices, ir.NewArray(ir.TypeOf(ir.Int32, extent)))
				weights = append(weights, ir.NewArray(ir.TypeOf(ir.Float64, extent)))
			}
			indices[i].SetInt(position, int64(tap.Index))
			weights[i].SetFloat(position, tap.Weight)
		}
	}
	switch {
	case len(indices) == 0:
		return ir.Zeros(ir.Type{DType: x.DType, Shape: x.Shape.With(axis, extent)})
	case repeats:
		return Repeat(x, axis, times)
	case copies:
		return Take(x, ir.Constant(indices[0]), axis, "")
	case !x.DType.IsFloat():
		ir.Failf("cannot interpolate %v; cast to floats", x.DType)
	}
	var sum *ir.Value
	for i := range indices {
		weight := ir.Constant(ir.ArrayOf(ir.TypeOf(x.DType, extent), weights[i].Floats()...))
		term := ir.Mul.Of(Take(x, ir.Constant(indices[i]), axis, ""), Along(weight, axis, x.Rank()))
		if i > 0 {
			term = ir.Add.Of(sum, term)
		}
		sum = term
	}
	return sum
}

// maxInterpolated bounds the tables that [Interpolate] makes on the host.
const maxInterpolated = 1 << 26
