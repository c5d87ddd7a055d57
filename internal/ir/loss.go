package ir

import (
	"errors"
	"fmt"
	"math"
)

// IgnoredLabel marks a row that takes no part in a cross-entropy, as in
// PyTorch.
const IgnoredLabel = -100

// CrossEntropy takes logits [rows, classes] and Int32 or Int64 labels [rows].
// It yields each row's loss and the log of its sum of exponentials, both in the
// logits' compute type. A row whose label is no class has loss 0.
type CrossEntropy struct{}

// Name implements [Op].
func (CrossEntropy) Name() string { return "CrossEntropy" }

// Bounds implements [Bounded].
func (CrossEntropy) Bounds(in []Type) []Bound {
	return []Bound{{Operand: 1, Max: int64(in[0].Shape[1] - 1), Ignored: true, What: "label"}}
}

// Infer implements [Op].
func (CrossEntropy) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 2, 2); err != nil {
		return nil, err
	}
	logits, labels := in[0], in[1]
	if err := first(expectFloat("the logits", logits, 2), expectIndex("the labels", labels, 1)); err != nil {
		return nil, err
	}
	if logits.Shape[0] != labels.Shape[0] || logits.Shape[1] == 0 {
		return nil, fmt.Errorf("%d labels for %d rows of %d classes", labels.Shape[0], logits.Shape[0], logits.Shape[1])
	}
	row := TypeOf(logits.DType.Compute(), logits.Shape[0])
	return []Type{row, row}, nil
}

// The operands of [CTC]. All but the first are Int32.
const (
	CTCLogProbs      = iota // [steps, batch, classes], Float32 or Float64
	CTCTargets              // [batch, longest]; what follows a target's end is not read
	CTCInputLengths         // [batch]
	CTCTargetLengths        // [batch]
)

// CTC yields each row's connectionist temporal classification loss, which is
// +Inf if no alignment exists. Under Gradient it also yields that loss's
// derivative by each log-probability, which is zero past a row's length and in
// a row whose loss is infinite.
type CTC struct {
	Blank    int
	Gradient bool
}

// Name implements [Op].
func (CTC) Name() string { return "CTC" }

// Saving implements [Saver].
func (op CTC) Saving(save bool) Op {
	op.Gradient = save
	return op
}

// Bounds implements [Bounded].
func (CTC) Bounds(in []Type) []Bound {
	s := in[CTCLogProbs].Shape
	return []Bound{
		{Operand: CTCTargets, Max: int64(s[2] - 1), What: "target"},
		{Operand: CTCInputLengths, Max: int64(s[0]), What: "input length"},
		{Operand: CTCTargetLengths, Max: int64(in[CTCTargets].Shape[1]), What: "target length"},
	}
}

// Infer implements [Op].
func (op CTC) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 4, 4); err != nil {
		return nil, err
	}
	logProbs, targets := in[CTCLogProbs], in[CTCTargets]
	if err := first(expectFloat("the log-probabilities", logProbs, 3), expectIndex("the targets", targets, 2)); err != nil {
		return nil, err
	}
	batch, classes := logProbs.Shape[1], logProbs.Shape[2]
	if op.Blank < 0 || op.Blank >= classes {
		return nil, fmt.Errorf("the blank, %d, is not one of %d classes", op.Blank, classes)
	}
	out := one(logProbs.DType, batch)
	if op.Gradient {
		out = append(out, logProbs)
	}
	return out, first(
		expect("the log-probabilities", logProbs, Type{logProbs.DType.Compute(), logProbs.Shape}),
		expect("the targets", targets, TypeOf(Int32, batch, targets.Shape[1])),
		expect("the input lengths", in[CTCInputLengths], TypeOf(Int32, batch)),
		expect("the target lengths", in[CTCTargetLengths], TypeOf(Int32, batch)))
}

// Narrowing implements [Narrower].
func (CrossEntropy) Narrowing([]Type, int) Narrowing { return Follows }

// Narrowing implements [Narrower].
func (CTC) Narrowing([]Type, int) Narrowing { return StaysWide }

// OnEmpty implements [Degenerate]: rows without targets still have a loss.
func (CTC) OnEmpty(in []Type) (Trivial, error) {
	if in[CTCLogProbs].Shape.Size() == 0 {
		return Trivial{}, errors.New("there are no time steps")
	}
	return Trivial{Runs: true}, nil
}

// FitSpans implements [Sampler].
func (CTC) FitSpans(in []Type, spans []Span) {
	even := -math.Log(float64(in[CTCLogProbs].Shape[2]))
	spans[CTCLogProbs] = Span{even - 1.5, min(even+1, 0)}
	spans[CTCInputLengths] = spans[CTCInputLengths].upperHalf()
}

// Mend implements [Mender]: no target is the blank.
func (op CTC) Mend(in []Array, _ func(int) int) {
	targets := in[CTCTargets]
	other := (op.Blank + 1) % in[CTCLogProbs].Shape[2]
	for i := range targets.Shape.Size() {
		if targets.Int(i) == int64(op.Blank) {
			targets.SetInt(i, int64(other))
		}
	}
}

func (CrossEntropy) kernel() {}
func (CTC) kernel()          {}
