package main

import "math/bits"

// A gpr is one of a machine's general registers, numbered from 1 to 14.
type gpr int

// A vec is one of a machine's vector registers.
type vec int

const (
	args  gpr = 14 // points at the kernel's argument
	frame gpr = 15 // only as the base of an addr

	word  = 8 // bytes in an int or a pointer
	float = 4
)

// addr is base + index + disp, plus the offset of a field that go_asm.h names.
type addr struct {
	base, index gpr
	disp        int
	field       string
}

func at(base gpr, disp int) addr { return addr{base: base, disp: disp} }

func (a addr) plus(bytes int) addr {
	a.disp += bytes
	return a
}

// length addresses the length of the slice at a.
func (a addr) length() addr { return a.plus(word) }

// local addresses a word of the kernel's frame.
func local(i int) addr { return at(frame, i*word) }

// A fieldFunc addresses the fields of the kernel's argument.
type fieldFunc func(name string) addr

type cond string

const (
	eq cond = "EQ"
	ne cond = "NE"
	lt cond = "LT"
	le cond = "LE"
	gt cond = "GT"
	ge cond = "GE"
)

// A machine is an instruction set, as far as the kernels need one. Each kernel
// is written once against it. Destinations come first.
type machine interface {
	scalarUnit
	vectorUnit
	byteUnit
	// begin starts a function of one pointer, which it loads into args.
	begin(name, argType string, frameBytes int)
	ret()
	inDoubles() machine
	source() ([]byte, error)
}

type scalarUnit interface {
	label(name string)
	loopHead(name string) // an aligned label
	jump(to string)
	branch(r gpr, c cond, imm int, to string)
	branchMem(r gpr, c cond, a addr, to string)
	// countDown subtracts n from r and jumps while r is above zero.
	countDown(r gpr, n int, to string)

	set(r gpr, imm int)
	move(r, from gpr)
	load(r gpr, a addr)
	store(a addr, r gpr)
	addressOf(r gpr, a addr)
	add(r, x gpr)
	sub(r, x gpr)
	mul(r, x gpr)
	addImm(r gpr, imm int)
	addMem(r gpr, a addr)
	andImm(r gpr, imm int)
	shift(r gpr, left int)
	shiftRight(r gpr, by int)
	prefetch(a addr) // into the second-level cache
}

type vectorUnit interface {
	elementBytes() int
	lanes() int
	panelVectors() int // the vectors across a tile of a product
	registers() int

	zero(v vec)
	splat(v vec, bits uint32)
	broadcast(v vec, a addr)
	loadVec(v vec, a addr)
	storeVec(a addr, v vec)
	// setTail makes loadTail and storeTail touch only the first r lanes, where
	// 0 < r < lanes. It overwrites r. loadTail clears the other lanes.
	setTail(r gpr)
	loadTail(v vec, a addr)
	storeTail(a addr, v vec)

	moveVec(v, x vec)
	permute(v, order vec) // by lane numbers, or on NEON by byte numbers
	addVec(v, x, y vec)
	subVec(v, x, y vec)
	mulVec(v, x, y vec)
	fma(v, x, y vec) // v += x*y
	fms(v, x, y vec) // v -= x*y
	// rectify raises v to at least floor, and keeps a NaN.
	rectify(v, floor vec)
	limit(v, x, ceiling vec) // likewise

	// sumAcross sets lane i of v[0] to the sum of the lanes of v[i], for up to a
	// panel's vectors. It may overwrite the others, and temp.
	sumAcross(v []vec, temp vec)

	addInts(v, x vec)
	andBits(v, x vec)
	// keepLarger replaces best and its tag where v is larger or is the first NaN. It
	// may overwrite temp and the register after it.
	keepLarger(best, bestTag, v, tag, temp vec)
	// keepWhereEqual sets v to from where the integers a and b agree, and clears the rest.
	keepWhereEqual(v, from, a, b vec)
	loadBytes(v vec, a addr) // one to a lane
	storeBytes(a addr, v, temp vec)

	// transposeBlock transposes a square of blockSide floats. It moves src and
	// dst on by that many of their rows, whose strides are in bytes.
	transposeBlock(dst, dstStride, src, srcStride gpr)
	blockSide() int
}

// loadBytes loads a count of elements as one of bytes.
func loadBytes(m machine, r gpr, a addr) {
	m.load(r, a)
	m.shift(r, bits.TrailingZeros(uint(m.elementBytes())))
}

// vectorBytes returns the size of n vectors.
func vectorBytes(m machine, n int) int { return n * m.lanes() * m.elementBytes() }

func loadPart(m machine, v vec, a addr, tail bool) {
	if tail {
		m.loadTail(v, a)
	} else {
		m.loadVec(v, a)
	}
}

func storePart(m machine, a addr, v vec, tail bool) {
	if tail {
		m.storeTail(a, v)
	} else {
		m.storeVec(a, v)
	}
}
