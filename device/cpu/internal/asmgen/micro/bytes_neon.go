package main

import "fmt"

// The instructions on integers that Go's assembler lacks.
const (
	opSDOT    = 0x4e809400
	opMLA     = 0x4ea09400
	opMUL     = 0x4ea09c00
	opSMAX    = 0x4ea06400
	opSQADD16 = 0x4e600c00

	// These take one operand.
	opSCVTF   = 0x4e21d800
	opFCVTNS  = 0x4e21a800
	opSXTL8   = 0x0f08a400
	opSXTL16  = 0x0f10a400
	opSQXTN   = 0x0e614800 // from 32 bits
	opSQXTUN  = 0x2e212800 // from 16 bits
	upperHalf = 1 << 30
)

func (n *neon) unary(name string, opcode uint32, v, x vec) {
	n.word(opcode, v, x, 0, fmt.Sprintf("%s V%d, V%d", name, x, v))
}

func (*neon) stepBytes() int { return 4 }

// NEON multiplies signed bytes, so it takes 128 from each level.
func (n *neon) beginDots(spare vec) { n.emit("VMOVI $128, V%d.B16", spare) }

func (n *neon) broadcastLevels(v vec, a addr, spare vec) {
	n.broadcast(v, a)
	n.emit("VEOR V%d.B16, V%d.B16, V%[2]d.B16", spare, v)
}

func (n *neon) dot(sum, levels, weights, _ vec) {
	n.word(opSDOT, sum, levels, weights, fmt.Sprintf("SDOT V%d.B16, V%d.B16, V%d.S4", weights, levels, sum))
}

func (n *neon) loadWeights(v vec, a addr)            { n.loadVec(v, a) }
func (n *neon) mulAddLanes(sum, levels, weights vec) { n.encode("MLA", opMLA, sum, levels, weights) }
func (n *neon) mulInts(v, x, y vec)                  { n.encode("MUL", opMUL, v, x, y) }
func (n *neon) maxInts(v, x vec)                     { n.encode("SMAX", opSMAX, v, v, x) }
func (n *neon) subInts(v, x vec)                     { n.emit("VSUB V%d.S4, V%d.S4, V%[2]d.S4", x, v) }
func (n *neon) toFloats(v vec)                       { n.unary("SCVTF", opSCVTF, v, v) }
func (*neon) beginLevels(vec, addr)                  {}

func (n *neon) loadSignedBytes(v vec, a addr) {
	n.emit("FMOVS %s, F%d", n.mem(n.unindexed(a)), v)
	n.unary("SXTL", opSXTL8, v, v)
	n.unary("SXTL", opSXTL16, v, v)
}

func (n *neon) roundToInts(values []vec, _ vec) {
	for _, v := range values {
		n.unary("FCVTNS", opFCVTNS, v, v)
	}
}

func (n *neon) storeLevels(to, count gpr, row []vec, zeros, _ vec) {
	bytes := row[0]
	for first := 0; first < len(row); first += 2 {
		words := row[first]
		n.unary("SQXTN", opSQXTN, words, words)
		n.unary("SQXTN2", opSQXTN|upperHalf, words, row[min(first+1, len(row)-1)])
		n.word(opSQADD16, words, words, zeros, fmt.Sprintf("SQADD V%d.H8, V%d.H8, V%[2]d.H8", zeros, words))
		if first == 0 {
			n.unary("SQXTUN", opSQXTUN, bytes, words)
		} else {
			n.unary("SQXTUN2", opSQXTUN|upperHalf, bytes, words)
		}
	}

	n.labels++
	name := fmt.Sprint("levels", n.labels)
	n.branch(count, ne, 16, name)
	n.storeVec(at(to, 0), bytes)
	n.jump(name + "past0")
	n.label(name)
	for bit := 3; bit >= 0; bit-- {
		past := fmt.Sprint(name, "past", bit)
		n.emit("TBZ $%d, R%d, %s", bit, count, past)
		n.emit("VST1.P V%d.%c[0], %d(R%d)", bytes, "BHSD"[bit], 1<<bit, to)
		n.emit("VEXT $%d, V%d.B16, V%[2]d.B16, V%[2]d.B16", 1<<bit, bytes)
		n.label(past)
	}
}

// The registers of NEON's lookups, after the table's sixteen.
const (
	quarterStep vec = 16 + iota
	quarterIndex
	quarterResult
	quartersResult
)

func (n *neon) loadTable(table gpr, _ addr) {
	for v := range vec(16) {
		n.loadVec(v, at(table, 16*int(v)))
	}
	n.emit("VMOVI $64, V%d.B16", quarterStep)
}

// lookUp tries each quarter of the table. An index past it selects 0.
func (n *neon) lookUp(dst, src addr, _ gpr) {
	n.loadVec(quarterIndex, src)
	n.zero(quartersResult)
	for v := 0; v < 16; v += 4 {
		n.emit("VTBL V%d.B16, [V%d.B16, V%d.B16, V%d.B16, V%d.B16], V%d.B16", quarterIndex, v, v+1, v+2, v+3, quarterResult)
		n.emit("VORR V%d.B16, V%d.B16, V%[2]d.B16", quarterResult, quartersResult)
		n.emit("VSUB V%d.B16, V%d.B16, V%[2]d.B16", quarterStep, quarterIndex)
	}
	n.storeVec(dst, quartersResult)
}
