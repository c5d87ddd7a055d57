package train

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
)

// Optimizer is a rule for changing a parameter. It is built from ordinary ops,
// and the updates of all parameters compile into one kernel.
type Optimizer interface {
	// BaseRate returns the learning rate before any schedule.
	BaseRate() float64
	// Slots names the tensors that are kept for each parameter. They start at zero.
	Slots() []string
	// Update returns the parameter's next value, and replaces u.Slots' elements
	// with theirs.
	Update(u Update) *gorgonia.Node
}

// Update is what an [Optimizer] works from. All have the parameter's element type.
type Update struct {
	Weight, Gradient *gorgonia.Node
	Slots            []*gorgonia.Node
	Rate             *gorgonia.Node // the scheduled learning rate
	Step             *gorgonia.Node // the number of this update of the parameter, from 1
}

// withDecay returns the gradient with that of an L2 penalty.
func (u Update) withDecay(decay float64) *gorgonia.Node {
	if decay == 0 {
		return u.Gradient
	}
	return ops.Add(u.Gradient, ops.Scale(u.Weight, decay))
}

// refuse returns a node that carries an error if a setting is outside [0, limit).
func (u Update) refuse(limit float64, settings map[string]float64) *gorgonia.Node {
	for name, x := range settings {
		if !(x >= 0 && x < limit) {
			return graph.Fail(u.Weight.Graph(), fmt.Errorf("the optimizer's %s is %v, want at least 0 and less than %v", name, x, limit))
		}
	}
	return nil
}

// average returns a moving average after it has seen x.
func average(old, x *gorgonia.Node, keep float64) *gorgonia.Node {
	return ops.Add(ops.Scale(old, keep), ops.Scale(x, 1-keep))
}

// SGD is stochastic gradient descent. Like the other optimizers it has PyTorch's
// formula and, for fields left at zero, its defaults.
type SGD struct {
	Rate        float64 // 0.001 by default
	Momentum    float64
	Nesterov    bool
	WeightDecay float64
}

// BaseRate implements [Optimizer].
func (o SGD) BaseRate() float64 { return cmp.Or(o.Rate, 1e-3) }

// Slots implements [Optimizer].
func (o SGD) Slots() []string {
	if o.Momentum == 0 {
		return nil
	}
	return []string{"momentum_buffer"}
}

// Update implements [Optimizer].
func (o SGD) Update(u Update) *gorgonia.Node {
	if refused := u.refuse(math.Inf(1), map[string]float64{"Momentum": o.Momentum, "WeightDecay": o.WeightDecay}); refused != nil {
		return refused
	}
	direction := u.withDecay(o.WeightDecay)
	if o.Momentum != 0 {
		u.Slots[0] = ops.Add(ops.Scale(u.Slots[0], o.Momentum), direction)
		if o.Nesterov {
			direction = ops.Add(direction, ops.Scale(u.Slots[0], o.Momentum))
		} else {
			direction = u.Slots[0]
		}
	}
	return ops.Sub(u.Weight, ops.Mul(u.Rate, direction))
}

// Adam scales each element's steps by the recent size of its gradient.
type Adam struct {
	Rate         float64 // 0.001 by default
	Beta1, Beta2 float64 // 0.9 and 0.999 by default
	Epsilon      float64 // 1e-8 by default
	WeightDecay  float64 // added to the gradient; see AdamW
}

// BaseRate implements [Optimizer].
func (o Adam) BaseRate() float64 { return cmp.Or(o.Rate, 1e-3) }

// Slots implements [Optimizer].
func (Adam) Slots() []string { return []string{"exp_avg", "exp_avg_sq"} }

// Update implements [Optimizer].
func (o Adam) Update(u Update) *gorgonia.Node {
	beta1 := cmp.Or(o.Beta1, 0.9)
	beta2 := cmp.Or(o.Beta2, 0.999)
	epsilon := cmp.Or(o.Epsilon, 1e-8)
	if refused := cmp.Or(
		u.refuse(1, map[string]float64{"Beta1": beta1, "Beta2": beta2}),
		u.refuse(math.Inf(1), map[string]float64{"Epsilon": epsilon, "WeightDecay": o.WeightDecay}),
	); refused != nil {
		return refused
	}
	gradient := u.withDecay(o.WeightDecay)
	u.Slots[0] = average(u.Slots[0], gradient, beta1)
	u.Slots[1] = average(u.Slots[1], ops.Square(gradient), beta2)
	// 1-βᵗ, which subtracting would get wrong for the first steps.
	warmth := func(beta float64) *gorgonia.Node { return ops.Neg(ops.Expm1(ops.Scale(u.Step, math.Log(beta)))) }
	root := ops.Sqrt(warmth(beta2))
	stride := ops.Div(ops.Mul(u.Rate, root), warmth(beta1))
	return ops.Sub(u.Weight, ops.Mul(stride, ops.Div(u.Slots[0], ops.Add(ops.Sqrt(u.Slots[1]), ops.Scale(root, epsilon)))))
}

// AdamW is [Adam] with weight decay applied to the weights themselves. The decay
// is none by default, where PyTorch's is 0.01.
type AdamW Adam

// BaseRate implements [Optimizer].
func (o AdamW) BaseRate() float64 { return Adam(o).BaseRate() }

// Slots implements [Optimizer].
func (o AdamW) Slots() []string { return Adam(o).Slots() }

// Update implements [Optimizer].
func (o AdamW) Update(u Update) *gorgonia.Node {
	if refused := u.refuse(math.Inf(1), map[string]float64{"WeightDecay": o.WeightDecay}); refused != nil {
		return refused
	}
	u.Weight = ops.Mul(u.Weight, ops.Shift(ops.Scale(u.Rate, -o.WeightDecay), 1))
	o.WeightDecay = 0
	return Adam(o).Update(u)
}

// RMSProp divides the gradient by its recent root mean square.
type RMSProp struct {
	Rate        float64 // 0.01 by default
	Alpha       float64 // how much of the mean square is kept; 0.99 by default
	Epsilon     float64 // 1e-8 by default
	Momentum    float64
	WeightDecay float64
}

// BaseRate implements [Optimizer].
func (o RMSProp) BaseRate() float64 { return cmp.Or(o.Rate, 1e-2) }

// Slots implements [Optimizer].
func (o RMSProp) Slots() []string {
	return append([]string{"square_avg"}, SGD{Momentum: o.Momentum}.Slots()...)
}

// Update implements [Optimizer].
func (o RMSProp) Update(u Update) *gorgonia.Node {
	alpha := cmp.Or(o.Alpha, 0.99)
	epsilon := cmp.Or(o.Epsilon, 1e-8)
	if refused := cmp.Or(
		u.refuse(1, map[string]float64{"Alpha": alpha}),
		u.refuse(math.Inf(1), map[string]float64{"Epsilon": epsilon, "WeightDecay": o.WeightDecay}),
	); refused != nil {
		return refused
	}
	gradient := u.withDecay(o.WeightDecay)
	u.Slots[0] = average(u.Slots[0], ops.Square(gradient), alpha)
	u.Gradient = ops.Div(gradient, ops.Shift(ops.Sqrt(u.Slots[0]), epsilon))
	u.Slots = u.Slots[1:]
	return SGD{Momentum: o.Momentum}.Update(u)
}
