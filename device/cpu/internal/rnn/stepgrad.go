package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// gradientPass goes back over a pass's steps, turning the sums on its tape into
// their gradients.
type gradientPass[T gemm.Float] struct {
	pass[T]
	dy           rows[T]
	first        int // the pass's first column in dy
	inputWeights gemm.Matrix[T]
	gradients    [ir.WeightsPerPass]gemm.Matrix[T]
	recurrent    []factor[T]
	sumCols      vec.Fold

	// These have a row for each row of the batch.
	dh, dc       rows[T] // the gradients of the state, carried from step to step
	spare        rows[T]
	keptH, keptC rows[T] // the parts of dh and dc that zoneout carries past the cell

	dProjected   rows[T] // the gradient of each step's projected h
	totals       rows[T] // the gradients of the biases and the peepholes
	wantsInitial bool
}

// The rows of totals that each group has.
const (
	inputBiasTotal = iota
	stateBiasTotal
	peepholeTotals
	totalsPerGroup = peepholeTotals + 3
)

func (s *stack[T]) newGradientPass(index int, t tape[T], dy rows[T]) *gradientPass[T] {
	state := func() rows[T] { return newRows[T](s.work, s.batch, max(s.Hidden, s.width)) }
	p := &gradientPass[T]{
		pass: s.newPass(index, t), dy: dy, first: index % s.directions * s.width, sumCols: s.vec.FoldCols(ir.Add, s.dtype),
		dh: state(), dc: state(), spare: state(), keptH: state(), keptC: state(),
		totals: newRows[T](s.work, s.Groups*totalsPerGroup, s.gates), wantsInitial: s.has(ir.RNNHidden),
	}
	p.inputWeights, p.recurrent = s.weight(index, ir.InputWeights), p.recurrentFactors(false)
	for w := range ir.WeightsPerPass {
		p.gradients[w] = matrixOf[T](s.mem.Out, w.Operand(index), s.WeightShape(w, index, s.input))
	}
	if s.Projection > 0 {
		p.dProjected = newRows[T](s.work, s.steps*s.batch, s.width)
	}
	return p
}

func (p *gradientPass[T]) begin() {
	for _, f := range p.recurrent {
		f.Refresh()
	}
	clear(p.totals.data)
	dh := p.operand(p.Operands()+ir.RNNGradDHidden, p.index*p.batch, p.width)
	dc := p.operand(p.Operands()+ir.RNNGradDCell, p.index*p.batch, p.Hidden)
	for r, place := range p.order {
		copyOrClear(p.dh.row(r, 0, p.width), dh, place)
		copyOrClear(p.dc.row(r, 0, p.Hidden), dc, place)
	}
}

// end writes the gradients of the initial state, the biases and the peepholes.
func (p *gradientPass[T]) end() {
	unsort := func(operand int, d rows[T], cols int) {
		if dst := p.result(operand, p.index*p.batch, cols); dst.present() {
			for r, place := range p.order {
				copyOrClear(dst.row(place, 0, cols), d, r)
			}
		}
	}
	unsort(ir.RNNHidden, p.dh, p.width)
	unsort(ir.RNNCell, p.dc, p.Hidden)

	gather := func(w ir.Weight, offset, total, n int) {
		if dst := p.gradients[w].Data; dst != nil {
			first := p.totals.from(total, 0)
			p.sumCols(vec.At(dst[offset:]), vec.Rows{At: first.At, Stride: first.Stride * totalsPerGroup}, p.Groups, n)
		}
	}
	gather(ir.InputBias, 0, inputBiasTotal, p.gates)
	gather(ir.RecurrentBias, 0, either(p.Cell == ir.GRU, stateBiasTotal, inputBiasTotal), p.gates)
	for i := range 3 {
		gather(ir.Peepholes, i*p.Hidden, peepholeTotals+i, p.Hidden)
	}
}

// step does a part of one phase of going back over the k-th step. It starts with
// the product of the step after, which had to wait for all of that step's shares.
func (p *gradientPass[T]) step(k, phase int, part *part) {
	t, after := p.time(k), p.time(k+1)
	group := p.group(max(p.active(t), p.active(after)), part.group)
	if carried := (span{group.lo, min(group.hi, p.active(after))}); phase == 0 && carried.len() > 0 && (k >= 0 || p.wantsInitial) {
		d := either(p.Cell == ir.GRU, p.extra, p.sums).at(p.starts[after]+group.lo, 0)
		if dh := p.dh.at(group.lo, 0); p.mask.present() {
			p.recurrent[0].Mul(part, p.spare.at(group.lo, 0), d, carried.len(), gemm.Epilogue[T]{})
			p.addFed(carried, part.width)
		} else {
			p.recurrent[0].Mul(part, dh, d, carried.len(), onto(dh))
		}
	}
	if group.hi = min(group.hi, p.active(t)); group.len() <= 0 {
		return
	}
	if phase == 0 {
		p.throughOutput(t, group, part)
	} else {
		p.throughProduct(t, group, part)
	}
	if phase == p.phases()-1 {
		p.addTotals(t, group, part)
	}
}

