// Package nest compiles loops that one core runs again and again on memory that moves, as
// those of a recurrent step are.
//
// A loop's innermost axis is one along which every access is dense or still, and an access
// that is neither takes a detour through a copy. The body becomes code for the
// [vec.Interpreter]. One with a type or a function that the interpreter lacks calls a
// [vec.Map] for each instruction instead.
package nest

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

const cacheLine = 64

// Buffer describes what an access's Operand stands for. Buffers do not overlap, and a loop
// that reads what it writes does so through equal accesses.
type Buffer struct {
	DType ir.DType
	// Ahead, if not 0, is the distance in bytes to what a later run will use, which is
	// then prefetched.
	Ahead int
}

// Compiler compiles loops on one list of buffers.
type Compiler struct {
	kernels *vec.Kernels
	buffers []Buffer
	own     []ownBuffer // the first is operand -1, and so on downwards

	// The most that any loop needs.
	registerBytes, stagingBytes, mostBases, axes int
}

// ownBuffer is a table of constants, or lies in a worker's staging memory.
type ownBuffer struct {
	dtype     ir.DType
	constants []byte
	offset    int
}

// registers is the operand of a worker's registers.
const registers = -1

// NewCompiler returns a compiler for loops on buffers.
func NewCompiler(kernels *vec.Kernels, buffers []Buffer) *Compiler {
	return &Compiler{kernels: kernels, buffers: buffers, own: []ownBuffer{{dtype: ir.Uint8}}}
}

func (c *Compiler) addOwn(b ownBuffer) (operand int) {
	c.own = append(c.own, b)
	return -len(c.own)
}

func (c *Compiler) buffer(operand int) Buffer {
	if operand < 0 {
		return Buffer{DType: c.own[-1-operand].dtype}
	}
	return c.buffers[operand]
}

// Worker is one core's scratch memory for the loops of a compiler.
type Worker struct {
	_     [cacheLine]byte
	sweep vec.Sweep
	own   []unsafe.Pointer
	bases []uintptr
	point []int // on the outer axes
	_     [cacheLine]byte
}

// NewWorker returns a worker for the loops compiled so far.
func (c *Compiler) NewWorker() *Worker {
	const spare = 2 * cacheLine / 8 // keeps the workers' tables on different lines
	w := &Worker{bases: make([]uintptr, c.mostBases+spare), point: make([]int, c.axes+spare)}
	w.sweep.Bases = &w.bases[0]
	staging := aligned(c.stagingBytes)
	for _, b := range c.own {
		at := vec.At(b.constants)
		if b.constants == nil {
			at = vec.At(staging[b.offset:])
		}
		w.own = append(w.own, at)
	}
	w.own[-1-registers] = vec.At(aligned(c.registerBytes))
	return w
}

func aligned(size int) []byte {
	block := make([]byte, size+2*cacheLine)
	return block[-uintptr(vec.At(block))%cacheLine:]
}

// operand is an access in bytes, with its axes in the order of a pass's.
type operand struct {
	buffer, offset int
	outer          []int
	row, col       int
}

// base returns where an operand's buffer is, and how far the outer axes have moved in it.
func (w *Worker) base(o *operand, buffers []unsafe.Pointer) (start unsafe.Pointer, distance int) {
	for axis, stride := range o.outer {
		distance += w.point[axis] * stride
	}
	if o.buffer < 0 {
		return w.own[-1-o.buffer], distance
	}
	return buffers[o.buffer], distance
}

func (w *Worker) address(o *operand, buffers []unsafe.Pointer, row, col int) unsafe.Pointer {
	start, distance := w.base(o, buffers)
	return unsafe.Add(start, distance+o.offset+row*o.row+col*o.col)
}

// Area is the first Rows rows of a [Plane], and the columns from FirstCol up to EndCol.
// It is not empty, and FirstCol is a multiple of 16.
type Area struct{ Rows, FirstCol, EndCol int }

// Plane is a loop's last two axes.
type Plane interface {
	Run(w *Worker, buffers []unsafe.Pointer, area Area)
}

// Plane compiles a loop of rows and columns, whose strides along the columns are 0 or 1.
// Each run says how many of them there are.
func (c *Compiler) Plane(l ir.Loop) Plane {
	if code, ok := c.threaded(l); ok {
		return code
	}
	return c.mapped(l)
}

func (c *Compiler) operand(a ir.Access) operand {
	size := c.buffer(a.Operand).DType.Size()
	strides := slices.Clone(a.Strides)
	for i := range strides {
		strides[i] *= size
	}
	col := len(strides) - 1
	return operand{buffer: a.Operand, offset: a.Offset * size, outer: strides[:col-1], row: strides[col-1], col: strides[col]}
}

// Nest is a compiled loop, or several in a row.
type Nest []pass

// pass runs a plane at each point of some outer axes.
type pass struct {
	plane Plane
	outer ir.Shape
	area  Area
}

// Run runs the nest with its buffers at the given addresses.
func (n Nest) Run(w *Worker, buffers []unsafe.Pointer) {
	for i := range n {
		p := &n[i]
		for more := true; more; more = advance(w.point, p.outer) {
			p.plane.Run(w, buffers, p.area)
		}
	}
}

// advance moves a point on, and reports whether it has not come back to the origin.
func advance(point []int, shape ir.Shape) bool {
	for axis, extent := range slices.Backward(shape) {
		point[axis]++
		if point[axis] < extent {
			return true
		}
		point[axis] = 0
	}
	return false
}
