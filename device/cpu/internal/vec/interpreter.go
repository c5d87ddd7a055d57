package vec

import "math/bits"

// Op is an instruction of the [Interpreter]. Most set the accumulator to a function of
// itself and of an operand in memory, and have a form after them, such as [OpAddScalar], whose
// operand is one element for each vector. Lanes have 32 bits, and a Bool is all ones or
// all zeros.
//
// [OpSubFrom] and [OpDivInto] take the accumulator as their second operand. The folds combine all
// of its lanes with one element in memory. They and the stores leave it as it is.
type Op uintptr

// Instr is an op with its operand. For the chunk that starts at a row and a vector, that lies at
//
//	Bases[Base] + Offset + row*Row + vector*Col
//
// and the chunk's further vectors follow at distances of Vector.
type Instr struct {
	Op                       Op
	Base                     int
	Offset, Row, Col, Vector int // bytes
}

// Sweep is one run of some code over at least one row. The assembly knows its layout.
type Sweep struct {
	Code                   *Instr // up to an [OpEnd]
	Bases                  *uintptr
	FirstRow, EndRow       int
	FirstVector, EndVector int
	Tail                   int // the lanes of one more vector, which is not whole

	handlers *uintptr
	_        [16]uint32 // a vector of scratch
}

// Interpreter runs elementwise code at nearly the speed of a kernel written for it. It takes
// each row a chunk at a time, through all the code, with an accumulator that is as many
// registers as the chunk has vectors.
type Interpreter struct {
	// Lanes is the columns in a vector, and Vectors the most vectors in a chunk. What is
	// left of a row goes in narrower chunks.
	Lanes, Vectors int

	handlers          *uintptr
	runRows, runTails func(*Sweep)
}

// Chunks returns the most chunks that a row of so many vectors takes.
func (i *Interpreter) Chunks(vectors int) int {
	return vectors>>bits.TrailingZeros(uint(i.Vectors)) + bits.OnesCount(uint(vectors&(i.Vectors-1)))
}

// Run runs a sweep.
func (i *Interpreter) Run(s *Sweep) {
	s.handlers = i.handlers
	i.runRows(s)
}

// RunTails runs a sweep in which each vector has only the lanes of the tail, and no more follows.
// The code has no fold.
func (i *Interpreter) RunTails(s *Sweep) {
	s.handlers = i.handlers
	i.runTails(s)
}
