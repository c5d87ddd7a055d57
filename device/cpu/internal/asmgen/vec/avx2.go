package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// avx2 keeps its last two vector registers for a temporary and the tail's mask.
type avx2 struct {
	x86
	tailLength gpr
	labels     int
}

const avx2Temp, avx2Mask vreg = 14, 15

func newAVX2() target { return &avx2{x86: newX86(reg.S256)} }

func (*avx2) vregs() int { return int(avx2Temp) }

func (x *avx2) compute(op opcode, d vreg, in ...vreg) {
	if mode, ok := roundingModes[op]; ok {
		x.VROUNDPS(mode, ymm(in[0]), ymm(d))
		return
	}
	x.arithmetic(op, d, in...)
}

func (x *avx2) choose(c comparison, d, a, b, yes, no vreg) {
	x.test(c, ymm(avx2Temp), a, b)
	x.VBLENDVPS(ymm(avx2Temp), ymm(yes), ymm(no), ymm(d))
}

func (x *avx2) setTail(r gpr) {
	x.tailLength = r
	x.VMOVQ(general[r], xmm(avx2Mask))
	x.VPBROADCASTD(xmm(avx2Mask), ymm(avx2Mask))
	x.VPCMPGTD(x.table("laneNumbers", 0, 1, 2, 3, 4, 5, 6, 7), ymm(avx2Mask), ymm(avx2Mask))
}

// eachTailLane stands in for masks on bytes and halves, which AVX2 lacks.
func (x *avx2) eachTailLane(p place, access func(lane operand.U8, at operand.Mem)) {
	x.labels++
	done := fmt.Sprint("tail", x.labels)
	for lane := range x.lanes() - 1 {
		if lane > 0 {
			x.branchIf(x.tailLength, ifEqual, lane, done)
		}
		access(operand.U8(lane), p.operand().Offset(lane*p.element.size()))
	}
	x.mark(done)
}

func (x *avx2) load(d vreg, p place) {
	switch {
	case !p.tail:
		x.widen(d, p.element, p.operand())
	case p.element == word:
		x.VMASKMOVPS(p.operand(), ymm(avx2Mask), ymm(d))
	default:
		insert := x.VPINSRW
		if p.element == unsigned8 {
			insert = x.VPINSRB
		}
		x.splat(d, 0)
		x.eachTailLane(p, func(lane operand.U8, at operand.Mem) { insert(lane, at, xmm(d), xmm(d)) })
		x.widen(d, p.element, xmm(d))
	}
}

func (x *avx2) loadOver(d, rest vreg, p place) {
	x.load(avx2Temp, p)
	x.VBLENDVPS(ymm(avx2Mask), ymm(avx2Temp), ymm(rest), ymm(d))
}

func (x *avx2) store(p place, v vreg) {
	switch {
	case p.element != word:
		x.storeNarrow(p, v)
	case p.tail:
		x.VMASKMOVPS(ymm(v), ymm(avx2Mask), p.operand())
	default:
		x.VMOVUPS(ymm(v), p.operand())
	}
}

func (x *avx2) storeNarrow(p place, v vreg) {
	packed := xmm(avx2Temp)
	if p.element == half {
		x.VCVTPS2PH(toNearest, ymm(v), packed)
	} else {
		x.VEXTRACTI128(operand.U8(1), ymm(v), packed)
		x.VPACKUSDW(packed, xmm(v), packed)
	}
	extract, move := x.VPEXTRW, x.VMOVDQU
	if p.element == unsigned8 {
		x.VPACKUSWB(packed, packed, packed)
		extract, move = x.VPEXTRB, x.VMOVQ
	}
	if p.tail {
		x.eachTailLane(p, func(lane operand.U8, at operand.Mem) { extract(lane, packed, at) })
	} else {
		move(packed, p.operand())
	}
}

func (*avx2) byteFormat() byteFormat { return byteFormat{vectors: 2, offset: -128} }

// VPMADDUBSW adds pairs of products in 16 bits, which whole levels would saturate. So it
// gets the sizes of signed levels, and the weights get their signs.
func (x *avx2) dot(sums, weights []vreg, levels vreg) {
	const sizes = avx2Mask // these kernels have no tail
	ones, products := x.table("shortOnes", slices.Repeat([]uint32{1<<16 | 1}, x.lanes())...), ymm(avx2Temp)
	x.VPABSB(ymm(levels), ymm(sizes))
	for i, sum := range sums {
		x.VPSIGNB(ymm(levels), ymm(weights[i]), products)
		x.VPMADDUBSW(products, ymm(sizes), products)
		x.VPMADDWD(ones, products, products)
		x.VPADDD(products, ymm(sum), ymm(sum))
	}
}
