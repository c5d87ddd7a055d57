package cpu

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
)

// weightsOperand is the operand that a steady kernel takes to be stable.
const weightsOperand = 1

// A loop is unrolled where copying its sequences' elements would cost more than linking
// its kernels once for each iteration.
const (
	minUnrolledBytes = 64 << 10
	maxUnrolledSteps = 2048
)

// withSteadyWeights lists a call's candidates. Weights that its loop leaves alone count as stable.
func withSteadyWeights(call driver.Call, list func(driver.Call) []driver.Candidate) []driver.Candidate {
	if !call.InLoop() || !call.Loop.Invariant[weightsOperand] || call.IsStable(weightsOperand) {
		return list(call)
	}
	call.Stable = make([]bool, len(call.In))
	call.Stable[weightsOperand] = true
	candidates := list(call)
	for i, c := range candidates {
		candidates[i].Build = func() (driver.Plan, error) {
			plan, err := c.Build()
			if err == nil {
				plan.Kernels[0].(*kernel).steady = true
			}
			return plan, err
		}
	}
	return candidates
}

// withQuickerLoops has each loop pack its weights once, and unrolls those that gain by it.
func (d *device) withQuickerLoops(steps []driver.Step) (quicker []driver.Step) {
	for _, s := range driver.Inlined(steps) {
		if s.Loop == nil {
			quicker = append(quicker, s)
			continue
		}
		l := *s.Loop
		l.Body = d.withQuickerLoops(l.Body)
		quicker = append(quicker, d.steadyWeights(&l)...)
		s.Loop = &l
		if l.Groups.Count > 0 {
			s.Kernel = d.inGroups(&l)
			s.Loop = nil
		}
		quicker = append(quicker, s)
	}
	return withUnrolledLoops(quicker)
}

func withUnrolledLoops(steps []driver.Step) (flat []driver.Step) {
	for _, s := range steps {
		if s.Loop != nil && gainsByUnrolling(s.Loop) {
			flat = append(flat, unrolled(s.Loop)...)
		} else {
			flat = append(flat, s)
		}
	}
	return flat
}

// steadyWeights has the body's steady kernels keep their packed weights for one run of the loop.
// It returns the steps that outdate those copies, which go before the loop.
func (d *device) steadyWeights(l *driver.Loop) (before []driver.Step) {
	// The weights may share their buffer with what the loop writes, so an empty one stands
	// in for it as the copies' owner.
	owners := map[driver.Buffer]*buffer{}
	for i, s := range l.Body {
		k, isOwn := s.Kernel.(*kernel)
		if !isOwn || !k.steady {
			continue
		}
		owner := owners[s.In[weightsOperand].Buffer]
		if owner == nil {
			owner = &buffer{device: d}
			owners[s.In[weightsOperand].Buffer] = owner
			before = append(before, driver.Step{Kernel: &kernel{bind: func(*memory) (func(), error) {
				return func() { owner.version.Add(1) }, nil
			}}})
		}
		l.Body[i].Kernel = &kernel{workspace: k.workspace, bind: func(m *memory) (func(), error) {
			m.step.In = slices.Clone(m.step.In)
			m.step.In[weightsOperand].Buffer = owner
			return k.bind(m)
		}}
	}
	return before
}

func gainsByUnrolling(l *driver.Loop) bool {
	copied := 0
	for _, s := range slices.Concat(l.Inputs, l.Outputs) {
		copied += s.Slot.Size
	}
	return copied >= minUnrolledBytes && l.Unrollable() && l.Times*len(l.Body) <= maxUnrolledSteps
}

var copying = &kernel{bind: func(m *memory) (func(), error) { return func() { copy(m.out[0], m.in[0]) }, nil }}

func unrolled(l *driver.Loop) (steps []driver.Step) {
	for i := range l.Times {
		steps = append(steps, l.Iteration(i)...)
	}
	if l.Times%2 == 0 {
		return steps
	}
	for _, s := range l.States {
		steps = append(steps, driver.Step{Kernel: copying, In: []driver.Region{s.Next}, Out: []driver.Region{s.Current}})
	}
	return steps
}
