package main

import (
	"fmt"
	"math"
	"slices"
)

// byteFormat is how a target multiplies bytes, as vec.Bytes describes.
type byteFormat struct {
	vectors int // across a panel
	offset  int
}

// byteKernels returns the kernels of vec.Bytes, and the one that snaps.
func byteKernels(t target) []kernel {
	format := t.byteFormat()
	quantize := elementwise{out: unsigned8, in: make([]element, 3), f: func(b *builder, x ...value) value {
		level := b.op(opToInt, b.level(x[0], x[1], x[2]))
		if format.offset != 0 {
			level = b.op(opXor, level, b.bits(uint32(-format.offset)))
		}
		return level
	}}.kernel("quantize", fmt.Sprintf("k.bytes = &Bytes{Panel: %d, Offset: %d, quantize: %%s}", format.vectors*t.lanes(), format.offset))
	snap := words("", "", 3, func(b *builder, x ...value) value {
		return b.div(b.sub(b.level(x[0], x[1], x[2]), x[2]), x[1])
	}).kernel("snap", "k.snap = %s")
	return []kernel{quantize, snap, dotKernel("dot", 1), dotKernel("dotTile", 4)}
}

// level is ir.Quantization.Level, as a float.
func (b *builder) level(x, scale, zero value) value {
	level := b.op(opMin, b.float(math.MaxUint8), b.add(b.op(opRound, b.mul(x, scale)), zero))
	return b.choose(less, b.float(0), level, level, b.float(0))
}

func dotKernel(name string, rows int) kernel {
	return kernel{
		name: name,
		params: slices.Concat(
			params("int", "panels", "pairs", "column", "step", "skip"),
			params("Rows", "dst", "levels", "addend"),
			params("unsafe.Pointer", "units", "weights"),
		),
		unroll: 1, entries: []string{"k.bytes." + name + " = %s"}, write: func(b *builder) { writeDot(b, rows) },
	}
}

func writeDot(b *builder, rows int) {
	const panelsLeft, pairsLeft, weights, column, out, stride, firstRow gpr = 0, 1, 2, 3, 4, 5, 6
	b.width = b.t.byteFormat().vectors
	b.loadArgument(weights, "weights")
	b.loadArgument(column, "column")
	b.times(panelsLeft, "panels", func() {
		sums := make([]value, rows)
		b.loadArgument(firstRow, "levels_At")
		b.loadArgument(stride, "levels_Stride")
		for r := range sums {
			sums[r] = b.load(weights, word)
			if row := firstRow + gpr(r); r > 0 {
				b.do(func() {
					b.t.copyRegister(row, row-1)
					b.t.offsetBy(row, stride)
				})
			}
		}
		b.advance(weights, word)

		// A lone row would wait for its own additions, so each group of a pair has its own sums.
		totals := [2][]value{sums, sums}
		if rows == 1 {
			totals[1] = []value{b.copies(b.width, 0)}
		}
		b.times(pairsLeft, "pairs", func() {
			for _, sums := range totals {
				w := b.load(weights, word)
				b.advance(weights, word)
				for r, sum := range sums {
					levels := b.repeat(firstRow+gpr(r), word)
					b.offset(firstRow+gpr(r), word.size())
					n := len(sum)
					b.record(func(r []vreg) { b.t.dot(r[:n], r[n:2*n], r[2*n]) }, slices.Concat(sum, w, levels)...)
				}
			}
		})
		if rows == 1 {
			sums[0] = b.op(opAddInt, sums[0], totals[1][0])
		}

		// across visits the panel's columns in each row of a matrix.
		across := func(at, rowStride string, visit func(r int)) {
			b.loadArgument(out, at)
			b.loadArgument(stride, rowStride)
			b.do(func() { b.t.offsetBy(out, column) })
			for r := range sums {
				visit(r)
				b.do(func() { b.t.offsetBy(out, stride) })
			}
		}
		b.loadArgument(out, "units")
		b.do(func() { b.t.offsetBy(out, column) })
		units := b.load(out, word)
		across("addend_At", "addend_Stride", func(r int) {
			sums[r] = b.add(b.mul(b.op(opToFloat, sums[r]), units), b.load(out, word))
		})
		across("dst_At", "dst_Stride", func(r int) { b.store(out, word, sums[r]) })

		b.loadArgument(stride, "step")
		b.do(func() { b.t.offsetBy(column, stride) })
		b.loadArgument(stride, "skip")
		b.do(func() { b.t.offsetBy(weights, stride) })
	})
}
