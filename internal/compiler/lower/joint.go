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
	Before             // it makes the kernel's first operand
)

// Junction is two steps of a schedule that could be one.
type Junction struct {
	Task Task
	// Step does the work of both, once it has its task.
	Step Step
	// Apart is the two, in their order.
	Apart []Step

	kernel, loop int // their places in the schedule
}

// maxJunctionSpan is the most steps that a loop may move by.
const maxJunctionSpan = 6

// Junctions returns those that a device supports with a loop on one side. No two share a step.
func (s *Schedule) Junctions(side Side, supports func(driver.Call) bool) []Junction {
	find := s.loopAfter
	if side == Before {
		find = s.loopBefore
	}
	readers := s.readers()
	taken := make([]bool, len(s.Steps))
	var all []Junction
	for k, step := range s.Steps {
		if step.Loop != nil || len(s.Tasks[step.Task].Calls) > 1 || len(step.In) == 0 {
			continue
		}
		op, ok := s.jointOf(step)
		if !ok {
			continue
		}
		l, ok := find(k)
		if !ok || taken[l] {
			continue
		}
		j := s.junction(op, k, l, readers)
		if supports(j.Task.Calls[0]) {
			taken[l] = true
			all = append(all, j)
		}
	}
	return all
}

// Join replaces the steps of some junctions. Each must have its task.
func (s *Schedule) Join(junctions []Junction) {
	gone := make([]bool, len(s.Steps))
	for _, j := range junctions {
		s.Steps[j.kernel] = j.Step
		gone[j.loop] = true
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

// loopAfter returns the first loop that reads a kernel's result and could run in its place.
func (s *Schedule) loopAfter(k int) (int, bool) {
	kernel := s.Steps[k]
	if !kernel.Out[0].isTemporary() {
		return 0, false
	}
	for l := k + 1; l < min(len(s.Steps), k+1+maxJunctionSpan); l++ {
		loop := s.Steps[l]
		if place(loop.In, kernel.Out[0]) >= 0 && s.isJoinableLoop(loop, kernel.Out[0]) && !conflict(loop, s.Steps[k+1:l]) {
			return l, true
		}
	}
	return 0, false
}

// loopBefore returns the loop that makes a kernel's first operand, if it could run in its place.
func (s *Schedule) loopBefore(k int) (int, bool) {
	kernel := s.Steps[k]
	if !kernel.In[0].isTemporary() {
		return 0, false
	}
	for l := k - 1; l >= max(k-maxJunctionSpan, 0); l-- {
		if loop := s.Steps[l]; place(loop.Out, kernel.In[0]) >= 0 {
			return l, s.isJoinableLoop(loop, kernel.In[0]) && !share(loop.Out, kernel.In[1:]) && !conflict(loop, s.Steps[l+1:k])
		}
	}
	return 0, false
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

// junction adds the loop at one place to the joint at another.
func (s *Schedule) junction(op ir.Joint, k, l int, readers map[*Buffer]int) Junction {
	kernel, loop := s.Steps[k], s.Steps[l]
	j := Junction{Task: Task{Site: s.Tasks[kernel.Task].Site}, kernel: k, loop: l}
	core, before, after := ir.Divide(op, kernel.In, kernel.Out)
	if l < k {
		j.Apart = []Step{loop, kernel}
		before = ir.Places[Ref]{In: loop.In, Out: loop.Out}
		op.Before = s.part(loop)
		op.Feed = place(loop.Out, kernel.In[0])
		op.KeepsFeed = readers[kernel.In[0].Buffer] > 1
	} else {
		j.Apart = []Step{kernel, loop}
		after = ir.Places[Ref]{In: loop.In, Out: loop.Out}
		op.After = s.part(loop)
		op.Drain = place(loop.In, kernel.Out[0])
		op.KeepsDrain = readers[kernel.Out[0].Buffer] > 1
	}
	j.Step.In, j.Step.Out = ir.Unite(op, core, before, after)
	in, out := op.Types()
	j.Task.Calls = driver.Task{{Op: op, In: in, Out: out}}
	return j
}
