package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/internal/ir"
)

// forwardPass computes a pass's outputs.
type forwardPass[T gemm.Float] struct {
	pass[T]
	x, y      rows[T]
	inputs    int     // x's columns
	first     int     // the pass's first column in y
	state     rows[T] // c, advanced in place
	lastH     rows[T]
	inputW    factor[T] // nil without input weights
	recurrent []factor[T]
	// bias is added with the input's product, and stateBias with a GRU's recurrent
	// one.
	bias, stateBias []T
	zeros           rows[T]

	window span // the steps at hand, in the pass's order
	rows   span // their rows
	job    gemm.Job
}

func (s *stack[T]) newForwardPass(index int, t tape[T], x, y rows[T]) *forwardPass[T] {
	p := &forwardPass[T]{
		pass: s.newPass(index, t), x: x, y: y, inputs: s.inputOf(index / s.directions), first: index % s.directions * s.width,
		lastH: s.result(1, index*s.batch, s.width), bias: take[T](s.work, s.gates),
	}
	if s.has(ir.InputWeights.Operand(index)) {
		p.inputW = s.newFactor(index, ir.InputWeights, view{rows: span{0, s.gates}, transposed: true, shares: 1})
	}
	p.recurrent = p.recurrentFactors(true)
	switch s.Cell {
	case ir.LSTM:
		p.state = newRows[T](s.work, s.batch, s.Hidden)
	case ir.GRU:
		p.stateBias = s.weight(index, ir.RecurrentBias).Data
	case ir.GRUResetBefore:
		p.zeros.data = make([]T, s.gates)
	}
	return p
}

// stateRow returns where a step's rows begin in the tape's states. In inference
// two steps take turns, so that no core overwrites what another still reads.
func (p *forwardPass[T]) stateRow(t int) int {
	if p.train {
		return p.starts[t]
	}
	return t & 1 * p.batch
}

// sumsRow returns where a row of the sequence lies in the tape's sums.
func (p *forwardPass[T]) sumsRow(row int) int {
	if p.train {
		return row
	}
	return row - p.rows.lo
}

// begin prepares the weights, and puts each row's initial state where its first
// step will look.
func (p *forwardPass[T]) begin() {
	if p.inputW != nil {
		p.inputW.Refresh()
	}
	for _, f := range p.recurrent {
		f.Refresh()
	}
	copyOrClear(p.bias, p.operand(ir.InputBias.Operand(p.index), 0, p.gates), 0)
	if b := p.operand(ir.RecurrentBias.Operand(p.index), 0, p.gates); b.present() && p.Cell != ir.GRU {
		p.accumulate(p.bias, b.data)
	}

	h, c := p.operand(ir.RNNHidden, p.index*p.batch, p.width), p.operand(ir.RNNCell, p.index*p.batch, p.Hidden)
	for r, place := range p.order {
		if p.state.present() {
			copyOrClear(p.state.row(r, 0, p.Hidden), c, place)
		}
		if p.lengths[r] == 0 {
			p.initial(p.lastH.row(place, 0, p.width), h, place)
			continue
		}
		row := p.stateRow(0) + r
		if p.backward {
			row = p.stateRow(p.lengths[r]-1) + r
		}
		p.initial(p.h.row(row, 0, p.width), h, place)
		p.feed(row, span{r, r + 1}, span{0, p.width})
	}
}

func (p *forwardPass[T]) initial(dst []T, h rows[T], place int) {
	if copyOrClear(dst, h, place); p.snap != nil {
		p.snap(dst)
	}
}

func (p *forwardPass[T]) end() {
	if p.state.present() {
		c := p.result(2, p.index*p.batch, p.Hidden)
		for r, place := range p.order {
			copyOrClear(c.row(place, 0, p.Hidden), p.state, r)
		}
	}
}

// open moves on to a span of steps.
func (p *forwardPass[T]) open(window span) {
	p.window, p.rows = window, span{p.starts[window.lo], p.starts[window.hi]}
	if p.backward {
		p.rows = span{p.starts[p.longest-window.hi], p.starts[p.longest-window.lo]}
	}
}

