// Package decode turns a model's scores into sequences, and counts their errors.
//
// [CTC] reads the log-probabilities that a model has returned. [Search] is part of a
// model: it runs an attention decoder, or any that is fed its own output, on the device.
package decode

import (
	"fmt"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// CTC decodes a model that was trained with ops.CTC. Its methods take what that op does:
// log-probabilities [steps, batch, classes], and each row's length, or nil for all steps.
type CTC struct {
	Blank int // the class that stands for no label
}

// Hypothesis is a sequence and its log-probability.
type Hypothesis struct {
	Labels []int32
	Score  float64
}

// Greedy returns the labels of each row: the likeliest class of each step, without
// repeats and then without blanks.
func (c CTC) Greedy(logProbs, lengths tensor.Tensor) ([][]int32, error) {
	rows, err := c.rows(logProbs, lengths)
	if err != nil {
		return nil, err
	}
	labels := make([][]int32, len(rows))
	for row, steps := range rows {
		previous := c.Blank
		for _, step := range steps {
			best := 0
			for class, score := range step {
				if score > step[best] {
					best = class
				}
			}
			if best != previous && best != c.Blank {
				labels[row] = append(labels[row], int32(best))
			}
			previous = best
		}
	}
	return labels, nil
}

// Beam returns up to width hypotheses for each row, the likeliest first. It adds up all
// alignments of a sequence, and keeps the width likeliest after each step.
func (c CTC) Beam(logProbs, lengths tensor.Tensor, width int) ([][]Hypothesis, error) {
	if err := checkWidth(width); err != nil {
		return nil, err
	}
	rows, err := c.rows(logProbs, lengths)
	if err != nil {
		return nil, err
	}
	hypotheses := make([][]Hypothesis, len(rows))
	for row, steps := range rows {
		search := newPrefixSearch(int32(c.Blank), width)
		for _, step := range steps {
			search.advance(step)
		}
		hypotheses[row] = search.hypotheses()
	}
	return hypotheses, nil
}

func checkWidth(width int) error {
	const maxWidth = 1 << 12
	if width < 1 || width > maxWidth {
		return fmt.Errorf("the beam's width is %d, want 1 to %d", width, maxWidth)
	}
	return nil
}

// rows returns the scores by row, step and class.
func (c CTC) rows(logProbs, lengths tensor.Tensor) ([][][]float32, error) {
	a, err := tensors.Array(logProbs)
	if err != nil {
		return nil, fmt.Errorf("the log-probabilities: %w", err)
	}
	if a.Rank() != 3 || !a.DType.IsFloat() {
		return nil, fmt.Errorf("the log-probabilities are %v, want floats [steps, batch, classes]", a.Type)
	}
	steps, batch, classes := a.Shape[0], a.Shape[1], a.Shape[2]
	if c.Blank < 0 || c.Blank >= classes {
		return nil, fmt.Errorf("the blank is %d, but there are %d classes", c.Blank, classes)
	}
	counts, err := countsOf(lengths, steps, batch)
	if err != nil {
		return nil, err
	}
	if a.DType != ir.Float32 {
		a = ir.ArrayOf(ir.TypeOf(ir.Float32, a.Shape...), a.Floats()...)
	}
	scores := ir.As[float32](a.Data)
	rows := make([][][]float32, batch)
	for row, count := range counts {
		for t := range count {
			step := scores[(t*batch+row)*classes:][:classes]
			if best := float64(slices.Max(step)); math.IsNaN(best) || math.IsInf(best, 0) {
				return nil, fmt.Errorf("the best log-probability of row %d at step %d is %v", row, t, best)
			}
			rows[row] = append(rows[row], step)
		}
	}
	return rows, nil
}

func countsOf(lengths tensor.Tensor, steps, batch int) ([]int, error) {
	counts := slices.Repeat([]int{steps}, batch)
	if lengths == nil {
		return counts, nil
	}
	a, err := tensors.Array(lengths)
	if err != nil {
		return nil, fmt.Errorf("the lengths: %w", err)
	}
	if !a.DType.IsInt() || !a.Shape.Equal(ir.Shape{batch}) {
		return nil, fmt.Errorf("the lengths are %v, want an integer for each of %d rows", a.Type, batch)
	}
	for row := range counts {
		counts[row] = int(a.Int(row))
		if counts[row] < 0 || counts[row] > steps {
			return nil, fmt.Errorf("row %d has length %d, but there are %d steps", row, counts[row], steps)
		}
	}
	return counts, nil
}
