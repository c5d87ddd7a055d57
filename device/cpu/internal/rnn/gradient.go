package rnn

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Gradient binds a call of [ir.RNNGrad].
func Gradient[T gemm.Float](host Host, split Split, call driver.Call, mem Memory) (Kernel, error) {
	op := call.Op.(ir.RNNGrad)
	s := newStack(newBinding[T](host, split, call, mem), op.Recurrence, true)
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
	sweep := s.newSweeper(len(passes), func(pass, k, phase int, part *part) {
		p := passes[pass]
		// The last product yields only the gradient of the initial h.
		if k < s.longest || phase < len(p.products)-1 || s.has(ir.RNNHidden) {
			p.step(k-1, phase, part)
		}
	})
	return func() {
		for _, p := range passes {
			p.begin()
		}
		sweep(s.longest + 1) // one more goes up to the first product
		for i, p := range passes {
			p.end()
			p.weightGradients(m, x)
			if dx.present() && s.total() > 0 {
				p.inputGradient(m, dx, i > 0)
			}
		}
	}
}

// gradientPass goes back over a pass's steps, turning its records into their gradients.
type gradientPass[T gemm.Float] struct {
	*pass[T]
	records      rows[T]
	outers       []cell.Outer
	inputWeights gemm.Matrix[T]
	gradients    [ir.WeightsPerPass]gemm.Matrix[T]
	peepholes    span // among the sums
	sumCols      vec.Fold
}

func (s *stack[T]) newGradientPass(index int, t tape[T], dy rows[T]) *gradientPass[T] {
	p := &gradientPass[T]{
		pass:         s.newPass(index, &s.formulas.backward, t, dy),
		records:      t.records,
		outers:       s.layer.Outers(),
		inputWeights: s.weight(index, ir.InputWeights),
		peepholes:    span{s.layer.Record().Slots * s.Hidden, s.layer.Sums() * s.Hidden},
		sumCols:      s.vec.FoldCols(ir.Add, s.layer.DType),
	}
	p.backward = !p.backward
	p.hold(cell.Sums, s.layer.Sums()*s.Hidden)
	for _, f := range slices.Backward(s.layer.Factors()) {
		v := view{rows: rowsOfFactor(f), gates: 1, shares: s.Shares}
		p.products = append(p.products, product[T]{factor: s.newFactor(index, f.Weight, v)})
	}
	for w := range ir.WeightsPerPass {
		p.gradients[w] = matrixOf[T](s.mem.Out, w.Operand(index), s.WeightShape(w, index, s.input))
	}
	p.compile()
	return p
}

func (p *gradientPass[T]) begin() {
	p.refresh()
	clear(p.buffers[cell.Sums].data)
	p.load(cell.Hidden, p.Operands()+ir.RNNGradDHidden, p.width)
	p.load(cell.CellState, p.Operands()+ir.RNNGradDCell, p.Hidden)
}

// end writes the gradients of the initial state, the biases and the peepholes.
func (p *gradientPass[T]) end() {
	p.unload(cell.Hidden, ir.RNNHidden, p.width)
	p.unload(cell.CellState, ir.RNNCell, p.Hidden)
	// total adds up the rows' sums, from a column on, into part of a gradient.
	total := func(w ir.Weight, part span, col int) {
		if dst := p.gradients[w].Data; dst != nil {
			p.sumCols(vec.At(dst[part.lo:]), p.buffers[cell.Sums].from(0, col), p.batch, part.len())
		}
	}
	total(ir.InputBias, span{0, p.gates}, 0)
	total(ir.Peepholes, span{0, p.peepholes.len()}, p.peepholes.lo)
	for _, o := range p.outers {
		if o.Weight == ir.RecurrentWeights {
			total(ir.RecurrentBias, rowsOfFactor(o.Factor), o.Gradient)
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
		dst = dst.Slice(part.lo, part.hi, 0, dst.Cols)
		if p.total() == 0 {
			clear(dst.Data[:dst.Rows*dst.Cols])
			return
		}
		m.mul(dst, matrix(d, p.total(), part.len()).T(), matrix(in, p.total(), dst.Cols), gemm.Epilogue[T]{})
	}
	outer(ir.InputWeights, span{0, p.gates}, p.records, x)
	for _, o := range p.outers {
		outer(o.Weight, rowsOfFactor(o.Factor), p.records.at(0, o.Gradient), p.records.at(0, o.Operand))
	}
}

// inputGradient sets dx to the pass's part of the input's gradient, or adds it.
func (p *gradientPass[T]) inputGradient(m *multiplier[T], dx rows[T], add bool) {
	if w := p.inputWeights; w.Data != nil {
		m.mul(matrix(dx, p.total(), w.Cols), matrix(p.records, p.total(), p.gates), w, either(add, onto(dx), gemm.Epilogue[T]{}))
		return
	}
	for r := range p.total() {
		row := dx.row(r, 0, p.Hidden)
		if !add {
			clear(row)
		}
		for gate := range p.Cell.Gates() {
			p.accumulate(row, p.records.at(r, gate*p.Hidden).data)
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
