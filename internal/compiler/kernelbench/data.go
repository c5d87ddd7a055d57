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
	if len(task) == 1 {
		return nil
	}
	shared := len(task[0].In)
	return map[int]int{shared + ir.RNNGradOutput: 0, shared + ir.RNNGradReserve: len(task[0].Out) - 1}
}

// Results returns the types of the results of all of a task's calls, in order.
func Results(task driver.Task) []ir.Type {
	var types []ir.Type
	for _, c := range task {
		types = append(types, c.Out...)
	}
	return types
}

// Span is a range to draw elements from. For integers it includes both ends.
type Span struct{ Low, High float64 }

// unit has a variance of 1.
var unit = Span{-math.Sqrt(3), math.Sqrt(3)}

// over returns s, shrunk so that a sum of that many terms spreads as one did.
func (s Span) over(terms int) Span {
	root := math.Sqrt(float64(terms))
	return Span{s.Low / root, s.High / root}
}

// fresh is about how many elements of a tensor are drawn. The rest repeat them,
// which fills a large tensor at the speed of a copy.
const fresh = 1 << 16

// Fill draws a's elements from s.
func (s Span) Fill(rng *rand.Rand, a ir.Array) {
	// An odd period that differs between tensors lines up with no row or tile.
	period := min(a.Shape.Size(), fresh+2*rng.IntN(fresh/8)+1)
	for i := range period {
		if a.DType.IsFloat() {
			a.SetFloat(i, s.Low+(s.High-s.Low)*rng.Float64())
		} else {
			a.SetInt(i, int64(s.Low)+rng.Int64N(int64(s.High-s.Low)+1))
		}
	}
	for filled := period * a.DType.Size(); filled < len(a.Data); {
		filled += copy(a.Data[filled:], a.Data[:filled])
	}
}

// Data returns valid random values for a task's [Operands], scaled so that its
// results are near 1 in size.
func Data(rng *rand.Rand, task driver.Task) []ir.Array {
	types := Operands(task)
	spans := spansOf(task[0], types)
	arrays := make([]ir.Array, len(types))
	for i, t := range types {
		if t.Present() {
			arrays[i] = ir.NewArray(t)
			spans[i].Fill(rng, arrays[i])
		}
	}
	switch op := task[0].Op.(type) {
	case ir.RNN:
		if lengths := arrays[ir.RNNLengths]; lengths.Present() {
			lengths.SetInt(rng.IntN(lengths.Shape[0]), int64(types[ir.RNNInput].Shape[0]))
		}
	case ir.CTC:
		targets := arrays[ir.CTCTargets]
		for i := range targets.Shape.Size() {
			if targets.Int(i) == int64(op.Blank) {
				targets.SetInt(i, int64((op.Blank+1)%types[ir.CTCLogProbs].Shape[2]))
			}
		}
	}
	return arrays
}

func spansOf(call driver.Call, types []ir.Type) []Span {
	spans := make([]Span, len(types))
	for i, t := range types {
		switch {
		case t.DType.IsFloat():
			spans[i] = unit
		case t.DType == ir.Bool:
			spans[i] = Span{0, 1}
		case t.DType.IsUnsigned():
			spans[i] = Span{1, 100}
		default:
			spans[i] = Span{-100, 100}
		}
	}
	if op, ok := call.Op.(ir.Bounded); ok {
		for _, b := range op.Bounds(call.In) {
			spans[b.Operand] = Span{float64(b.Min), float64(b.Max)}
		}
	}
	fitSpans(call, spans)
	return spans
}

// fitSpans adjusts the spans of the operands that an op has a special use for.
func fitSpans(call driver.Call, spans []Span) {
	in := call.In
	switch op := call.Op.(type) {
	case ir.MatMul:
		_, _, _, k := op.Dims(in[0].Shape, in[1].Shape)
		spans[1] = unit.over(k)
	case ir.Conv:
		spans[1] = unit.over(in[1].Shape[1:].Size())
	case ir.ConvDataGrad:
		spans[1] = unit.over(in[1].Shape[0] / op.Groups * op.Taps())
	case ir.ConvFilterGrad:
		spans[1] = unit.over(in[1].Shape[:op.Rank+1].Size())
	case ir.PoolGrad:
		spans[1] = Span{0, float64(op.Taps() - 1)}
	case ir.Gather:
		spans[1] = Span{0, float64(in[0].Shape[1] - 1)}
	case ir.Scatter:
		spans[1] = Span{0, float64(op.N - 1)}
		fitFactors(op.Combine, in[0], &spans[0])
	case ir.Cumulate:
		fitFactors(op.Fn, in[0], &spans[0])
	case ir.CTC:
		center := -math.Log(float64(in[ir.CTCLogProbs].Shape[2]))
		spans[ir.CTCLogProbs] = Span{center - 1.5, min(center+1, 0)}
		spans[ir.CTCInputLengths].Low = math.Ceil(spans[ir.CTCInputLengths].High / 2)
	case ir.RNN:
		fitRNN(op.Recurrence, in, spans)
	}
}

// fitFactors keeps a product of floats along the middle axis near 1.
func fitFactors(fn ir.Fn, t ir.Type, span *Span) {
	if fn == ir.Mul && t.DType.IsFloat() {
		reach := 0.9 / math.Sqrt(float64(t.Shape[1]))
		*span = Span{1 - reach, 1 + reach}
	}
}

// fitRNN makes the recurrence contract, so that rounding errors fade with the
// steps instead of growing.
func fitRNN(r ir.Recurrence, in []ir.Type, spans []Span) {
	spans[ir.RNNLengths].Low = math.Ceil(spans[ir.RNNLengths].High / 2)
	spans[ir.RNNHidden], spans[ir.RNNCell] = Span{-1, 1}, Span{-1, 1}
	spans[ir.RNNRecurrentMask] = Span{0, 1.5}
	spans[ir.RNNKeepHidden], spans[ir.RNNKeepCell] = Span{0, 1}, Span{0, 1}
	for operand := ir.Weight(0).Operand(0); operand < r.Operands(); operand++ {
		spans[operand] = Span{-0.5, 0.5}
		if t := in[operand]; t.Rank() == 2 {
			spans[operand] = Span{-1.2, 1.2}.over(max(t.Shape[1], 2))
		}
	}
}
