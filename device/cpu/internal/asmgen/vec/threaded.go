package main

import (
	"bytes"
	"fmt"
	"go/format"
	"math"
	"slices"
)

// This file writes the interpreter of vec.Code. Each op is a function without a frame that
// ends by jumping to the next one's, so the accumulator and the position stay in registers.

// The interpreter's registers.
const (
	instructionAt gpr = iota
	handlersAt        // of the present width
	basesAt
	sweepAt
	currentRow
	currentVector
	chunkSize // in vectors
	tailLanes
	operandAt
	operandStride
	spareAt
)

// The offsets of the fields of vec.Instr.
const (
	instrOp = 8 * iota
	instrBase
	instrOffset
	instrRow
	instrCol
	instrVector
	instrSize
)

// The offsets of the fields of vec.Sweep.
const (
	sweepCode = 8 * iota
	sweepBases
	sweepFirstRow
	sweepEndRow
	sweepFirstVector
	sweepEndVector
	sweepTail
	sweepHandlers
	sweepSpare
)

// handler describes a vec.Op.
type handler struct {
	name       string
	hasOperand bool
	write      func(c chunk)
}

// chunk writes a handler for one width.
type chunk struct {
	*builder
	accumulator value
}

// each sets the accumulator to a function of itself, a few vectors at a time.
func (c chunk) each(f func(x value) value) {
	for x := range slices.Chunk(c.accumulator, c.unroll) {
		c.into(x, f(x))
	}
}

func (c chunk) operand(e element) place { return place{base: operandAt, element: e, tail: c.tail} }

// next moves on to the operand's next vector.
func (c chunk) next() {
	if len(c.accumulator) > 1 {
		c.t.offsetBy(operandAt, operandStride)
	}
}

// read returns the operand's next vectors.
func (c chunk) read(count int, e element, load func(vreg, place)) value {
	return c.define(count, func(_ int, r []vreg) {
		load(r[0], c.operand(e))
		c.next()
	})
}

// respelled stores x as one element and loads it as another.
func (c chunk) respelled(x value, stored, loaded element) value {
	return c.define(len(x), func(_ int, r []vreg) {
		c.t.store(place{sweepAt, sweepSpare, stored, false}, r[1])
		c.t.load(r[0], place{sweepAt, sweepSpare, loaded, false})
	}, x)
}

// reading returns the handlers of an op whose operand has a vector for each of the
// accumulator's, and of one whose operand has a single element for each.
func reading(name string, e element, f func(b *builder, x, operand value) value) []handler {
	return []handler{
		{name, true, func(c chunk) {
			c.each(func(x value) value { return f(c.builder, x, c.read(len(x), e, c.t.load)) })
		}},
		{name + "Scalar", true, func(c chunk) {
			c.each(func(x value) value {
				operand := c.read(len(x), e, c.t.repeat)
				if e == half {
					operand = c.respelled(operand, word, half)
				}
				return f(c.builder, x, operand)
			})
		}},
	}
}

func loading(name string, e element, f unaryFunction) []handler {
	return reading(name, e, func(b *builder, _, operand value) value { return f(b, operand) })
}

func storing(name string, e element, f unaryFunction) handler {
	return handler{name, true, func(c chunk) {
		for i := range c.accumulator {
			c.record(func(r []vreg) { c.t.store(c.operand(e), r[0]) }, f(c.builder, c.accumulator[i:i+1])[0])
			c.do(c.next)
		}
	}}
}

func applying(name string, f unaryFunction) handler {
	return handler{name, false, func(c chunk) {
		c.each(func(x value) value { return f(c.builder, x) })
	}}
}

// handler folds the accumulator into one element in memory.
func (f fold) handler() handler {
	return handler{"Fold" + f.fn, true, func(c chunk) {
		totals := c.accumulator
		if c.tail { // of which there is one, since no fold runs down a column
			c.do(func() {
				c.t.copyRegister(spareAt, sweepAt)
				c.t.offset(spareAt, sweepSpare)
			})
			c.record(func(r []vreg) { c.t.store(place{base: spareAt}, r[0]) }, totals[0])
			totals = c.define(1, func(_ int, r []vreg) { c.t.loadOver(r[0], r[1], place{base: spareAt, tail: true}) }, c.float(f.identity))
		}
		total := f.combine(c.builder, c.repeat(operandAt, word), f.across(c.builder, totals))
		c.record(func(r []vreg) { c.t.storeFirstLane(place{base: operandAt}, r[0]) }, total[0])
	}}
}

const allOnes = math.MaxUint32

func unchanged(_ *builder, x value) value { return x }

func handlers() []handler {
	return slices.Concat(memoryHandlers(), binaryHandlers(), unaryHandlers())
}

