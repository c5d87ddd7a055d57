package train

import (
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
)

// Schedule returns the factor on the learning rate, given how many updates have
// been made, as a float32 scalar. It runs on the device, within the step. The function
// itself is not called for each step or shape of batch, so the Go values it reads must not change.
type Schedule func(done *gorgonia.Node) *gorgonia.Node

// over returns a schedule that is given the time in units of some steps.
func over(name string, steps int, factor Schedule) Schedule {
	return func(done *gorgonia.Node) *gorgonia.Node {
		if steps < 1 {
			return graph.Fail(done.Graph(), fmt.Errorf("%s needs at least 1 step, not %d", name, steps))
		}
		return factor(ops.Div(done, ops.Full(done, float64(steps))))
	}
}

// Cosine falls from 1 to floor along half a cosine, over some steps, and stays there.
func Cosine(steps int, floor float64) Schedule {
	return over("Cosine", steps, func(t *gorgonia.Node) *gorgonia.Node {
		return ops.Shift(ops.Scale(ops.Cos(ops.Scale(ops.Clamp(t, 0, 1), math.Pi)), (1-floor)/2), (1+floor)/2)
	})
}

// Linear falls from 1 to floor in a straight line, over some steps, and stays there.
func Linear(steps int, floor float64) Schedule {
	return over("Linear", steps, func(t *gorgonia.Node) *gorgonia.Node { return ops.Shift(ops.Scale(ops.Clamp(t, 0, 1), floor-1), 1) })
}

// Staircase multiplies the rate by a factor every so many steps.
func Staircase(every int, factor float64) Schedule {
	return over("Staircase", every, func(t *gorgonia.Node) *gorgonia.Node { return ops.Pow(ops.Full(t, factor), ops.Floor(t)) })
}

// WarmUp rises to 1 in a straight line over some steps, and then starts another
// schedule, or stays at 1 if that is nil.
func WarmUp(steps int, then Schedule) Schedule {
	return func(done *gorgonia.Node) *gorgonia.Node {
		rise := over("WarmUp", steps, func(t *gorgonia.Node) *gorgonia.Node { return ops.Clamp(t, 0, 1) })(ops.Shift(done, 1))
		if then == nil {
			return rise
		}
		return ops.Mul(rise, then(ops.ReLU(ops.Shift(done, -float64(steps)))))
	}
}

// The shape of [OneCycle].
const (
	oneCycleRise  = 0.3 // of the steps
	oneCycleStart = 1.0 / 25
	oneCycleEnd   = oneCycleStart / 1e4
)

// OneCycle rises from 1/25 to 1 over the first 30% of some steps, and falls almost to 0 over
// the rest, along half cosines. It is PyTorch's OneCycleLR without its cycle of the momentum.
func OneCycle(steps int) Schedule {
	return func(done *gorgonia.Node) *gorgonia.Node {
		peak := oneCycleRise*float64(steps) - 1
		if peak <= 0 {
			return graph.Fail(done.Graph(), fmt.Errorf("OneCycle needs at least 4 steps, not %d", steps))
		}
		rise := halfCosine(ops.Scale(done, 1/peak), oneCycleStart, 1)
		fall := halfCosine(ops.Scale(ops.Shift(done, -peak), 1/(float64(steps-1)-peak)), 1, oneCycleEnd)
		return ops.Where(ops.Less(done, ops.Full(done, peak)), rise, fall)
	}
}

// halfCosine goes from one value to another as t goes from 0 to 1.
func halfCosine(t *gorgonia.Node, from, to float64) *gorgonia.Node {
	left := ops.Square(ops.Cos(ops.Scale(ops.Clamp(t, 0, 1), math.Pi/2))) // exact even where it is tiny
	return ops.Shift(ops.Scale(left, from-to), to)
}
