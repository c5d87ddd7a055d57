package train

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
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
	// inputSum, under F16, is not finite if the batch itself is not.
	inputSum *gorgonia.Node
	// outputs, unless nil, has the sum and the count of each output after the loss.
	outputs *gorgonia.Node
}

// build adds the step on a batch to g. A rank may have no share of a batch.
func (t *Trainer) build(g *gorgonia.ExprGraph, batch []*gorgonia.Node, sequel *nodes.Sequel) {
	s := &step{
		Trainer:   t,
		g:         g,
		gradients: make([]*gorgonia.Node, len(t.learners)),
		used:      make([]bool, len(t.learners)),
	}
	inputs := slices.Clone(batch) // the model may change the slice
	idle := len(batch) == 0 && t.team.Size() > 1
	var outputs []*gorgonia.Node
	if !idle {
		outputs = t.model(g, batch)
	}
	nodes.AtOneSite(g, func() {
		if idle {
			s.loss = ops.Constant(g, scalar[float32](0))
			s.terms = s.loss
		} else if err := s.differentiate(outputs); err != nil {
			graph.Fail(g, err)
		}
		if graph.Err(g) == nil {
			s.gather(inputs)
			s.end(sequel)
		}
	})
}

// gather brings the gradients into the form in which they are applied.
func (s *step) gather(inputs []*gorgonia.Node) {
	s.factor = ops.Full(s.loss, 1)
	s.inputSum = ops.Full(s.loss, 0)
	if s.scalesLoss() {
		s.factor = ops.Div(s.factor, s.lossScale.Node(s.g))
		s.inputSum = s.total(inputs, same)
	}
	if s.team.Size() > 1 || s.accumulates() {
		s.includeUnused()
	}
	if s.team.Size() > 1 {
		s.average()
	}
}

// end adds the part of the step that is the same for batches of every shape.
func (s *step) end(sequel *nodes.Sequel) {
	numbers := []**gorgonia.Node{&s.factor, &s.uses, &s.loss, &s.terms, &s.inputSum, &s.outputs}
	var operands []*gorgonia.Node
	for _, number := range numbers {
		operands = append(operands, *number)
	}
	operands = append(operands, s.gradients...)
	sequel.Add(s.g, fmt.Sprint(s.used), operands, func(g *gorgonia.ExprGraph, operands []*gorgonia.Node) {
		s.g = g
		for i, number := range numbers {
			*number = operands[i]
		}
		s.gradients = slices.Clone(operands[len(numbers):])
		nodes.AtOneSite(g, s.apply)
	})
}

// apply makes the step's assignments, those of the model among them.
func (s *step) apply() {
	assigned := slices.DeleteFunc(graph.Parameters(s.g), func(p *graph.Parameter) bool { return !s.assigns(p) })
	norm := s.norm()
	verdict := s.judge(norm)
	for _, p := range assigned {
		s.assignIf(verdict.forward, p, p.Latest(s.g))
	}
	s.addIf(verdict.healthy, s.batches, s.one(s.batches))
	s.lossSum.addIf(verdict.forward, ops.Mul(s.loss, s.terms))
	s.termSum.addIf(verdict.forward, s.terms)
	if s.outputs != nil {
		s.outputSums.addIf(verdict.forward, s.outputs)
	}

	due := verdict.usable
	if s.accumulates() {
		due = s.accumulate(verdict.usable)
		norm = s.norm()
	}
	s.assignIf(due, s.lastNorm, norm)
	if limit := s.config.ClipNorm; limit > 0 {
		const epsilon = 1e-6 // as in PyTorch
		ratio := ops.Div(ops.Full(norm, limit), ops.Shift(norm, epsilon))
		s.factor = ops.Mul(s.factor, ops.Clamp(ratio, 0, 1))
	}
	s.update(due)
	s.updateAverages(due)
}

// assigns reports whether the graph has an assignment to p so far.
func (s *step) assigns(p *graph.Parameter) bool { return p.Latest(s.g) != p.Node(s.g) }

// A sum over some examples and a sum divided by their number look alike in a graph, and
// the parts' gradients would have to be added for one and averaged for the other.
var errNoTerms = errors.New("the loss is no mean, so it is not known how to combine it over ranks or under Accumulate; " +
	"use ops.Mean, MaskedMean, CrossEntropy or CTC, times the whole batch's size if you want a sum")