func memoryHandlers() []handler {
	all := slices.Concat(
		loading("Load", word, unchanged),
		loading("LoadFloat16", half, unchanged),
		loading("LoadBFloat16", unsigned16, (*builder).widenBFloat16),
		loading("LoadBool", unsigned8, func(b *builder, x value) value {
			return b.choose(equalInt, x, b.bits(0), b.bits(0), b.bits(allOnes))
		}),
	)
	all = append(all,
		storing("Store", word, unchanged),
		storing("StoreFloat16", half, unchanged),
		storing("StoreBFloat16", unsigned16, (*builder).bfloat16),
		storing("StoreBool", unsigned8, func(b *builder, x value) value { return b.shift(opShiftRight, x, 31) }),
		handler{"Prefetch", true, func(c chunk) {
			for i := range c.accumulator {
				if i*c.vectorBytes(word)%cacheLine == 0 {
					c.do(func() { c.t.prefetch(place{base: operandAt}) })
				}
				c.do(c.next)
			}
		}},
	)
	for _, f := range folds {
		all = append(all, f.handler())
	}
	return all
}

func binaryHandlers() (all []handler) {
	type binary = func(b *builder, x, y value) value
	direct := func(op opcode) binary { return func(b *builder, x, y value) value { return b.op(op, x, y) } }
	extreme := func(op opcode) binary { return func(b *builder, x, y value) value { return b.extreme(op, x, y) } }
	holds := func(c comparison) binary {
		return func(b *builder, x, y value) value { return b.choose(c, x, y, b.bits(allOnes), b.bits(0)) }
	}
	for _, op := range []struct {
		name, reversed string
		f              binary
	}{
		{"Add", "", direct(opAdd)},
		{"Sub", "SubFrom", direct(opSub)},
		{"Mul", "", direct(opMul)},
		{"Div", "DivInto", direct(opDiv)},
		{"Max", "", extreme(opMax)},
		{"Min", "", extreme(opMin)},
		{"And", "", direct(opAnd)},
		{"Or", "", direct(opOr)},
		{"Xor", "", direct(opXor)},
		{"Equal", "", holds(equal)},
		{"Less", "Greater", holds(less)},
		{"LessEqual", "GreaterEqual", holds(lessEqual)},
		{"AddInt", "", direct(opAddInt)},
		{"EqualInt", "", holds(equalInt)},
		{"LessInt", "GreaterInt", holds(lessInt)},
	} {
		all = append(all, reading(op.name, word, op.f)...)
		if op.reversed != "" {
			all = append(all, reading(op.reversed, word, func(b *builder, x, y value) value { return op.f(b, y, x) })...)
		}
	}
	return all
}

func unaryHandlers() []handler {
	direct := func(op opcode) unaryFunction { return func(b *builder, x value) value { return b.op(op, x) } }
	return []handler{
		applying("Square", func(b *builder, x value) value { return b.mul(x, x) }),
		applying("ReLU", (*builder).relu),
		applying("Sign", (*builder).sign),
		applying("Sqrt", direct(opSqrt)),
		applying("Round", direct(opRound)),
		applying("Floor", direct(opFloor)),
		applying("ToFloat", direct(opToFloat)),
		applying("Exp", (*builder).exp),
		applying("Expm1", (*builder).expm1),
		applying("Log", (*builder).log),
		applying("Log1p", (*builder).log1p),
		applying("Softplus", (*builder).softplus),
		applying("Sigmoid", (*builder).sigmoid),
		applying("Tanh", (*builder).tanh),
		applying("Erf", (*builder).erf),
		applying("RoundToBFloat16", func(b *builder, x value) value { return b.widenBFloat16(b.bfloat16(x)) }),
		{"RoundToFloat16", false, func(c chunk) {
			c.each(func(x value) value { return c.respelled(x, half, half) })
		}},
	}
}

// width is a size of chunk. In a partial one each vector is a tail.
type width struct {
	vectors int
	partial bool
}

func (w width) String() string {
	if w.partial {
		return fmt.Sprintf("By%dTails", w.vectors)
	}
	return fmt.Sprint("By", w.vectors)
}

// sweeper is one of the interpreter's two entries. One runs along rows, which may end in a
// tail. The other runs down a column of tails.
type sweeper struct {
	name   string
	widths []width // the widest first
	first  int     // the number of its first width in the table
}

func sweepers(t target) []sweeper {
	along := []width{{16, false}, {8, false}, {6, false}, {4, false}, {3, false}, {2, false}, {1, false}, {1, true}}
	if t.vregs() < 24 {
		along = along[1:]
	}
	return []sweeper{{"Rows", along, 0}, {"Tails", []width{{8, true}, {4, true}, {1, true}}, len(along)}}
}

