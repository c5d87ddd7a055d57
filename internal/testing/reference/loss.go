package reference

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

func logSumExp(values ...float64) float64 {
	peak := slices.Max(values)
	if math.IsInf(peak, 0) {
		return peak
	}
	sum := 0.0
	for _, v := range values {
		sum += math.Exp(v - peak)
	}
	return peak + math.Log(sum)
}

func crossEntropy(logits, labels, loss, logSum ir.Array) {
	values, classes := logits.Floats(), logits.Shape[1]
	for i := range logits.Shape[0] {
		scores := row(values, i, classes)
		total := logSumExp(scores...)
		logSum.SetFloat(i, total)
		if label := labels.Int(i); 0 <= label && label < int64(classes) {
			loss.SetFloat(i, total-scores[label])
		}
	}
}

// clamped returns element i of a, brought into [0, limit].
func clamped(a ir.Array, i, limit int) int { return int(min(max(a.Int(i), 0), int64(limit))) }

func ctc(op ir.CTC, in, out []ir.Array) {
	shape, longest := in[ir.CTCLogProbs].Shape, in[ir.CTCTargets].Shape[1]
	batch, classes := shape[1], shape[2]
	logProbs, gradient := in[ir.CTCLogProbs].Floats(), make([]float64, shape.Size())
	parallel(batch, func(b int) {
		states := []int{op.Blank}
		for j := range clamped(in[ir.CTCTargetLengths], b, longest) {
			states = append(states, clamped(in[ir.CTCTargets], b*longest+j, classes-1), op.Blank)
		}
		var frames, gradients [][]float64
		for t := range clamped(in[ir.CTCInputLengths], b, shape[0]) {
			frames = append(frames, row(logProbs, t*batch+b, classes))
			gradients = append(gradients, row(gradient, t*batch+b, classes))
		}
		out[0].SetFloat(b, ctcRow(frames, states, gradients))
	})
	if op.Gradient {
		store(out[1], gradient)
	}
}

// ctcRow returns one row's loss and fills in its gradient. States is the target
// with a blank around each label.
func ctcRow(frames [][]float64, states []int, gradients [][]float64) float64 {
	steps, n := len(frames), len(states)
	before := arrivals(frames, states)
	total := before[steps][n-1]
	if math.IsInf(total, -1) {
		return -total
	}
	after := arrivals(reversed(frames), reversed(states))
	for t, frame := range frames {
		for s, class := range states {
			gradients[t][class] -= math.Exp(before[t][s] + frame[class] + after[steps-1-t][n-1-s] - total)
		}
	}
	return -total
}

// arrivals returns, at [t][s], the log-probability that the first t frames
// follow a path that may go on to state s.
func arrivals(frames [][]float64, states []int) [][]float64 {
	current := slices.Repeat([]float64{math.Inf(-1)}, len(states))
	copy(current, []float64{0, 0})
	table := [][]float64{current}
	for _, frame := range frames {
		next := make([]float64, len(states))
		for s, class := range states {
			ways := []float64{current[s] + frame[class]}
			if s > 0 {
				ways = append(ways, current[s-1]+frame[states[s-1]])
			}
			if s > 1 && class != states[s-2] {
				ways = append(ways, current[s-2]+frame[states[s-2]])
			}
			next[s] = logSumExp(ways...)
		}
		current, table = next, append(table, next)
	}
	return table
}

func reversed[T any](s []T) []T {
	s = slices.Clone(s)
	slices.Reverse(s)
	return s
}
