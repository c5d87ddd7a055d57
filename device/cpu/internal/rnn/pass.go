package rnn

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// pass is one direction of one layer, or its gradient. It runs a formula's products and loops.
type pass[T gemm.Float] struct {
	*stack[T]
	index    int
	backward bool // whether it goes from the last step to the first
	rows     span // those of the steps at hand

	staged     *cell.Staged
	buffers    []buffer[T]
	nextHidden int // the buffer that a step leaves h in
	products   []product[T]
	stages     []stage
	seats      []seat[T] // by worker
	prepare    []func()
}

// buffer is one of a formula's.
type buffer[T gemm.Float] struct {
	rows[T]
	kind bufferKind
}

// bufferKind says what a buffer has a row for.
type bufferKind uint8

const (
	forAll      bufferKind = iota // nothing: it has one
	forRow                        // each row of the batch
	forTwoSteps                   // each row of two steps, so that no core overwrites what another still reads
	forNextStep                   // the same rows as forTwoSteps, a step later
	forWindow                     // each row of the steps at hand
	forSequence                   // each row of each step
)

// product is a factor with an epilogue that adds the bias, if there is one.
type product[T gemm.Float] struct {
	factor[T]
	epilogue gemm.Epilogue[T]
}

// stage is the loops between two products.
type stage struct {
	planes  []nest.Plane
	widths  []int
	buffers []int // that they use
}

// seat is what a worker needs to run a pass's loops.
type seat[T gemm.Float] struct {
	worker    *nest.Worker
	addresses []unsafe.Pointer
	onto      gemm.Epilogue[T]
	_         [2 * cacheLine]byte
}

// The values of the buffer [cell.IsSecondDirection].
var isSecond = [2]bool{false, true}

// newPass lays out a formula's buffers, given the sequence that it writes or reads as its output.
func (s *stack[T]) newPass(index int, staged *cell.Staged, t tape[T], output rows[T]) *pass[T] {
	direction := index % s.directions
	p := &pass[T]{
		stack:    s,
		index:    index,
		backward: s.Direction == ir.Reverse || direction == 1,
		staged:   staged,
		buffers:  make([]buffer[T], len(staged.Buffers)),
	}
	if output.present() {
		output = output.at(0, direction*s.width)
	}
	p.buffers[cell.Output] = buffer[T]{output, forSequence}
	p.buffers[cell.Records] = buffer[T]{t.records, either(s.layer.Train, forSequence, forWindow)}
	p.buffers[cell.SavedStates] = buffer[T]{t.states, forSequence}
	p.buffers[cell.Peepholes].data = s.operand(ir.Peepholes.Operand(index), 0, s.Hidden).data
	p.nextHidden = cell.Hidden
	if s.formulas.alternates {
		h := newRows[T](s.work, 2*s.batch, s.width)
		p.buffers[cell.Hidden] = buffer[T]{h, forTwoSteps}
		p.buffers[cell.LastHidden] = buffer[T]{h, forNextStep}
		p.nextHidden = cell.LastHidden
	} else {
		p.hold(cell.Hidden, s.width)
	}
	if s.Cell == ir.LSTM {
		p.hold(cell.CellState, s.Hidden)
	}
	if s.layer.Masked {
		p.hold(cell.Mask, s.width)
		p.prepare = append(p.prepare, func() { p.load(cell.Mask, ir.RNNRecurrentMask, s.width) })
	}
	p.addKeeps(cell.KeepHidden, ir.RNNKeepHidden, s.width)
	p.addKeeps(cell.KeepCell, ir.RNNKeepCell, s.Hidden)
	for i := cell.LayerBuffers; i < len(p.buffers); i++ {
		cols := staged.Buffers[i].Shape.Size()
		if slices.ContainsFunc(staged.Operands, func(at cell.Place) bool { return at.Buffer == i }) {
			p.buffers[i] = buffer[T]{newRows[T](s.work, 2*s.batch, cols), forTwoSteps}
		} else {
			p.hold(i, cols)
		}
	}
	return p
}

// hold gives a buffer a row for each row of the batch.
func (p *pass[T]) hold(number, cols int) {
	p.buffers[number] = buffer[T]{newRows[T](p.work, p.batch, cols), forRow}
}

// addKeeps gives a buffer an operand of zoneout, in the schedule's order.
func (p *pass[T]) addKeeps(number, operand, cols int) {
	keeps := p.operand(operand, p.index*p.steps*p.batch, cols)
	if p.ragged && p.has(operand) {
		padded := keeps
		keeps = newRows[T](p.work, p.steps*p.batch, cols)
		p.prepare = append(p.prepare, compactor(&p.schedule, p.host.Pool, keeps, padded, cols))
	}
	p.buffers[number] = buffer[T]{keeps, forSequence}
}

