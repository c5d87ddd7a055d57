package driver

import (
	"math"
	"slices"
)

// Loop is a step that runs other steps repeatedly. A branch is a loop of at most
// one iteration.
//
// The body always works on the same regions, and the loop moves data to and from
// them. A device may instead run [Loop.Iteration], which needs no copies.
type Loop struct {
	Body []Step
	// Times is the most iterations, at least 1, or [Unbounded].
	Times int
	// While, unless absent, is a Bool that is tested before each iteration.
	While  Region
	States []State
	// Inputs are read, and Outputs written, an element at each iteration.
	Inputs, Outputs []Sequence
	// Groups has a Count of 0 in a loop that runs once.
	Groups Groups
}

const (
	// Unbounded is the [Loop.Times] of a loop that only its condition ends.
	Unbounded = math.MaxInt
	// LoopWorkspace is the size of a loop's workspace, for a device's counters.
	LoopWorkspace = Alignment
	// MaxUnrolled is the most kernels in all iterations of a loop for which its
	// sequences are laid out so that it can be unrolled.
	MaxUnrolled = 1 << 14
)

// State is a value that an iteration passes to the next. The body reads Current
// and writes Next. Current holds the first value before the loop and the last one
// after it.
type State struct{ Current, Next Region }

// Sequence is an element for each iteration, which the body finds or leaves in Slot.
type Sequence struct {
	Slot Region
	// First is the first iteration's element, and Stride the bytes from one to the
	// next, which may be negative. Neither need be aligned.
	First  Region
	Stride int
	// GroupStride is the bytes from an element of one of the loop's groups to the next group's.
	GroupStride int
}

// At returns an iteration's element.
func (s Sequence) At(iteration int) Region {
	element := s.First
	element.Offset += iteration * s.Stride
	return element
}

// Unrollable reports whether the loop has a fixed and small number of kernels to
// run, all on aligned elements.
func (l *Loop) Unrollable() bool {
	for _, s := range slices.Concat(l.Inputs, l.Outputs) {
		if s.First.Offset%Alignment != 0 || s.Stride%Alignment != 0 {
			return false
		}
	}
	return l.While.Buffer == nil && l.Times <= MaxUnrolled/max(kernelsIn(l.Body), 1)
}

func kernelsIn(steps []Step) int {
	count := 0
	for _, s := range Inlined(steps) {
		switch {
		case s.Loop == nil:
			count++
		case s.Loop.Unrollable():
			count += s.Loop.Times * kernelsIn(s.Loop.Body)
		default:
			count += kernelsIn(s.Loop.Body)
		}
	}
	return count
}

// Iteration returns the body of an [Loop.Unrollable] loop over an iteration's own
// elements. In odd iterations each state's regions trade places, so after an odd
// number the last values must be copied from Next to Current.
func (l *Loop) Iteration(i int) []Step {
	var moves relocation
	if i%2 == 1 {
		moves = l.swap()
	}
	for _, s := range slices.Concat(l.Inputs, l.Outputs) {
		moves = append(moves, move{from: s.Slot, to: s.At(i)})
	}
	return moves.steps(l.Body)
}

// swap makes each state's regions trade places.
func (l *Loop) swap() relocation {
	var moves relocation
	for _, s := range l.States {
		moves = append(moves, move{from: s.Current, to: s.Next}, move{from: s.Next, to: s.Current})
	}
	return moves
}

// relocation puts some regions, and whatever lies within them, in other places.
type relocation []move

type move struct{ from, to Region }

func (moves relocation) region(r Region) Region {
	for _, m := range moves {
		within := r.Offset - m.from.Offset
		if r.Buffer == m.from.Buffer && within >= 0 && within < m.from.Size {
			return Region{Buffer: m.to.Buffer, Offset: m.to.Offset + within, Size: r.Size}
		}
	}
	return r
}

func (moves relocation) steps(steps []Step) []Step {
	return mapped(steps, func(s Step) Step {
		s.In = mapped(s.In, moves.region)
		s.Out = mapped(s.Out, moves.region)
		s.Workspace = moves.region(s.Workspace)
		if s.Loop != nil {
			s.Loop = moves.loop(*s.Loop)
		}
		return s
	})
}

func (moves relocation) loop(l Loop) *Loop {
	sequence := func(s Sequence) Sequence {
		s.Slot = moves.region(s.Slot)
		s.First = moves.region(s.First)
		return s
	}
	l.Body = moves.steps(l.Body)
	l.While = moves.region(l.While)
	l.Inputs = mapped(l.Inputs, sequence)
	l.Outputs = mapped(l.Outputs, sequence)
	l.States = mapped(l.States, func(s State) State {
		return State{Current: moves.region(s.Current), Next: moves.region(s.Next)}
	})
	return &l
}

func mapped[T any](items []T, f func(T) T) []T {
	out := make([]T, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}
