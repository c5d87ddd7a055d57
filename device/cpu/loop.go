package cpu

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
)

// weightsOperand is the operand that a kernel's steady form takes to be stable.
const weightsOperand = 1

// A loop is unrolled where copying its sequences' elements would cost more than linking
// its kernels once for each iteration.
const (
	minUnrolledBytes = 64 << 10
	maxUnrolledSteps = 2048
)

// withSteadyForms returns a call's candidates, whose kernels can also be had for stable weights.
func withSteadyForms(call driver.Call, list func(driver.Call) []driver.Candidate) []driver.Candidate {
	candidates := list(call)
	if call.IsStable(weightsOperand) {
		return candidates
	}
	for i, c := range candidates {
		candidates[i].Build = func() (driver.Plan, error) {
			plan, err := c.Build()
			if err == nil {
				plan.Kernels[0].(*kernel).steady = func() *kernel { return steadyForm(call, list, c.Name) }
			}
			return plan, err
		}
	}
	return candidates
}

func steadyForm(call driver.Call, list func(driver.Call) []driver.Candidate, name string) *kernel {
	call.Stable = make([]bool, len(call.In))
	call.Stable[weightsOperand] = true
	for _, c := range list(call) {
		if c.Name != name {
			continue
		}
		if plan, err := c.Build(); err == nil {
			return plan.Kernels[0].(*kernel)
		}
	}
	return nil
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
		if gainsByUnrolling(&l) {
			quicker = append(quicker, unrolled(&l)...)
		} else {
			s.Loop = &l
			quicker = append(quicker, s)
		}
	}
	return quicker
}

// steadyWeights has the body's kernels keep packed copies of the weights that the loop leaves
// alone. It returns the steps that outdate those copies, which go before the loop.
func (d *device) steadyWeights(l *driver.Loop) (before []driver.Step) {
	written := writtenBy(l)
	// The weights may share their buffer with what the loop writes, so an empty one stands
	// in for it as the copies' owner.
	owners := map[driver.Buffer]*buffer{}
	for i, s := range l.Body {
		k, isOwn := s.Kernel.(*kernel)
		if !isOwn || k.steady == nil || slices.ContainsFunc(written, overlaps(s.In[weightsOperand])) {
			continue
		}
		steady := k.steady()
		if steady == nil || steady.workspace > k.workspace {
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
		l.Body[i].Kernel = &kernel{workspace: steady.workspace, bind: func(m *memory) (func(), error) {
			m.step.In = slices.Clone(m.step.In)
			m.step.In[weightsOperand].Buffer = owner
			return steady.bind(m)
		}}
	}
	return before
}

// writtenBy returns the regions that may change from one of a loop's iterations to the next.
func writtenBy(l *driver.Loop) (written []driver.Region) {
	for _, s := range l.States {
		written = append(written, s.Current, s.Next)
	}
	for _, s := range l.Inputs {
		written = append(written, s.Slot)
	}
	for _, s := range l.Body {
		written = append(append(written, s.Out...), s.Workspace)
		if s.Loop != nil {
			written = append(written, writtenBy(s.Loop)...)
		}
	}
	return written
}

func overlaps(a driver.Region) func(driver.Region) bool {
	return func(b driver.Region) bool {
		return a.Buffer == b.Buffer && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
	}
}

func gainsByUnrolling(l *driver.Loop) bool {
	copied := 0
	for _, s := range slices.Concat(l.Inputs, l.Outputs) {
		copied += s.Slot.Size
	}
	return copied >= minUnrolledBytes && l.Unrollable() && l.Times*len(l.Body) <= maxUnrolledSteps
}

func unrolled(l *driver.Loop) (steps []driver.Step) {
	for i := range l.Times {
		steps = append(steps, l.Iteration(i)...)
	}
	if l.Times%2 == 0 {
		return steps
	}
	copying := &kernel{bind: func(m *memory) (func(), error) { return func() { copy(m.out[0], m.in[0]) }, nil }}
	for _, s := range l.States {
		steps = append(steps, driver.Step{Kernel: copying, In: []driver.Region{s.Next}, Out: []driver.Region{s.Current}})
	}
	return steps
}
