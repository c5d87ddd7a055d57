package main

import (
	"fmt"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// x86 is what AVX2 and AVX-512 share. It keeps R14 for its own use.
type x86 struct {
	*build.Context
	spec      reg.Spec
	constants map[string]operand.Mem
}

func newX86(spec reg.Spec) x86 { return x86{build.NewContext(), spec, map[string]operand.Mem{}} }

var general = [...]reg.GPPhysical{reg.RAX, reg.RBX, reg.RCX, reg.RDX, reg.RSI, reg.RDI, reg.R8, reg.R9, reg.R10, reg.R11, reg.R12, reg.R13}

func (x x86) full(v vreg) reg.Register { return reg.Vector.Lookup(reg.Index(v), x.spec) }
func ymm(v vreg) reg.Register          { return reg.Vector.Lookup(reg.Index(v), reg.S256) }
func xmm(v vreg) reg.Register          { return reg.Vector.Lookup(reg.Index(v), reg.S128) }

func (p place) operand() operand.Mem    { return operand.Mem{Base: general[p.base], Disp: p.offset} }
func (a argument) operand() operand.Mem { return operand.NewParamAddr(a.name, a.offset) }

func (x86) arch() string { return "amd64" }
func (x x86) lanes() int { return int(x.spec.Size()) / word.size() }

func (x x86) begin(name string, k kernel) {
	x.Function(name)
	// These stand in for types that avo cannot see.
	plainTypes := strings.NewReplacer("unsafe.Pointer", "*byte", "Scalars", "uint", "Rows", "[2]int", "Sweep", "byte")
	x.SignatureExpr("func" + plainTypes.Replace(k.signature()))
	if k.threaded {
		x.Attributes(attr.NOSPLIT | attr.NOFRAME)
	}
	if k.frame > 0 {
		x.AllocLocal(k.frame)
	}
}

func (x x86) leave() {
	x.VZEROUPPER()
	x.RET()
}

func (x x86) source() ([]byte, error) {
	file, err := x.Result()
	if err == nil {
		err = pass.Compile.Execute(file)
	}
	if err != nil {
		return nil, err
	}
	return printer.NewGoAsm(printer.Config{Name: "asmgen/vec"}).Print(file)
}

func (x x86) mark(label string) { x.Label(label) }

func (x x86) branchIf(r gpr, c condition, imm int, label string) {
	x.CMPQ(general[r], operand.I32(imm))
	map[condition]func(operand.Op){ifEqual: x.JEQ, ifLess: x.JLT, ifGreater: x.JGT, ifAtLeast: x.JGE}[c](operand.LabelRef(label))
}

func (x x86) branchIfClear(r gpr, bit int, label string) {
	x.TESTQ(operand.U32(1<<bit), general[r])
	x.JEQ(operand.LabelRef(label))
}

func (x x86) advanceArgument(a, by argument) {
	x.MOVQ(by.operand(), reg.R14)
	x.ADDQ(reg.R14, a.operand())
}

func (x x86) loadArgument(r gpr, a argument) { x.MOVQ(a.operand(), general[r]) }
func (x x86) constant(r gpr, imm int)        { x.MOVQ(operand.I32(imm), general[r]) }
func (x x86) copyRegister(r, from gpr)       { x.MOVQ(general[from], general[r]) }
func (x x86) offset(r gpr, imm int)          { x.ADDQ(operand.I32(imm), general[r]) }
func (x x86) offsetBy(r, by gpr)             { x.ADDQ(general[by], general[r]) }

func (x x86) subtract(r, by gpr) { x.SUBQ(general[by], general[r]) }

func (x x86) loadWord(r, base gpr, offset int) {
	x.MOVQ(place{base: base, offset: offset}.operand(), general[r])
}

func (x x86) addWord(r, base gpr, offset int) {
	x.ADDQ(place{base: base, offset: offset}.operand(), general[r])
}

func (x x86) addProduct(r, base gpr, offset int, by gpr) {
	x.MOVQ(place{base: base, offset: offset}.operand(), reg.R14)
	x.IMULQ(general[by], reg.R14)
	x.ADDQ(reg.R14, general[r])
}

func (x x86) loadEntry(r, array, index gpr) {
	x.MOVQ(operand.Mem{Base: general[array], Index: general[index], Scale: 8}, general[r])
}

// jump is spelled out, since avo's own wants a label.
func (x x86) jump(to gpr) {
	target := []operand.Op{general[to]}
	x.Instruction(&ir.Instruction{Opcode: "JMP", Operands: target, Inputs: target, IsTerminal: true})
}

func (x x86) frameAddress(r gpr, offset int) {
	x.LEAQ(operand.NewStackAddr(offset+cacheLine-1), general[r])
	x.ANDQ(operand.I32(-cacheLine), general[r])
}

// arithmetic does the opcodes whose instructions the two sets share.
func (x x86) arithmetic(op opcode, d vreg, in ...vreg) {
	operands := []operand.Op{x.full(d)}
	for _, v := range in {
		operands = append([]operand.Op{x.full(v)}, operands...) // Go's order is the reverse of Intel's
	}
	switch {
	case op == opMove && d == in[0]:
	case op != opFMA:
		map[opcode]func(...operand.Op){
			opMove: x.VMOVAPS, opSqrt: x.VSQRTPS, opToInt: x.VCVTTPS2DQ, opToFloat: x.VCVTDQ2PS,
			opAdd: x.VADDPS, opSub: x.VSUBPS, opMul: x.VMULPS, opDiv: x.VDIVPS, opMax: x.VMAXPS, opMin: x.VMINPS,
			opAnd: x.VANDPS, opOr: x.VORPS, opXor: x.VXORPS, opAddInt: x.VPADDD, opSubInt: x.VPSUBD, opMulInt: x.VPMULLD,
		}[op](operands...)
	case d == in[0]:
		x.VFMADD213PS(x.full(in[2]), x.full(in[1]), x.full(d))
	case d == in[1]:
		x.VFMADD213PS(x.full(in[2]), x.full(in[0]), x.full(d))
	default:
		x.arithmetic(opMove, d, in[2])
		x.VFMADD231PS(x.full(in[1]), x.full(in[0]), x.full(d))
	}
}

// roundingModes holds the immediates of the instructions that round.
var roundingModes = map[opcode]operand.U8{opRound: 8, opFloor: 9, opCeil: 10}

// predicates holds the immediates of VCMPPS.
var predicates = map[comparison]operand.U8{equal: 0x00, less: 0x11, lessEqual: 0x12}

// test sets mask where a compares so with b.
func (x x86) test(c comparison, mask operand.Op, a, b vreg) {
	switch c {
	case equalInt:
		x.VPCMPEQD(x.full(b), x.full(a), mask)
	case lessInt:
		x.VPCMPGTD(x.full(a), x.full(b), mask)
	default:
		x.VCMPPS(predicates[c], x.full(b), x.full(a), mask)
	}
}

func (x x86) shift(op opcode, d, v vreg, by int) {
	shifts := map[opcode]func(...operand.Op){opShiftLeft: x.VPSLLD, opShiftRight: x.VPSRLD, opShiftRightSigned: x.VPSRAD}
	shifts[op](operand.U8(by), x.full(v), x.full(d))
}

// The immediates of a shuffle of four things that swap neighbours, and halves.
const swapNeighbours, swapHalves operand.U8 = 0b10_11_00_01, 0b01_00_11_10

func (x x86) swap(d, v vreg, distance int) {
	switch distance {
	case 1:
		x.VPERMILPS(swapNeighbours, x.full(v), x.full(d))
	case 2:
		x.VPERMILPS(swapHalves, x.full(v), x.full(d))
	case 4:
		x.VPERMPD(swapHalves, x.full(v), x.full(d))
	default:
		x.VSHUFF32X4(swapHalves, x.full(v), x.full(v), x.full(d))
	}
}

func (x x86) table(name string, values ...uint32) operand.Mem {
	if _, ok := x.constants[name]; !ok {
		x.constants[name] = x.StaticGlobal(name)
		x.DataAttributes(attr.RODATA | attr.NOPTR)
		for _, v := range values {
			x.AppendDatum(operand.U32(v))
		}
	}
	return x.constants[name]
}

func (x x86) splat(d vreg, bits uint32) {
	if bits == 0 {
		x.VXORPS(xmm(d), xmm(d), xmm(d))
		return
	}
	x.VBROADCASTSS(x.table(fmt.Sprintf("bits%08x", bits), bits), x.full(d))
}

func (x x86) repeat(d vreg, p place) {
	map[int]func(...operand.Op){1: x.VPBROADCASTB, 2: x.VPBROADCASTW, 4: x.VBROADCASTSS}[p.element.size()](p.operand(), x.full(d))
}

// widen loads whole lanes from memory or from a register that holds them packed.
func (x x86) widen(d vreg, e element, from operand.Op) {
	[...]func(...operand.Op){word: x.VMOVUPS, unsigned8: x.VPMOVZXBD, unsigned16: x.VPMOVZXWD, half: x.VCVTPH2PS}[e](from, x.full(d))
}

func (x x86) storeFirstLane(p place, v vreg) { x.VMOVSS(xmm(v), p.operand()) }

const toNearest operand.U8 = 0 // as VCVTPS2PH takes it

func (x x86) prefetch(p place) { x.PREFETCHT1(p.operand()) }
