package main

import (
	"fmt"
	"slices"
	"strings"
)

// neon writes arm64 assembly as text, since avo has only x86. It keeps R12 and R13
// as temporaries, R14 for the table of constants, and its last vector register.
type neon struct {
	text       strings.Builder
	constants  []uint32
	tailLength gpr
	labels     int
}

const neonTemp vreg = 31

const (
	neonVector  = 16 // bytes
	neonLinkage = 8  // bytes below the frame
)

func newNEON() target { return &neon{} }

func (*neon) arch() string { return "arm64" }
func (*neon) lanes() int   { return 4 }
func (*neon) vregs() int   { return int(neonTemp) }

func (n *neon) line(format string, a ...any) { fmt.Fprintf(&n.text, "\t"+format+"\n", a...) }

func (n *neon) begin(name string, k kernel) {
	flags := ""
	if k.threaded {
		flags = "NOSPLIT|NOFRAME, "
	}
	fmt.Fprintf(&n.text, "\n// func %s%s\nTEXT ·%[1]s(SB), %[3]s$%d-%d\n", name, k.signature(), flags, k.frame, 8*len(k.arguments()))
	if k.pinned == 0 { // a handler finds it set
		n.line("MOVD $constants<>(SB), R14")
	}
}

func (n *neon) leave() { n.line("RET") }

func (n *neon) source() ([]byte, error) {
	n.text.WriteString("\n")
	for i, bits := range n.constants {
		for offset := i * neonVector; offset < (i+1)*neonVector; offset += 8 {
			fmt.Fprintf(&n.text, "DATA constants<>+%d(SB)/8, $0x%08[2]x%08[2]x\n", offset, bits)
		}
	}
	fmt.Fprintf(&n.text, "GLOBL constants<>(SB), RODATA|NOPTR, $%d\n", len(n.constants)*neonVector)
	return []byte(generatedBy + "\n\n#include \"textflag.h\"\n" + n.text.String()), nil
}

func (a argument) String() string { return fmt.Sprintf("%s+%d(FP)", a.name, a.offset) }

func (n *neon) mark(label string) { n.text.WriteString("\n" + label + ":\n") }

func (n *neon) branchIf(r gpr, c condition, imm int, label string) {
	n.line("CMP $%d, R%d\n\tB%s %s", imm, r, c, label)
}

func (n *neon) advanceArgument(a, by argument) {
	n.line("MOVD %v, R12\n\tMOVD %v, R13\n\tADD R13, R12\n\tMOVD R12, %[1]v", a, by)
}

func (n *neon) branchIfClear(r gpr, bit int, label string) { n.line("TBZ $%d, R%d, %s", bit, r, label) }
func (n *neon) loadArgument(r gpr, a argument)             { n.line("MOVD %v, R%d", a, r) }
func (n *neon) constant(r gpr, imm int)                    { n.line("MOVD $%d, R%d", imm, r) }
func (n *neon) copyRegister(r, from gpr)                   { n.line("MOVD R%d, R%d", from, r) }
func (n *neon) offset(r gpr, imm int)                      { n.line("ADD $%d, R%d", imm, r) }
func (n *neon) offsetBy(r, by gpr)                         { n.line("ADD R%d, R%d", by, r) }

func (n *neon) subtract(r, by gpr)               { n.line("SUB R%d, R%d", by, r) }
func (n *neon) jump(to gpr)                      { n.line("JMP (R%d)", to) }
func (n *neon) loadEntry(r, array, index gpr)    { n.line("MOVD (R%d)(R%d<<3), R%d", array, index, r) }
func (n *neon) loadWord(r, base gpr, offset int) { n.line("MOVD %d(R%d), R%d", offset, base, r) }

func (n *neon) addWord(r, base gpr, offset int) {
	n.line("MOVD %d(R%d), R12\n\tADD R12, R%d", offset, base, r)
}