// interpreter returns the functions, and the table of handlers by width and op.
func interpreter(t target, level string) (kernels []kernel, table []string) {
	for _, s := range sweepers(t) {
		end := kernel{name: "onEndOf" + s.name, unroll: 1, threaded: true, write: s.nextChunk}
		kernels = append(kernels, end, kernel{
			name: "interpret" + s.name, params: params("*Sweep", "s"), unroll: 1, threaded: true, write: s.enter,
			entries: []string{"k.Interpreter.run" + s.name + " = %s"},
		})
		for _, w := range s.widths {
			table = append(table, end.name+level)
			for _, h := range handlers() {
				k := h.kernel(w)
				if !slices.Contains(table, k.name+level) {
					kernels = append(kernels, k)
				}
				table = append(table, k.name+level)
			}
		}
	}
	return kernels, table
}

func (h handler) kernel(w width) kernel {
	w.partial = w.partial && h.hasOperand
	vectors := w.vectors
	return kernel{
		name: fmt.Sprint("on", h.name, w), unroll: min(vectors, 8), threaded: true, pinned: vectors,
		write: func(b *builder) {
			b.tail = w.partial
			if h.hasOperand {
				b.do(func() {
					b.t.loadWord(operandAt, instructionAt, instrBase)
					b.t.loadEntry(operandAt, basesAt, operandAt)
					b.t.addWord(operandAt, instructionAt, instrOffset)
					b.t.addProduct(operandAt, instructionAt, instrRow, currentRow)
					b.t.addProduct(operandAt, instructionAt, instrCol, currentVector)
					if vectors > 1 {
						b.t.loadWord(operandStride, instructionAt, instrVector)
					}
				})
			}
			h.write(chunk{b, b.pinnedValue()})
			b.offset(instructionAt, instrSize)
			b.do(b.dispatch)
		},
	}
}

func (b *builder) dispatch() {
	b.t.loadWord(operandAt, instructionAt, instrOp)
	b.t.loadEntry(operandAt, handlersAt, operandAt)
	b.t.jump(operandAt)
}

func (s sweeper) enter(b *builder) {
	b.loadArgument(sweepAt, "s")
	b.do(func() {
		b.t.loadWord(basesAt, sweepAt, sweepBases)
		b.t.loadWord(currentRow, sweepAt, sweepFirstRow)
		b.t.loadWord(currentVector, sweepAt, sweepFirstVector)
		b.t.loadWord(tailLanes, sweepAt, sweepTail)
		b.t.setTail(tailLanes)
		s.startChunk(b)
	})
}

func (s sweeper) nextChunk(b *builder) {
	b.do(func() {
		b.t.offsetBy(currentVector, chunkSize)
		s.startChunk(b)
	})
}

// remaining sets chunkSize to a field of the sweep less a register.
func (b *builder) remaining(end int, at gpr) {
	b.t.loadWord(chunkSize, sweepAt, end)
	b.t.subtract(chunkSize, at)
}

// startChunk runs the code on the widest chunk that fits what is left of the row, or else goes
// on to the next row. After a row's tail, less than nothing is left.
func (s sweeper) startChunk(b *builder) {
	start, nextRow := b.label("start"), b.label("nextRow")
	tableBytes := 8 * (1 + len(handlers()))
	b.t.mark(start)
	b.remaining(sweepEndVector, currentVector)
	b.t.branchIf(chunkSize, ifLess, 0, nextRow)
	b.t.loadWord(instructionAt, sweepAt, sweepCode)
	b.t.loadWord(handlersAt, sweepAt, sweepHandlers)
	b.t.offset(handlersAt, s.first*tableBytes)
	for _, w := range s.widths {
		narrower := b.label("narrower")
		if w.partial && !s.widths[0].partial {
			b.t.branchIf(tailLanes, ifEqual, 0, narrower)
		} else {
			b.t.branchIf(chunkSize, ifLess, w.vectors, narrower)
		}
		b.t.constant(chunkSize, w.vectors)
		b.dispatch()
		b.t.mark(narrower)
		b.t.offset(handlersAt, tableBytes)
	}

	b.t.mark(nextRow)
	b.t.offset(currentRow, 1)
	b.t.loadWord(currentVector, sweepAt, sweepFirstVector)
	b.remaining(sweepEndRow, currentRow)
	b.t.branchIf(chunkSize, ifGreater, 0, start)
	b.t.leave()
}

// handlerTable returns the assembly that fills the table of handlers.
func handlerTable(level string, table []string) []byte {
	var b bytes.Buffer
	b.WriteString("\n")
	for i, name := range table {
		fmt.Fprintf(&b, "DATA ·handlers%s+%d(SB)/8, $·%s(SB)\n", level, 8*i, name)
	}
	fmt.Fprintf(&b, "GLOBL ·handlers%s(SB), RODATA|NOPTR, $%d\n", level, 8*len(table))
	return b.Bytes()
}

// opNames returns the Go file that numbers the ops.
func opNames() ([]byte, error) {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s\n\npackage vec\n\n// The ops.\nconst (\nOpEnd Op = iota\n", generatedBy)
	for _, h := range handlers() {
		fmt.Fprintf(&b, "Op%s\n", h.name)
	}
	b.WriteString(")\n")
	return format.Source(b.Bytes())
}
