// Package rnn runs stacks of recurrent layers and their gradients.
//
// Rows are sorted by length and stored step after step without padding, so the
// rows at work in a step are a dense block. The input's product is made for a
// span of steps at once, and the weights' gradients for the whole sequence. That
// leaves one product in each step. A [Split] divides it among the cores, each of
// which keeps the same packed weights in its cache from step to step, and applies
// the gates to its own part of the result while that is in the cache too.
package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Host is the processor that a stack runs on.
type Host struct {
	Level isa.Level
	Pool  *workers.Pool
}

// Memory is the memory of one call. With the zero value, a kernel only measures
// what it needs.
type Memory struct {
	In, Out [][]byte
	Work    []byte
	// Packed returns the lasting copy of a stable operand, and the function that
	// calls pack if the copy is out of date.
	Packed func(operand int, layout any, size int, pack func([]byte)) ([]byte, func(), error)
}

// Kernel is a call bound to its memory.
type Kernel struct {
	Run                func()
	Workspace, Reserve int // bytes
}

// geometry is the extents of a stack.
type geometry struct {
	ir.Recurrence
	steps, batch, input int
	directions, width   int
	gates               int // the columns of a step's sums
	ragged              bool
}

func geometryOf(r ir.Recurrence, in []ir.Type) geometry {
	x := in[ir.RNNInput].Shape
	return geometry{
		Recurrence: r, steps: x[0], batch: x[1], input: x[2],
		directions: r.Direction.Count(), width: r.Width(), gates: r.Cell.Gates() * r.Hidden,
		ragged: in[ir.RNNLengths].Present(),
	}
}

// inputOf returns the width of a layer's input.
func (g *geometry) inputOf(layer int) int {
	if layer == 0 {
		return g.input
	}
	return g.directions * g.width
}

// phases returns how many products, each waiting for the last, a step has.
func (g *geometry) phases() int {
	if g.Projection > 0 || g.Cell == ir.GRUResetBefore {
		return 2
	}
	return 1
}

// stack is what the forward and the gradient kernel share.
type stack[T gemm.Float] struct {
	geometry
	Split
	schedule
	call  driver.Call
	mem   Memory
	err   error // the first from mem.Packed
	train bool

	host   Host
	engine gemm.Engine[T]
	vec    *vec.Kernels
	dtype  ir.DType
	add    vec.Map
	team   int // the most workers in any loop

	newFactor func(pass int, w ir.Weight, v view) factor[T]
	snap      func(h []T) // rounds a quantized state; nil for floats

	// reserve holds what the gradient needs. In inference it is work.
	work, reserve *arena
	scratch       rows[T] // cellScratch rows for each worker
}

func newStack[T gemm.Float](host Host, split Split, r ir.Recurrence, call driver.Call, mem Memory) *stack[T] {
	s := &stack[T]{
		geometry: geometryOf(r, call.In), Split: split, call: call, mem: mem,
		host: host, engine: gemm.New[T](host.Level), vec: vec.For(host.Level), dtype: call.In[ir.RNNInput].DType,
		team: host.Pool.Threads(), work: &arena{data: mem.Work},
	}
	s.reserve, s.add, s.newFactor = s.work, s.vec.Map(ir.Add, s.dtype), s.newFloatFactor
	s.scratch = newRows[T](s.work, s.team*cellScratch, s.Hidden)
	if mem.In != nil {
		s.schedule = newSchedule(s.steps, s.batch, ir.As[int32](mem.In[ir.RNNLengths]))
	}
	return s
}

func (s *stack[T]) has(operand int) bool { return s.call.In[operand].Present() }

// operand returns an operand as rows of so many columns, from a row on.
func (s *stack[T]) operand(i, first, cols int) rows[T] { return rowsOf[T](s.mem.In, i, first, cols) }

// result is like operand. Both give no data for an absent tensor.
func (s *stack[T]) result(i, first, cols int) rows[T] { return rowsOf[T](s.mem.Out, i, first, cols) }

// weight returns one of a pass's weights, as it is stored.
func (s *stack[T]) weight(pass int, w ir.Weight) gemm.Matrix[T] {
	return matrixOf[T](s.mem.In, w.Operand(pass), s.WeightShape(w, pass, s.input))
}

// tape is the sequences of one pass. In training they have a row for each step of
// each row of the batch; in inference, only for the steps at hand.
type tape[T gemm.Float] struct {
	sums rows[T] // the gates before their activations; in a GRU, the input's part
	// extra is the state's part of a GRU's sums, r⊙h if it resets before, or an
	// LSTM's h before its projection.
	extra rows[T]
	h, c  rows[T] // the state on entering each step
	fed   rows[T] // h under the recurrent mask
}

// newTape lays out a pass's tape, given how many rows its sums and its states
// have.
func (s *stack[T]) newTape(sums, states int) (t tape[T]) {
	t.sums, t.h = newRows[T](s.reserve, sums, s.gates), newRows[T](s.reserve, states, s.width)
	if t.fed = t.h; s.has(ir.RNNRecurrentMask) {
		t.fed = newRows[T](s.reserve, states, s.width)
	}
	if s.Cell == ir.LSTM && (s.train || s.has(ir.RNNKeepCell)) {
		t.c = newRows[T](s.reserve, states, s.Hidden)
	}
	if s.Cell == ir.GRU {
		t.extra = newRows[T](s.reserve, states, s.gates)
	} else if s.phases() == 2 {
		t.extra = newRows[T](s.reserve, states, s.Hidden)
	}
	return t
}

// record lays out the reserve: each layer's input, and each pass's tape.
func (s *stack[T]) record(reserve []byte) (inputs []rows[T], tapes []tape[T]) {
	s.train, s.reserve = true, &arena{data: reserve}
	all := s.steps * s.batch
	for layer := range s.Layers {
		x := s.operand(ir.RNNInput, 0, s.input)
		if layer > 0 || s.ragged {
			x = newRows[T](s.reserve, all, s.inputOf(layer))
		}
		inputs = append(inputs, x)
		for range s.directions {
			tapes = append(tapes, s.newTape(all, all))
		}
	}
	return inputs, tapes
}

func (s *stack[T]) kernel(run func()) (Kernel, error) {
	k := Kernel{Run: run, Workspace: s.work.peak}
	if s.train {
		k.Reserve = s.reserve.peak
	}
	return k, s.err
}

// pass is one direction of one layer.
type pass[T gemm.Float] struct {
	*stack[T]
	tape[T]
	index    int
	backward bool // whether it reads from the last step to the first
	cell     cell[T]

	mask, keepH, keepC rows[T]
}

func (s *stack[T]) newPass(index int, t tape[T]) pass[T] {
	direction := index % s.directions
	return pass[T]{
		stack: s, tape: t, index: index, backward: s.Direction == ir.Reverse || direction == 1,
		cell:  newCell(s, direction, s.operand(ir.Peepholes.Operand(index), 0, s.Hidden)),
		mask:  s.operand(ir.RNNRecurrentMask, index*s.batch, s.width),
		keepH: s.operand(ir.RNNKeepHidden, index*s.steps*s.batch, s.width),
		keepC: s.operand(ir.RNNKeepCell, index*s.steps*s.batch, s.Hidden),
	}
}

// time returns the step that the pass takes k-th.
func (p *pass[T]) time(k int) int {
	if p.backward {
		return p.longest - 1 - k
	}
	return k
}
