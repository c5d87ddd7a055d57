package ir

import (
	"errors"
	"fmt"
	"math"
)

// Input is a program's argument.
type Input struct {
	Index int
	Type  Type
}

// Name implements [Op].
func (Input) Name() string { return "Input" }

// Infer implements [Op].
func (op Input) Infer(in []Type) ([]Type, error) { return []Type{op.Type}, arity(in, 0, 0) }

// Random yields float32 numbers in [0, 1). Every node is a stream of its own,
// and draws anew at every run.
type Random struct{ Shape Shape }

// Name implements [Op].
func (Random) Name() string { return "Random" }

// Infer implements [Op].
func (op Random) Infer(in []Type) ([]Type, error) {
	if op.Shape.Check() == nil && op.Shape.Size() > math.MaxUint32 {
		return nil, fmt.Errorf("shape %v is past the limit of 2^32 random numbers", op.Shape)
	}
	return one(Float32, op.Shape...), arity(in, 0, 0)
}

// Stream takes the result of a [Random], and yields the Uint64 key of its stream. With that,
// [UniformAt] gives each of its numbers from its position.
type Stream struct{}

// Name implements [Op].
func (Stream) Name() string { return "Stream" }

// Infer implements [Op].
func (Stream) Infer(in []Type) ([]Type, error) { return one(Uint64), arity(in, 1, 1) }

// Scalar is a constant of rank 0.
type Scalar struct {
	DType DType
	Bits  uint64 // the element's bytes, from the low end
}

// ScalarOf returns the first element of a.
func ScalarOf(a Array) Scalar {
	bits := make([]uint64, 1)
	copy(AsBytes(bits), a.Data[:a.DType.Size()])
	return Scalar{a.DType, bits[0]}
}

// Array returns the constant as a tensor.
func (op Scalar) Array() Array {
	return Array{TypeOf(op.DType), AsBytes([]uint64{op.Bits})[:op.DType.Size()]}
}

// Name implements [Op].
func (Scalar) Name() string { return "Scalar" }

// Infer implements [Op].
func (op Scalar) Infer(in []Type) ([]Type, error) { return one(op.DType), arity(in, 0, 0) }

// Iota is the vector 0, 1, …, N-1.
type Iota struct {
	DType DType // Int32, Int64 or Uint32
	N     int
}

// Name implements [Op].
func (Iota) Name() string { return "Iota" }

// Infer implements [Op].
func (op Iota) Infer(in []Type) ([]Type, error) {
	if op.DType != Int32 && op.DType != Int64 && op.DType != Uint32 {
		return nil, fmt.Errorf("cannot count in %v", op.DType)
	}
	return one(op.DType, op.N), arity(in, 0, 0)
}

// Identity passes its operand on.
type Identity struct {
	StopGradient bool
	// Exact ends mixed precision: what is computed from the result stays in
	// float32.
	Exact bool
}

// Name implements [Op].
func (Identity) Name() string { return "Identity" }

// Infer implements [Op].
func (Identity) Infer(in []Type) ([]Type, error) {
	if len(in) != 1 || !in[0].Present() {
		return nil, errors.New("takes one operand")
	}
	return in, nil
}
