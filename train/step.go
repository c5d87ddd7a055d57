package train

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
)

// This file builds the training step. Nothing in it branches on the host: each
// decision is a boolean on the device that selects between old and new values.

// step is the training step of one graph, while it is being built.
type step struct {
	*Trainer
	g *gorgonia.ExprGraph
	// gradients has one for each learner, or nil for one that this step leaves alone.
	gradients []*gorgonia.Node
	// factor makes true gradients of those. It is applied last, to save passes over them.
	factor *gorgonia.Node
	// used marks the learners that the model uses in this graph. Another batch of the
	// same update, or another rank, may use others: uses counts them all.
	used  []bool
	uses  *gorgonia.Node
	loss  *gorgonia.Node // in float32, like all the step's own numbers
	terms *gorgonia.Node // how many the loss is the mean of
}

// build adds the step to g. An idle one is that of a rank with no share of a batch.
func (t *Trainer) build(g *gorgonia.ExprGraph, idle bool, model func() []*gorgonia.Node) {
	s := &step{Trainer: t, g: g, gradients: make([]*gorgonia.Node, len(t.learners)), used: make([]bool, len(t.learners))}
	if idle {
		s.loss = ops.Constant(g, scalar[float32](0))
		s.terms = s.loss
	} else if err := s.differentiate(model()); err != nil {
		graph.Fail(g, err)
	}
	if graph.Err(g) != nil {
		return
	}
	if s.factor = ops.Full(s.loss, 1); s.scalesLoss() {
		s.factor = ops.Div(s.factor, s.lossScale.Node(g))
	}
	if s.team.Size() > 1 || s.accumulates() {
		s.includeUnused()
	}
	if s.team.Size() > 1 {
		s.average()
	}
	s.apply()
}

// apply makes the step's assignments, those of the model among them.
func (s *step) apply() {
	assigned := slices.DeleteFunc(graph.Parameters(s.g), func(p *graph.Parameter) bool { return p.Latest(s.g) == p.Node(s.g) })
	norm := s.norm()
	healthy, usable := s.judge(norm)
	for _, p := range assigned {
		s.assignIf(healthy, p, p.Latest(s.g))
	}
	s.addIf(healthy, s.batches, s.one(s.batches))
	s.addIf(healthy, s.lossSum, ops.Mul(s.loss, s.terms))
	s.addIf(healthy, s.termSum, s.terms)

	if s.accumulates() {
		usable = s.accumulate(usable)
		norm = s.norm()
	}
	s.assignIf(usable, s.lastNorm, norm)
	if limit := s.config.ClipNorm; limit > 0 {
		s.factor = ops.Mul(s.factor, ops.Clamp(ops.Div(ops.Full(norm, limit), ops.Shift(norm, 1e-6)), 0, 1))
	}
	s.update(usable)
}

// differentiate takes the gradients.
func (s *step) differentiate(outputs []*gorgonia.Node) error {
	if len(outputs) == 0 || outputs[0] == nil {
		return errors.New("the model returns no loss")
	}
	loss := outputs[0]
	if loss.Shape().TotalSize() != 1 {
		return fmt.Errorf("the loss has shape %v, not one element; take its mean", loss.Shape())
	}
	var weights []*gorgonia.Node
	var places []int
	for _, p := range graph.Parameters(s.g) {
		at := slices.IndexFunc(s.learners, func(l *learner) bool { return l.Parameter == p })
		switch {
		case at < 0 && !p.Frozen() && !slices.Contains(s.parameters, p):
			return fmt.Errorf("the model uses parameter %q, which is neither frozen nor given to the trainer", p.Name())
		case p.Latest(s.g) != p.Node(s.g) && at >= 0:
			return fmt.Errorf("the model assigns to parameter %q, which is also trained; freeze it", p.Name())
		case at >= 0:
			places, weights = append(places, at), append(weights, p.Node(s.g))
		}
	}
	if len(weights) == 0 {
		return errors.New("the model uses no parameter that can be trained")
	}
	s.loss = ops.Cast(ops.Reshape(loss), tensor.Float32)
	if s.terms = ops.Full(s.loss, 1); ops.Terms(loss) != nil {
		s.terms = ops.Cast(ops.Terms(loss), tensor.Float32)
	}
	if s.scalesLoss() {
		loss = ops.Mul(s.loss, s.lossScale.Node(s.g))
	}
	for i, gradient := range graph.Grad(loss, weights...) {
		s.gradients[places[i]], s.used[places[i]] = gradient, true
	}
	return nil
}

