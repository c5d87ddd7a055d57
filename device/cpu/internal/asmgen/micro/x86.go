package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// x86 is what AVX2 and AVX-512 share.
type x86 struct {
	c      *build.Context
	suffix string
	size   uint                   // of a vector, in bytes
	tables map[string]operand.Mem // read-only data, by name
	labels *int                   // counts those that instructions make for themselves
}

func newX86(suffix string, size uint) x86 {
	c := build.NewContext()
	return x86{c, suffix, size, map[string]operand.Mem{}, new(int)}
}

// R15 is safe only because no kernel holds a value in it while reading a global.
var x86GPRs = [...]reg.GPPhysical{
	1: reg.RAX, reg.RBX, reg.RCX, reg.RDX, reg.RSI, reg.R8, reg.R9, reg.R10,
	reg.R11, reg.R12, reg.R13, reg.R14, reg.R15, args: reg.RDI,
}

func vectorOf(v vec, size uint) reg.Register {
	return reg.Vector.Lookup(reg.Index(v), map[uint]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[size])
}

func (x x86) v(v vec) reg.Register { return vectorOf(v, x.size) }

func (x86) mem(a addr) operand.Mem {
	if a.base == frame {
		return operand.NewStackAddr(a.disp)
	}
	m := operand.Mem{Symbol: operand.Symbol{Name: a.field}, Base: x86GPRs[a.base], Disp: a.disp}
	if a.index != 0 {
		m.Index, m.Scale = x86GPRs[a.index], 1
	}
	return m
}

func (x x86) begin(name, argType string, frameBytes int) {
	x.c.Function(name + x.suffix)
	x.c.SignatureExpr("func(p *struct{})") // avo cannot see the real type
	x.c.Commentf("p is a *%s.", argType)
	if frameBytes > 0 {
		x.c.AllocLocal(frameBytes)
	}
	x.c.Load(x.c.Param("p"), x86GPRs[args])
}

func (x x86) ret() {
	x.c.VZEROUPPER()
	x.c.RET()
}

