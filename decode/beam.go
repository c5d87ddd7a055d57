package decode

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/ops"
)

// Beam keeps the width likeliest sequences of each row at each step, those that have ended
// included, and returns them from the best down. If there are fewer, the rest score -Inf.
func (s Search) Beam(step Step, states, source []*gorgonia.Node, width int) []Result {
	widthErr := checkWidth(width)
	if widthErr != nil {
		width = 1
	}
	return s.results("Beam", width, states, source, func(g *gorgonia.ExprGraph, batch int) []Result {
		if widthErr != nil {
			panic(widthErr)
		}
		b := beamSearch{Search: s, step: step, batch: batch, width: width, slots: ops.Range(g, width)}
		b.source = each(source, b.repeated)
		options := ops.ScanOptions{Steps: s.MaxSteps, Until: allEnded}
		return b.rank(ops.ScanWith(b.advance, options, b.start(states).nodes()))
	})
}

// beam holds the hypotheses between two steps. All but the states are [batch, width].
type beam struct {
	tokens, scores, lengths, ended *gorgonia.Node
	states                         []*gorgonia.Node
}

func (b beam) nodes() []*gorgonia.Node {
	return append([]*gorgonia.Node{b.tokens, b.scores, b.lengths, b.ended}, b.states...)
}

func beamOf(n []*gorgonia.Node) beam { return beam{n[0], n[1], n[2], n[3], n[4:]} }

func allEnded(states []*gorgonia.Node) *gorgonia.Node {
	return ops.Cast(ops.Min(ops.Cast(beamOf(states).ended, tensor.Int32)), tensor.Bool)
}

type beamSearch struct {
	Search
	step         Step
	source       []*gorgonia.Node
	batch, width int
	slots        *gorgonia.Node // 0 to width-1
}

// repeated gives each hypothesis of a row a copy of it.
func (b beamSearch) repeated(x *gorgonia.Node) *gorgonia.Node {
	shape := nodes.TypeOf(x).Shape
	copies := ops.Broadcast(ops.Reshape(x, b.batch, 1, shape[1:].Size()), b.batch, b.width, shape[1:].Size())
	return ops.Reshape(copies, shape.With(0, b.batch*b.width)...)
}

// certain returns the log-probabilities of a choice among n that always falls on one.
func certain(g *gorgonia.ExprGraph, n, chosen int) *gorgonia.Node {
	return ops.Log(ops.Cast(ops.Equal(ops.Range(g, n), integers(g, chosen)), tensor.Float32))
}

// start makes all hypotheses of a row but one impossible, or they would stay alike.
func (b beamSearch) start(states []*gorgonia.Node) beam {
	g := b.slots.Graph()
	zeros := integers(g, 0, b.batch, b.width)
	return beam{
		tokens:  integers(g, b.Start, b.batch, b.width),
		scores:  ops.Broadcast(certain(g, b.width, 0), b.batch, b.width),
		lengths: zeros,
		ended:   ops.Cast(zeros, tensor.Bool),
		states:  each(states, b.repeated),
	}
}

// advance is the scan's step. It outputs each hypothesis's token, and how far its parent's
// slot lies from its own, so that the zeros after the last step lead nowhere.
func (b beamSearch) advance(states, _ []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
	g := b.slots.Graph()
	old := beamOf(states)
	logProbs, stepped := b.logProbs(b.step, ops.Reshape(old.tokens, -1), old.states, b.source)
	classes := nodes.TypeOf(logProbs).Shape[1]

	// A hypothesis that has ended goes on with End alone, at no cost.
	logProbs = ops.Where(ops.Reshape(old.ended, -1, 1), certain(g, classes, b.End), logProbs)
	totals := ops.Add(ops.Reshape(old.scores, -1, 1), logProbs)
	scores, chosen := ops.TopK(ops.Reshape(totals, b.batch, b.width*classes), 1, b.width)
	chosen = ops.Cast(chosen, tensor.Int32)
	parents := ops.Div(chosen, integers(g, classes))
	tokens := ops.Sub(chosen, ops.Scale(parents, float64(classes)))

	ended := ops.Or(b.isEnd(tokens), ops.Equal(scores, ops.Full(scores, impossible)))
	lengths := ops.Add(ops.TakeAlong(old.lengths, parents, 1), ops.Cast(ops.Not(ended), tensor.Int32))
	firstRows := ops.Unsqueeze(ops.Scale(ops.Range(g, b.batch), float64(b.width)), 1)
	parentRows := ops.Reshape(ops.Add(firstRows, parents), -1)
	inherited := each(stepped, func(state *gorgonia.Node) *gorgonia.Node { return ops.Take(state, parentRows, 0) })
	return beam{tokens, scores, lengths, ended, inherited}.nodes(), []*gorgonia.Node{tokens, ops.Sub(parents, b.slots)}
}

// rank orders the last hypotheses, and follows each back through its parents.
func (b beamSearch) rank(scan ops.ScanResult) []Result {
	last := beamOf(scan.Last)
	if err := nodes.Err(last.tokens); err != nil {
		return slices.Repeat([]Result{{last.tokens, last.tokens, last.tokens}}, b.width)
	}
	steps := ops.Cast(ops.Add(last.lengths, ops.Cast(last.ended, tensor.Int32)), tensor.Float32)
	_, order := ops.SortDescending(ops.Div(last.scores, ops.Pow(steps, ops.Full(steps, b.LengthPenalty))), 1)
	order = ops.Cast(order, tensor.Int32)

	tokens := ops.ScanWith(func(slots, step []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		token := ops.TakeAlong(step[0], slots[0], 1)
		parent := ops.Add(slots[0], ops.TakeAlong(step[1], slots[0], 1))
		return []*gorgonia.Node{parent}, []*gorgonia.Node{token}
	}, ops.ScanOptions{Reverse: true}, []*gorgonia.Node{order}, scan.Outputs...).Outputs[0]
	lengths := ops.TakeAlong(last.lengths, order, 1)
	scores := ops.TakeAlong(last.scores, order, 1)

	results := make([]Result, b.width)
	for i := range results {
		results[i] = b.padded(ops.Index(tokens, 2, i), ops.Index(lengths, 1, i), ops.Index(scores, 1, i))
	}
	return results
}
