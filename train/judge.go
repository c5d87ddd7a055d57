package train

import (
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/ops"
)

// This file builds the part of a step that decides whether a batch has any effect.

// Dynamic loss scaling, with PyTorch's constants.
const (
	initialLossScale = 1 << 16
	maxLossScale     = 1 << 40
	batchesToGrow    = 2000
)

// maxOverflows is how many batches in a row may overflow in the forward pass, which no
// loss scale helps. After those the fault is taken to lie with the model.
const maxOverflows = 7

// verdict is three booleans, of which each implies the one before. They differ only
// under F16.
type verdict struct {
	healthy *gorgonia.Node // training goes on
	forward *gorgonia.Node // the loss and the model's assignments count
	usable  *gorgonia.Node // so do the gradients
}

func (s *step) judge(norm *gorgonia.Node) verdict {
	forward := ops.And(ops.IsFinite(s.loss), s.statisticsFinite())
	backward := ops.IsFinite(norm)
	tolerated := ops.And(forward, backward)
	if s.scalesLoss() {
		tolerated = ops.Or(tolerated, s.overflowExcused(forward))
	}
	failedAt := s.failedAt.Node(s.g)
	soFar := ops.Equal(failedAt, ops.Full(failedAt, 0))
	failsNow := ops.And(soFar, ops.Not(tolerated))
	s.assignIf(failsNow, s.failedAt, ops.Shift(s.batches.Node(s.g), 1))
	s.assignIf(failsNow, s.failedLoss, s.loss)
	s.assignIf(failsNow, s.failedNorm, norm)

	healthy := ops.And(soFar, tolerated)
	if !s.scalesLoss() {
		return verdict{healthy: healthy, forward: healthy, usable: healthy}
	}
	v := verdict{healthy: healthy, forward: ops.And(healthy, forward)}
	v.usable = ops.And(v.forward, backward)
	overflows := s.overflows.Node(s.g)
	s.assignIf(healthy, s.overflows, ops.Where(forward, ops.Full(overflows, 0), ops.Shift(overflows, 1)))
	s.rescale(v.forward, backward)
	return v
}

// overflowExcused returns whether F16's narrow range may be to blame for a batch that
// is not finite, in its backward pass if the forward pass is finite.
func (s *step) overflowExcused(forward *gorgonia.Node) *gorgonia.Node {
	scaleCanFall := ops.Less(s.one(s.lossScale), s.lossScale.Node(s.g))
	overflows := s.overflows.Node(s.g)
	seldom := ops.Less(overflows, ops.Full(overflows, maxOverflows))
	goodInputs := ops.And(ops.Not(forward), ops.IsFinite(s.inputSum))
	return ops.Or(ops.And(forward, scaleCanFall), ops.And(goodInputs, seldom))
}

// rescale halves the loss scale if the gradients overflowed, and doubles it once they
// have long been finite.
func (s *step) rescale(counts, finite *gorgonia.Node) {
	scale := s.lossScale.Node(s.g)
	streak := ops.Shift(s.streak.Node(s.g), 1)
	grows := ops.Equal(streak, ops.Full(streak, batchesToGrow))
	larger := ops.Where(grows, ops.Clamp(ops.Scale(scale, 2), 1, maxLossScale), scale)
	s.assignIf(counts, s.lossScale, ops.Where(finite, larger, ops.Scale(scale, 0.5)))
	s.assignIf(counts, s.streak, ops.Where(ops.And(finite, ops.Not(grows)), streak, ops.Full(streak, 0)))
}

// statisticsFinite returns whether the running averages would stay finite. A
// variance can overflow and leave the loss finite.
func (s *step) statisticsFinite() *gorgonia.Node {
	var assigned []*gorgonia.Node
	for _, p := range s.statistics {
		if s.assigns(p) {
			assigned = append(assigned, p.Latest(s.g))
		}
	}
	return ops.IsFinite(s.total(assigned, same))
}

func same(x *gorgonia.Node) *gorgonia.Node { return x }

// total returns the sum of all elements of f of each tensor of floats, in float32.
func (s *step) total(all []*gorgonia.Node, f func(*gorgonia.Node) *gorgonia.Node) *gorgonia.Node {
	sum := ops.Full(s.loss, 0)
	for _, x := range all {
		if x != nil && (x.Dtype() == tensor.Float32 || x.Dtype() == tensor.Float64) {
			sum = ops.Add(sum, ops.Cast(ops.Sum(f(x)), tensor.Float32))
		}
	}
	return sum
}

// The square of any float32 fits once it is shrunk. Elements below the floor add
// nothing to a sum that overflowed, and raising them avoids slow subnormal numbers.
const (
	shrink      = 0x1p-80
	shrinkFloor = 0x1p20
)

// norm returns that of all gradients together. It is not finite if any is not. If
// they are not clipped, it is also not finite if their squares overflow, as those
// would in an optimizer.
func (s *step) norm() *gorgonia.Node {
	squares := s.total(s.gradients, ops.Square)
	norm := ops.Mul(ops.Sqrt(squares), s.factor)
	if s.config.ClipNorm == 0 {
		return norm
	}
	// Both sums are taken in one pass over the gradients.
	shrunk := s.total(s.gradients, func(x *gorgonia.Node) *gorgonia.Node {
		return ops.Square(ops.Scale(ops.Maximum(ops.Abs(x), ops.Full(x, shrinkFloor)), shrink))
	})
	large := ops.Scale(ops.Mul(ops.Sqrt(shrunk), s.factor), 1/shrink)
	return ops.Where(ops.Equal(squares, ops.Full(squares, math.Inf(1))), large, norm)
}