func (n *neon) addProduct(r, base gpr, offset int, by gpr) {
	n.line("MOVD %d(R%d), R12\n\tMADD R12, R%d, R%d, R%[3]d", offset, base, r, by)
}

func (n *neon) frameAddress(r gpr, offset int) {
	n.line("ADD $%d, RSP, R%d\n\tAND $%d, R%[2]d", neonLinkage+offset+cacheLine-1, r, -cacheLine)
}

// encoding is a vector instruction. Go's assembler knows few of them.
type encoding struct {
	name string
	bits uint32
}

var (
	neonOpcodes = map[opcode]encoding{
		opSqrt: {"fsqrt", 0x6ea1f800}, opRound: {"frintn", 0x4e218800}, opFloor: {"frintm", 0x4e219800},
		opCeil: {"frintp", 0x4ea18800}, opToInt: {"fcvtzs", 0x4ea1b800}, opToFloat: {"scvtf", 0x4e21d800},
		opAdd: {"fadd", 0x4e20d400}, opSub: {"fsub", 0x4ea0d400}, opMul: {"fmul", 0x6e20dc00}, opDiv: {"fdiv", 0x6e20fc00},
		opMax: {"fmax", 0x4e20f400}, opMin: {"fmin", 0x4ea0f400}, opFMA: {"fmla", 0x4e20cc00},
		opAnd: {"and", 0x4e201c00}, opOr: {"orr", 0x4ea01c00}, opXor: {"eor", 0x6e201c00},
		opAddInt: {"add", 0x4ea08400}, opSubInt: {"sub", 0x6ea08400}, opMulInt: {"mul", 0x4ea09c00},
		opShiftLeft: {"shl", 0x4f005400}, opShiftRight: {"ushr", 0x6f000400}, opShiftRightSigned: {"sshr", 0x4f000400},
	}
	// neonTests compare the other way round: b > a for a < b.
	neonTests = map[comparison]encoding{
		equal: {"fcmeq", 0x4e20e400}, less: {"fcmgt", 0x6ea0e400}, lessEqual: {"fcmge", 0x6e20e400},
		equalInt: {"cmeq", 0x6ea08c00}, lessInt: {"cmgt", 0x4ea03400},
	}
	widenBytes, widenShorts   = encoding{"uxtl.8h", 0x2f08a400}, encoding{"uxtl.4s", 0x2f10a400}
	narrowWords, narrowShorts = encoding{"xtn.4h", 0x0e612800}, encoding{"xtn.8b", 0x0e212800}
	neonWiden                 = [...][]encoding{unsigned8: {widenBytes, widenShorts}, unsigned16: {widenShorts}, half: {{"fcvtl", 0x0e217800}}}
	neonNarrow                = [...][]encoding{
		unsigned8:  {narrowWords, narrowShorts},
		unsigned16: {narrowWords},
		half:       {{"fcvtn", 0x0e216800}},
	}
)

// encode takes the destination and one or two sources.
func (n *neon) encode(e encoding, registers ...vreg) {
	var names []string
	for i, r := range registers {
		e.bits |= uint32(r) << [...]int{0, 5, 16}[i]
		names = append(names, fmt.Sprint("v", r))
	}
	n.line("WORD $0x%08x // %s %s", e.bits, e.name, strings.Join(names, ", "))
}

func (n *neon) move(d, v vreg) {
	if d != v {
		n.line("VMOV V%d.B16, V%d.B16", v, d)
	}
}

func (n *neon) compute(op opcode, d vreg, in ...vreg) {
	switch op {
	case opMove:
		n.move(d, in[0])
	case opFMA:
		sum := d
		if d != in[2] && slices.Contains(in, d) {
			sum = neonTemp
		}
		n.move(sum, in[2])
		n.encode(neonOpcodes[op], sum, in[0], in[1])
		n.move(d, sum)
	default:
		n.encode(neonOpcodes[op], append([]vreg{d}, in...)...)
	}
}

