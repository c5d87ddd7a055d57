// Package kernelbench runs a task's candidates on made-up data, in memory of their
// own: to compare their results, to catch stray writes and to time them. The
// tuner and the devices' tests share it.
package kernelbench

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Operands returns the types of what a task reads from outside, at their places
// among its last call's operands. What the forward call hands to the gradient
// call is absent.
func Operands(task driver.Task) []ir.Type {
	types := slices.Clone(task[len(task)-1].In)
	for operand := range handovers(task) {
		types[operand] = ir.Type{}
	}
	return types
}

// handovers maps the gradient call's operands that the forward call makes to
// their places among its results.
func handovers(task driver.Task) map[int]int {
	if op, ok := task[len(task)-1].Op.(ir.Adjoint); ok {
		return op.Wiring().Saved
	}
	return nil
}

// Results returns the types of the results of all of a task's calls, in order.
func Results(task driver.Task) []ir.Type {
	var types []ir.Type
	for _, c := range task {
		types = append(types, c.Out...)
	}
	return types
}

// Span is an [ir.Span] that can be drawn from.
type Span ir.Span

// fresh is about how many elements of a tensor are drawn. The rest repeat them,
// which fills a large tensor at the speed of a copy.
const fresh = 1 << 16

// Fill draws a's elements from s.
func (s Span) Fill(rng *rand.Rand, a ir.Array) { repeat(a.Data, s.period(rng, a.Type).Data) }

// period returns the elements that a tensor repeats.
func (s Span) period(rng *rand.Rand, t ir.Type) ir.Array {
	// An odd period that differs between tensors lines up with no row or tile.
	length := min(t.Shape.Size(), fresh+2*rng.IntN(fresh/8)+1)
	a := ir.NewArray(ir.TypeOf(t.DType, length))
	for i := range length {
		if a.DType.IsFloat() {
			a.SetFloat(i, s.Low+(s.High-s.Low)*rng.Float64())
		} else {
			a.SetInt(i, int64(s.Low)+rng.Int64N(int64(s.High-s.Low)+1))
		}
	}
	return a
}

func repeat(dst, period []byte) {
	for len(dst) > 0 {
		dst = dst[copy(dst, period):]
	}
}

// Data returns valid random values for a task's [Operands], scaled so that its
// results are near 1 in size.
func Data(rng *rand.Rand, task driver.Task) []ir.Array {
	arrays := Periods(rng, task, 1)
	for i, t := range Operands(task) {
		arrays[i] = extended(arrays[i], t)
	}
	return arrays
}

func extended(period ir.Array, t ir.Type) ir.Array {
	if !t.Present() {
		return period
	}
	a := ir.NewArray(t)
	repeat(a.Data, period.Data)
	return a
}

// Periods is [Data] with every float multiplied by a factor, and with only the elements
// that each tensor repeats. That is enough for [Rig.Load], and spares a copy of the weights.
func Periods(rng *rand.Rand, task driver.Task, factor float64) []ir.Array {
	types := Operands(task)
	spans := spansOf(task[0], types)
	mender, mends := task[0].Op.(ir.Mender)
	arrays := make([]ir.Array, len(types))
	for i, t := range types {
		if !t.Present() {
			continue
		}
		if t.DType.IsFloat() {
			spans[i] = ir.Span{Low: spans[i].Low * factor, High: spans[i].High * factor}
		}
		arrays[i] = Span(spans[i]).period(rng, t)
		arrays[i].Type = t
		if mends && !t.DType.IsFloat() {
			arrays[i] = extended(arrays[i], t)
		}
	}
	if mends {
		mender.Mend(arrays, rng.IntN)
	}
	return arrays
}

func spansOf(call driver.Call, types []ir.Type) []ir.Span {
	spans := make([]ir.Span, len(types))
	for i, t := range types {
		spans[i] = usualSpan(t.DType)
	}
	if op, ok := call.Op.(ir.Bounded); ok {
		for _, b := range op.Bounds(call.In) {
			spans[b.Operand] = ir.Span{Low: float64(b.Min), High: float64(b.Max)}
		}
	}
	if op, ok := call.Op.(ir.Sampler); ok {
		op.FitSpans(call.In, spans)
	}
	return spans
}

func usualSpan(d ir.DType) ir.Span {
	switch {
	case d.IsFloat():
		return ir.Span{Low: -math.Sqrt(3), High: math.Sqrt(3)} // a variance of 1
	case d == ir.Bool:
		return ir.Span{Low: 0, High: 1}
	case d.IsUnsigned():
		return ir.Span{Low: 1, High: 100}
	default:
		return ir.Span{Low: -100, High: 100}
	}
}