// addFed adds to dh the gradient of the masked state, which is in spare.
func (p *gradientPass[T]) addFed(group, cols span) {
	for r := group.lo; r < group.hi; r++ {
		dh, d := p.dh.row(r, cols.lo, cols.hi), p.spare.row(r, cols.lo, cols.hi)
		if p.mask.present() {
			addProduct(dh, d, p.mask.row(p.order[r], cols.lo, cols.hi))
		} else {
			p.accumulate(dh, d)
		}
	}
}

// throughOutput takes dh and dy back as far as they go without another product.
func (p *gradientPass[T]) throughOutput(t int, group span, part *part) {
	n, row, cols := group.len(), p.starts[t]+group.lo, part.width
	dh, dy, sums, block := p.dh.at(group.lo, 0), p.dy.at(row, p.first), p.sums.at(row, 0), p.tile(n, part)
	for r := range n {
		p.accumulate(dh.row(r, cols.lo, cols.hi), dy.row(r, cols.lo, cols.hi))
	}
	p.setAside(t, group, cols, p.dh, p.keepH, p.keptH)
	switch {
	case p.Cell == ir.GRU:
		p.cell.gruGrad(&block, sums, p.extra.at(row, 0), p.h.at(row, 0), dh)
	case p.Cell == ir.GRUResetBefore:
		for r := range n {
			p.cell.blendGrad(&block, block.gate(sums, r, 1), block.gate(sums, r, 2), block.of(p.h, row+r), block.of(dh, r))
		}
	case p.Cell == ir.Elman:
		p.cell.elmanGrad(&block, sums, dh)
	case p.Projection > 0:
		copyRows(p.vec, p.dProjected.at(row, 0), dh, n, cols)
	default:
		p.throughLSTM(t, group, part, dh)
	}
	if p.Cell == ir.LSTM || p.Cell == ir.Elman { // whose h reaches the step only through the product
		for r := range n {
			clear(dh.row(r, cols.lo, cols.hi))
		}
	}
	p.putBack(group, cols, p.dh, p.keepH, p.keptH)
}

// throughProduct goes back over a step's second product, and on to its sums.
func (p *gradientPass[T]) throughProduct(t int, group span, part *part) {
	n, row, d := group.len(), p.starts[t]+group.lo, p.spare.at(group.lo, 0)
	if p.Cell == ir.LSTM {
		p.recurrent[1].Mul(part, d, p.dProjected.at(row, 0), n, gemm.Epilogue[T]{})
		p.throughLSTM(t, group, part, d)
		return
	}
	block := p.tile(n, part)
	p.recurrent[1].Mul(part, d, p.sums.at(row, 2*p.Hidden), n, gemm.Epilogue[T]{})
	p.cell.resetGrad(&block, p.sums.at(row, 0), p.fed.at(row, 0), d)
	p.addFed(group, part.units)
}

func (p *gradientPass[T]) throughLSTM(t int, group span, part *part, dh rows[T]) {
	row, block := p.starts[t]+group.lo, p.tile(group.len(), part)
	p.setAside(t, group, part.units, p.dc, p.keepC, p.keptC)
	p.cell.lstmGrad(&block, p.sums.at(row, 0), p.c.at(row, 0), dh, p.dc.at(group.lo, 0), p.totals.at(part.group*totalsPerGroup+peepholeTotals, 0))
	p.putBack(group, part.units, p.dc, p.keepC, p.keptC)
}

// setAside moves to kept the part of a state's gradient that zoneout carries past
// the cell.
func (p *gradientPass[T]) setAside(t int, group, cols span, state, keep, kept rows[T]) {
	for r := group.lo; keep.present() && r < group.hi; r++ {
		d, aside := state.row(r, cols.lo, cols.hi), kept.row(r, cols.lo, cols.hi)
		for j, k := range keep.row(t*p.batch+p.order[r], cols.lo, cols.hi) {
			aside[j], d[j] = k*d[j], (1-k)*d[j]
		}
	}
}

func (p *gradientPass[T]) putBack(group, cols span, state, keep, kept rows[T]) {
	for r := group.lo; keep.present() && r < group.hi; r++ {
		p.accumulate(state.row(r, cols.lo, cols.hi), kept.row(r, cols.lo, cols.hi))
	}
}

// addTotals adds a step's part of the biases' gradients, while it is in the cache.
func (p *gradientPass[T]) addTotals(t int, group span, part *part) {
	block := p.tile(group.len(), part)
	add := func(total int, d rows[T]) {
		for gate := range p.Cell.Gates() {
			p.sumCols(vec.At(block.temp(0)), block.all(d.at(p.starts[t]+group.lo, 0), gate), block.rows, block.units.len())
			p.accumulate(block.gate(p.totals, part.group*totalsPerGroup+total, gate), block.temp(0))
		}
	}
	add(inputBiasTotal, p.sums)
	if p.Cell == ir.GRU {
		add(stateBiasTotal, p.extra)
	}
}