// multiplyInput starts the sums of the steps at hand, or a part of them.
func (p *forwardPass[T]) multiplyInput(worker, part int) {
	n := p.rows.len()
	if n == 0 || part >= p.job.Parts() {
		return
	}
	x, sums := p.x.at(p.rows.lo, 0), p.sums.at(p.sumsRow(p.rows.lo), 0)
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

// step does a part of one phase of the k-th step.
func (p *forwardPass[T]) step(k, phase int, part *part) {
	t := p.time(k)
	group := p.group(p.active(t), part.group)
	n := group.len()
	if n == 0 {
		return
	}
	row, state := p.starts[t]+group.lo, p.stateRow(t)+group.lo
	sums, y, fed := p.sums.at(p.sumsRow(row), 0), p.y.at(row, p.first), p.fed.at(state, 0)
	var extra rows[T]
	if p.extra.present() {
		extra = p.extra.at(state, 0)
	}
	product, block := p.recurrent[phase], p.tile(n, part)
	switch {
	case p.Cell == ir.GRU:
		product.Mul(part, extra, fed, n, gemm.Epilogue[T]{Bias: p.stateBias})
		p.cell.gru(&block, sums, extra, p.h.at(state, 0), y)
	case phase == 0:
		product.Mul(part, sums, fed, n, onto(sums))
		switch {
		case p.Cell == ir.Elman:
			p.cell.elman(&block, sums, y)
		case p.Cell == ir.GRUResetBefore:
			p.cell.reset(&block, sums, fed, extra)
			return
		case p.Projection > 0:
			p.stepLSTM(t, group, &block, sums, extra)
			return
		default:
			p.stepLSTM(t, group, &block, sums, y)
		}
	case p.Cell == ir.GRUResetBefore:
		candidate := sums.at(0, 2*p.Hidden)
		product.Mul(part, candidate, extra, n, onto(candidate))
		p.cell.gru(&block, sums, p.zeros, p.h.at(state, 0), y)
	default:
		product.Mul(part, y, extra, n, gemm.Epilogue[T]{})
	}
	p.handOver(k, group, part.width, y)
}

func (p *forwardPass[T]) stepLSTM(t int, group span, block *tile[T], sums, h rows[T]) {
	c := p.state.at(group.lo, 0)
	var old rows[T]
	if p.c.present() {
		old = p.c.at(p.stateRow(t)+group.lo, 0)
		copyRows(p.vec, old, c, group.len(), block.units)
	}
	p.cell.lstm(block, sums, c, h)
	if p.keepC.present() {
		p.zoneOut(t, group, block.units, c, old, p.keepC)
	}
}

// zoneOut blends the old state into the new.
func (p *forwardPass[T]) zoneOut(t int, group, cols span, state, old, keep rows[T]) {
	for r, place := range p.order[group.lo:group.hi] {
		s, o := state.row(r, cols.lo, cols.hi), old.row(r, cols.lo, cols.hi)
		for j, k := range keep.row(t*p.batch+place, cols.lo, cols.hi) {
			s[j] = k*o[j] + (1-k)*s[j]
		}
	}
}

// handOver gives the k-th step's y to the next step, or to the last state for the
// rows that end here.
func (p *forwardPass[T]) handOver(k int, group, cols span, y rows[T]) {
	t, next := p.time(k), p.time(k+1)
	if p.keepH.present() {
		p.zoneOut(t, group, cols, y, p.h.at(p.stateRow(t)+group.lo, 0), p.keepH)
	}
	for r := 0; p.snap != nil && r < group.len(); r++ {
		p.snap(y.row(r, cols.lo, cols.hi))
	}
	going := span{group.lo, max(min(group.hi, p.active(next)), group.lo)}
	if going.len() > 0 {
		row := p.stateRow(next) + group.lo
		copyRows(p.vec, p.h.at(row, 0), y, going.len(), cols)
		p.feed(row, going, cols)
	}
	for r := going.hi; r < group.hi; r++ {
		copy(p.lastH.row(p.order[r], cols.lo, cols.hi), y.row(r-group.lo, cols.lo, cols.hi))
	}
}

// feed applies the recurrent mask to a group's states, which begin at a row of
// the tape.
func (p *forwardPass[T]) feed(row int, group, cols span) {
	if !p.mask.present() {
		return
	}
	for r, place := range p.order[group.lo:group.hi] {
		multiply(p.fed.row(row+r, cols.lo, cols.hi), p.h.row(row+r, cols.lo, cols.hi), p.mask.row(place, cols.lo, cols.hi))
	}
}

func multiply[T gemm.Float](dst, a, b []T) {
	for j := range dst {
		dst[j] = a[j] * b[j]
	}
}
