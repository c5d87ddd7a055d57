// Package driver defines what a device implements. Programs use package device
// instead.
//
// A device offers [Candidate] kernels for each [Task], allocates a [Buffer],
// and links kernels over buffers into a [Program]. It has one queue: writes,
// runs and reads take effect in the order of their calls.
package driver

import (
	"errors"

	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/internal/intmath"
)

var (
	// ErrDeclined says that a candidate cannot run a task. It may be wrapped
	// with the reason. It comes from Build or, on a device that is
	// [Info.Queued], also from Link or a program's first run.
	ErrDeclined = errors.New("declined")
	// ErrOutOfMemory is wrapped by any call that fails for want of memory, the
	// device's or the host's.
	ErrOutOfMemory = hostmem.ErrOutOfMemory
)

// Alignment is the number of bytes that every [Region] is aligned to.
const Alignment = 256

// Aligned rounds a size up to a multiple of [Alignment].
func Aligned(bytes int) int { return intmath.RoundUp(bytes, Alignment) }

// Device is an open processor with its memory. It is safe for concurrent use.
type Device interface {
	Info() Info
	// Alloc returns size bytes, perhaps none, of undefined content.
	Alloc(size int) (Buffer, error)
	// Supports reports whether the device has a kernel for a call. If not, the
	// compiler asks again with float32 for 16-bit floats, and then puts the op's
	// composed form in its place. Every device must support ir.Fused, ir.Gather,
	// ir.Scatter and an ir.MatMul without an epilogue up to ir.DeepProduct, the first in
	// all types.
	//
	// The answer must be the same for a forward call with a reserve and its gradient,
	// and for every transposition of an ir.Transposer's operands. It must not depend
	// on Call.Stable, which is not yet known.
	Supports(call Call) bool
	// Candidates lists the ways to run a task of supported calls, those likely to be
	// fastest first. Listing is cheap: the work belongs in Build.
	Candidates(task Task) ([]Candidate, error)
	// Link makes a program with the effect of running steps in order. Steps
	// whose regions do not conflict may overlap. Link runs nothing that writes
	// to a step's regions.
	Link(steps []Step) (Program, error)
	// Sync waits for the queue to empty.
	Sync() error
	Stats() Stats
	// Close frees the device, after its programs, plans and buffers.
	Close() error
}

// Info describes a device.
type Info struct {
	Name  string // as device.Open takes it: "cpu" or "cuda:0"
	Model string // for people: "NVIDIA H100 80GB HBM3"
	// Fingerprint changes with anything that can change which candidate is
	// fastest or what its name means: the hardware, the thread count, the
	// libraries' versions and our kernels.
	Fingerprint string
	// Details lists what was found, one fact a line, for volute doctor.
	Details []string
	// Queued says that Run returns before the work is done, and that steps whose
	// regions do not conflict overlap.
	Queued bool
	// RichLoops says that the device takes the rich loops of [ir.Loop], and that it computes
	// so much faster than it reads that a value is better computed again than stored.
	RichLoops bool
	// StridedProducts says that the device runs an [ir.StridedMatMul] of any product that it supports.
	StridedProducts bool
	// Cluster, unless 0, is how many of a GPU's groups of threads can share a row of such a loop.
	Cluster int
	// Cores, unless 0, is how many of a loop's [Groups] the device runs at once.
	Cores int
	// RoundsFactors says that the device's way to mix in bfloat16 is to keep tensors in
	// float32, and to offer candidates with the note [BF16].
	RoundsFactors bool
}

// Stats counts what a device has done since it was opened.
type Stats struct {
	Allocations int64 // of device memory, for any purpose
	Syncs       int64 // times that the host asked to wait for the queue
	LiveBytes   int64
	PeakBytes   int64
	// Counters holds the device's own counts, such as descriptors built and
	// alive.
	Counters map[string]int64
}

// Buffer is device memory.
type Buffer interface {
	// Write queues a copy of src to offset. The caller may reuse src at once.
	Write(offset int, src []byte) error
	// Read waits for the queue and fills dst from offset.
	Read(offset int, dst []byte) error
	// Free releases the memory once the work queued on it is done.
	Free()
}

// Region is part of a buffer. The zero value stands for an absent operand or
// an empty workspace.
type Region struct {
	Buffer       Buffer
	Offset, Size int
}

// Step is a kernel with its memory. Results overlap neither the workspace nor,
// but as ir.Fused allows, an operand. Results and workspace start undefined.
//
// A step may be a loop instead. In and Out then cover the memory that it shares with
// other steps, and its workspace has [LoopWorkspace] bytes.
type Step struct {
	Kernel    Kernel
	Loop      *Loop
	In, Out   []Region
	Workspace Region
}

// Program is linked steps. One goroutine uses it at a time, but several
// programs may run at once, even with the same kernels.
type Program interface {
	// Run queues the steps. After its first call it allocates nothing and, on a
	// device with a real queue, does not wait, unless the host tests a loop's condition.
	Run() error
	// Close frees the program once its queued runs are done.
	Close()
}

// Interrupter is a program whose loops can be ended early, which leaves its results
// undefined. One with an [Unbounded] loop implements it.
type Interrupter interface {
	// Interrupt says whether loops are to end. Any goroutine may call it.
	Interrupt(on bool)
}
