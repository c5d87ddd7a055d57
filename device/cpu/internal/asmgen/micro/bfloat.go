package main

import (
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// bfloatUnit is the instructions on pairs of bfloat16, which only AVX-512 has. A lane
// holds a pair, the first in its low half.
type bfloatUnit interface {
	// beginPairs prepares broadcastPair. It overwrites r.
	beginPairs(r gpr)
	// broadcastPair rounds two floats into every lane. Second may be nil, for 0.
	broadcastPair(v vec, first addr, second *addr)
	dotPairs(sum, x, y vec)
	// pairUp rounds two vectors of floats into the first. It overwrites temp.
	pairUp(first, second, temp vec)
}

// ifBFloats leaves a kernel empty on the machines that lack those instructions.
func ifBFloats(write func(machine, fieldFunc)) func(machine, fieldFunc) {
	return func(m machine, field fieldFunc) {
		if _, ok := m.(bfloatUnit); ok {
			write(m, field)
		}
	}
}

// pairStep is [product.step] for two steps of the depth, or for a last one alone.
func (p product) pairStep(rows, width int, alone bool) {
	unit := p.machine.(bfloatUnit)
	const secondOffset = strideB // which is read from the frame instead
	for v := range width {
		p.loadVec(p.factor(v), at(nextB, vectorBytes(p, v)))
	}
	p.addressOf(secondOffset, addr{base: offsetA, index: stepA})
	for row := range rows {
		second := &addr{base: gpr(1 + row), index: secondOffset}
		if alone {
			second = nil
		}
		unit.broadcastPair(p.temp(), addr{base: gpr(1 + row), index: offsetA}, second)
		for v := range width {
			unit.dotPairs(p.sum(row, v), p.temp(), p.factor(v))
		}
	}
	p.addressOf(offsetA, addr{base: secondOffset, index: stepA})
	p.addMem(nextB, pairStride)
}

// writePairUp writes the kernel of micro.Kernels.PairUp, for whole pairs of rows.
func writePairUp(m machine, field fieldFunc) {
	const dst, src, stride, rows, columns, row gpr = 1, 2, 3, 4, 5, 6
	const first, second, temp vec = 0, 1, 2
	m.load(dst, field("Dst"))
	m.load(row, field("Src"))
	loadBytes(m, stride, field("SrcStride"))
	m.load(rows, field("Rows"))
	m.label("pair")
	m.move(src, row)
	m.load(columns, field("Cols"))
	m.label("vector")
	m.loadVec(first, at(src, 0))
	m.loadVec(second, addr{base: src, index: stride})
	m.(bfloatUnit).pairUp(first, second, temp)
	m.storeVec(at(dst, 0), first)
	m.addImm(src, vectorBytes(m, 1))
	m.addImm(dst, vectorBytes(m, 1))
	m.countDown(columns, m.lanes(), "vector")
	m.add(row, stride)
	m.add(row, stride)
	m.countDown(rows, 2, "pair")
}

// The prefixes and opcodes of the instructions that Go's assembler lacks.
const (
	prefixF3, opVDPBF16PS      = 2, 0x52
	prefixF2, opVCVTNE2PS2BF16 = 3, 0x72
)

// evex writes an instruction of the map 0F38 on three 512-bit registers.
func (x avx512) evex(name string, prefix, opcode uint32, dst, a, b vec) {
	inverted := func(v vec, bit int) uint32 { return ^uint32(v) >> bit & 1 }
	first := inverted(dst, 3)<<7 | inverted(b, 4)<<6 | inverted(b, 3)<<5 | inverted(dst, 4)<<4 | 2
	second := ^uint32(a)&15<<3 | 4 | prefix
	third := 2<<5 | inverted(a, 4)<<3
	registers := 0xc0 | uint32(dst)&7<<3 | uint32(b)&7
	x.c.Commentf("%s Z%d, Z%d, Z%d", name, b, a, dst)
	x.c.Instruction(&ir.Instruction{Opcode: "LONG", Operands: []operand.Op{operand.U32(0x62 | first<<8 | second<<16 | third<<24)}})
	x.c.Instruction(&ir.Instruction{Opcode: "WORD", Operands: []operand.Op{operand.U16(opcode | registers<<8)}})
}

// round puts the floats of low, and then those of high, into v as bfloat16.
func (x avx512) round(v, low, high vec) {
	x.evex("VCVTNE2PS2BF16", prefixF2, opVCVTNE2PS2BF16, v, high, low)
}

// beginPairs marks the even lanes in K4, and the odd ones in K5.
func (x avx512) beginPairs(r gpr) {
	x.set(r, 0x5555)
	x.c.KMOVW(x86GPRs[r].As32(), reg.K4)
	x.c.KNOTW(reg.K4, reg.K5)
}

func (x avx512) broadcastPair(v vec, first addr, second *addr) {
	if second == nil {
		x.c.VBROADCASTSS_Z(x.mem(first), reg.K4, x.v(v))
	} else {
		x.broadcast(v, first)
		x.c.VBROADCASTSS(x.mem(*second), reg.K5, x.v(v))
	}
	x.round(v, v, v)
}

func (x avx512) dotPairs(sum, a, b vec) { x.evex("VDPBF16PS", prefixF3, opVDPBF16PS, sum, a, b) }

func (x avx512) pairUp(first, second, temp vec) {
	var order []uint32
	for lane := range uint32(x.lanes()) {
		order = append(order, lane|(lane+uint32(x.lanes()))<<16)
	}
	x.round(first, first, second)
	x.c.VMOVDQU32(x.constant("pairOrder", order...), x.v(temp))
	x.c.VPERMW(x.v(first), x.v(temp), x.v(first))
}
