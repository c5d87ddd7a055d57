package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// avx512 keeps the tail's mask in K1, and compares into K2.
type avx512 struct{ x86 }

func newAVX512() target { return avx512{newX86(reg.S512)} }

func (avx512) vregs() int { return 32 }

func (x avx512) compute(op opcode, d vreg, in ...vreg) {
	if mode, ok := roundingModes[op]; ok {
		x.VRNDSCALEPS(mode, x.full(in[0]), x.full(d))
		return
	}
	x.arithmetic(op, d, in...)
}

func (x avx512) choose(c comparison, d, a, b, yes, no vreg) {
	x.test(c, reg.K2, a, b)
	x.VBLENDMPS(x.full(yes), x.full(no), reg.K2, x.full(d))
}

func (x avx512) setTail(r gpr) {
	x.MOVQ(operand.I32(-1), reg.R14)
	x.BZHIQ(general[r], reg.R14, reg.R14)
	x.KMOVW(reg.R14L, reg.K1)
}

func (x avx512) load(d vreg, p place) {
	if !p.tail {
		x.widen(d, p.element, p.operand())
		return
	}
	masked := [...]func(from, mask, to operand.Op){word: x.VMOVUPS_Z, unsigned8: x.VPMOVZXBD_Z, unsigned16: x.VPMOVZXWD_Z, half: x.VCVTPH2PS_Z}
	masked[p.element](p.operand(), reg.K1, x.full(d))
}

func (x avx512) loadOver(d, rest vreg, p place) {
	x.arithmetic(opMove, d, rest)
	x.VMOVUPS(p.operand(), reg.K1, x.full(d))
}

func (x avx512) store(p place, v vreg) {
	operands := []operand.Op{x.full(v), p.operand()}
	if p.tail {
		operands = []operand.Op{x.full(v), reg.K1, p.operand()}
	}
	if p.element == half {
		operands = append([]operand.Op{toNearest}, operands...)
	}
	[...]func(...operand.Op){word: x.VMOVUPS, unsigned8: x.VPMOVDB, unsigned16: x.VPMOVDW, half: x.VCVTPS2PH}[p.element](operands...)
}

func (avx512) byteFormat() byteFormat { return byteFormat{vectors: 4} }

func (x avx512) dot(sums, weights []vreg, levels vreg) {
	for i, sum := range sums {
		x.VPDPBUSD(x.full(weights[i]), x.full(levels), x.full(sum))
	}
}
