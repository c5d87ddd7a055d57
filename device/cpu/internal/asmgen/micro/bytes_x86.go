package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// constant returns read-only words, which it writes the first time that it meets the name.
func (x x86) constant(name string, values ...uint32) operand.Mem {
	if _, ok := x.tables[name]; !ok {
		x.tables[name] = x.global(name, values...)
	}
	return x.tables[name]
}

func (x86) beginDots(vec) {}

func (x x86) broadcastLevels(v vec, a addr, _ vec) { x.c.VPBROADCASTD(x.mem(a), x.v(v)) }

func (x x86) loadSignedBytes(v vec, a addr) { x.c.VPMOVSXBD(x.mem(a), x.v(v)) }
func (x x86) mulInts(v, a, b vec)           { x.c.VPMULLD(x.v(b), x.v(a), x.v(v)) }
func (x x86) subInts(v, a vec)              { x.c.VPSUBD(x.v(a), x.v(v), x.v(v)) }
func (x x86) maxInts(v, a vec)              { x.c.VPMAXSD(x.v(a), x.v(v), x.v(v)) }
func (x x86) toFloats(v vec)                { x.c.VCVTDQ2PS(x.v(v), x.v(v)) }

// roundToInts caps the floats, since any that is out of range becomes the least integer.
func (x x86) roundToInts(values []vec, temp vec) {
	x.splat(temp, math.Float32bits(1<<16))
	for _, v := range values {
		x.limit(v, v, temp)
		x.c.VCVTPS2DQ(x.v(v), x.v(v))
	}
}

// toWords packs the vectors of a row from first on into the first of them, and adds zeros.
func (x x86) toWords(row []vec, first int, zeros vec) reg.Register {
	words := x.v(row[first])
	x.c.VPACKSSDW(x.v(row[min(first+1, len(row)-1)]), words, words)
	x.c.VPADDSW(x.v(zeros), words, words)
	return words
}

// AVX2 widens both factors to 16 bits, because its product of bytes saturates. The levels of
// a dense product come widened.

func (avx2) stepBytes() int { return 2 }

func (x avx2) loadWeights(v vec, a addr) { x.c.VPMOVSXBW(x.mem(a), x.v(v)) }

// writeWidenLevels writes the kernel of micro.Bytes.WidenLevels, which only AVX2 needs.
func writeWidenLevels(m machine, field fieldFunc) {
	const dst, src, left gpr = 1, 2, 3
	x, needed := m.(avx2)
	if !needed {
		return
	}
	levels := vectorBytes(x, 1) / 2
	x.load(dst, field("dst"))
	x.load(src, field("src"))
	x.load(left, field("count"))
	x.loopHead("vector")
	x.c.VPMOVZXBW(x.mem(at(src, 0)), x.v(0))
	x.storeVec(at(dst, 0), 0)
	x.addImm(src, levels)
	x.addImm(dst, 2*levels)
	x.countDown(left, levels, "vector")
}

func (x avx2) dot(sum, levels, weights, spare vec) {
	x.c.VPMADDWD(x.v(weights), x.v(levels), x.v(spare))
	x.addInts(sum, spare)
}

func (x avx2) mulAddLanes(sum, levels, weights vec) { x.dot(sum, levels, weights, levels) }

func (x avx2) beginLevels(order vec, _ addr) {
	x.c.VMOVDQU(x.constant("levelOrder", 0, 4, 1, 5, 0, 0, 0, 0), x.v(order))
}

