package ir

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Quantization maps a real number to one of 256 levels.
type Quantization struct {
	Scale float32 // levels in a unit
	Zero  uint8   // the level of 0
}

// Level returns round(Scale·x) + Zero, clamped to a byte. Ties go to even, and
// NaN to 0.
func (q Quantization) Level(x float32) uint8 {
	level := math.RoundToEven(float64(q.Scale*x)) + float64(q.Zero)
	if !(level > 0) {
		return 0
	}
	return uint8(min(level, math.MaxUint8))
}

// Real returns the number that a level stands for.
func (q Quantization) Real(level uint8) float32 { return (float32(level) - float32(q.Zero)) / q.Scale }

// MaxInt8Depth is the most products of bytes whose sum always fits an int32.
const MaxInt8Depth = 1 << 16

// Int8RNN is [RNN] for inference on Float32, with products made in integers. Its
// input and recurrent weights are Int8 from -127 to 127, and it takes no mask. One
// more operand, Float32 [passes, 2, gates*Hidden], holds the levels in a unit of each
// row of W and of R. With t for those and q for the quantization of v, W·v stands for
//
//	Σ W·(q.Level(v) - q.Zero) / (q.Scale·t)
//
// whose sum is exact. Every h, the initial one too, is rounded to State's levels.
type Int8RNN struct {
	Recurrence
	Input, State Quantization
}

// Name implements [Op].
func (op Int8RNN) Name() string { return "Int8" + op.Cell.String() }

// Infer implements [Op].
func (op Int8RNN) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, op.Operands()+1); err != nil {
		return nil, err
	}
	for _, q := range []Quantization{op.Input, op.State} {
		if !(q.Scale > 0 && q.Scale <= math.MaxFloat32) {
			return nil, fmt.Errorf("the scale %g is not a positive number", q.Scale)
		}
	}
	if op.Projection > 0 || slices.ContainsFunc(in[RNNRecurrentMask:rnnWeights], Type.Present) {
		return nil, errors.New("takes no projection and no mask")
	}
	floats, scales := slices.Clone(in[:op.Operands()]), in[op.Operands()]
	for pass := range op.Passes() {
		for _, w := range []Weight{InputWeights, RecurrentWeights} {
			t := &floats[w.Operand(pass)]
			if t.DType != Int8 || t.Rank() != 2 || t.Shape[1] > MaxInt8Depth {
				return nil, fmt.Errorf("the %v are %v, want an int8 matrix of up to %d columns", w, *t, MaxInt8Depth)
			}
			t.DType = Float32
		}
	}
	if want := TypeOf(Float32, op.Passes(), 2, op.Cell.Gates()*op.Hidden); !scales.Equal(want) {
		return nil, fmt.Errorf("the weights' scales are %v, want %v", scales, want)
	}
	return op.results(floats)
}

func (Int8RNN) kernel() {}
