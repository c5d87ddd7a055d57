package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Gradient binds a call of [ir.RNNGrad].
func Gradient[T gemm.Float](host Host, split Split, call driver.Call, mem Memory) (Kernel, error) {
	op := call.Op.(ir.RNNGrad)
	s := newStack[T](host, split, op.Recurrence, call, mem)
	inputs, tapes := s.record(rowsOf[byte](mem.In, op.Operands()+ir.RNNGradReserve, 0, 0).data)
	all, outputs := s.steps*s.batch, s.inputOf(1)
	m := newMultiplier(s)

	// A layer is done with its dy before it writes its dx, so they can be one.
	dy, dx := s.operand(op.Operands()+ir.RNNGradDY, 0, outputs), s.result(ir.RNNInput, 0, s.input)
	var between rows[T]
	if s.Layers > 1 || s.ragged {
		between = newRows[T](s.work, all, outputs)
	}
	var runs []func()
	if s.ragged {
		runs = append(runs, s.update, compactor(&s.schedule, host.Pool, between, dy, outputs))
		dy = between
	}
	var pad func()
	if s.ragged && !op.SkipInput {
		padded := dx
		dx = newRows[T](s.work, all, s.input)
		pad = padder(&s.schedule, host.Pool, padded, dx, s.input)
	}

	for layer, mark := s.Layers-1, s.work.used; layer >= 0; layer-- {
		s.work.used = mark
		passes := make([]*gradientPass[T], s.directions)
		for d := range passes {
			passes[d] = s.newGradientPass(layer*s.directions+d, tapes[layer*s.directions+d], dy)
		}
		runs = append(runs, layerGradient(m, passes, inputs[layer], either(layer > 0, between, dx)))
		dy = between
	}
	if pad != nil {
		runs = append(runs, pad)
	}
	return s.kernel(func() {
		for _, run := range runs {
			run()
		}
	})
}

// layerGradient returns the function that goes back over one layer. Dx may be
// absent.
func layerGradient[T gemm.Float](m *multiplier[T], passes []*gradientPass[T], x, dx rows[T]) func() {
	s := m.stack
	sweep := newSweeper(&s.geometry, s.Split, s.host.Pool, len(passes), func(pass, k, phase int, part *part) {
		passes[pass].step(s.longest-1-k, phase, part)
	})
	return func() {
		for _, p := range passes {
			p.begin()
		}
		sweep(s.longest + 1) // one more carries the first step's gradient to the initial state
		for i, p := range passes {
			p.end()
			p.weightGradients(m, x)
			if dx.present() && s.total() > 0 {
				p.inputGradient(m, dx, i > 0)
			}
		}
	}
}

// weightGradients makes the products that span the whole sequence.
func (p *gradientPass[T]) weightGradients(m *multiplier[T], x rows[T]) {
	// outer sets some rows of a weight's gradient to the product of d's transpose
	// and in.
	outer := func(w ir.Weight, part span, d, in rows[T]) {
		dst := p.gradients[w]
		if dst.Data == nil {
			return
		}
		if dst = dst.Slice(part.lo, part.hi, 0, dst.Cols); p.total() == 0 {
			clear(dst.Data[:dst.Rows*dst.Cols])
			return
		}
		m.mul(dst, matrix(d.at(0, part.lo), p.total(), part.len()).T(), matrix(in, p.total(), dst.Cols), gemm.Epilogue[T]{})
	}
	all := span{0, p.gates}
	outer(ir.InputWeights, all, p.sums, x)
	switch p.Cell {
	case ir.GRU:
		outer(ir.RecurrentWeights, all, p.extra, p.fed)
	case ir.GRUResetBefore:
		outer(ir.RecurrentWeights, span{0, 2 * p.Hidden}, p.sums, p.fed)
		outer(ir.RecurrentWeights, span{2 * p.Hidden, p.gates}, p.sums, p.extra)
	default:
		outer(ir.RecurrentWeights, all, p.sums, p.fed)
		outer(ir.ProjectionWeights, span{0, p.width}, p.dProjected, p.extra)
	}
}

// inputGradient sets dx to the pass's part of the input's gradient, or adds it.
func (p *gradientPass[T]) inputGradient(m *multiplier[T], dx rows[T], add bool) {
	if w := p.inputWeights; w.Data != nil {
		m.mul(matrix(dx, p.total(), w.Cols), matrix(p.sums, p.total(), p.gates), w, either(add, onto(dx), gemm.Epilogue[T]{}))
		return
	}
	for r := range p.total() {
		row := dx.row(r, 0, p.Hidden)
		if !add {
			clear(row)
		}
		for gate := range p.Cell.Gates() {
			p.accumulate(row, p.sums.at(r, gate*p.Hidden).data)
		}
	}
}

// multiplier shares whole products among the cores.
type multiplier[T gemm.Float] struct {
	*stack[T]
	c, a, b gemm.Matrix[T]
	ep      gemm.Epilogue[T]
	job     gemm.Job
	part    func(worker, part int)
}

func newMultiplier[T gemm.Float](s *stack[T]) *multiplier[T] {
	m := &multiplier[T]{stack: s}
	scratch := newRows[T](s.work, s.team, s.engine.ScratchLen())
	m.part = func(worker, part int) {
		s.engine.MulPart(m.job, part, m.c, m.a, m.b, m.ep, scratch.row(worker, 0, s.engine.ScratchLen()))
	}
	return m
}

func (m *multiplier[T]) mul(c, a, b gemm.Matrix[T], ep gemm.Epilogue[T]) {
	team := m.host.Pool.Workers(m.engine.Nanoseconds(c.Rows * c.Cols * a.Cols))
	m.c, m.a, m.b, m.ep, m.job = c, a, b, ep, m.engine.Split(c.Rows, c.Cols, a.Cols, team)
	m.host.Pool.For(m.job.Parts(), team, m.part)
}
