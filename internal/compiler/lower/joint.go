package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// This file finds the loops that the kernel beside them might run, as an [ir.Joint].

// Side is where a loop stands beside a kernel.
type Side int

// The sides, in the order that they must be joined in.
const (
	After  Side = iota // it reads the kernel's result
	Before             // it makes an operand of the kernel
)

// Junction is two steps of a schedule that could be one.
type Junction struct {
	Task Task
	// Step does the work of both, once it has its task.
	Step Step
	// Apart is the two, in their order.
	Apart []Step
	// Between is the tensor that goes from one to the other.
	Between Ref

	meeting
}

// meeting holds places in a schedule.
type meeting struct {
	kernel, loop int
	at           int // one of those, where both will run
}

// maxJunctionSpan is the most steps that a loop or a kernel may move by.
const maxJunctionSpan = 6

// Junctions returns those that a device supports with a loop on one side. No two share a step.
func (s *Schedule) Junctions(side Side, supports func(driver.Call) bool) []Junction {
	readers := s.readers()
	taken := make([]bool, len(s.Steps))
	lastKernel := -1
	var all []Junction
	for k, step := range s.Steps {
		if step.Loop != nil || len(s.Tasks[step.Task].Calls) > 1 || len(step.In) == 0 {
			continue
		}
		op, ok := s.jointOf(step)
		if !ok {
			continue
		}
		m, ok := s.loopAfter(k)
		if side == Before {
			m, ok = s.loopBefore(k, op.Fed())
		}
		// A kernel that moves might pass a loop that it needs, which has moved to another kernel.
		if !ok || taken[m.loop] || m.at < lastKernel {
			continue
		}
		j := s.junction(op, m, readers)
		if supports(j.Task.Calls[0]) {
			taken[m.loop] = true
			lastKernel = k
			all = append(all, j)
		}
	}
	return all
}

// Join replaces the steps of some junctions. Each must have its task.
func (s *Schedule) Join(junctions []Junction) {
	gone := make([]bool, len(s.Steps))
	for _, j := range junctions {
		s.Steps[j.at] = j.Step
		gone[j.loop] = j.at != j.loop
		gone[j.kernel] = j.at != j.kernel
	}
	var steps []Step
	for i, step := range s.Steps {
		if !gone[i] {
			steps = append(steps, step)
		}
	}
	s.Steps = steps
}

// readers counts the steps that read each buffer. Being an output counts as one more.
func (s *Schedule) readers() map[*Buffer]int {
	counts := map[*Buffer]int{}
	for _, step := range withBodies(s.Steps) {
		for _, ref := range step.In {
			counts[ref.Buffer]++
		}
	}
	for _, ref := range s.Outputs {
		counts[ref.Buffer]++
	}
	return counts
}

func (s *Schedule) part(step Step) ir.Part {
	call := s.Tasks[step.Task].Calls[step.Call]
	return ir.Part{Op: call.Op, In: call.In, Out: call.Out}
}

// jointOf returns a kernel as a joint, which has no loops yet unless it is one already.
func (s *Schedule) jointOf(step Step) (ir.Joint, bool) {
	core := s.part(step)
	switch op := core.Op.(type) {
	case ir.Joint:
		return op, true
	case ir.Fused:
		return ir.Joint{}, false
	default:
		return ir.Joint{Core: core}, len(core.Out) == 1
	}
}

// isJoinableLoop reports whether a step is one loop, over a tensor's elements, that writes only temporaries.
func (s *Schedule) isJoinableLoop(step Step, tensor Ref) bool {
	if step.Loop != nil {
		return false
	}
	op, _ := s.part(step).Op.(ir.Fused)
	if len(op.Loops) != 1 || op.Loops[0].Shape.Size() != tensor.Type.Shape.Size() {
		return false
	}
	return !slices.ContainsFunc(step.Out, func(r Ref) bool { return r.Buffer.Variable != nil })
}

// loopAfter finds the first loop that reads a kernel's result and could run in its place.
func (s *Schedule) loopAfter(k int) (meeting, bool) {
	kernel := s.Steps[k]
	if !kernel.Out[0].isTemporary() {
		return meeting{}, false
	}
	for l := k + 1; l < min(len(s.Steps), k+1+maxJunctionSpan); l++ {
		loop := s.Steps[l]
		if place(loop.In, kernel.Out[0]) >= 0 && s.isJoinableLoop(loop, kernel.Out[0]) && !conflict(loop, s.Steps[k+1:l]) {
			return meeting{kernel: k, loop: l, at: k}, true
		}
	}
	return meeting{}, false
}

// loopBefore finds the loop that makes one of a kernel's operands, if either could run in the other's place.
func (s *Schedule) loopBefore(k, operand int) (meeting, bool) {
	kernel := s.Steps[k]
	fed := kernel.In[operand]
	if !fed.isTemporary() {
		return meeting{}, false
	}
	for l := k - 1; l >= max(k-maxJunctionSpan, 0); l-- {
		loop := s.Steps[l]
		if place(loop.Out, fed) < 0 {
			continue
		}
		others := slices.Delete(slices.Clone(kernel.In), operand, operand+1)
		if !s.isJoinableLoop(loop, fed) || share(loop.Out, others) {
			break
		}
		if !conflict(loop, s.Steps[l+1:k]) {
			return meeting{kernel: k, loop: l, at: k}, true
		}
		return meeting{kernel: k, loop: l, at: l}, !conflict(kernel, s.Steps[l+1:k])
	}
	return meeting{}, false
}

// place returns where a tensor's buffer is among some, or -1.
func place(refs []Ref, tensor Ref) int {
	return slices.IndexFunc(refs, func(r Ref) bool { return r.Buffer != nil && r.Buffer == tensor.Buffer })
}

func share(a, b []Ref) bool {
	return slices.ContainsFunc(a, func(r Ref) bool { return place(b, r) >= 0 })
}

// conflict reports whether a step cannot change places with some others.
func conflict(step Step, others []Step) bool {
	return slices.ContainsFunc(others, func(other Step) bool {
		return other.Loop != nil || share(step.In, other.Out) || share(step.Out, other.In) || share(step.Out, other.Out)
	})
}

// junction adds a meeting's loop to the joint of its kernel.
func (s *Schedule) junction(op ir.Joint, m meeting, readers map[*Buffer]int) Junction {
	kernel, loop := s.Steps[m.kernel], s.Steps[m.loop]
	j := Junction{Task: Task{Site: s.Tasks[kernel.Task].Site}, meeting: m}
	core, before, after := ir.Divide(op, kernel.In, kernel.Out)
	if m.loop < m.kernel {
		j.Apart = []Step{loop, kernel}
		j.Between = kernel.In[op.Fed()]
		before = ir.Places[Ref]{In: loop.In, Out: loop.Out}
		op.Before = s.part(loop)
		op.Feed = place(loop.Out, j.Between)
		op.KeepsFeed = readers[j.Between.Buffer] > 1
	} else {
		j.Apart = []Step{kernel, loop}
		j.Between = kernel.Out[0]
		after = ir.Places[Ref]{In: loop.In, Out: loop.Out}
		op.After = s.part(loop)
		op.Drain = place(loop.In, j.Between)
		op.KeepsDrain = readers[j.Between.Buffer] > 1
	}
	j.Step.In, j.Step.Out = ir.Unite(op, core, before, after)
	in, out := op.Types()
	j.Task.Calls = driver.Task{{Op: op, In: in, Out: out}}
	return j
}