// includeUnused gives the learners that this graph does not use gradients of zero.
func (s *step) includeUnused() {
	uses := make([]float32, len(s.learners))
	for i, l := range s.learners {
		if s.used[i] {
			uses[i] = 1
		} else {
			s.gradients[i] = ops.Full(l.Node(s.g), 0, l.Shape()...)
		}
	}
	s.uses = ops.Constant(s.g, tensor.New(tensor.WithShape(len(uses)), tensor.WithBacking(uses)))
}

// average replaces the gradients and the loss with those of all ranks' batches
// taken as one, and moves each statistic as the ranks would on average.
func (s *step) average() {
	tensors := slices.Clone(s.gradients)
	for _, p := range s.statistics {
		tensors = append(tensors, ops.Sub(p.Latest(s.g), p.Node(s.g)))
	}
	for i, x := range tensors {
		tensors[i] = times(x, s.terms)
	}
	sums := s.team.sum(append(tensors, ops.Concat(0, ops.Stack(0, ops.Mul(s.loss, s.terms), s.terms), s.uses)))
	tally := sums[len(tensors)]
	s.terms, s.uses = ops.Index(tally, 0, 1), ops.Slice(tally, 0, tallyHead, tallyHead+len(s.learners))
	mean := func(sum *gorgonia.Node) *gorgonia.Node { return ops.Mul(sum, inverse(ops.Cast(s.terms, sum.Dtype()))) }
	s.loss = mean(ops.Index(tally, 0, 0))
	copy(s.gradients, sums)
	s.factor = ops.Mul(s.factor, inverse(s.terms))
	for i, p := range s.statistics {
		p.Assign(ops.Add(p.Node(s.g), mean(sums[len(s.gradients)+i])))
	}
}

// inverse returns what makes a mean of a sum of so many terms.
func inverse(terms *gorgonia.Node) *gorgonia.Node {
	return ops.Div(ops.Full(terms, 1), ops.Maximum(terms, ops.Full(terms, 1)))
}

func (s *step) scalesLoss() bool { return s.config.Precision == device.F16 }

func (s *step) one(like *graph.Parameter) *gorgonia.Node { return ops.Full(like.Node(s.g), 1) }

func (s *step) assignIf(condition *gorgonia.Node, p *graph.Parameter, value *gorgonia.Node) {
	p.Assign(ops.Where(condition, value, p.Node(s.g)))
}

func (s *step) addIf(condition *gorgonia.Node, p *graph.Parameter, amount *gorgonia.Node) {
	s.assignIf(condition, p, ops.Add(p.Node(s.g), amount))
}

// times returns x times a float32 scalar.
func times(x, factor *gorgonia.Node) *gorgonia.Node { return ops.Mul(x, ops.Cast(factor, x.Dtype())) }

// norm returns that of all gradients together. It is not finite if any is not.
func (s *step) norm() *gorgonia.Node {
	sum := ops.Full(s.loss, 0)
	for _, gradient := range s.gradients {
		if gradient != nil {
			sum = ops.Add(sum, ops.Cast(ops.Sum(ops.Square(gradient)), tensor.Float32))
		}
	}
	return ops.Mul(ops.Sqrt(sum), s.factor)
}

// Dynamic loss scaling, with PyTorch's constants.
const (
	initialLossScale = 1 << 16
	maxLossScale     = 1 << 40
	batchesToGrow    = 2000
)

