package driver

import (
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

// Task is what one candidate runs: a single call, or a forward call followed by
// the gradient call that reads its ir.Opaque result. No operand or result is
// empty, except the targets of ir.CTC.
type Task []Call

// Call is an op with the types of its operands and results.
type Call struct {
	Op      ir.Kernel
	In, Out []ir.Type
	// Stable is nil, or marks the operands that seldom change between runs,
	// such as the weights of a model that is not being trained. Each has a
	// buffer to itself, so a device may keep a repacked copy with that buffer,
	// for all programs, until a Write or a step writes to it.
	Stable []bool
	// Loop is zero outside the body of a loop that repeats, and on a device that is [Info.Queued].
	Loop InLoop
}

// InLoop describes a call in the body of a [Loop].
type InLoop struct {
	// Invariant marks the operands that are the same at all iterations.
	Invariant []bool
	// Alone says that the other cores are busy with the loop's other [Groups].
	Alone bool
}

// InLoop reports whether Loop is set.
func (c Call) InLoop() bool { return c.Loop.Invariant != nil }

// HasHalves reports whether an operand or a result holds 16-bit floats.
func (c Call) HasHalves() bool {
	isHalf := func(t ir.Type) bool { return t.DType.IsHalf() }
	return slices.ContainsFunc(c.In, isHalf) || slices.ContainsFunc(c.Out, isHalf)
}

// IsStable reports whether an operand is marked in Stable.
func (c Call) IsStable(operand int) bool { return c.Stable != nil && c.Stable[operand] }

// Candidate is one way to run a task.
type Candidate struct {
	// Name is unique within the task, and means the same in another process
	// with the same fingerprint: "cudnn/persist-static". It has no spaces.
	Name  string
	Notes Notes
	// Trusted marks the plain, exact candidate that the others are checked
	// against. A task with more than one candidate has one.
	Trusted bool
	// Compiles says that Build is quick, and starts a compilation that Link waits for and that
	// outlasts the plan. The tuner starts all of a graph's at once.
	Compiles bool
	// Build prepares the kernels, or returns an error that wraps ErrDeclined.
	Build func() (Plan, error)
}

// Notes say how a candidate departs from exact, repeatable arithmetic. A device
// lists every candidate that it has; the tuner's policy filters them.
type Notes uint8

// The notes.
const (
	// TF32 rounds float32 factors to ten bits of mantissa, for tensor cores.
	TF32 Notes = 1 << iota
	// DownConverts narrows operands or sums in any other way.
	DownConverts
	// Nondeterministic may round differently from run to run.
	Nondeterministic
	// BF16 rounds float32 factors to bfloat16.
	BF16
)

func (n Notes) String() string {
	var names []string
	for i, name := range []string{"tf32", "down-converts", "nondeterministic", "bf16"} {
		if n&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// Plan is a built candidate.
type Plan struct {
	Kernels []Kernel // one for each call
	Reserve int      // the bytes of the forward call's ir.Opaque result
	// Release, if not nil, frees what the kernels hold. It is called once,
	// after the programs that use them have closed.
	Release func()
}

// Close calls Release if there is one.
func (p Plan) Close() {
	if p.Release != nil {
		p.Release()
	}
}

// Kernel is a device's code for one call. Only the device that built it knows
// how to run it.
type Kernel interface {
	// Workspace returns the bytes of scratch memory that a run needs.
	Workspace() int
}
