// Package rnn runs recurrences: stacks of built-in layers with their gradients, and scans.
// In both a step is products by packed weights, and loops that package nest compiles. A
// [Split] divides it among the cores, each of which keeps the same weights in its cache from
// step to step, and runs the loops on its own part of the result while that is in the cache too.
//
// A stack's loops come from [cell.Layer.Formulas]. Its rows are sorted by length and stored
// step after step without padding, so the rows at work in a step are a dense block. The
// input's product is made for a span of steps at once, and the weights' gradients for the
// whole sequence.
package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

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

// stack is what the forward and the gradient kernel share.
type stack[T gemm.Float] struct {
	binding[T]
	geometry
	schedule
	layer    cell.Layer
	formulas *formulas
	add      vec.Map

	newFactor func(pass int, w ir.Weight, v view) factor[T]
	snap      func(h []T) // rounds a quantized state; nil for floats

	// reserve holds what the gradient needs. In inference it is work.
	reserve *arena
}

func newStack[T gemm.Float](b binding[T], r ir.Recurrence, train bool) *stack[T] {
	s := &stack[T]{binding: b, geometry: geometryOf(r, b.call.In), reserve: b.work}
	s.layer = cell.Layer{
		Recurrence: r,
		DType:      b.call.In[ir.RNNInput].DType.Compute(),
		Train:      train,
		Masked:     s.has(ir.RNNRecurrentMask),
		KeepHidden: s.has(ir.RNNKeepHidden),
		KeepCell:   s.has(ir.RNNKeepCell),
		Peepholes:  s.has(ir.Peepholes.Operand(0)),
	}
	s.formulas = formulasOf(s.layer)
	s.add = s.vec.Map(ir.Add, s.layer.DType)
	s.newFactor = s.newFloatFactor
	if !s.isMeasuring() {
		s.schedule = newSchedule(s.steps, s.batch, ir.As[int32](s.mem.In[ir.RNNLengths]))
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
	records rows[T] // as [cell.Record] lays them out
	states  rows[T] // those that the gradient needs
}

func (s *stack[T]) newTape(n int) tape[T] {
	return tape[T]{
		records: newRows[T](s.reserve, n, s.layer.Record().Pitch),
		states:  newRows[T](s.reserve, n, s.formulas.savedStates*s.layer.Span()),
	}
}

// record lays out the reserve: each layer's input, and each pass's tape.
func (s *stack[T]) record(reserve []byte) (inputs []rows[T], tapes []tape[T]) {
	s.reserve = &arena{data: reserve}
	all := s.steps * s.batch
	for layer := range s.Layers {
		x := s.operand(ir.RNNInput, 0, s.input)
		if layer > 0 || s.ragged {
			x = newRows[T](s.reserve, all, s.inputOf(layer))
		}
		inputs = append(inputs, x)
		for range s.directions {
			tapes = append(tapes, s.newTape(all))
		}
	}
	return inputs, tapes
}

func (s *stack[T]) kernel(run func()) (Kernel, error) {
	k := Kernel{Run: run, Workspace: s.work.peak}
	if s.layer.Train {
		k.Reserve = s.reserve.peak
	}
	return k, s.err
}
