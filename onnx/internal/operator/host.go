package operator

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

const onHost = "runs on the host"

var hostOperators = []Operator{
	op("NonZero", 9, 1, 1, func(*Node) Bound { return Bound{Host: nonZero} }).limited(onHost),
	op("Compress", 9, 2, 2, compress).limited(onHost),
	op("NonMaxSuppression", 10, 2, 5, nonMaxSuppression).limited(onHost),
	op("Unique", 11, 1, 1, unique).yields(4).limited(onHost),
}

func int64s(values []int, shape ...int) ir.Array {
	return ir.Array{Type: ir.TypeOf(ir.Int64, shape...), Data: ir.AsBytes(convert[int64](values))}
}

// float32s returns a's elements, which the caller must not change.
func float32s(a ir.Array) []float32 {
	if a.DType != ir.Float32 {
		a = ir.ArrayOf(ir.TypeOf(ir.Float32, a.Shape...), a.Floats()...)
	}
	return ir.As[float32](a.Data)
}

func placesOfNonZero(a ir.Array) []int {
	var places []int
	if a.DType == ir.Bool {
		places = make([]int, 0, len(a.Data)-bytes.Count(a.Data, []byte{0}))
		for i, set := range a.Data {
			if set != 0 {
				places = append(places, i)
			}
		}
		return places
	}
	for i := range a.Shape.Size() {
		if a.Float(i) != 0 {
			places = append(places, i)
		}
	}
	return places
}

func nonZero(in []ir.Array) []ir.Array {
	x, places := in[0], placesOfNonZero(in[0])
	out := ir.NewArray(ir.TypeOf(ir.Int64, x.Rank(), len(places)))
	coordinates := ir.As[int64](out.Data)
	for i, at := range places {
		for axis := x.Rank() - 1; axis > 0; axis-- {
			coordinates[axis*len(places)+i], at = int64(at%x.Shape[axis]), at/x.Shape[axis]
		}
		if x.Rank() > 0 {
			coordinates[i] = int64(at)
		}
	}
	return []ir.Array{out}
}

// optionalAxis reads an axis without which the input is flattened. The result
// returns the input as it is to be seen, and the axis in it.
func optionalAxis(n *Node) func(x ir.Array) (ir.Array, int) {
	if !n.has("axis") {
		return func(x ir.Array) (ir.Array, int) {
			return ir.Array{Type: ir.TypeOf(x.DType, x.Shape.Size()), Data: x.Data}, 0
		}
	}
	axis := n.int("axis", 0)
	return func(x ir.Array) (ir.Array, int) { return x, compose.Axis(axis, x.Rank()) }
}

// TakeRows returns the rows of x along an axis that lie at places.
func TakeRows(x ir.Array, axis int, places ...int) ir.Array {
	out := ir.NewArray(ir.TypeOf(x.DType, x.Shape.With(axis, len(places))...))
	run, dst := x.Shape[axis+1:].Size()*x.DType.Size(), out.Data
	for outer := range x.Shape[:axis].Size() {
		for _, at := range places {
			dst = dst[copy(dst, x.Data[(outer*x.Shape[axis]+at)*run:][:run]):]
		}
	}
	return out
}

func compress(n *Node) Bound {
	view := optionalAxis(n)
	return Bound{Host: func(in []ir.Array) []ir.Array {
		x, axis := view(in[0])
		places := placesOfNonZero(in[1])
		check(in[1].Rank() == 1, "the condition is %v, want rank 1", in[1].Type)
		check(len(places) == 0 || slices.Max(places) < x.Shape[axis], "the condition selects past the axis's %d elements", x.Shape[axis])
		return []ir.Array{TakeRows(x, axis, places...)}
	}}
}

func unique(n *Node) Bound {
	view, ascending := optionalAxis(n), n.flag("sorted", true)
	return Bound{Host: func(in []ir.Array) []ir.Array {
		x, axis := view(in[0])
		groups := equalRows(x, axis)
		if !ascending {
			slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
		}
		var firsts, counts []int
		inverse := make([]int, x.Shape[axis])
		for g, group := range groups {
			firsts, counts = append(firsts, group[0]), append(counts, len(group))
			for _, at := range group {
				inverse[at] = g
			}
		}
		return []ir.Array{TakeRows(x, axis, firsts...), int64s(firsts, len(groups)), int64s(inverse, len(inverse)), int64s(counts, len(groups))}
	}}
}

// equalRows groups the places along an axis by what lies there, least first.
func equalRows(x ir.Array, axis int) [][]int {
	rows, inner := x.Shape[axis], x.Shape[axis+1:].Size()
	compare := func(a, b int) int {
		for i := range x.Shape[:axis].Size() * inner {
			base := i/inner*rows*inner + i%inner
			p, q := base+a*inner, base+b*inner
			// Floats alone cannot tell large integers apart.
			if order := cmp.Or(cmp.Compare(x.Float(p), x.Float(q)), cmp.Compare(x.Int(p), x.Int(q))); order != 0 {
				return order
			}
		}
		return 0
	}
	order := ir.Axes(rows)
	slices.SortStableFunc(order, compare)
	var groups [][]int
	for i, at := range order {
		if i == 0 || compare(order[i-1], at) != 0 {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], at)
	}
	return groups
}