func (x avx2) storeLevels(to, count gpr, row []vec, zeros, order vec) {
	words := x.toWords(row, 0, zeros)
	x.c.VPACKUSWB(words, words, words)
	x.c.VPERMD(words, x.v(order), words)

	bytes, place := vectorOf(row[0], 16), x.mem(at(to, 0))
	*x.labels++
	name := fmt.Sprint("levels", *x.labels)
	x.branch(count, ne, 16, name)
	x.c.VMOVDQU(bytes, place)
	x.jump(name + "past1")
	x.label(name)
	for size := 8; size > 0; size /= 2 {
		past := fmt.Sprint(name, "past", size)
		x.c.TESTQ(operand.U32(size), x86GPRs[count])
		x.jumpIf(eq, past)
		switch size {
		case 8:
			x.c.VMOVQ(bytes, place)
		case 4:
			x.c.VMOVD(bytes, place)
		case 2:
			x.c.VPEXTRW(operand.U8(0), bytes, place)
		default:
			x.c.VPEXTRB(operand.U8(0), bytes, place)
		}
		x.c.VPSRLDQ(operand.U8(size), bytes, bytes)
		x.addImm(to, size)
		x.label(past)
	}
}

// The registers of AVX2's lookups.
const (
	lookupBias vec = iota
	lookupStep
	lookupIndex
	lookupChosen
	lookupPart
	lookupResult
)

func (x avx2) loadTable(gpr, addr) {
	x.splat(lookupBias, 0x70707070) // sets the sign of any index past 15, which then selects 0
	x.splat(lookupStep, 0x10101010)
}

// lookUp tries each sixteenth of the table.
func (x avx2) lookUp(dst, src addr, table gpr) {
	x.loadVec(lookupIndex, src)
	x.zero(lookupResult)
	for part := range 16 {
		x.c.VBROADCASTI128(x.mem(at(table, 16*part)), x.v(lookupPart))
		x.c.VPADDUSB(x.v(lookupBias), x.v(lookupIndex), x.v(lookupChosen))
		x.c.VPSHUFB(x.v(lookupChosen), x.v(lookupPart), x.v(lookupPart))
		x.c.VPOR(x.v(lookupPart), x.v(lookupResult), x.v(lookupResult))
		x.c.VPSUBB(x.v(lookupStep), x.v(lookupIndex), x.v(lookupIndex))
	}
	x.storeVec(dst, lookupResult)
}

// AVX-512 needs VNNI for products and VBMI for lookups. It keeps the mask of a row's
// bytes in K3.

func (avx512) stepBytes() int { return 4 }

func (x avx512) loadWeights(v vec, a addr)       { x.loadVec(v, a) }
func (x avx512) dot(sum, levels, weights, _ vec) { x.c.VPDPBUSD(x.v(weights), x.v(levels), x.v(sum)) }
func (x avx512) mulAddLanes(sum, levels, weights vec) {
	x.c.VPDPWSSD(x.v(weights), x.v(levels), x.v(sum))
}

func (x avx512) beginLevels(order vec, mask addr) {
	x.c.VMOVDQU32(x.constant("levelOrder", 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), x.v(order))
	x.c.KMOVQ(x.mem(mask), reg.K3)
}

func (x avx512) storeLevels(to, _ gpr, row []vec, zeros, order vec) {
	low := x.toWords(row, 0, zeros)
	high := low
	if len(row) > 2 {
		high = x.toWords(row, 2, zeros)
	}
	x.c.VPACKUSWB(high, low, low)
	x.c.VPERMD(low, x.v(order), low)
	x.c.VMOVDQU8(low, reg.K3, x.mem(at(to, 0)))
}

func (x avx512) loadTable(table gpr, mask addr) {
	for quarter := range vec(4) {
		x.loadVec(quarter, at(table, vectorBytes(x, int(quarter))))
	}
	x.c.KMOVQ(x.mem(mask), reg.K3)
}

func (x avx512) lookUp(dst, src addr, _ gpr) {
	const low, high vec = 4, 5
	x.c.VMOVDQU8_Z(x.mem(src), reg.K3, x.v(low))
	x.c.VPMOVB2M(x.v(low), reg.K2)
	x.moveVec(high, low)
	x.c.VPERMI2B(x.v(1), x.v(0), x.v(low))
	x.c.VPERMI2B(x.v(3), x.v(2), x.v(high))
	x.c.VMOVDQU8(x.v(high), reg.K2, x.v(low))
	x.c.VMOVDQU8(x.v(low), reg.K3, x.mem(dst))
}
