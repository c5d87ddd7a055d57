package compose

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// Scale returns x times a number.
func Scale(x *ir.Value, by float64) *ir.Value { return ir.Mul.Of(x, x.Like(by)) }

// Shift returns x plus a number.
func Shift(x *ir.Value, by float64) *ir.Value { return ir.Add.Of(x, x.Like(by)) }

// Square returns x².
func Square(x *ir.Value) *ir.Value { return ir.Mul.Of(x, x) }

// Reciprocal returns 1/x.
func Reciprocal(x *ir.Value) *ir.Value { return ir.Div.Of(x.Like(1), x) }

// Masked returns x where keep holds and zero elsewhere, even for a NaN.
func Masked(x, keep *ir.Value) *ir.Value { return ir.Select.Of(keep, x, x.Like(0)) }

// Detach returns x without a gradient.
func Detach(x *ir.Value) *ir.Value { return ir.Apply(ir.Identity{StopGradient: true}, x)[0] }

// IsFinite reports which floats are neither infinite nor NaN.
func IsFinite(x *ir.Value) *ir.Value { return ir.Less.Of(ir.Abs.Of(x), x.Like(math.Inf(1))) }

// Clamp limits x to [low, high], either of which may be nil. Where x equals a
// limit the gradient goes to x, and where the limits cross, high wins.
func Clamp(x, low, high *ir.Value) *ir.Value {
	if low != nil {
		x = ir.Select.Of(ir.Less.Of(x, low), low, x)
	}
	if high != nil {
		x = ir.Select.Of(ir.Less.Of(high, x), high, x)
	}
	return x
}

// LeakyReLU returns x where it is positive and slope·x elsewhere.
func LeakyReLU(x, slope *ir.Value) *ir.Value {
	return ir.Select.Of(ir.Less.Of(x.Like(0), x), x, ir.Mul.Of(x, slope))
}

// ELU returns x where it is positive and α(eˣ-1) elsewhere.
func ELU(x *ir.Value, alpha float64) *ir.Value {
	positive := ir.Less.Of(x.Like(0), x)
	// An overflow on the side not taken would still poison the gradient.
	return ir.Select.Of(positive, x, Scale(ir.Expm1.Of(ir.Select.Of(positive, x.Like(0), x)), alpha))
}

// SiLU returns x·sigmoid(x).
func SiLU(x *ir.Value) *ir.Value { return ir.Mul.Of(x, ir.Sigmoid.Of(x)) }

// GELU returns x·Φ(x).
func GELU(x *ir.Value) *ir.Value {
	return ir.Mul.Of(Scale(x, 0.5), Shift(ir.Erf.Of(Scale(x, 1/math.Sqrt2)), 1))
}

// Softplus returns log(1+eˣ) without overflow.
func Softplus(x *ir.Value) *ir.Value {
	negative := ir.Less.Of(x, x.Like(0))
	tail := ir.Log1p.Of(ir.Exp.Of(ir.Select.Of(negative, x, ir.Neg.Of(x))))
	y := ir.Select.Of(negative, tail, ir.Add.Of(x, tail))
	// Going back through both branches would take several times as long as this.
	backward := ir.Trace([]ir.Type{x.Type, y.Type, y.Type}, func(in []*ir.Value) []*ir.Value {
		return []*ir.Value{ir.Mul.Of(in[2], ir.Sigmoid.Of(in[0]))}
	})
	return ir.Apply(ir.Custom{Inputs: 1, Backward: backward}, x, y)[0]
}

// Random returns floats of type t, uniform in [0, 1).
func Random(t ir.Type) *ir.Value { return ir.Apply(ir.Random{Shape: t.Shape})[0].Cast(t.DType) }

// CheckRate refuses a rate that is no probability.
func CheckRate(what string, rate float64) {
	if !(rate >= 0 && rate <= 1) {
		ir.Failf("the %s rate is %v, want 0 to 1", what, rate)
	}
}

