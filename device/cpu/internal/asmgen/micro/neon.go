package main

import (
	"bytes"
	"fmt"
)

// neon writes arm64 assembly as text, since avo has only x86. It keeps R0 for
// addresses and constants, and R15 for the tail's length.
type neon struct {
	out    bytes.Buffer
	labels int
}

// frameStart is past the saved link register, and aligned.
const frameStart = 16

func newNEON() machine {
	n := &neon{}
	n.out.WriteString(generatedBy + "\n\n#include \"go_asm.h\"\n")
	return n
}

func (n *neon) emit(format string, a ...any) { fmt.Fprintf(&n.out, "\t"+format+"\n", a...) }

// mem spells an address that has no index.
func (*neon) mem(a addr) string {
	switch {
	case a.base == frame:
		return fmt.Sprintf("%d(RSP)", frameStart+a.disp)
	case a.field != "":
		return fmt.Sprintf("(%s+%d)(R%d)", a.field, a.disp, a.base)
	}
	return fmt.Sprintf("%d(R%d)", a.disp, a.base)
}

// unindexed folds the index of a into R0.
func (n *neon) unindexed(a addr) addr {
	if a.index == 0 {
		return a
	}
	n.emit("ADD R%d, R%d, R0", a.index, a.base)
	return at(0, a.disp)
}

// pointer returns a register that holds a.
func (n *neon) pointer(a addr) gpr {
	if a = n.unindexed(a); a == at(a.base, 0) && a.base != frame {
		return a.base
	}
	n.addressOf(0, a)
	return 0
}

func (n *neon) begin(name, argType string, frameBytes int) {
	if frameBytes > 0 {
		frameBytes += frameStart
	}
	fmt.Fprintf(&n.out, "\n// func %sNEON(p *%s)\nTEXT ·%[1]sNEON(SB), $%[3]d-8\n", name, argType, frameBytes)
	n.emit("MOVD p+0(FP), R%d", args)
}

func (n *neon) ret()                    { n.emit("RET") }
func (n *neon) source() ([]byte, error) { return n.out.Bytes(), nil }

func (n *neon) label(name string) { fmt.Fprintf(&n.out, "\n%s:\n", name) }

func (n *neon) loopHead(name string) {
	n.emit("PCALIGN $16")
	n.label(name)
}

func (n *neon) jump(to string) { n.emit("B %s", to) }

func (n *neon) branch(r gpr, c cond, imm int, to string) {
	n.emit("CMP $%d, R%d", imm, r)
	n.emit("B%s %s", c, to)
}

func (n *neon) branchMem(r gpr, c cond, a addr, to string) {
	n.load(0, a)
	n.emit("CMP R0, R%d", r)
	n.emit("B%s %s", c, to)
}

func (n *neon) countDown(r gpr, by int, to string) {
	n.emit("SUBS $%d, R%d", by, r)
	n.emit("BGT %s", to)
}

func (n *neon) addMem(r gpr, a addr) {
	n.load(0, a)
	n.add(r, 0)
}

func (n *neon) set(r gpr, imm int)       { n.emit("MOVD $%d, R%d", imm, r) }
func (n *neon) move(r, from gpr)         { n.emit("MOVD R%d, R%d", from, r) }
func (n *neon) load(r gpr, a addr)       { n.emit("MOVD %s, R%d", n.mem(n.unindexed(a)), r) }
func (n *neon) store(a addr, r gpr)      { n.emit("MOVD R%d, %s", r, n.mem(a)) }
func (n *neon) addressOf(r gpr, a addr)  { n.emit("MOVD $%s, R%d", n.mem(n.unindexed(a)), r) }
func (n *neon) add(r, x gpr)             { n.emit("ADD R%d, R%d", x, r) }
func (n *neon) sub(r, x gpr)             { n.emit("SUB R%d, R%d", x, r) }
func (n *neon) mul(r, x gpr)             { n.emit("MUL R%d, R%d", x, r) }
func (n *neon) addImm(r gpr, imm int)    { n.emit("ADD $%d, R%d", imm, r) }
func (n *neon) andImm(r gpr, imm int)    { n.emit("AND $%d, R%d", imm, r) }
func (n *neon) shift(r gpr, left int)    { n.emit("LSL $%d, R%d", left, r) }
func (n *neon) shiftRight(r gpr, by int) { n.emit("LSR $%d, R%d", by, r) }
func (n *neon) prefetch(a addr)          { n.emit("PRFM (R%d), PLDL2KEEP", n.pointer(a)) }

func (*neon) elementBytes() int { return float }
func (*neon) lanes() int        { return 4 }
func (*neon) panelVectors() int { return 4 }
func (*neon) registers() int    { return 32 }
func (*neon) blockSide() int    { return 4 }

func (n *neon) zero(v vec) { n.emit("VMOVI $0, V%d.B16", v) }

func (n *neon) splat(v vec, bits uint32) {
	n.emit("MOVD $%#x, R0", bits)
	n.emit("VDUP R0, V%d.S4", v)
}

func (n *neon) broadcast(v vec, a addr) { n.emit("VLD1R (R%d), [V%d.S4]", n.pointer(a), v) }
func (n *neon) loadVec(v vec, a addr)   { n.emit("FMOVQ %s, F%d", n.mem(n.unindexed(a)), v) }
func (n *neon) storeVec(a addr, v vec)  { n.emit("FMOVQ F%d, %s", v, n.mem(n.unindexed(a))) }

func (n *neon) setTail(r gpr) { n.move(15, r) }