// compile compiles the loops, once all buffers have their places.
func (p *pass[T]) compile() {
	if p.isMeasuring() {
		return
	}
	described := make([]nest.Buffer, len(p.buffers))
	for i, t := range p.staged.Buffers {
		described[i].DType = t.DType
		if b := p.buffers[i]; b.kind >= forWindow && p.batch >= fewRows {
			described[i].Ahead = either(p.backward, -1, 1) * p.batch * b.stride * sizeOf[T]()
		}
	}
	compiler := nest.NewCompiler(p.vec, described)
	for _, loops := range p.staged.Loops {
		var s stage
		for _, l := range loops {
			s.widths = append(s.widths, l.Shape[0])
			l.Shape = ir.Shape{p.batch, l.Shape[0]}
			s.planes = append(s.planes, compiler.Plane(nest.Rewritten(l, func(a ir.Access, _ ir.Fn) ir.Access {
				if a.Operand != cell.IsSecondDirection && !slices.Contains(s.buffers, a.Operand) {
					s.buffers = append(s.buffers, a.Operand)
				}
				a.Strides = []int{p.buffers[a.Operand].stride, a.Strides[0]}
				return a
			})))
		}
		p.stages = append(p.stages, s)
	}
	for _, w := range p.newWorkers(compiler) {
		addresses := newAddresses(len(p.buffers))
		addresses[cell.IsSecondDirection] = vec.At(isSecond[p.index%p.directions:])
		p.seats = append(p.seats, seat[T]{worker: w, addresses: addresses})
	}
}

// load sorts the pass's rows of an operand into a buffer, where each one's first step will
// look. It clears them if the operand is absent.
func (p *pass[T]) load(number, operand, cols int) {
	if !p.buffers[number].present() {
		return
	}
	src := p.operand(operand, p.index*p.batch, cols)
	for r, place := range p.order {
		row := p.at(number, either(p.backward, p.lengths[r]-1, 0), r, 0).data[:cols]
		copyOrClear(row, src, place)
		if number == cell.Hidden && p.snap != nil {
			p.snap(row)
		}
	}
}

// unload takes what each row's last step has left to a result, which may be absent.
func (p *pass[T]) unload(number, result, cols int) {
	dst := p.result(result, p.index*p.batch, cols)
	if !dst.present() || !p.buffers[number].present() {
		return
	}
	for r, place := range p.order {
		copy(dst.row(place, 0, cols), p.at(number, either(p.backward, -1, p.lengths[r]), r, 0).data)
	}
}

// refresh brings what the steps only read up to date.
func (p *pass[T]) refresh() {
	for _, f := range p.products {
		f.Refresh()
	}
	for _, prepare := range p.prepare {
		prepare()
	}
}

// time returns the step that the pass takes k-th.
func (p *pass[T]) time(k int) int {
	if p.backward {
		return p.longest - 1 - k
	}
	return k
}

// offset returns the elements in a buffer before a row of a step.
func (p *pass[T]) offset(b *buffer[T], t, row int) int {
	switch b.kind {
	case forTwoSteps:
		row += t & 1 * p.batch
	case forNextStep:
		row += ^t & 1 * p.batch
	case forWindow:
		row += p.starts[t] - p.rows.lo
	case forSequence:
		row += p.starts[t]
	}
	return row * b.stride
}

// at returns a buffer from a row of a step, and a column, on.
func (p *pass[T]) at(number, t, row, col int) rows[T] {
	b := &p.buffers[number]
	return rows[T]{b.data[p.offset(b, t, row)+col:], b.stride}
}

// step does a part of one phase of the k-th step: a product and the loops after it. The last
// phase goes on up to the next step's first product, which must wait for all the shares.
func (p *pass[T]) step(k, phase int, part *part) {
	t, next := p.time(k), p.time(k+1)
	group := p.group(max(p.active(t), p.active(next)), part.group)
	isLast := phase == len(p.products)-1
	if own := group.upTo(p.active(t)); own.len() > 0 {
		operand, f := &p.staged.Operands[phase], &p.products[phase]
		result := p.at(p.staged.Results[phase], t, own.lo, 0)
		epilogue := &f.epilogue
		if p.staged.Results[phase] == cell.Records {
			epilogue = &p.seats[part.worker].onto
			epilogue.Add = result.data
		}
		f.Mul(part, result, p.at(operand.Buffer, t, own.lo, operand.Offset), own.len(), epilogue)
		p.runStage(phase+1, t, own, part)
		if isLast && p.snap != nil {
			p.snapRows(t, own, part.width)
		}
	}
	if isLast && len(p.stages[0].planes) > 0 {
		p.runStage(0, next, group.upTo(p.active(next)), part)
	}
}

// snapRows rounds a step's h.
func (p *pass[T]) snapRows(t int, group, cols span) {
	for r := group.lo; r < group.hi; r++ {
		h := p.at(p.nextHidden, t, r, cols.lo).data[:cols.len()]
		p.snap(h)
		copy(p.at(cell.Output, t, r, cols.lo).data, h)
	}
}

func (p *pass[T]) runStage(number, t int, group span, part *part) {
	if group.len() <= 0 {
		return
	}
	s, seat := &p.stages[number], &p.seats[part.worker]
	for _, i := range s.buffers {
		b := &p.buffers[i]
		seat.addresses[i] = unsafe.Pointer(&b.data[p.offset(b, t, group.lo)])
	}
	for i, plane := range s.planes {
		cols := either(s.widths[i] == p.Hidden, part.units, part.width)
		plane.Run(seat.worker, seat.addresses, nest.Area{Rows: group.len(), FirstCol: cols.lo, EndCol: cols.hi})
	}
}
