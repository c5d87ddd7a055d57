// Package lower turns an optimized graph into a schedule of kernels.
//
// Elementwise and shape ops are not run but collected, as expressions over
// strided views. An expression is stored only when a kernel needs it, or when
// computing it twice would cost more. The loops that store or reduce
// expressions are then merged, and those that are ready at the same time become
// one [ir.Fused] kernel.
package lower

import (
	"iter"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Schedule is a program before its kernels are chosen and its memory is placed.
type Schedule struct {
	Tasks   []Task
	Steps   []Step
	Inputs  []*Buffer // by index; nil for one that is not read
	Outputs []Ref     // never in a variable
}

// Task is work to choose a kernel for.
type Task struct {
	Calls driver.Task
	Site  string
}

// Step runs one call of a task, or a loop. The In and Out of a loop list all memory
// that lasts from one iteration to the next.
type Step struct {
	Task, Call int
	Loop       *Loop
	In, Out    []Ref
}

// Loop is a [driver.Loop] before its memory is placed.
type Loop struct {
	Body            []Step
	Times           int
	While           Ref
	States          []State
	Inputs, Outputs []Sequence
	Groups          Groups
	Site            string
	Unfused         string // as in [ir.Scan]
}

// Groups is a [driver.Groups] before its memory is placed.
type Groups struct {
	Count           int
	Inputs, Outputs []Sequence
}

// State is a [driver.State] before its memory is placed.
type State struct{ Current, Next Ref }

// Sequence is a [driver.Sequence] before its memory is placed. Whole divides evenly
// among the iterations, and each part begins with an element.
type Sequence struct {
	Slot, Whole Ref
	Reverse     bool // the last part comes first
	IsDivided   bool // each part has an element for each of the loop's groups
}

// Kernels yields the steps that are no loops, those within loops too, each once.
func (s *Schedule) Kernels() iter.Seq[Step] {
	return func(yield func(Step) bool) { eachKernel(s.Steps, yield) }
}

func eachKernel(steps []Step, yield func(Step) bool) bool {
	for _, s := range steps {
		if s.Loop == nil && !yield(s) || s.Loop != nil && !eachKernel(s.Loop.Body, yield) {
			return false
		}
	}
	return true
}

// Ref is a dense tensor within a buffer. The buffer is nil if the tensor is
// absent or empty.
type Ref struct {
	Buffer *Buffer
	Offset int // in bytes
	Type   ir.Type
}

// Coincides reports whether two tensors have the same memory.
func (r Ref) Coincides(other Ref) bool {
	return r.Buffer == other.Buffer && r.Offset == other.Offset && r.Type.Bytes() == other.Type.Bytes()
}

// isTemporary reports whether r is all of a buffer that one run uses for a while.
func (r Ref) isTemporary() bool {
	b := r.Buffer
	return b != nil && b.Variable == nil && !b.IsInput && r.Type.Bytes() == b.Type.Bytes()
}

// Buffer is an input, a variable, or memory that one run uses for a while.
type Buffer struct {
	// Type is flat. The size of an [ir.Opaque] buffer is up to the kernel that
	// writes it.
	Type     ir.Type
	Variable ir.Storage
	IsInput  bool

	writer *job
}

func newBuffer(t ir.Type) *Buffer { return &Buffer{Type: ir.TypeOf(t.DType, t.Shape.Size())} }

func (b *Buffer) whole() Ref { return Ref{Buffer: b, Type: b.Type} }