func (n *neon) shift(op opcode, d, v vreg, by int) {
	e, field := neonOpcodes[op], 64-by
	if op == opShiftLeft {
		field = 32 + by
	}
	n.encode(encoding{fmt.Sprintf("%s #%d", e.name, by), e.bits | uint32(field)<<16}, d, v)
}

func (n *neon) choose(c comparison, d, a, b, yes, no vreg) {
	n.encode(neonTests[c], neonTemp, b, a)
	n.encode(encoding{"bsl", 0x6e601c00}, neonTemp, yes, no)
	n.move(d, neonTemp)
}

func (n *neon) swap(d, v vreg, distance int) {
	if distance == 1 {
		n.line("VREV64 V%d.S4, V%d.S4", v, d)
	} else {
		n.line("VEXT $8, V%d.B16, V%[1]d.B16, V%d.B16", v, d)
	}
}

func (n *neon) splat(d vreg, bits uint32) {
	if bits == 0 {
		n.line("VMOVI $0, V%d.B16", d)
		return
	}
	if !slices.Contains(n.constants, bits) {
		n.constants = append(n.constants, bits)
	}
	n.line("FMOVQ %d(R14), F%d", slices.Index(n.constants, bits)*neonVector, d)
}

// suffix names an element's size, and mover the instruction that moves four.
func (e element) suffix() string { return map[int]string{1: "B", 2: "H", 4: "S"}[e.size()] }
func (e element) mover() string  { return map[int]string{1: "FMOVS", 2: "FMOVD", 4: "FMOVQ"}[e.size()] }

func (n *neon) repeat(d vreg, p place) {
	n.line("VLD1R (R%d), [V%d.%s%d]", p.base, d, p.element.suffix(), neonVector/p.element.size())
}

func (n *neon) setTail(r gpr) { n.tailLength = r }

// moveTail moves a lane at a time, with a format of the lane and the address.
func (n *neon) moveTail(format string, v vreg, p place) {
	n.labels++
	done := fmt.Sprint("tail", n.labels)
	n.line("ADD $%d, R%d, R12", p.offset, p.base)
	for lane := range n.lanes() - 1 {
		if lane > 0 {
			n.branchIf(n.tailLength, ifEqual, lane, done)
		}
		n.line(format, fmt.Sprintf("V%d.%s[%d]", v, p.element.suffix(), lane), fmt.Sprintf("%d(R12)", p.element.size()))
	}
	n.mark(done)
}

func (n *neon) load(d vreg, p place) {
	if p.tail {
		n.splat(d, 0)
		n.loadOver(d, d, p)
	} else {
		n.line("%s %d(R%d), F%d", p.element.mover(), p.offset, p.base, d)
	}
	for _, e := range neonWiden[p.element] {
		n.encode(e, d, d)
	}
}

func (n *neon) loadOver(d, rest vreg, p place) {
	n.move(d, rest)
	n.moveTail("VLD1.P %[2]s, %[1]s", d, p)
}

func (n *neon) store(p place, v vreg) {
	for _, e := range neonNarrow[p.element] {
		n.encode(e, neonTemp, v)
		v = neonTemp
	}
	if p.tail {
		n.moveTail("VST1.P %s, %s", v, p)
	} else {
		n.line("%s F%d, %d(R%d)", p.element.mover(), v, p.offset, p.base)
	}
}

func (n *neon) storeFirstLane(p place, v vreg) { n.line("FMOVS F%d, %d(R%d)", v, p.offset, p.base) }

// SDOT takes two signed bytes.
func (*neon) byteFormat() byteFormat { return byteFormat{vectors: 4, offset: -128} }

func (n *neon) dot(sums, weights []vreg, levels vreg) {
	for i, sum := range sums {
		n.encode(encoding{"sdot", 0x4e809400}, sum, levels, weights[i])
	}
}

func (n *neon) prefetch(p place) { n.line("PRFM (R%d), PLDL2KEEP", p.base) }
