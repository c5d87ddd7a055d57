package nest

import (
	"math/bits"
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

const word = 4 // the bytes in a lane

// threaded is a plane that the interpreter runs.
type threaded struct {
	interpreter *vec.Interpreter
	code        []vec.Instr
	// tall is the same code for chunks that run down the rows, one vector wide. It keeps the
	// accumulator full where rows are short. A reduction has none.
	tall  []vec.Instr
	bases []operand
}

func (t *threaded) Run(w *Worker, buffers []unsafe.Pointer, area Area) {
	for i := range t.bases {
		start, distance := w.base(&t.bases[i], buffers)
		w.bases[i] = uintptr(start) + uintptr(distance)
	}
	s, shift := &w.sweep, bits.TrailingZeros(uint(t.interpreter.Lanes))
	first, end, tail := area.FirstCol>>shift, area.EndCol>>shift, area.EndCol&(t.interpreter.Lanes-1)
	if tail > 0 && t.tall != nil && area.Rows >= minTallRows {
		s.Code = &t.tall[0]
		s.FirstRow, s.EndRow = end, end+1
		s.FirstVector, s.EndVector, s.Tail = 0, area.Rows, tail
		t.interpreter.RunTails(s)
		tail = 0
	}
	s.Tail = tail
	switch {
	case first == end && tail == 0:
		return
	case tail == 0 && t.tall != nil && isTall(t.interpreter, area.Rows, end-first):
		s.Code = &t.tall[0]
		s.FirstRow, s.EndRow = first, end
		s.FirstVector, s.EndVector = 0, area.Rows
	default:
		s.Code = &t.code[0]
		s.FirstRow, s.EndRow = 0, area.Rows
		s.FirstVector, s.EndVector = first, end
	}
	t.interpreter.Run(s)
}

// minTallRows is the fewest rows whose tails gain by going together.
const minTallRows = 4

// isTall reports whether chunks down the rows are clearly fewer than chunks along them.
func isTall(i *vec.Interpreter, rows, vectors int) bool {
	return 3*vectors*i.Chunks(rows) < 2*rows*i.Chunks(vectors)
}

// turned returns code for tall chunks.
func turned(code []vec.Instr, bases []operand) []vec.Instr {
	tall := slices.Clone(code)
	for i, instr := range code {
		if bases[instr.Base].buffer != registers {
			tall[i].Row, tall[i].Col, tall[i].Vector = instr.Col, instr.Row, instr.Row
		}
	}
	return tall
}

// emitter orders nodes for a machine with one accumulator.
type emitter struct {
	threaded
	*lowering
	accumulator *node
	slots       int
	freeSlots   []*operand
	prefetched  []operand
}

func (c *Compiler) threaded(l ir.Loop) (Plane, bool) {
	if c.kernels.Interpreter == nil {
		return nil, false
	}
	e := emitter{lowering: &lowering{Compiler: c, known: map[nodeKey]*node{}, table: c.addOwn(ownBuffer{dtype: ir.Uint32})}}
	e.interpreter = c.kernels.Interpreter
	stores := e.stores(l)
	if stores == nil {
		return nil, false
	}
	for _, s := range stores {
		s.value.stores = append(s.value.stores, s)
		countUse(s.value)
	}
	// Copies go first, since another store may be about to overwrite what they read.
	slices.SortStableFunc(stores, func(a, b *store) int { return min(len(a.value.args), 1) - min(len(b.value.args), 1) })
	for _, s := range stores {
		if len(s.value.stores) > 0 {
			e.bring(s.value)
			e.storeIfSafe()
		}
	}
	for _, s := range stores {
		if slices.Contains(s.value.stores, s) {
			e.forceStore(s)
		}
	}
	e.code = append(e.code, vec.Instr{Op: vec.OpEnd})
	if l.Reduced == nil {
		e.tall = turned(e.code, e.bases)
	}
	c.own[-1-e.table].constants = ir.AsBytes(e.constants)
	c.mostBases = max(c.mostBases, len(e.bases))
	c.registerBytes = max(c.registerBytes, e.slots*e.slotBytes())
	return &e.threaded, true
}

func countUse(n *node) {
	n.uses++
	if n.uses == 1 {
		for _, arg := range n.args {
			countUse(arg)
		}
	}
}

func (e *emitter) slotBytes() int { return e.interpreter.Vectors * e.interpreter.Lanes * word }

// emit adds an instruction with an operand.
func (e *emitter) emit(op vec.Op, o *operand) {
	base := slices.IndexFunc(e.bases, func(b operand) bool { return b.buffer == o.buffer && slices.Equal(b.outer, o.outer) })
	if base < 0 {
		base = len(e.bases)
		e.bases = append(e.bases, *o)
	}
	instr := vec.Instr{Op: op, Base: base, Offset: o.offset, Row: o.row, Col: o.col * e.interpreter.Lanes}
	instr.Vector = instr.Col
	if o.buffer == registers {
		instr.Vector = word * e.interpreter.Lanes
	}
	e.code = append(e.code, instr)
	if ahead := e.buffer(o.buffer).Ahead; ahead != 0 && o.col != 0 && !slices.ContainsFunc(e.prefetched, o.isAt) {
		e.prefetched = append(e.prefetched, *o)
		instr.Op = vec.OpPrefetch
		instr.Offset += ahead
		e.code = append(e.code, instr)
	}
}

// emitReading adds an instruction in the form that suits its operand.
func (e *emitter) emitReading(op vec.Op, o *operand) {
	if o.col == 0 && o.buffer != registers {
		op++
	}
	e.emit(op, o)
}

func (o *operand) isAt(other operand) bool {
	return o.buffer == other.buffer && o.offset == other.offset
}

func (e *emitter) isKnown(n *node) bool { return n == e.accumulator || n.home != nil }

// reversed holds the ops that do not commute, with their operands the other way round.
var reversed = map[vec.Op]vec.Op{
	vec.OpSub:       vec.OpSubFrom,
	vec.OpDiv:       vec.OpDivInto,
	vec.OpLess:      vec.OpGreater,
	vec.OpLessEqual: vec.OpGreaterEqual,
	vec.OpLessInt:   vec.OpGreaterInt,
}

// bring gets a node into the accumulator.
func (e *emitter) bring(n *node) {
	switch {
	case n == e.accumulator:
		return
	case n.home != nil:
		e.save()
		e.emitReading(vec.OpLoad, n.home)
		e.accumulator = n
		return
	case n.source != nil:
		e.save()
		e.emitReading(n.op, n.source)
	case len(n.args) == 1:
		e.consume(n.args[0])
		e.code = append(e.code, vec.Instr{Op: n.op})
	default:
		e.combine(n.op, n.args[0], n.args[1])
	}
	e.accumulator = n
	e.storeIfSafe()
}

func (e *emitter) combine(op vec.Op, a, b *node) {
	// The harder one goes first, so that less waits in memory meanwhile.
	first, second := a, b
	if e.depth(b) > e.depth(a) {
		first, second = b, a
	}
	for _, arg := range []*node{first, second} {
		if !e.isKnown(arg) {
			e.bring(arg)
		}
	}
	if b == e.accumulator {
		a, b = b, a
		if other, found := reversed[op]; found {
			op = other
		}
	}
	e.consume(a)
	e.emitReading(op, b.home)
	e.release(b)
}

// depth estimates how much of a node is still to compute.
func (e *emitter) depth(n *node) (levels int) {
	for ; !e.isKnown(n); levels++ {
		unknown := slices.IndexFunc(n.args, func(arg *node) bool { return !e.isKnown(arg) })
		if unknown < 0 {
			return levels + 1
		}
		n = n.args[unknown]
	}
	return levels
}

// consume gets a node into the accumulator, for an op that overwrites it.
func (e *emitter) consume(n *node) {
	e.bring(n)
	e.release(n)
	e.save()
}

func (e *emitter) release(n *node) {
	n.uses--
	if n.uses == 0 && n.home != nil && n.home.buffer == registers {
		e.freeSlots = append(e.freeSlots, n.home)
	}
}

// save stores the accumulator in a slot, if it is still needed and is nowhere else.
func (e *emitter) save() {
	n := e.accumulator
	if n == nil || n.uses == 0 || n.home != nil {
		return
	}
	if last := len(e.freeSlots) - 1; last >= 0 {
		n.home = e.freeSlots[last]
		e.freeSlots = e.freeSlots[:last]
	} else {
		n.home = &operand{buffer: registers, offset: e.slots * e.slotBytes()}
		e.slots++
	}
	e.emit(vec.OpStore, n.home)
}

// victim returns a load that is still needed from the place that a store overwrites, or nil.
func (e *emitter) victim(s *store) *node {
	for _, n := range e.loads {
		if n != s.value && n.uses > 0 && n.source.isAt(s.to) && (n.home == nil || n.home == n.source) {
			return n
		}
	}
	return nil
}

// storeIfSafe makes the accumulator's stores that overwrite nothing of use.
func (e *emitter) storeIfSafe() {
	n := e.accumulator
	n.stores = slices.DeleteFunc(n.stores, func(s *store) bool {
		if e.victim(s) != nil {
			return false
		}
		e.emit(s.op, &s.to)
		if s.op == vec.OpStore && n.home == nil {
			n.home = &s.to
		}
		e.release(n)
		return true
	})
}

func (e *emitter) forceStore(s *store) {
	if n := e.victim(s); n != nil {
		e.bring(n)
		if n.home == n.source {
			n.home = nil
		}
		e.save()
	}
	e.bring(s.value)
	e.storeIfSafe()
}
