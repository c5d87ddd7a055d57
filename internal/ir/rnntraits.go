package ir

import (
	"errors"
	"math"
	"slices"
)

// This file tells the compiler and the tuner about the recurrent ops.

// Narrowing implements [Narrower].
func (RNN) Narrowing([]Type, int) Narrowing { return Narrows }

// Narrowing implements [Narrower].
func (RNNGrad) Narrowing([]Type, int) Narrowing { return Narrows }

// Narrowing implements [Narrower].
func (Int8RNN) Narrowing([]Type, int) Narrowing { return StaysWide }

// Saving implements [Saver].
func (op RNN) Saving(save bool) Op {
	op.Train = save
	return op
}

// Forward implements [Adjoint].
func (op RNNGrad) Forward() Saver { return RNN{Recurrence: op.Recurrence, Train: true} }

// Wiring implements [Adjoint].
func (op RNNGrad) Wiring() Wiring {
	shared := op.Operands()
	seeds := []int{shared + RNNGradDY, shared + RNNGradDHidden}
	if op.Cell == LSTM {
		seeds = append(seeds, shared+RNNGradDCell)
	}
	return Wiring{
		Shared: shared,
		Saved:  map[int]int{shared + RNNGradOutput: 0, shared + RNNGradReserve: len(seeds)},
		Seeds:  seeds,
	}
}

// Bounds implements [Bounded].
func (RNN) Bounds(in []Type) []Bound {
	if !in[RNNLengths].Present() {
		return nil
	}
	return []Bound{{Operand: RNNLengths, Max: int64(in[RNNInput].Shape[0]), What: "sequence length"}}
}

// Bounds implements [Bounded].
func (Int8RNN) Bounds(in []Type) []Bound { return RNN{}.Bounds(in) }

// OnEmpty implements [Degenerate]: without a step, the states stay as they are.
func (RNN) OnEmpty(in []Type) (Trivial, error) {
	return Trivial{Kept: map[int]int{1: RNNHidden, 2: RNNCell}}, requireNoSteps(in)
}

// OnEmpty implements [Degenerate].
func (Int8RNN) OnEmpty(in []Type) (Trivial, error) { return RNN{}.OnEmpty(in) }

// OnEmpty implements [Degenerate].
func (op RNNGrad) OnEmpty(in []Type) (Trivial, error) {
	kept := map[int]int{
		RNNHidden: op.Operands() + RNNGradDHidden,
		RNNCell:   op.Operands() + RNNGradDCell,
	}
	return Trivial{Kept: kept}, requireNoSteps(in)
}

func requireNoSteps(in []Type) error {
	if in[RNNInput].Shape[:2].Size() > 0 {
		return errors.New("the input has no features")
	}
	return nil
}

// Bucket implements [Bucketer].
func (op RNN) Bucket(in []Type) Kernel { return bucketRecurrent(op, in) }

// Bucket implements [Bucketer].
func (op RNNGrad) Bucket(in []Type) Kernel { return bucketRecurrent(op, in) }

// Bucket implements [Bucketer].
func (op Int8RNN) Bucket(in []Type) Kernel { return bucketRecurrent(op, in) }

func bucketRecurrent(op Kernel, in []Type) Kernel {
	roundLeading(in...) // the op itself holds the widths
	roundUp(in[RNNLengths].Shape)
	return op
}

// FitSpans implements [Sampler]. It makes the recurrence contract, so that rounding
// errors fade with the steps instead of growing.
func (op RNN) FitSpans(in []Type, spans []Span) {
	spans[RNNLengths] = spans[RNNLengths].upperHalf()
	spans[RNNHidden] = Span{-1, 1}
	spans[RNNCell] = Span{-1, 1}
	spans[RNNRecurrentMask] = Span{0, 1.5}
	spans[RNNKeepHidden] = Span{0, 1}
	spans[RNNKeepCell] = Span{0, 1}
	for operand := rnnWeights; operand < op.Operands(); operand++ {
		spans[operand] = Span{-0.5, 0.5}
		if t := in[operand]; t.Rank() == 2 {
			spans[operand] = Span{-1.2, 1.2}.over(max(t.Shape[1], 2))
		}
	}
}

// FitSpans implements [Sampler].
func (op Int8RNN) FitSpans(in []Type, spans []Span) {
	RNN{Recurrence: op.Recurrence}.FitSpans(in, spans)
	depth := 1
	for operand, t := range in {
		if t.DType == Int8 {
			spans[operand] = Span{-math.MaxInt8, math.MaxInt8}
			depth = max(depth, t.Shape[1])
		}
	}
	levels := math.MaxInt8 * math.Sqrt(float64(depth))
	spans[op.Operands()] = Span{levels, 2 * levels}
}

// Mend implements [Mender]: one row fills the batch's steps, as in a real batch.
func (RNN) Mend(in []Array, pick func(n int) int) {
	if lengths := in[RNNLengths]; lengths.Present() {
		lengths.SetInt(pick(lengths.Shape[0]), int64(in[RNNInput].Shape[0]))
	}
}

// Jumps implements [Jumper].
func (op RNN) Jumps() bool { return op.activatesWith(ActThresholdedReLU) }

// Jumps implements [Jumper]: a slope jumps at every corner.
func (op RNNGrad) Jumps() bool {
	clips := op.Clip > 0 || op.CellClip > 0
	return clips || op.activatesWith(ActThresholdedReLU, ActReLU, ActLeakyReLU, ActHardSigmoid, ActELU)
}

func (r Recurrence) activatesWith(kinds ...ActivationKind) bool {
	for _, direction := range r.Activations {
		for _, f := range direction {
			if slices.Contains(kinds, f.Kind) {
				return true
			}
		}
	}
	return false
}
