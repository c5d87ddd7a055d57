package main

import (
	"fmt"
	"log"
	"math"
	"slices"
)

// A value is one virtual register for each unrolled copy, or one for them all.
type value []int

func (v value) copy(i int) int { return v[i%len(v)] }

// instruction emits code once its virtual registers have real ones. The first is
// the destination, if it has one.
type instruction struct {
	registers []int
	emit      func(r []vreg)
}

// builder records a kernel.
type builder struct {
	t      target
	kernel kernel
	unroll int
	// These describe the loop being written: its vectors in a turn, and whether it
	// is the last, partial one.
	width int
	tail  bool

	code             []instruction
	virtuals, labels int
}

// assemble emits a kernel, unrolled as far as the registers allow.
func assemble(t target, level string, k kernel) {
	for unroll := k.unroll; unroll > 0; unroll /= 2 {
		b := &builder{t: t, kernel: k, unroll: unroll, width: 1, virtuals: k.pinned}
		k.write(b)
		if registers, ok := b.allocate(); ok {
			t.begin(k.name+level, k)
			for i, in := range b.code {
				in.emit(registers[i])
			}
			if !k.threaded {
				t.leave()
			}
			return
		}
	}
	log.Fatalf("%s needs more registers than %s has", k.name, level)
}

// allocate gives each virtual register a real one from its first mention to its
// last. That suits loops too, provided that what they carry is read after them.
func (b *builder) allocate() (registers [][]vreg, ok bool) {
	last := make([]int, b.virtuals)
	for i, in := range b.code {
		for _, v := range in.registers {
			last[v] = i
		}
	}
	var free []vreg
	assigned := map[int]vreg{}
	for r := range b.t.vregs() {
		if r < b.kernel.pinned {
			assigned[r] = vreg(r)
			last[r] = len(b.code)
		} else {
			free = slices.Insert(free, 0, vreg(r))
		}
	}
	for i, in := range b.code {
		given := make([]vreg, len(in.registers))
		// Sources go first, so that a destination takes over from the last one to die.
		for j, v := range in.registers {
			if r, live := assigned[v]; live {
				if given[j] = r; last[v] == i && !slices.Contains(free, r) {
					free = append(free, r)
				}
			}
		}
		if len(in.registers) > 0 {
			if _, live := assigned[in.registers[0]]; !live {
				if len(free) == 0 {
					return nil, false
				}
				given[0], free = free[len(free)-1], free[:len(free)-1]
				assigned[in.registers[0]] = given[0]
			}
		}
		registers = append(registers, given)
	}
	return registers, true
}

func (b *builder) record(emit func(r []vreg), registers ...int) {
	b.code = append(b.code, instruction{registers, emit})
}

// do records code that uses no vector register.
func (b *builder) do(emit func()) { b.record(func([]vreg) { emit() }) }

// define records n copies of an instruction with a new destination.
func (b *builder) define(n int, emit func(copy int, r []vreg), in ...value) value {
	for _, v := range in {
		n = max(n, len(v))
	}
	out := make(value, n)
	for i := range out {
		out[i] = b.virtuals
		b.virtuals++
		registers := []int{out[i]}
		for _, v := range in {
			registers = append(registers, v.copy(i))
		}
		b.record(func(r []vreg) { emit(i, r) }, registers...)
	}
	return out
}

func (b *builder) op(op opcode, in ...value) value {
	return b.define(1, func(_ int, r []vreg) { b.t.compute(op, r[0], r[1:]...) }, in...)
}

// assign overwrites a value that a loop carries.
func (b *builder) assign(dst, src value) {
	for i := range dst {
		b.record(func(r []vreg) { b.t.compute(opMove, r[0], r[1]) }, dst[i], src.copy(i))
	}
}

// pinnedValue returns the registers that are live before and after the kernel.
func (b *builder) pinnedValue() value {
	v := make(value, b.kernel.pinned)
	for i := range v {
		v[i] = i
	}
	return v
}

// into is like assign, but has the last instructions, if they define src, write dst themselves.
func (b *builder) into(dst, src value) {
	defining := b.code[len(b.code)-len(src):]
	if len(src) != len(dst) || len(dst) == 1 || defining[0].registers[0] != src[0] {
		b.assign(dst, src)
		return
	}
	for i := range dst {
		defining[i].registers[0] = dst[i]
	}
}

