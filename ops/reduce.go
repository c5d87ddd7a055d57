package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// folded applies a reduction over axes, or over all if there are none, and
// drops them.
func folded(x *ir.Value, axes []int, fold func(*ir.Value, ...int) *ir.Value) *ir.Value {
	if len(axes) == 0 {
		axes = ir.Axes(x.Rank())
	}
	return compose.Squeeze(fold(x, axes...), axes...)
}

func reduce(name string, fn ir.Fn, x *gorgonia.Node, axes []int) *gorgonia.Node {
	return unary(name, x, func(x *ir.Value) *ir.Value {
		if fn == ir.Add || fn == ir.Mul {
			checkRoom(x)
		}
		return folded(x, axes, func(x *ir.Value, axes ...int) *ir.Value { return compose.Reduce(fn, x, axes...) })
	})
}

// checkRoom refuses integers whose sums would soon wrap around.
func checkRoom(x *ir.Value) {
	if x.DType != ir.Bool && !x.DType.IsFloat() && x.DType.Size() < ir.Int32.Size() {
		ir.Failf("%v may not hold the result; cast to int32 or float32 first", x.DType)
	}
}

// Sum adds over the given axes, or over all, and drops them. So do the other
// reductions.
func Sum(x *gorgonia.Node, axes ...int) *gorgonia.Node { return reduce("Sum", ir.Add, x, axes) }

// Product multiplies over axes.
func Product(x *gorgonia.Node, axes ...int) *gorgonia.Node { return reduce("Product", ir.Mul, x, axes) }

// Max returns the largest element over axes. Equals share the gradient.
func Max(x *gorgonia.Node, axes ...int) *gorgonia.Node { return reduce("Max", ir.Max, x, axes) }

// Min returns the smallest element over axes. Equals share the gradient.
func Min(x *gorgonia.Node, axes ...int) *gorgonia.Node { return reduce("Min", ir.Min, x, axes) }

// Mean averages floats over axes.
func Mean(x *gorgonia.Node, axes ...int) *gorgonia.Node {
	return nodes.Op{Name: "Mean", Results: 2, Mean: true, Build: func(in []*ir.Value) []*ir.Value {
		mean := folded(floats(in[0]), axes, compose.Mean)
		return []*ir.Value{mean, ir.Float(mean.DType.Compute(), float64(in[0].Shape.Size()))}
	}}.On(x)[0]
}

// LogSumExp returns log Σ eˣ over axes, without overflow.
func LogSumExp(x *gorgonia.Node, axes ...int) *gorgonia.Node {
	return unary("LogSumExp", x, func(x *ir.Value) *ir.Value { return folded(x, axes, compose.LogSumExp) })
}

// ArgMax returns the int64 position of the first largest element along an axis,
// which it drops.
func ArgMax(x *gorgonia.Node, axis int) *gorgonia.Node {
	return unary("ArgMax", x, func(x *ir.Value) *ir.Value { return compose.Squeeze(compose.ArgBest(ir.Max, x, axis, false), axis) })
}

// CumSum returns the running sums along an axis.
func CumSum(x *gorgonia.Node, axis int) *gorgonia.Node {
	return unary("CumSum", x, func(x *ir.Value) *ir.Value {
		checkRoom(x)
		return compose.Cumulate(ir.Add, x, axis)
	})
}
