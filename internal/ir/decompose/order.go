package decompose

import (
	"math"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// cumulate cuts the axis into about √n chunks. One loop runs along all chunks at once
// and another along their totals, which makes linear work in 2√n steps.
func cumulate(op ir.Cumulate, in []*ir.Value) []*ir.Value {
	x := in[0]
	outer, n, inner := x.Shape[0], x.Shape[1], x.Shape[2]
	size := max(int(math.Ceil(math.Sqrt(float64(n)))), 1)
	chunks := intmath.CeilDiv(n, size)
	neutral := x.Like(0)
	if op.Fn == ir.Mul {
		neutral = x.Like(1)
	}
	padded := compose.Pad(x, 1, 0, chunks*size-n, neutral)
	byPlace := padded.Reshape(outer, chunks, size, inner).Transpose(2, 1, 0, 3)

	inclusive := func(states, slices []*ir.Value) (next, outputs []*ir.Value) {
		next = values(op.Fn.Of(states[0], slices[0]))
		return next, next
	}
	exclusive := func(states, slices []*ir.Value) (next, outputs []*ir.Value) {
		return values(op.Fn.Of(states[0], slices[0])), states
	}
	totals, partial := compose.Scan(values(neutral.Broadcast(chunks, outer, inner)), values(byPlace), false, inclusive)
	_, earlier := compose.Scan(values(neutral.Broadcast(outer, inner)), totals, false, exclusive)
	y := op.Fn.Of(earlier[0], partial[0]).Transpose(2, 1, 0, 3)
	return values(y.Reshape(padded.Shape...).Slice(1, 0, n))
}

// argSort is a bitonic network, with a step for each of its stages.
func argSort(op ir.ArgSort, in []*ir.Value) []*ir.Value {
	x := in[0]
	n := x.Shape[1]
	places := compose.Positions(ir.Int64, x.Shape, 1)
	precedes := func(a, b *ir.Value) *ir.Value {
		if op.Descending {
			a, b = b, a
		}
		return ir.Or.Of(ir.Less.Of(a, b), ir.And.Of(isNaN(b), ir.Not.Of(isNaN(a))))
	}
	stage := func(states, slices []*ir.Value) (next, outputs []*ir.Value) {
		key, index := states[0], states[1]
		partner := ir.Xor.Of(places, slices[0])
		otherKey := gather(key, partner)
		otherIndex := gather(index, partner)
		winsTie := ir.And.Of(ir.Not.Of(precedes(key, otherKey)), ir.Less.Of(otherIndex, index))
		otherFirst := ir.Or.Of(precedes(otherKey, key), winsTie)
		// A partner past the end counts as the last of all, so it is in its place.
		swap := ir.And.Of(within(partner, n), ir.Equal.Of(otherFirst, ir.Less.Of(places, partner)))
		return values(ir.Select.Of(swap, otherKey, key), ir.Select.Of(swap, otherIndex, index)), nil
	}
	sorted, _ := compose.Scan(values(x, places.Broadcast(x.Shape...)), values(bitonicStages(n)), false, stage)
	return values(sorted[1].Slice(1, 0, op.Kept(n)))
}

// bitonicStages returns, for each stage, the bits in which the places of a compared
// pair differ. Each merge starts by mirroring, so that all pairs are ordered one way.
func bitonicStages(n int) *ir.Value {
	var masks []float64
	for run := 1; run < n; run *= 2 {
		masks = append(masks, float64(2*run-1))
		for distance := run / 2; distance > 0; distance /= 2 {
			masks = append(masks, float64(distance))
		}
	}
	return ir.Constant(ir.ArrayOf(ir.TypeOf(ir.Int64, len(masks)), masks...))
}

func pick(op ir.Pick, in []*ir.Value) []*ir.Value {
	last := in[0].Rank() - 1
	sources := op.Sources(len(in))
	y := compose.TakeAt(ir.Join(last, in[:sources]...), last, op.Columns)
	if op.Scaled {
		y = ir.Add.Of(ir.Mul.Of(y, in[sources]), in[sources+1])
	}
	if op.ReLU {
		y = ir.ReLU.Of(y)
	}
	return values(y)
}