func (x x86) source() ([]byte, error) {
	file, err := x.c.Result()
	if err != nil {
		return nil, err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	file.Includes = append(file.Includes, "go_asm.h")
	return printer.NewGoAsm(printer.Config{Name: "asmgen/micro"}).Print(file)
}

func (x x86) label(name string) { x.c.Label(name) }

func (x x86) loopHead(name string) {
	x.c.Instruction(&ir.Instruction{Opcode: "PCALIGN", Operands: []operand.Op{operand.U8(32)}})
	x.c.Label(name)
}

func (x x86) jump(to string) { x.c.JMP(operand.LabelRef(to)) }

func (x x86) jumpIf(c cond, to string) {
	map[cond]func(operand.Op){
		eq: x.c.JEQ, ne: x.c.JNE, lt: x.c.JLT, le: x.c.JLE, gt: x.c.JGT, ge: x.c.JGE,
	}[c](operand.LabelRef(to))
}

func (x x86) branch(r gpr, c cond, imm int, to string) {
	x.c.CMPQ(x86GPRs[r], operand.I32(imm))
	x.jumpIf(c, to)
}

func (x x86) branchMem(r gpr, c cond, a addr, to string) {
	x.c.CMPQ(x86GPRs[r], x.mem(a))
	x.jumpIf(c, to)
}

func (x x86) countDown(r gpr, n int, to string) {
	x.c.SUBQ(operand.I32(n), x86GPRs[r])
	x.jumpIf(gt, to)
}

func (x x86) set(r gpr, imm int)       { x.c.MOVQ(operand.I32(imm), x86GPRs[r]) }
func (x x86) move(r, from gpr)         { x.c.MOVQ(x86GPRs[from], x86GPRs[r]) }
func (x x86) load(r gpr, a addr)       { x.c.MOVQ(x.mem(a), x86GPRs[r]) }
func (x x86) store(a addr, r gpr)      { x.c.MOVQ(x86GPRs[r], x.mem(a)) }
func (x x86) addressOf(r gpr, a addr)  { x.c.LEAQ(x.mem(a), x86GPRs[r]) }
func (x x86) add(r, y gpr)             { x.c.ADDQ(x86GPRs[y], x86GPRs[r]) }
func (x x86) sub(r, y gpr)             { x.c.SUBQ(x86GPRs[y], x86GPRs[r]) }
func (x x86) mul(r, y gpr)             { x.c.IMULQ(x86GPRs[y], x86GPRs[r]) }
func (x x86) addImm(r gpr, imm int)    { x.c.ADDQ(operand.I32(imm), x86GPRs[r]) }
func (x x86) addMem(r gpr, a addr)     { x.c.ADDQ(x.mem(a), x86GPRs[r]) }
func (x x86) andImm(r gpr, imm int)    { x.c.ANDQ(operand.I32(imm), x86GPRs[r]) }
func (x x86) shift(r gpr, left int)    { x.c.SHLQ(operand.U8(left), x86GPRs[r]) }
func (x x86) shiftRight(r gpr, by int) { x.c.SHRQ(operand.U8(by), x86GPRs[r]) }
func (x x86) prefetch(a addr)          { x.c.PREFETCHT1(x.mem(a)) }

func (x86) elementBytes() int { return float }
func (x x86) lanes() int      { return int(x.size) / float }

func (x x86) zero(v vec) { x.c.VXORPS(vectorOf(v, 16), vectorOf(v, 16), vectorOf(v, 16)) }

func (x x86) splat(v vec, bits uint32) {
	x.c.VBROADCASTSS(x.constant(fmt.Sprintf("bits%08x", bits), bits), x.v(v))
}

func (x x86) global(name string, values ...uint32) operand.Mem {
	m := x.c.StaticGlobal(name)
	x.c.DataAttributes(attr.RODATA | attr.NOPTR)
	for _, value := range values {
		x.c.AppendDatum(operand.U32(value))
	}
	return m
}

func (x x86) broadcast(v vec, a addr) { x.c.VBROADCASTSS(x.mem(a), x.v(v)) }
func (x x86) loadVec(v vec, a addr)   { x.c.VMOVUPS(x.mem(a), x.v(v)) }
func (x x86) storeVec(a addr, v vec)  { x.c.VMOVUPS(x.v(v), x.mem(a)) }
func (x x86) moveVec(v, a vec)        { x.c.VMOVAPS(x.v(a), x.v(v)) }
func (x x86) permute(v, order vec)    { x.c.VPERMPS(x.v(v), x.v(order), x.v(v)) }
func (x x86) addVec(v, a, b vec)      { x.c.VADDPS(x.v(b), x.v(a), x.v(v)) }
func (x x86) subVec(v, a, b vec)      { x.c.VSUBPS(x.v(b), x.v(a), x.v(v)) }
func (x x86) mulVec(v, a, b vec)      { x.c.VMULPS(x.v(b), x.v(a), x.v(v)) }
func (x x86) fma(v, a, b vec)         { x.c.VFMADD231PS(x.v(b), x.v(a), x.v(v)) }
func (x x86) fms(v, a, b vec)         { x.c.VFNMADD231PS(x.v(b), x.v(a), x.v(v)) }
func (x x86) addInts(v, a vec)        { x.c.VPADDD(x.v(a), x.v(v), x.v(v)) }
func (x x86) andBits(v, a vec)        { x.c.VANDPS(x.v(a), x.v(v), x.v(v)) }
func (x x86) loadBytes(v vec, a addr) { x.c.VPMOVZXBD(x.mem(a), x.v(v)) }

// VMAXPS yields its first operand, in Go's order, when either is a NaN.
func (x x86) rectify(v, floor vec) { x.c.VMAXPS(x.v(v), x.v(floor), x.v(v)) }

func (x x86) limit(v, a, ceiling vec) { x.c.VMINPS(x.v(a), x.v(ceiling), x.v(v)) }

func (x86) blockSide() int { return 8 }

// transposeBlock loads rows i and i+4 into the halves of one register, which
// leaves only shuffles within halves.
func (x x86) transposeBlock(dst, dstStride, src, srcStride gpr) {
	y := func(i int) reg.Register { return vectorOf(vec(i), 32) }
	for row := range 8 {
		for half := range 2 {
			i, from := 4*half+row%4, x.mem(at(src, 16*half))
			if row < 4 {
				x.c.VMOVUPS(from, vectorOf(vec(i), 16))
			} else {
				x.c.VINSERTF128(operand.U8(1), from, y(i), y(i))
			}
		}
		x.add(src, srcStride)
	}
	for r := 0; r < 8; r += 4 {
		x.c.VUNPCKLPS(y(r+1), y(r), y(8))
		x.c.VUNPCKHPS(y(r+1), y(r), y(9))
		x.c.VUNPCKLPS(y(r+3), y(r+2), y(10))
		x.c.VUNPCKHPS(y(r+3), y(r+2), y(11))
		for i := range 4 {
			x.c.VSHUFPS(operand.U8([]int{0x44, 0xee}[i%2]), y(10+i/2), y(8+i/2), y(r+i))
			x.c.VMOVUPS(y(r+i), x.mem(at(dst, 0)))
			x.add(dst, dstStride)
		}
	}
}

// avx2 keeps the tail's mask in its last vector register.
type avx2 struct {
	x86
	laneNumbers operand.Mem
}

const avx2Mask vec = 15

func newAVX2() machine {
	x := newX86("AVX2", 32)
	return avx2{x, x.global("laneNumbers", 0, 1, 2, 3, 4, 5, 6, 7)}
}

func (avx2) panelVectors() int { return 2 }
func (avx2) registers() int    { return 15 }

func (x avx2) setTail(r gpr) {
	x.c.VMOVQ(x86GPRs[r], vectorOf(avx2Mask, 16))
	x.c.VPBROADCASTD(vectorOf(avx2Mask, 16), x.v(avx2Mask))
	x.c.VPCMPGTD(x.laneNumbers, x.v(avx2Mask), x.v(avx2Mask))
}

func (x avx2) loadTail(v vec, a addr)  { x.c.VMASKMOVPS(x.mem(a), x.v(avx2Mask), x.v(v)) }
func (x avx2) storeTail(a addr, v vec) { x.c.VMASKMOVPS(x.v(v), x.v(avx2Mask), x.mem(a)) }

// avx512 keeps the tail's mask in K1.
type avx512 struct {
	x86
	laneNumbers operand.Mem
}

func newAVX512() machine {
	x := newX86("AVX512", 64)
	return avx512{x, x.global("laneNumbers", 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)}
}

func (avx512) panelVectors() int { return 4 }
func (avx512) registers() int    { return 31 }

func (x avx512) setTail(r gpr) {
	x.c.VPBROADCASTD(x86GPRs[r].As32(), reg.Z31)
	x.c.VPCMPGTD(x.laneNumbers, reg.Z31, reg.K1)
}

func (x avx512) loadTail(v vec, a addr)  { x.c.VMOVUPS_Z(x.mem(a), reg.K1, x.v(v)) }
func (x avx512) storeTail(a addr, v vec) { x.c.VMOVUPS(x.v(v), reg.K1, x.mem(a)) }

// The predicates of VCMPPS.
const (
	notLessOrEqual operand.U8 = 0x16 // true of a NaN
	ordered        operand.U8 = 0x07
)

func (x avx2) keepLarger(best, bestTag, v, tag, temp vec) {
	x.c.VCMPPS(notLessOrEqual, x.v(best), x.v(v), x.v(temp))
	x.c.VCMPPS(ordered, x.v(best), x.v(best), x.v(temp+1))
	x.c.VANDPS(x.v(temp+1), x.v(temp), x.v(temp))
	x.c.VBLENDVPS(x.v(temp), x.v(v), x.v(best), x.v(best))
	x.c.VBLENDVPS(x.v(temp), x.v(tag), x.v(bestTag), x.v(bestTag))
}

func (x avx512) keepLarger(best, bestTag, v, tag, _ vec) {
	x.c.VCMPPS(ordered, x.v(best), x.v(best), reg.K2)
	x.c.VCMPPS(notLessOrEqual, x.v(best), x.v(v), reg.K2, reg.K2)
	x.c.VMOVAPS(x.v(v), reg.K2, x.v(best))
	x.c.VMOVAPS(x.v(tag), reg.K2, x.v(bestTag))
}

func (x avx2) keepWhereEqual(v, from, a, b vec) {
	x.c.VPCMPEQD(x.v(a), x.v(b), x.v(v))
	x.c.VANDPS(x.v(from), x.v(v), x.v(v))
}

func (x avx512) keepWhereEqual(v, from, a, b vec) {
	x.c.VPCMPEQD(x.v(a), x.v(b), reg.K2)
	x.c.VMOVAPS_Z(x.v(from), reg.K2, x.v(v))
}

func (x avx2) storeBytes(a addr, v, temp vec) {
	t := vectorOf(temp, 16)
	x.c.VEXTRACTI128(operand.U8(1), x.v(v), t)
	x.c.VPACKUSDW(t, vectorOf(v, 16), t)
	x.c.VPACKUSWB(t, t, t)
	x.c.VMOVQ(t, x.mem(a))
}

func (x avx512) storeBytes(a addr, v, _ vec) { x.c.VPMOVDB(x.v(v), x.mem(a)) }

func (x x86) sumAcross(v []vec, temp vec) {
	fold := func(low, high func(...operand.Op), a, b vec) {
		high(x.v(b), x.v(a), x.v(temp))
		low(x.v(b), x.v(a), x.v(a))
		x.addVec(a, a, temp)
	}
	for i := 0; i < len(v); i += 2 {
		fold(x.c.VUNPCKLPS, x.c.VUNPCKHPS, v[i], v[min(i+1, len(v)-1)])
	}
	fold(x.c.VUNPCKLPD, x.c.VUNPCKHPD, v[0], v[(len(v)-1)&2])
	sum, t := x.v(v[0]), x.v(temp)
	if x.size == 32 {
		x.c.VPERM2F128(operand.U8(1), sum, sum, t)
	} else {
		x.c.VSHUFF32X4(operand.U8(0x4e), sum, sum, t)
		x.addVec(v[0], v[0], temp)
		x.c.VSHUFF32X4(operand.U8(0xb1), sum, sum, t)
	}
	x.addVec(v[0], v[0], temp)
}