var errNoGradient = errors.New("no gradient of the loss reaches a parameter that is trained; " +
	"it does not use their results, or only through Detach, ArgMax, rounding or a comparison")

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
		at := s.learnerOf(p)
		switch {
		case at < 0 && !p.Frozen() && !slices.Contains(s.parameters, p):
			return fmt.Errorf("the model uses parameter %q, which is neither frozen nor given to the trainer", p.Name())
		case at < 0 && s.assigns(p) && isStatistic(p) && s.config.Checkpoints.Dir != "" && !slices.Contains(s.parameters, p):
			return fmt.Errorf("the model updates the statistic %q, which checkpoints would lack; give it to the trainer", p.Name())
		case s.assigns(p) && at >= 0:
			return fmt.Errorf("the model assigns to parameter %q, which is also trained; freeze it", p.Name())
		case at >= 0 && !s.learners[at].dormant:
			places = append(places, at)
			weights = append(weights, p.Node(s.g))
		}
	}
	if len(weights) == 0 {
		return errors.New("the model uses no parameter that can be trained")
	}
	s.loss = ops.Cast(ops.Reshape(loss), tensor.Float32)
	s.terms = ops.Full(s.loss, 1)
	if terms := ops.Terms(loss); terms != nil {
		s.terms = ops.Cast(terms, tensor.Float32)
	} else if s.team.Size() > 1 || s.accumulates() {
		return errNoTerms
	}
	if s.scalesLoss() {
		loss = ops.Mul(s.loss, s.lossScale.Node(s.g))
	}
	for i, gradient := range nodes.GradOr(errNoGradient, loss, weights) {
		s.gradients[places[i]] = gradient
		s.used[places[i]] = true
	}
	return s.tallyOutputs(outputs)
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
	head := [tallyHead]*gorgonia.Node{
		tallyLoss:   ops.Mul(s.loss, s.terms),
		tallyTerms:  s.terms,
		tallyInputs: s.inputSum,
	}
	if s.outputs == nil {
		s.outputs = ops.Full(s.loss, 0, 2*maxOutputs)
	}
	sums := s.team.sum(append(tensors, ops.Concat(0, ops.Stack(0, head[:]...), s.uses, s.outputs)))
	tally := sums[len(tensors)]
	s.terms = ops.Index(tally, 0, tallyTerms)
	s.inputSum = ops.Index(tally, 0, tallyInputs)
	usesEnd := tallyHead + len(s.learners)
	s.uses = ops.Slice(tally, 0, tallyHead, usesEnd)
	s.outputs = ops.Slice(tally, 0, usesEnd, usesEnd+2*maxOutputs)
	mean := func(sum *gorgonia.Node) *gorgonia.Node { return ops.Mul(sum, inverse(ops.Cast(s.terms, sum.Dtype()))) }
	s.loss = mean(ops.Index(tally, 0, tallyLoss))
	copy(s.gradients, sums)
	s.factor = ops.Mul(s.factor, inverse(s.terms))
	for i, p := range s.statistics {
		p.Assign(ops.Add(p.Node(s.g), mean(sums[len(s.gradients)+i])))
	}
}

// inverse returns what makes a mean of a sum of so many terms.
func inverse(terms *gorgonia.Node) *gorgonia.Node {
	one := ops.Full(terms, 1)
	return ops.Div(one, ops.Where(ops.Equal(terms, ops.Full(terms, 0)), one, terms))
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
	s.rateFactor.Assign(s.rateFactor.Node(s.g)) // or what follows from it would be kept apart, as from a constant
	factors := map[*Group]*gorgonia.Node{s.rest: s.factorOnRate(s.rest)}
	s.assignIf(due, s.lastRate, ops.Scale(factors[s.rest], s.rest.Optimizer.BaseRate()))
	s.addIf(due, s.updates, s.one(s.updates))
	for i, l := range s.learners {
		if s.gradients[i] == nil {
			continue
		}
		if factors[l.group] == nil {
			factors[l.group] = s.factorOnRate(l.group)
		}
		u := Update{
			Weight:   l.Node(s.g),
			Gradient: times(s.gradients[i], s.factor),
			Rate:     ops.Scale(ops.Cast(factors[l.group], l.Dtype()), l.group.Optimizer.BaseRate()),
			Step:     ops.Cast(ops.Shift(done, float64(1-s.thawedAt[l.Name()])), l.Dtype()),
		}
		for _, slot := range l.slots {
			u.Slots = append(u.Slots, slot.Node(s.g))
		}
		changes := due
		if !s.used[i] {
			changes = ops.And(due, ops.Less(ops.Full(s.loss, 0), ops.Index(s.uses, 0, i)))
		}
		s.assignIf(changes, l.Parameter, l.group.Optimizer.Update(u))
		for k, slot := range l.slots {
			s.assignIf(changes, slot, u.Slots[k])
		}
	}
}

// factorOnRate returns what a group's base rate is multiplied by at this update.
func (s *step) factorOnRate(group *Group) *gorgonia.Node {
	factor := s.rateFactor.Node(s.g)
	if group.Schedule == nil {
		return factor
	}
	return ops.Mul(factor, group.Schedule(ops.Cast(s.updates.Node(s.g), tensor.Float32)))
}
