package cpu

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// inRuns fills the first operand, a mask, with runs of up to so many equal flags. It puts a NaN
// into each other float operand, which only the selection of its place may yield.
func inRuns(longest int) func(*rand.Rand, []ir.Array) {
	return func(r *rand.Rand, in []ir.Array) {
		mask := in[0].Data
		for flag := byte(r.IntN(2)); len(mask) > 0; flag ^= 1 {
			run := min(1+r.IntN(longest), len(mask))
			for i := range run {
				mask[i] = flag
			}
			mask = mask[run:]
		}
		for _, a := range in[1:] {
			if a.DType.IsFloat() {
				a.SetFloat(r.IntN(a.Shape.Size()), math.NaN())
			}
		}
	}
}

// maskedLoop selects between a dense operand and one laid out at random. The result replaces
// the dense one, is stored apart or is reduced.
func maskedLoop(r *rand.Rand, d ir.DType, shape ir.Shape, maskStrides []int) conformance.Case {
	l := conformance.NewLoop(shape...)
	mask := l.Load(ir.Access{Operand: l.Operand(ir.Bool, shape.Size()).Operand, Strides: maskStrides})
	choices := []int{l.Input(d), l.Const(d, 1)}
	if r.IntN(2) == 0 {
		strides, size := permutedStrides(r, shape, 3)
		choices[1] = l.Load(ir.Access{Operand: l.Operand(d, size).Operand, Strides: strides})
	}
	first := r.IntN(2)
	selected := l.Apply(ir.Select, mask, choices[first], choices[1-first])
	const replaced, apart, reduced = 0, 1, 2
	ending := r.IntN(3)
	switch ending {
	case replaced, apart:
		l.StoreAs(d, selected)
	case reduced:
		l.Reduce(ir.Max, d, selected, 0, 1)
	}
	c := l.Case()
	c.Accuracy = conformance.Exact
	if ending == replaced {
		c.InPlace = map[int]int{0: 1}
	}
	return c
}

func TestMasksKeepAndDropRuns(t *testing.T) {
	s, r := conformance.New(openBest(t, 2)), rand.New(rand.NewPCG(5, 6))
	types := []ir.DType{ir.Float32, ir.Float32, ir.Float32, ir.BFloat16, ir.Float64, ir.Int32, ir.Uint8}
	for i := range 300 {
		width := []int{7, 48, 120, 300, 2500}[r.IntN(5)]
		shape := ir.Shape{1 + r.IntN(3), 1 + r.IntN(12000/width), width}
		masks := []struct {
			strides []int
			longest int
		}{
			{[]int{0, 1, 0}, 20},
			{[]int{1, shape[0], 0}, 2},
			{[]int{1, 0, 0}, 1},
			{[]int{0, width, 1}, 5000},
		}
		mask := masks[i%len(masks)]
		s.Check(t, maskedLoop(r, types[r.IntN(len(types))], shape, mask.strides).With(inRuns(mask.longest)).Named("%d", i))
	}
}
