package compose

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Quantize returns the levels of float32 numbers, in the type of the zero point.
func Quantize(x, scale, zero *ir.Value) *ir.Value { return ir.Apply(ir.Quantize{}, x, scale, zero)[0] }

// Dequantize returns the float32 numbers that levels stand for.
func Dequantize(levels, scale, zero *ir.Value) *ir.Value {
	return ir.Apply(ir.Dequantize{}, levels, scale, zero)[0]
}

// Centered returns integers less their zero point, which may be nil, as float32.
func Centered(levels, zero *ir.Value) *ir.Value {
	switch {
	case zero == nil:
		return levels.Cast(ir.Float32)
	case levels.DType.Size() <= 2:
		return ir.Sub.Of(levels.Cast(ir.Float32), zero.Cast(ir.Float32))
	default:
		return ir.Sub.Of(levels, zero).Cast(ir.Float32)
	}
}

// Saturated converts whole floats to an integer type, clamped to its range.
func Saturated(x *ir.Value, to ir.DType) *ir.Value {
	count := math.Ldexp(1, 8*to.Size())
	low := 0.0
	if !to.IsUnsigned() {
		low = -count / 2
	}
	// The float just below a power of two truncates to the largest integer.
	high := float64(math.Nextafter32(float32(low+count), 0))
	return ir.Min.Of(ir.Max.Of(x, x.Like(low)), x.Like(high)).Cast(to)
}

// exactTerms is how many products of two centered bytes float32 can add exactly.
const exactTerms = 256

// ExactMatMul is [MatMul] of centered bytes, to Int32. It multiplies them as float32,
// in runs short enough to be exact, and adds the runs as integers.
func ExactMatMul(a, b *ir.Value) *ir.Value {
	shape := MatMul(a, b).Shape // checks the operands
	depth := a.Shape[a.Rank()-1]
	if depth <= exactTerms {
		return MatMul(a, b).Cast(ir.Int32)
	}
	if a.Rank() == 1 {
		a = Unsqueeze(a, 0)
	}
	if b.Rank() == 1 {
		b = Unsqueeze(b, 1)
	}
	runs := intmath.CeilDiv(depth, exactTerms)
	length := intmath.CeilDiv(depth, runs)
	inRuns := func(x *ir.Value, axis int) *ir.Value {
		x = Pad(x, axis, 0, runs*length-depth, x.Like(0))
		return x.Reshape(slices.Concat(x.Shape[:axis], []int{runs, length}, x.Shape[axis+1:])...)
	}
	left := MoveAxis(inRuns(a, a.Rank()-1), -2, -3)
	right := inRuns(b, b.Rank()-2)
	return Sum(MatMul(left, right).Cast(ir.Int32), -3).Reshape(shape...)
}