func (b *builder) add(x, y value) value    { return b.op(opAdd, x, y) }
func (b *builder) sub(x, y value) value    { return b.op(opSub, x, y) }
func (b *builder) mul(x, y value) value    { return b.op(opMul, x, y) }
func (b *builder) div(x, y value) value    { return b.op(opDiv, x, y) }
func (b *builder) fma(x, y, z value) value { return b.op(opFMA, x, y, z) }

func (b *builder) shift(op opcode, x value, by int) value {
	return b.define(1, func(_ int, r []vreg) { b.t.shift(op, r[0], r[1], by) }, x)
}

func (b *builder) choose(c comparison, x, y, yes, no value) value {
	return b.define(1, func(_ int, r []vreg) { b.t.choose(c, r[0], r[1], r[2], r[3], r[4]) }, x, y, yes, no)
}

// copies returns a constant that has a register in each of n copies.
func (b *builder) copies(n int, bits uint32) value {
	return b.define(n, func(_ int, r []vreg) { b.t.splat(r[0], bits) })
}

// bits and float load a constant where it is used, which leaves the registers to
// the unrolled copies.
func (b *builder) bits(bits uint32) value { return b.copies(1, bits) }
func (b *builder) float(v float32) value  { return b.bits(math.Float32bits(v)) }

func (b *builder) vectorBytes(e element) int { return b.t.lanes() * e.size() }

func (b *builder) load(base gpr, e element) value {
	tail := b.tail
	return b.define(b.width, func(i int, r []vreg) { b.t.load(r[0], place{base, i * b.vectorBytes(e), e, tail}) })
}

func (b *builder) store(base gpr, e element, v value) {
	for i := range b.width {
		p := place{base, i * b.vectorBytes(e), e, b.tail}
		b.record(func(r []vreg) { b.t.store(p, r[0]) }, v.copy(i))
	}
}

func (b *builder) repeat(base gpr, e element) value {
	return b.define(1, func(_ int, r []vreg) { b.t.repeat(r[0], place{base: base, element: e}) })
}

func (b *builder) argument(name string) argument {
	words := b.kernel.arguments()
	return words[slices.IndexFunc(words, func(a argument) bool { return a.name == name })]
}

func (b *builder) loadArgument(r gpr, name string) {
	b.do(func() { b.t.loadArgument(r, b.argument(name)) })
}

func (b *builder) offset(r gpr, imm int) { b.do(func() { b.t.offset(r, imm) }) }

func (b *builder) label(purpose string) string {
	b.labels++
	return fmt.Sprint(purpose, b.labels)
}

func (b *builder) mark(label string) { b.do(func() { b.t.mark(label) }) }

// times runs body as often as an argument says, at least once.
func (b *builder) times(counter gpr, argument string, body func()) {
	again := b.label(argument)
	b.loadArgument(counter, argument)
	b.mark(again)
	body()
	b.offset(counter, -1)
	b.do(func() { b.t.branchIf(counter, ifGreater, 0, again) })
}

// sweep covers as many elements as an argument says: with the unrolled loop, then
// a vector at a time, then with a tail. Body moves its pointers on, unless b.tail
// is set.
func (b *builder) sweep(left gpr, argument string, body func()) {
	b.loadArgument(left, argument)
	for _, b.width = range slices.Compact([]int{b.unroll, 1}) {
		again, done, step := b.label("loop"), b.label("done"), b.width*b.t.lanes()
		b.do(func() { b.t.branchIf(left, ifLess, step, done) })
		b.mark(again)
		body()
		b.offset(left, -step)
		b.do(func() { b.t.branchIf(left, ifAtLeast, step, again) })
		b.mark(done)
	}
	done := b.label("done")
	b.do(func() {
		b.t.branchIf(left, ifEqual, 0, done)
		b.t.setTail(left)
	})
	b.tail = true
	body()
	b.tail = false
	b.mark(done)
}

// advance moves a pointer past the elements of this turn of a sweep.
func (b *builder) advance(r gpr, e element) {
	if !b.tail {
		b.offset(r, b.width*b.vectorBytes(e))
	}
}