// judge returns whether training is still healthy after this batch, and whether
// its gradients can be used. They differ when the loss scale was too large.
func (s *step) judge(norm *gorgonia.Node) (healthy, usable *gorgonia.Node) {
	finite := ops.IsFinite(norm)
	excused := finite
	if s.scalesLoss() {
		excused = ops.Or(finite, ops.Less(s.one(s.lossScale), s.lossScale.Node(s.g)))
	}
	failedAt := s.failedAt.Node(s.g)
	soFar := ops.Equal(failedAt, ops.Full(failedAt, 0))
	healthy = ops.And(soFar, ops.And(ops.IsFinite(s.loss), excused))
	failsNow := ops.And(soFar, ops.Not(healthy))
	s.assignIf(failsNow, s.failedAt, ops.Shift(s.batches.Node(s.g), 1))
	s.assignIf(failsNow, s.failedLoss, s.loss)

	if s.scalesLoss() {
		scale, streak := s.lossScale.Node(s.g), ops.Shift(s.streak.Node(s.g), 1)
		grows := ops.Equal(streak, ops.Full(streak, batchesToGrow))
		larger := ops.Where(grows, ops.Clamp(ops.Scale(scale, 2), 1, maxLossScale), scale)
		s.assignIf(healthy, s.lossScale, ops.Where(finite, larger, ops.Scale(scale, 0.5)))
		s.assignIf(healthy, s.streak, ops.Where(ops.And(finite, ops.Not(grows)), streak, ops.Full(streak, 0)))
	}
	return healthy, ops.And(healthy, finite)
}

// accumulate replaces the gradients with their weighted sums since the last
// update. It returns whether an update is due.
func (s *step) accumulate(usable *gorgonia.Node) (due *gorgonia.Node) {
	pending := ops.Shift(s.pending.Node(s.g), 1)
	due = ops.LessEqual(ops.Full(pending, float64(s.config.Accumulate)), pending)
	keep := func(p *graph.Parameter, sum *gorgonia.Node) {
		s.assignIf(usable, p, ops.Where(due, ops.Full(sum, 0), sum))
	}
	for i, l := range s.learners {
		s.gradients[i] = ops.Add(l.accumulated.Node(s.g), times(s.gradients[i], ops.Mul(s.factor, s.terms)))
		keep(l.accumulated, s.gradients[i])
	}
	s.uses = ops.Add(s.pendingUses.Node(s.g), s.uses)
	keep(s.pendingUses, s.uses)
	terms := ops.Add(s.pendingTerms.Node(s.g), s.terms)
	keep(s.pending, pending)
	keep(s.pendingTerms, terms)
	s.factor = inverse(terms)
	return ops.And(usable, due)
}

// update applies the optimizer to the gradients, if that is due.
func (s *step) update(due *gorgonia.Node) {
	done := s.updates.Node(s.g)
	rate := s.rateFactor.Node(s.g)
	s.rateFactor.Assign(rate) // or what follows from it would be kept apart, as from a constant
	if s.config.Schedule != nil {
		rate = ops.Mul(rate, s.config.Schedule(ops.Cast(done, tensor.Float32)))
	}
	base := s.config.Optimizer.BaseRate()
	s.assignIf(due, s.lastRate, ops.Scale(rate, base))
	s.addIf(due, s.updates, s.one(s.updates))
	for i, l := range s.learners {
		if s.gradients[i] == nil {
			continue
		}
		u := Update{
			Weight: l.Node(s.g), Gradient: times(s.gradients[i], s.factor),
			Rate: ops.Scale(ops.Cast(rate, l.Dtype()), base), Step: ops.Cast(ops.Shift(done, 1), l.Dtype()),
		}
		for _, slot := range l.slots {
			u.Slots = append(u.Slots, slot.Node(s.g))
		}
		changes := due
		if !s.used[i] {
			changes = ops.And(due, ops.Less(ops.Full(s.loss, 0), ops.Index(s.uses, 0, i)))
		}
		s.assignIf(changes, l.Parameter, s.config.Optimizer.Update(u))
		for k, slot := range l.slots {
			s.assignIf(changes, slot, u.Slots[k])
		}
	}
}
