package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// This file finds the steps that the kernel beside them might run, as an [ir.Joint].

// Side is where a step stands beside a kernel.
type Side int

// The sides, in the order that they must be joined in.
const (
	After  Side = iota // a loop reads the kernel's result
	Before             // a loop makes an operand of the kernel
	Twin               // a later kernel takes that operand too
	Sides              // their number
)

// Junction is two steps of a schedule that could be one.
type Junction struct {
	Task Task
	// Step does the work of both, once it has its task.
	Step Step
	// Apart is the two, in their order.
	Apart []Step
	// Between is the tensor that goes from one to the other, or that both read.
	Between Ref

	meeting
}

// meeting holds places in a schedule.
type meeting struct {
	kernel, guest int
	at            int // one of those, where both will run
}

// maxJunctionSpan is the most steps that a loop or a kernel may move by.
const maxJunctionSpan = 6

// Junctions returns those that a device supports on one side. No two share a step.
func (s *Schedule) Junctions(side Side, supports func(driver.Call) bool) []Junction {
	readers := s.readers()
	taken := make([]bool, len(s.Steps))
	lastKernel := -1
	var all []Junction
	for k, step := range s.Steps {
		if taken[k] || !s.isOneCall(step) {
			continue
		}
		op, ok := s.jointOf(step)
		if !ok {
			continue
		}
		var m meeting
		switch side {
		case After:
			m, ok = s.loopAfter(k)
		case Before:
			m, ok = s.loopBefore(k, op.Fed())
		default:
			m, ok = s.twin(k, op)
		}
		// A kernel that moves might pass a loop that it needs, which has moved to another kernel.
		if !ok || taken[m.guest] || m.at < lastKernel {
			continue
		}
		j := s.junction(op, side, m, readers)
		if supports(j.Task.Calls[0]) {
			taken[m.guest] = true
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
		gone[j.guest] = j.at != j.guest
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

// isOneCall reports whether a step is a kernel with operands that has its task to itself.
func (s *Schedule) isOneCall(step Step) bool {
	return step.Loop == nil && len(s.Tasks[step.Task].Calls) == 1 && len(step.In) > 0
}

func (s *Schedule) part(step Step) ir.Part {
	call := s.Tasks[step.Task].Calls[step.Call]
	return ir.Part{Op: call.Op, In: call.In, Out: call.Out}
}

// jointOf returns a kernel as a joint, which has no loops yet unless it is one already.
func (s *Schedule) jointOf(step Step) (ir.Joint, bool) {
	core := s.part(step)
	if op, ok := core.Op.(ir.Joint); ok {
		return op, true
	}
	return ir.Joint{Core: core}, isLone(core)
}

// isLone reports whether a call is a kernel of one result, and neither a loop nor a joint.
func isLone(call ir.Part) bool {
	switch call.Op.(type) {
	case ir.Joint, ir.Fused:
		return false
	default:
		return len(call.Out) == 1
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
			return meeting{kernel: k, guest: l, at: k}, true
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
			return meeting{kernel: k, guest: l, at: k}, true
		}
		return meeting{kernel: k, guest: l, at: l}, !conflict(kernel, s.Steps[l+1:k])
	}
	return meeting{}, false
}

// twin finds the next kernel that takes the operand that a joint is fed, if it could run in the joint's place.
func (s *Schedule) twin(k int, op ir.Joint) (meeting, bool) {
	fed := fedTensor(op, s.Steps[k])
	if fed.Buffer == nil {
		return meeting{}, false
	}
	for t := k + 1; t < min(len(s.Steps), k+1+maxJunctionSpan); t++ {
		twin := s.Steps[t]
		shared := slices.IndexFunc(twin.In, fed.Coincides)
		if shared < 0 || !s.isOneCall(twin) || !isLone(s.part(twin)) {
			continue
		}
		// Of all that the joint makes, the twin may need only that operand.
		twin.In = slices.Delete(slices.Clone(twin.In), shared, shared+1)
		return meeting{kernel: k, guest: t, at: k}, !conflict(twin, s.Steps[k:k+1]) && !conflict(s.Steps[t], s.Steps[k+1:t])
	}
	return meeting{}, false
}

// fedTensor returns the one at [ir.Joint.Fed]. It is absent if the joint keeps it to itself.
func fedTensor(op ir.Joint, step Step) Ref {
	places := ir.Divide(op, step.In, step.Out)
	if op.Before.Present() {
		return places.Before.Out[op.Feed]
	}
	return places.Core.In[op.Fed()]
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

// junction adds a meeting's guest to the joint of its kernel.
func (s *Schedule) junction(op ir.Joint, side Side, m meeting, readers map[*Buffer]int) Junction {
	kernel, guest := s.Steps[m.kernel], s.Steps[m.guest]
	j := Junction{Task: Task{Site: s.Tasks[kernel.Task].Site}, Apart: []Step{kernel, guest}, meeting: m}
	places := ir.Divide(op, kernel.In, kernel.Out)
	own := ir.Places[Ref]{In: guest.In, Out: guest.Out}
	switch side {
	case After:
		j.Between = kernel.Out[0]
		places.After = own
		op.After = s.part(guest)
		op.Drain = place(guest.In, j.Between)
		op.KeepsDrain = readers[j.Between.Buffer] > 1
	case Before:
		slices.Reverse(j.Apart)
		j.Between = kernel.In[op.Fed()]
		places.Before = own
		op.Before = s.part(guest)
		op.Feed = place(guest.Out, j.Between)
		op.KeepsFeed = readers[j.Between.Buffer] > 1
	default:
		j.Between = fedTensor(op, kernel)
		places.Twin = own
		op.Twin = s.part(guest)
		op.Shared = slices.IndexFunc(guest.In, j.Between.Coincides)
		op.KeepsFeed = op.KeepsFeed && readers[j.Between.Buffer] > 1
	}
	j.Step.In, j.Step.Out = places.Unite(op)
	in, out := op.Types()
	j.Task.Calls = driver.Task{{Op: op, In: in, Out: out}}
	return j
}
