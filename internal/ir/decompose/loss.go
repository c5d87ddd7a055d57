package decompose

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func crossEntropy(_ ir.CrossEntropy, in []*ir.Value) []*ir.Value {
	logits, labels := in[0], in[1]
	counted := within(labels, logits.Shape[1])
	total := compose.Squeeze(compose.LogSumExp(logits, 1), 1)
	picked := compose.TakeAlong(logits, compose.Unsqueeze(compose.Masked(labels, counted), 1), 1, "")
	return values(compose.Masked(sub(total, compose.Squeeze(picked, 1)), counted), total)
}

// impossible is the logarithm of a probability of 0.
var impossible = math.Inf(-1)

// lattice holds the alignments of a batch. A row's states are its target with a blank
// around each label.
type lattice struct {
	classes   *ir.Value // [batch, states]
	last      *ir.Value // [batch, 1]: the number of each row's last state
	active    *ir.Value // [steps, batch, 1]: whether a step is within its row
	emissions *ir.Value // [steps, batch, states]: the log-probability of each class
}

func ctc(op ir.CTC, in []*ir.Value) []*ir.Value {
	logProbs := in[ir.CTCLogProbs]
	l := newLattice(op.Blank, in)
	final, before := l.arrivals(l.last.Like(0), false)
	total := compose.TakeAlong(final, l.last, 1, "")
	loss := ir.Neg.Of(compose.Squeeze(total, 1))
	if !op.Gradient {
		return values(loss)
	}
	_, after := l.arrivals(l.last, true)
	// Where no alignment exists every state is impossible, whatever is subtracted.
	through := sub(add(add(before, l.emissions), after), compose.Masked(total, compose.IsFinite(total)))
	shares := compose.Masked(ir.Neg.Of(ir.Exp.Of(through)), l.active)
	gradient := scatterAdd(byFrame(shares), l.classesByFrame(), channels(logProbs))
	return values(loss, gradient.Reshape(logProbs.Shape...))
}

func newLattice(blank int, in []*ir.Value) lattice {
	logProbs, targets := in[ir.CTCLogProbs], in[ir.CTCTargets]
	steps, batch, longest := logProbs.Shape[0], logProbs.Shape[1], targets.Shape[1]
	lengths := compose.Unsqueeze(in[ir.CTCTargetLengths], 1)
	blanks := ir.Int(ir.Int32, int64(blank))
	labels := ir.Select.Of(ir.Less.Of(count(ir.Int32, longest), lengths), targets, blanks)
	pairs := compose.Stack(2, blanks.Broadcast(batch, longest), labels).Reshape(batch, 2*longest)
	l := lattice{
		classes: compose.Pad(pairs, 1, 0, 1, blanks),
		last:    add(lengths, lengths),
		active:  activeSteps(steps, in[ir.CTCInputLengths]),
	}
	emissions := gather(byFrame(logProbs), l.classesByFrame()).Reshape(steps, batch, 2*longest+1)
	l.emissions = compose.Masked(emissions, l.active)
	return l
}

// activeSteps reports which steps lie within their rows, as [steps, batch, 1].
func activeSteps(steps int, lengths *ir.Value) *ir.Value {
	return ir.Less.Of(compose.Along(count(ir.Int32, steps), 0, 3), compose.Along(lengths, 1, 3))
}

// byFrame views [steps, batch, n] as the indexing primitives take it.
func byFrame(x *ir.Value) *ir.Value { return x.Reshape(x.Shape[:2].Size(), x.Shape[2], 1) }

func (l lattice) classesByFrame() *ir.Value {
	return byFrame(l.classes.Broadcast(l.active.Shape.With(2, l.classes.Shape[1])...))
}

// arrivals walks the lattice from a state at one of its ends. For each step and state
// it returns the log-probability that the steps walked so far may go on to that
// state, and first the same after all steps.
func (l lattice) arrivals(from *ir.Value, reverse bool) (final, each *ir.Value) {
	onward := 1
	if reverse {
		onward = -1
	}
	distance := mul(sub(compose.Positions(ir.Int32, l.classes.Shape, 1), from), from.Like(float64(onward)))
	never := l.emissions.Like(impossible)
	start := ir.Select.Of(within(distance, 2), never.Like(0), never).Broadcast(l.classes.Shape...)
	// A path may jump a blank, but only between different labels.
	repeats := ir.Equal.Of(l.classes, shifted(l.classes, 1, 2*onward, 0))
	step := func(states, slices []*ir.Value) (next, outputs []*ir.Value) {
		arrived, emission, active := states[0], slices[0], slices[1]
		stay := add(arrived, emission)
		advance := shifted(stay, 1, onward, impossible)
		jump := ir.Select.Of(repeats, never, shifted(stay, 1, 2*onward, impossible))
		return values(ir.Select.Of(active, logAdd(stay, advance, jump), arrived)), values(arrived)
	}
	last, outputs := compose.Scan(values(start), values(l.emissions, l.active), reverse, step)
	return last[0], outputs[0]
}

// logAdd returns log(eᵃ + eᵇ + eᶜ), with finite derivatives where all are impossible.
func logAdd(a, b, c *ir.Value) *ir.Value {
	top := compose.Detach(ir.Max.Of(ir.Max.Of(a, b), c))
	none := ir.Equal.Of(top, top.Like(impossible))
	shift := ir.Select.Of(none, top.Like(0), top)
	term := func(x *ir.Value) *ir.Value { return ir.Exp.Of(sub(x, shift)) }
	sum := add(add(term(a), term(b)), term(c))
	return add(ir.Log.Of(ir.Select.Of(none, sum.Like(1), sum)), top)
}