// Dropout zeroes the elements of x whose uniform number is below rate, and
// scales the others to keep the mean.
func Dropout(x, uniform *ir.Value, rate float64) *ir.Value {
	if CheckRate("dropout", rate); rate < 1 {
		x = Scale(x, 1/(1-rate))
	}
	return Masked(x, ir.LessEqual.Of(uniform.Like(rate), uniform))
}

// MatMul multiplies as NumPy does: leading axes broadcast, and a vector is a
// row on the left or a column on the right.
func MatMul(a, b *ir.Value) *ir.Value {
	switch {
	case a.Rank() == 0 || b.Rank() == 0:
		ir.Failf("cannot multiply %v by %v: a scalar is no matrix", a.Type, b.Type)
	case b.Rank() == 1:
		return Squeeze(MatMul(a, Unsqueeze(b, 1)), -1)
	case a.Rank() == 1:
		return Squeeze(MatMul(Unsqueeze(a, 0), b), -2)
	}
	outerA, outerB := a.Shape[:a.Rank()-2], b.Shape[:b.Rank()-2]
	m, k, n := a.Shape[a.Rank()-2], a.Shape[a.Rank()-1], b.Shape[b.Rank()-1]
	if inner := b.Shape[b.Rank()-2]; inner != k {
		ir.Failf("inner extents %d and %d differ", k, inner)
	}
	outer, err := ir.BroadcastShapes(outerA, outerB)
	if err != nil {
		panic(err)
	}
	matrices := func(rows, columns int) []int { return append(outer[:len(outer):len(outer)], rows, columns) }
	switch {
	case a.DType.IsInt():
		return Squeeze(Sum(ir.Mul.Of(Unsqueeze(a, -1), Unsqueeze(b, -3)), -2), -2)
	case outerB.Size() == 1:
		a, b = a.Reshape(outer.Size()*m, k), b.Reshape(k, n)
	default:
		a = a.Broadcast(matrices(m, k)...).Reshape(outer.Size(), m, k)
		b = b.Broadcast(matrices(k, n)...).Reshape(outer.Size(), k, n)
	}
	return ir.Apply(ir.MatMul{}, a, b, nil, nil)[0].Reshape(matrices(m, n)...)
}

// Linear returns x·weightᵀ + bias, for a weight [out, in] and a bias [out] that
// may be nil.
func Linear(x, weight, bias *ir.Value) *ir.Value {
	switch {
	case weight.Rank() != 2 || x.Rank() == 0:
		ir.Failf("the weight must be a matrix, and the input no scalar")
	case x.Shape[x.Rank()-1] != weight.Shape[1]:
		ir.Failf("the input has %d features, but the weight takes %d", x.Shape[x.Rank()-1], weight.Shape[1])
	}
	return addBias(MatMul(x, weight.Transpose(1, 0)), bias)
}

// addBias adds a vector, which may be nil, along the last axis.
func addBias(x, bias *ir.Value) *ir.Value {
	if bias == nil {
		return x
	}
	if want := x.Shape[x.Rank()-1:]; !bias.Shape.Equal(want) {
		ir.Failf("the bias has shape %v, want %v", bias.Shape, want)
	}
	return ir.Add.Of(x, bias)
}

// Widened returns values with float32 in place of 16-bit floats. A nil stays nil.
func Widened(values []*ir.Value) []*ir.Value {
	wide := make([]*ir.Value, len(values))
	for i, v := range values {
		if v != nil {
			wide[i] = v.Cast(v.DType.Compute())
		}
	}
	return wide
}

// Levels returns [ir.Quantization.Level] of each number, as a float.
func Levels(x *ir.Value, q ir.Quantization) *ir.Value {
	level := Shift(ir.Round.Of(Scale(x, float64(q.Scale))), float64(q.Zero))
	return Masked(ir.Min.Of(level, x.Like(math.MaxUint8)), ir.Less.Of(x.Like(0), level))
}
