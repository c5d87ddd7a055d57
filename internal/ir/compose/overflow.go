package compose

import "github.com/volute-ml/volute/internal/ir"

// WithoutOverflow returns mean(x) for floats of any size: where their sum
// overflows, it takes the mean of smaller copies. Both sums share one pass over x.
func WithoutOverflow(mean func(*ir.Value) *ir.Value, x *ir.Value) *ir.Value {
	const moreThanAnyCount = 1 << 40
	plain := mean(x)
	if !x.DType.IsFloat() || x.DType == ir.Float16 { // which is summed as float32
		return plain
	}
	rescaled := Scale(mean(Scale(x, 1.0/moreThanAnyCount)), moreThanAnyCount)
	return ir.Select.Of(IsFinite(plain), plain, rescaled)
}

// Rescaled returns norm(x), for a norm over axes, without its powers overflowing
// or underflowing: it takes the norm in units of x's largest element. The unit
// cancels, so it takes no gradient.
func Rescaled(norm func(*ir.Value) *ir.Value, x *ir.Value, axes ...int) *ir.Value {
	wide := x.Cast(x.DType.Compute())
	largest := Reduce(ir.Max, ir.Abs.Of(Detach(wide)), axes...)
	usable := ir.And.Of(IsFinite(largest), ir.Less.Of(largest.Like(0), largest))
	unit := ir.Select.Of(usable, largest, largest.Like(1))
	return ir.Mul.Of(norm(ir.Div.Of(wide, unit)), unit).Cast(x.DType)
}

// InverseDeviation returns 1/√(variance+epsilon). Of a variance that has overflowed it is NaN,
// where the plain form's 0 would pass for a result.
func InverseDeviation(variance *ir.Value, epsilon float64) *ir.Value {
	shifted := Shift(variance, epsilon)
	return ir.Div.Of(ir.Sqrt.Of(shifted), shifted)
}