func (n *neon) loadTail(v vec, a addr) {
	n.zero(v)
	n.eachTailLane(a, func(lane int) { n.emit("VLD1.P 4(R0), V%d.S[%d]", v, lane) })
}

func (n *neon) storeTail(a addr, v vec) {
	n.eachTailLane(a, func(lane int) { n.emit("VST1.P V%d.S[%d], 4(R0)", v, lane) })
}

// eachTailLane stands in for the masks that NEON lacks.
func (n *neon) eachTailLane(a addr, access func(lane int)) {
	n.labels++
	done := fmt.Sprint("tail", n.labels)
	n.addressOf(0, a)
	for lane := range 3 {
		if lane > 0 {
			n.branch(15, eq, lane, done)
		}
		access(lane)
	}
	n.label(done)
}

// The instructions on three vectors that Go's assembler lacks.
const (
	opFADD  = 0x4e20d400
	opFADDP = 0x6e20d400
	opFSUB  = 0x4ea0d400
	opFMUL  = 0x6e20dc00
	opFMAX  = 0x4e20f400
	opFMIN  = 0x4ea0f400
	opFCMGE = 0x6e20e400
	opFCMEQ = 0x4e20e400
	opBIC   = 0x4e601c00
)

func (n *neon) word(opcode uint32, d, a, b vec, comment string) {
	n.emit("WORD $%#08x // %s", opcode|uint32(b)<<16|uint32(a)<<5|uint32(d), comment)
}

func (n *neon) encode(name string, opcode uint32, d, a, b vec) {
	n.word(opcode, d, a, b, fmt.Sprintf("%s V%d.S4, V%d.S4, V%d.S4", name, b, a, d))
}

func (n *neon) moveVec(v, x vec)        { n.emit("VMOV V%d.B16, V%d.B16", x, v) }
func (n *neon) permute(v, order vec)    { n.emit("VTBL V%d.B16, [V%d.B16], V%[2]d.B16", order, v) }
func (n *neon) addVec(v, x, y vec)      { n.encode("FADD", opFADD, v, x, y) }
func (n *neon) subVec(v, x, y vec)      { n.encode("FSUB", opFSUB, v, x, y) }
func (n *neon) mulVec(v, x, y vec)      { n.encode("FMUL", opFMUL, v, x, y) }
func (n *neon) rectify(v, floor vec)    { n.encode("FMAX", opFMAX, v, v, floor) }
func (n *neon) limit(v, x, ceiling vec) { n.encode("FMIN", opFMIN, v, x, ceiling) }
func (n *neon) fma(v, x, y vec)         { n.emit("VFMLA V%d.S4, V%d.S4, V%d.S4", y, x, v) }

func (n *neon) transposeBlock(dst, dstStride, src, srcStride gpr) {
	for row := range vec(4) {
		n.loadVec(row, at(src, 0))
		n.add(src, srcStride)
	}
	for i := range 4 {
		n.emit("VTRN%d V%d.S4, V%d.S4, V%d.S4", 1+i%2, i/2*2+1, i/2*2, 4+i)
	}
	for i := range 4 {
		n.emit("VTRN%d V%d.D2, V%d.D2, V%d.D2", 1+i/2, 6+i%2, 4+i%2, i)
		n.storeVec(at(dst, 0), vec(i))
		n.add(dst, dstStride)
	}
}

func (n *neon) fms(v, x, y vec)  { n.emit("VFMLS V%d.S4, V%d.S4, V%d.S4", y, x, v) }
func (n *neon) andBits(v, x vec) { n.emit("VAND V%d.B16, V%d.B16, V%[2]d.B16", x, v) }
func (n *neon) addInts(v, x vec) { n.emit("VADD V%d.S4, V%d.S4, V%[2]d.S4", x, v) }

func (n *neon) keepLarger(best, bestTag, v, tag, temp vec) {
	n.encode("FCMGE", opFCMGE, temp, best, v)
	n.encode("FCMEQ", opFCMEQ, temp+1, best, best)
	n.encode("BIC", opBIC, temp, temp+1, temp)
	n.emit("VBIT V%d.B16, V%d.B16, V%d.B16", temp, v, best)
	n.emit("VBIT V%d.B16, V%d.B16, V%d.B16", temp, tag, bestTag)
}

func (n *neon) keepWhereEqual(v, from, a, b vec) {
	n.emit("VCMEQ V%d.S4, V%d.S4, V%d.S4", a, b, v)
	n.emit("VAND V%d.B16, V%d.B16, V%[2]d.B16", from, v)
}

func (n *neon) loadBytes(v vec, a addr) {
	n.emit("FMOVS %s, F%d", n.mem(n.unindexed(a)), v)
	n.emit("VUXTL V%d.B8, V%[1]d.H8", v)
	n.emit("VUXTL V%d.H4, V%[1]d.S4", v)
}

func (n *neon) storeBytes(a addr, v, temp vec) {
	n.emit("VUZP1 V%d.H8, V%[1]d.H8, V%d.H8", v, temp)
	n.emit("VUZP1 V%d.B16, V%[1]d.B16, V%[1]d.B16", temp)
	n.emit("FMOVS F%d, %s", temp, n.mem(n.unindexed(a)))
}

func (n *neon) sumAcross(v []vec, _ vec) {
	for i := 0; i < len(v); i += 2 {
		n.encode("FADDP", opFADDP, v[i], v[i], v[min(i+1, len(v)-1)])
	}
	n.encode("FADDP", opFADDP, v[0], v[0], v[(len(v)-1)&2])
}
