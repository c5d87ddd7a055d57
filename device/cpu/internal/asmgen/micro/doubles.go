package main

import "fmt"

// doubles is what the machines of float64 share. They have only the instructions of
// a plain product, and move an element as two lanes of float32.
type doubles struct{ machine }

func (doubles) elementBytes() int { return 2 * float }
func (d doubles) lanes() int      { return d.machine.lanes() / 2 }

func (d doubles) setTail(r gpr) {
	d.shift(r, 1)
	d.machine.setTail(r)
}

type x86Doubles struct {
	doubles
	x x86
}

func (x avx2) inDoubles() machine   { return x86Doubles{doubles{x}, x.x86} }
func (x avx512) inDoubles() machine { return x86Doubles{doubles{x}, x.x86} }

func (d x86Doubles) broadcast(v vec, a addr) { d.x.c.VBROADCASTSD(d.x.mem(a), d.x.v(v)) }
func (d x86Doubles) addVec(v, a, b vec)      { d.x.c.VADDPD(d.x.v(b), d.x.v(a), d.x.v(v)) }
func (d x86Doubles) mulVec(v, a, b vec)      { d.x.c.VMULPD(d.x.v(b), d.x.v(a), d.x.v(v)) }
func (d x86Doubles) limit(v, a, ceiling vec) { d.x.c.VMINPD(d.x.v(a), d.x.v(ceiling), d.x.v(v)) }
func (d x86Doubles) fma(v, a, b vec)         { d.x.c.VFMADD231PD(d.x.v(b), d.x.v(a), d.x.v(v)) }
func (d x86Doubles) rectify(v, floor vec)    { d.x.c.VMAXPD(d.x.v(v), d.x.v(floor), d.x.v(v)) }

type neonDoubles struct {
	doubles
	n *neon
}

func (n *neon) inDoubles() machine { return neonDoubles{doubles{n}, n} }

func (d neonDoubles) encode(name string, opcode uint32, v, a, b vec) {
	const wide = 1 << 22
	d.n.word(opcode|wide, v, a, b, fmt.Sprintf("%s V%d.D2, V%d.D2, V%d.D2", name, b, a, v))
}

func (d neonDoubles) broadcast(v vec, a addr) { d.n.emit("VLD1R (R%d), [V%d.D2]", d.n.pointer(a), v) }
func (d neonDoubles) addVec(v, a, b vec)      { d.encode("FADD", opFADD, v, a, b) }
func (d neonDoubles) mulVec(v, a, b vec)      { d.encode("FMUL", opFMUL, v, a, b) }
func (d neonDoubles) limit(v, a, ceiling vec) { d.encode("FMIN", opFMIN, v, a, ceiling) }
func (d neonDoubles) fma(v, a, b vec)         { d.n.emit("VFMLA V%d.D2, V%d.D2, V%d.D2", b, a, v) }
func (d neonDoubles) rectify(v, floor vec)    { d.encode("FMAX", opFMAX, v, v, floor) }
