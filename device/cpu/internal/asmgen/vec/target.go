package main

// A gpr is a general register, from 0 to 11. A vreg is a vector register.
type (
	gpr  int
	vreg int
)

// An opcode is an operation on 32-bit lanes.
type opcode int

const (
	opMove opcode = iota
	opSqrt
	opRound
	opFloor
	opCeil
	opToInt // by truncation
	opToFloat

	opAdd
	opSub
	opMul
	opDiv
	opMax // NaN if the second operand is; the first must not be
	opMin
	opAnd
	opOr
	opXor
	opAddInt
	opSubInt
	opMulInt

	opFMA // a*b + c

	opShiftLeft
	opShiftRight
	opShiftRightSigned
)

// A comparison is false where a float is NaN.
type comparison int

const (
	equal comparison = iota
	less
	lessEqual
	equalInt
	lessInt
)

// An element is what a lane is in memory.
type element int

const (
	word element = iota
	unsigned8
	unsigned16
	half // a float16 that the lane holds as a float32
)

func (e element) size() int { return [...]int{4, 1, 2, 2}[e] }

// place is a vector in memory. Of a tail only the first lanes exist, as many as
// setTail was told.
type place struct {
	base    gpr
	offset  int
	element element
	tail    bool
}

type condition string

const (
	ifEqual   condition = "EQ"
	ifLess    condition = "LT"
	ifGreater condition = "GT"
	ifAtLeast condition = "GE"
)

// A target is an instruction set, as far as the kernels need one. Destinations
// come first, and may be sources too.
type target interface {
	control
	vectors
	arch() string
	begin(name string, k kernel)
	leave()
	source() ([]byte, error)
}

type control interface {
	mark(label string)
	branchIf(r gpr, c condition, imm int, label string)
	branchIfClear(r gpr, bit int, label string)
	loadArgument(r gpr, a argument)
	// advanceArgument adds one argument to another, in place.
	advanceArgument(a, by argument)
	constant(r gpr, imm int)
	copyRegister(r, from gpr)
	offset(r gpr, imm int)
	offsetBy(r, by gpr)
	subtract(r, by gpr)
	// These read a word at an offset from a register.
	loadWord(r, base gpr, offset int)
	addWord(r, base gpr, offset int)
	addProduct(r, base gpr, offset int, by gpr)
	// loadEntry reads a word of an array.
	loadEntry(r, array, index gpr)
	jump(to gpr)
	prefetch(p place) // into the second-level cache
	// frameAddress points r into the frame, at an offset from a cache line.
	frameAddress(r gpr, offset int)
}

type vectors interface {
	lanes() int
	// vregs returns how many registers the builder may use.
	vregs() int
	compute(op opcode, d vreg, in ...vreg)
	shift(op opcode, d, x vreg, by int)
	// choose sets d to yes where x compares so with y, and elsewhere to no.
	choose(c comparison, d, x, y, yes, no vreg)
	// swap exchanges the lanes that are a power of two apart.
	swap(d, x vreg, distance int)

	splat(d vreg, bits uint32)
	// repeat fills d with copies of the element at a place, as it lies in memory.
	repeat(d vreg, p place)
	// setTail takes a count below lanes, which must stay in r. No tail has a count of 0.
	setTail(r gpr)
	// load clears the lanes past a tail.
	load(d vreg, p place)
	// loadOver loads a tail of words, and takes the other lanes from rest.
	loadOver(d, rest vreg, p place)
	// store takes lanes that are within the element's range.
	store(p place, x vreg)
	storeFirstLane(p place, x vreg)

	byteFormat() byteFormat
	// dot adds to each lane of the sums the products of four weights and four levels.
	dot(sums, weights []vreg, levels vreg)
}
