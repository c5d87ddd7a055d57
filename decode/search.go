package decode

import (
	"math"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/ops"
)

// Step is one step of a decoder. From each row's last token, as int32, and its states, it
// returns logits [rows, tokens] and the next states. The source is what it reads and does
// not change, such as an encoder's outputs and their mask.
//
// Every state and source has the rows as its first axis. A beam has more rows than the
// batch, so take whatever differs by row from the source, and not from around the function.
type Step func(tokens *gorgonia.Node, states, source []*gorgonia.Node) (logits *gorgonia.Node, next []*gorgonia.Node)

// Search feeds a decoder its own output, until all rows have ended.
type Search struct {
	Start    int // the token that the first step is given
	End      int // the token that ends a row
	MaxSteps int // where a row that has not ended is cut off
	// LengthPenalty ranks a beam's last hypotheses by their score over their steps to this
	// power. 0 favours short ones, and 1 ranks by the mean.
	LengthPenalty float64
}

// Result is one sequence for each row. data.Unpad makes slices of the first two.
type Result struct {
	Tokens  *gorgonia.Node // int32 [MaxSteps, batch], padded with End
	Lengths *gorgonia.Node // int32 [batch], without End
	Scores  *gorgonia.Node // float32 [batch], the log-probability, with that of End
}

// Greedy takes the likeliest token at each step.
func (s Search) Greedy(step Step, states, source []*gorgonia.Node) Result {
	return s.results("Greedy", 1, states, source, func(g *gorgonia.ExprGraph, batch int) []Result {
		const last, score, own = 0, 1, 2 // the places of the scan's states
		start := []*gorgonia.Node{integers(g, s.Start, batch), ops.Cast(integers(g, 0, batch), tensor.Float32)}
		scan := ops.ScanWith(func(states, _ []*gorgonia.Node) (_, _ []*gorgonia.Node) {
			logProbs, next := s.logProbs(step, states[last], states[own:], source)
			token := ops.Cast(ops.ArgMax(logProbs, 1), tensor.Int32)
			total := ops.Add(states[score], ops.Max(logProbs, 1))
			return append([]*gorgonia.Node{token, total}, next...), []*gorgonia.Node{token}
		}, ops.ScanOptions{
			Steps: s.MaxSteps,
			Until: func(states []*gorgonia.Node) *gorgonia.Node { return s.isEnd(states[last]) },
		}, append(start, states...))
		lengths := ops.Sub(scan.Steps, ops.Cast(s.isEnd(scan.Last[last]), tensor.Int32))
		return []Result{s.padded(scan.Outputs[0], lengths, scan.Last[score])}
	})[0]
}

// results checks a search, and returns what it builds or so many results that carry the mistake.
func (s Search) results(
	name string,
	count int,
	states, source []*gorgonia.Node,
	build func(g *gorgonia.ExprGraph, batch int) []Result,
) []Result {
	operands := slices.Concat(states, source)
	var results []Result
	failed := nodes.Compose(name, 1, operands, func() []*gorgonia.Node {
		if s.Start < 0 || s.MaxSteps < 1 || !(math.Abs(s.LengthPenalty) <= math.MaxFloat32) {
			ir.Failf("the search is %+v, want a token to Start with, positive MaxSteps and a finite LengthPenalty", s)
		}
		results = build(nodes.GraphOf(operands...), rowsOf(operands))
		return nil
	})
	if failed != nil {
		return slices.Repeat([]Result{{failed[0], failed[0], failed[0]}}, count)
	}
	return results
}

func rowsOf(operands []*gorgonia.Node) int {
	if len(operands) == 0 {
		ir.Failf("there is no state or source to give the number of rows")
	}
	first := nodes.TypeOf(operands[0])
	for _, n := range operands {
		if t := nodes.TypeOf(n); t.Rank() == 0 || t.Shape[0] != first.Shape[0] {
			ir.Failf("all states and sources need the rows as their first axis, but there are %v and %v", first, t)
		}
	}
	return first.Shape[0]
}

// logProbs runs a step, and returns its logits normalized.
func (s Search) logProbs(
	step Step,
	tokens *gorgonia.Node,
	states, source []*gorgonia.Node,
) (logProbs *gorgonia.Node, next []*gorgonia.Node) {
	logits, next := step(tokens, states, source)
	t, rows := nodes.TypeOf(logits), nodes.TypeOf(tokens).Shape[0]
	switch {
	case t.Rank() != 2 || t.Shape[0] != rows || !t.DType.IsFloat():
		ir.Failf("the logits are %v, want floats [%d, tokens]", t, rows)
	case s.End < 0 || s.End >= t.Shape[1]:
		ir.Failf("End is %d, but there are %d tokens", s.End, t.Shape[1])
	case len(next) != len(states):
		ir.Failf("the step returns %d states for %d", len(next), len(states))
	}
	return ops.LogSoftmax(ops.Cast(logits, tensor.Float32), 1), next
}

func (s Search) isEnd(tokens *gorgonia.Node) *gorgonia.Node {
	return ops.Equal(tokens, ops.Full(tokens, float64(s.End)))
}

func (s Search) padded(tokens, lengths, scores *gorgonia.Node) Result {
	within := ops.LengthMask(lengths, s.MaxSteps)
	return Result{Tokens: ops.Where(within, tokens, ops.Full(tokens, float64(s.End))), Lengths: lengths, Scores: scores}
}

// integers returns int32 that all have one value.
func integers(g *gorgonia.ExprGraph, value int, shape ...int) *gorgonia.Node {
	return ops.Full(ops.Range(g, 1), float64(value), shape...)
}
