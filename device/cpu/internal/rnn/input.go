package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// forwardPass is a pass with its input's product, which it makes a span of steps at a time.
type forwardPass[T gemm.Float] struct {
	*pass[T]
	x      rows[T]
	inputs int       // x's columns
	inputW factor[T] // nil without input weights
	bias   []T

	window span // the steps at hand, in the pass's order
	job    gemm.Job
	whole  part
}

func (s *stack[T]) newForwardPass(index int, t tape[T], x, y rows[T]) *forwardPass[T] {
	p := &forwardPass[T]{
		pass:   s.newPass(index, &s.formulas.forward, t, y),
		x:      x,
		inputs: s.inputOf(index / s.directions),
		bias:   take[T](s.work, s.gates),
		whole:  part{units: span{0, s.Hidden}, width: span{0, s.width}},
	}
	if s.has(ir.InputWeights.Operand(index)) {
		p.inputW = s.newFactor(index, ir.InputWeights, view{rows: span{0, s.gates}, transposed: true, gates: 1, shares: 1})
	}
	for _, f := range s.layer.Factors() {
		v := view{rows: rowsOfFactor(f), transposed: true, gates: f.Gates, shares: s.Shares}
		next := product[T]{factor: s.newFactor(index, f.Weight, v)}
		if f.Weight == ir.RecurrentWeights && !s.formulas.accumulates {
			next.epilogue.Bias = s.operand(ir.RecurrentBias.Operand(index), f.FirstGate, f.Rows).data
		}
		p.products = append(p.products, next)
	}
	p.compile()
	return p
}

// begin prepares the weights and the states, and goes up to the first step's product.
func (p *forwardPass[T]) begin() {
	if p.inputW != nil {
		p.inputW.Refresh()
	}
	p.refresh()
	copyOrClear(p.bias, p.operand(ir.InputBias.Operand(p.index), 0, p.gates), 0)
	if b := p.operand(ir.RecurrentBias.Operand(p.index), 0, p.gates); b.present() && p.formulas.accumulates {
		p.accumulate(p.bias, b.data)
	}
	p.load(cell.Hidden, ir.RNNHidden, p.width)
	p.load(cell.CellState, ir.RNNCell, p.Hidden)
	first := p.time(0)
	p.runStage(0, first, span{0, p.active(first)}, &p.whole)
}

func (p *forwardPass[T]) end() {
	p.unload(cell.Hidden, 1, p.width)
	if p.Cell == ir.LSTM {
		p.unload(cell.CellState, 2, p.Hidden)
	}
}

// open moves on to a span of steps.
func (p *forwardPass[T]) open(window span) {
	p.window = window
	if p.backward {
		window = span{p.longest - window.hi, p.longest - window.lo}
	}
	p.rows = span{p.starts[window.lo], p.starts[window.hi]}
}

// multiplyInput starts the records of the steps at hand, or a part of them.
func (p *forwardPass[T]) multiplyInput(worker, part int) {
	n := p.rows.len()
	if n == 0 || part >= p.job.Parts() {
		return
	}
	x, sums := p.x.at(p.rows.lo, 0), p.at(cell.Records, 0, p.rows.lo, 0)
	if p.inputW != nil {
		p.inputW.MulPart(worker, p.job, part, sums, x, n, gemm.Epilogue[T]{Bias: p.bias})
		return
	}
	r0, r1, c0, c1 := p.job.Bounds(part)
	for r := r0; r < r1; r++ {
		in, out := x.row(r, 0, p.Hidden), sums.row(r, 0, p.gates)
		for c := c0; c < c1; c++ {
			out[c] = in[c%p.Hidden] + p.bias[c]
		}
	}
}
