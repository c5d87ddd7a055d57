package main

import (
	"math"
	"slices"
)

// The registers of the kernels on matrices. Their operands' pointers follow.
const (
	rowsLeft gpr = iota
	colsLeft
	firstPointer
)

// operands gives a kernel on rows×cols elements the matching vectors of each of
// its vec.Rows.
type operands struct {
	*builder
	names []string
}

func (o operands) pointer(name string) gpr      { return firstPointer + gpr(slices.Index(o.names, name)) }
func (o operands) get(name string) value        { return o.load(o.pointer(name), word) }
func (o operands) set(name string, lanes value) { o.store(o.pointer(name), word, lanes) }

// getOver is get with a number of its own in the lanes past a tail.
func (o operands) getOver(name string, rest float32) value {
	if !o.tail {
		return o.get(name)
	}
	at := place{base: o.pointer(name), tail: true}
	return o.define(1, func(_ int, r []vreg) { o.t.loadOver(r[0], r[1], at) }, o.float(rest))
}

// eachRow runs body with the pointers at the start of each row.
func (o operands) eachRow(body func()) {
	o.times(rowsLeft, "rows", func() {
		for _, name := range o.names {
			o.loadArgument(o.pointer(name), name+"_At")
			o.do(func() { o.t.advanceArgument(o.argument(name+"_At"), o.argument(name+"_Stride")) })
		}
		body()
	})
}

// along runs body over one row.
func (o operands) along(body func()) {
	o.sweep(colsLeft, "cols", func() {
		body()
		for _, name := range o.names {
			o.advance(o.pointer(name), word)
		}
	})
}

// matrixKernel returns the kernel that runs body on every element.
func matrixKernel(name, field string, unroll int, names []string, body func(operands)) kernel {
	return kernel{
		name: name, params: slices.Concat(params("int", "rows", "cols"), params("Rows", names...)),
		unroll: unroll, entries: []string{"k." + field + " = %s"},
		write: func(b *builder) {
			o := operands{b, names}
			o.eachRow(func() { o.along(func() { body(o) }) })
		},
	}
}

func rowKernels() []kernel {
	pair := []string{"dst", "src"}
	fill := matrixKernel("fillRows", "fillRows", maxUnroll, pair, nil)
	fill.write = func(b *builder) {
		o := operands{b, pair}
		o.eachRow(func() {
			v := b.repeat(o.pointer("src"), word)
			operands{b, pair[:1]}.along(func() { o.set("dst", v) })
		})
	}
	copyRows := matrixKernel("copyRows", "copyRows", maxUnroll, pair, func(o operands) { o.set("dst", o.get("src")) })
	kernels := []kernel{fill, prefetchKernel(), copyRows}
	for _, f := range folds {
		kernels = append(kernels, f.kernel("foldRows", f.writeRows), f.kernel("foldCols", f.writeCols))
	}
	return kernels
}

func prefetchKernel() kernel {
	return kernel{
		name: "prefetch", params: slices.Concat(params("uintptr", "at"), params("int", "lines")),
		unroll: 1, entries: []string{"k.Prefetch = %s"},
		write: func(b *builder) {
			b.loadArgument(firstPointer, "at")
			b.times(rowsLeft, "lines", func() {
				b.do(func() { b.t.prefetch(place{base: firstPointer}) })
				b.offset(firstPointer, cacheLine)
			})
		},
	}
}

// fold describes a vec.Fold.
type fold struct {
	fn       string
	op       opcode
	identity float32
}

var folds = []fold{{"Add", opAdd, 0}, {"Max", opMax, -infinity}, {"Min", opMin, infinity}}

func (f fold) kernel(name string, write func(*builder)) kernel {
	return kernel{
		name:   name + f.fn,
		params: slices.Concat(params("unsafe.Pointer", "dst"), params("Rows", "src"), params("int", "rows", "cols")),
		unroll: maxUnroll, write: write, entries: []string{"k." + name + "[ir." + f.fn + "] = %s"},
	}
}

// combine has the total as the operand whose NaN costs nothing to keep.
func (f fold) combine(b *builder, total, x value) value {
	if f.op == opAdd {
		return b.add(x, total)
	}
	return b.extreme(f.op, x, total)
}

// across folds all the lanes of some vectors into each lane of one.
func (f fold) across(b *builder, totals value) value {
	for n := len(totals) / 2; n > 0; n = len(totals) / 2 {
		totals = append(f.combine(b, totals[:n], totals[n:2*n]), totals[2*n:]...)
	}
	for distance := b.t.lanes() / 2; distance > 0; distance /= 2 {
		totals = f.combine(b, totals, b.define(1, func(_ int, r []vreg) { b.t.swap(r[0], r[1], distance) }, totals))
	}
	return totals
}

func (f fold) writeRows(b *builder) {
	const dst = firstPointer + 1
	o := operands{b, []string{"src"}}
	b.loadArgument(dst, "dst")
	o.eachRow(func() {
		totals := b.copies(b.unroll, math.Float32bits(f.identity))
		o.along(func() {
			x := o.getOver("src", f.identity)
			b.assign(totals[:b.width], f.combine(b, totals[:b.width], x))
		})
		totals = f.across(b, totals)
		b.record(func(r []vreg) { b.t.storeFirstLane(place{base: dst}, r[0]) }, totals[0])
		b.offset(dst, word.size())
	})
}

func (f fold) writeCols(b *builder) {
	const dst, top, src, stride = firstPointer, firstPointer + 1, firstPointer + 2, firstPointer + 3
	b.loadArgument(dst, "dst")
	b.loadArgument(top, "src_At")
	b.loadArgument(stride, "src_Stride")
	b.sweep(colsLeft, "cols", func() {
		totals := b.copies(b.width, math.Float32bits(f.identity))
		b.do(func() { b.t.copyRegister(src, top) })
		b.times(rowsLeft, "rows", func() {
			b.assign(totals, f.combine(b, totals, b.load(src, word)))
			b.do(func() { b.t.offsetBy(src, stride) })
		})
		b.store(dst, word, totals)
		b.advance(dst, word)
		b.advance(top, word)
	})
}
