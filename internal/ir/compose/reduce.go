package compose

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// Reduce folds fn over axes, which stay with extent 1. No axes is no folding.
func Reduce(fn ir.Fn, x *ir.Value, axes ...int) *ir.Value {
	return fn.Over(x, SortedAxes(axes, x.Rank())...)
}

// Sum adds over axes, which stay with extent 1.
func Sum(x *ir.Value, axes ...int) *ir.Value { return Reduce(ir.Add, x, axes...) }

// Total returns the sum of all elements, as a scalar.
func Total(x *ir.Value) *ir.Value { return Sum(x, ir.Axes(x.Rank())...).Reshape() }

// Mean averages over axes, which stay with extent 1.
func Mean(x *ir.Value, axes ...int) *ir.Value {
	count := ir.Permute(x.Shape, SortedAxes(axes, x.Rank())).Size()
	return WithoutOverflow(func(x *ir.Value) *ir.Value {
		sum := Sum(x.Cast(x.DType.Compute()), axes...)
		return ir.Div.Of(sum, sum.Like(float64(count))).Cast(x.DType)
	}, x)
}

// SumTo undoes broadcasting: it adds x up over the axes on which shape is 1 or
// missing.
func SumTo(x *ir.Value, shape ir.Shape) *ir.Value {
	var axes []int
	for axis, extent := range x.Shape {
		if at := axis - (x.Rank() - len(shape)); extent != 1 && (at < 0 || shape[at] == 1) {
			axes = append(axes, axis)
		}
	}
	return ir.Add.Over(x, axes...).Reshape(shape...)
}

// ArgBest returns the Int64 position of the [ir.Max] or [ir.Min] along an axis,
// which stays with extent 1: the first of equals, or the last. NaN beats all.
func ArgBest(fn ir.Fn, x *ir.Value, axis int, last bool) *ir.Value {
	n := x.Shape[Axis(axis, x.Rank())]
	if n == 0 {
		ir.Failf("axis %d of %v is empty", axis, x.Shape)
	}
	best := ir.Equal.Of(x, Reduce(fn, x, axis))
	if x.DType.IsFloat() {
		best = ir.Or.Of(best, ir.Not.Of(ir.Equal.Of(x, x)))
	}
	d := ir.Int32
	if n > math.MaxInt32 {
		d = ir.Int64
	}
	pick, never := ir.Min, n
	if last {
		pick, never = ir.Max, -1
	}
	return Reduce(pick, ir.Select.Of(best, Positions(d, x.Shape, axis), ir.Int(d, int64(never))), axis).Cast(ir.Int64)
}

// belowMax returns x, in its compute type, less its maximum over axes, and that
// maximum. The shift cancels in every use, so it takes no gradient.
func belowMax(x *ir.Value, axes []int) (shifted, top *ir.Value) {
	x = x.Cast(x.DType.Compute())
	top = Reduce(ir.Max, Detach(x), axes...)
	return ir.Sub.Of(x, top), top
}

// Softmax normalizes exponentials over axes.
func Softmax(x *ir.Value, axes ...int) *ir.Value {
	shifted, _ := belowMax(x, axes)
	e := ir.Exp.Of(shifted)
	return ir.Mul.Of(e, Reciprocal(Sum(e, axes...))).Cast(x.DType)
}

// LogSoftmax returns the logarithm of [Softmax], without its underflow.
func LogSoftmax(x *ir.Value, axes ...int) *ir.Value {
	shifted, _ := belowMax(x, axes)
	return ir.Sub.Of(shifted, ir.Log.Of(Sum(ir.Exp.Of(shifted), axes...))).Cast(x.DType)
}

// LogSumExp returns log Σ eˣ over axes, which stay with extent 1.
func LogSumExp(x *ir.Value, axes ...int) *ir.Value {
	_, top := belowMax(x, axes)
	top = Masked(top, IsFinite(top)) // ∞-∞ would turn an infinite answer into NaN
	e := ir.Exp.Of(ir.Sub.Of(x.Cast(top.DType), top))
	return ir.Add.Of(ir.Log.Of(Sum(e, axes...)), top).Cast(x.DType)
}

// Cumulate returns running sums ([ir.Add]) or products ([ir.Mul]) along an axis.
func Cumulate(fn ir.Fn, x *ir.Value, axis int) *ir.Value {
	return ir.Apply(ir.Cumulate{Fn: fn}, around(x, Axis(axis, x.Rank())))[0].Reshape(x.Shape...)
}

// Normalize applies [ir.Normalize] over axes. Scale and bias may be nil.
func Normalize(x, scale, bias *ir.Value, epsilon float64, axes ...int) (y, mean, variance *ir.Value) {
	checkEpsilon(epsilon)
	out := ir.Apply(ir.Normalize{Axes: SortedAxes(axes, x.Rank()), Epsilon: epsilon}, x, scale, bias)
	return out[0], out[1], out[2]
}

func checkEpsilon(epsilon float64) {
	if !(epsilon >= 0) {
		ir.Failf("epsilon is %v, want at least 0", epsilon)
	}
}

// NormalizeWith is [Normalize] with given statistics, in the form that the
// compiler folds into a convolution. All operands broadcast to x, and scale and
// bias may be nil.
func NormalizeWith(x, scale, bias, mean, variance *ir.Value, epsilon float64) *ir.Value {
	factor, offset := Normalizer(x.DType, scale, bias, mean, variance, epsilon)
	return ir.Add.Of(ir.Mul.Of(x, factor), offset)
}

// Normalizer returns what [NormalizeWith] multiplies elements of a type by, and then adds.
func Normalizer(of ir.DType, scale, bias, mean, variance *ir.Value, epsilon float64) (factor, offset *ir.Value) {
	checkEpsilon(epsilon)
	d := of.Compute()
	factor = Reciprocal(ir.Sqrt.Of(Shift(variance.Cast(d), epsilon)))
	if scale != nil {
		factor = ir.Mul.Of(factor, scale.Cast(d))
	}
	offset = ir.Neg.Of(ir.Mul.Of(mean.Cast(d), factor))
	if bias != nil {
		offset = ir.Add.Of(offset, bias.Cast(d))
	}
	return factor.Cast(of), offset.Cast(of)
}

// GroupNorm normalizes each group of channels of each sample, for x with its
// samples on the first axis and its channels on channelAxis. Scale and bias,
// one number a channel, may be nil.
func GroupNorm(x, scale, bias *ir.Value, channelAxis, groups int, epsilon float64) *ir.Value {
	if x.Rank() < 2 {
		ir.Failf("the input has no channel axis")
	}
	first := MoveAxis(x, channelAxis, 1)
	channels := first.Shape[1]
	if groups < 1 || channels%groups != 0 {
		ir.Failf("%d channels do not split into %d groups", channels, groups)
	}
	perGroup := func(v *ir.Value) *ir.Value {
		if v == nil {
			return nil
		}
		return v.Reshape(groups, channels/groups, 1)
	}
	grouped := first.Reshape(x.Shape[0], groups, channels/groups, first.Shape[2:].Size())
	y, _, _ := Normalize(grouped, perGroup(scale), perGroup(bias), epsilon, 2, 3)
	return MoveAxis(y.Reshape(first.Shape...), 1, channelAxis)
}
