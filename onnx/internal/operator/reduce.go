package operator

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var reduceOperators = []Operator{
	reduction("ReduceSum", 13, compose.Sum),
	reduction("ReduceMean", 18, compose.Mean),
	reduction("ReduceProd", 18, reduceWith(ir.Mul)),
	reduction("ReduceMax", 18, reduceWith(ir.Max)),
	reduction("ReduceMin", 18, reduceWith(ir.Min)),
	reduction("ReduceSumSquare", 18, func(x *ir.Value, axes ...int) *ir.Value { return compose.Sum(compose.Square(x), axes...) }),
	reduction("ReduceL1", 18, func(x *ir.Value, axes ...int) *ir.Value { return norm(x, 1, axes...) }),
	reduction("ReduceL2", 18, ofFloats(func(x *ir.Value, axes ...int) *ir.Value { return norm(x, 2, axes...) })),
	reduction("ReduceLogSum", 18, ofFloats(func(x *ir.Value, axes ...int) *ir.Value { return ir.Log.Of(compose.Sum(x, axes...)) })),
	reduction("ReduceLogSumExp", 18, ofFloats(compose.LogSumExp)),
	op("ArgMax", 1, 1, 1, argBest(ir.Max)),
	op("ArgMin", 1, 1, 1, argBest(ir.Min)),
	op("CumSum", 11, 2, 2, cumulate(ir.Add, 0)),
	op("CumProd", 26, 2, 2, cumulate(ir.Mul, 1)),
	op("TopK", 1, 1, 2, topK).yields(2),
}

// reducer folds over axes, which stay with extent 1.
type reducer func(x *ir.Value, axes ...int) *ir.Value

func reduceWith(fn ir.Fn) reducer {
	return func(x *ir.Value, axes ...int) *ir.Value { return compose.Reduce(fn, x, axes...) }
}

func ofFloats(f reducer) reducer {
	return func(x *ir.Value, axes ...int) *ir.Value {
		return viaFloats(func(x *ir.Value) *ir.Value { return f(x, axes...) })(x)
	}
}

// magnitude returns |x| to the power p.
func magnitude(x *ir.Value, p float64) *ir.Value {
	if p != 2 {
		x = ir.Abs.Of(x)
	}
	return power(x, p)
}

func norm(x *ir.Value, p float64, axes ...int) *ir.Value {
	of := func(x *ir.Value) *ir.Value { return power(compose.Sum(magnitude(x, p), axes...), 1/p) }
	if p == 1 {
		return of(x)
	}
	return compose.Rescaled(of, x, axes...)
}

// reduction returns the row of an operator whose axes became an input in opset
// moved.
func reduction(name string, moved int, reduce reducer) Operator {
	return op(name, 1, 1, 2, func(n *Node) Bound {
		readAxes, keep := n.movedInts("axes", 1, moved), n.flag("keepdims", true)
		noneIsAll := n.opset < moved || !n.flag("noop_with_empty_axes", false)
		return single(func(c *Call) *ir.Value {
			x, axes := c.in[0], readAxes(c)
			if len(axes) == 0 && noneIsAll {
				axes = ir.Axes(x.Rank())
			}
			if keep {
				return reduce(x, axes...)
			}
			return compose.Squeeze(reduce(x, axes...), axes...)
		})
	})
}

func argBest(fn ir.Fn) func(*Node) Bound {
	return func(n *Node) Bound {
		axis, keep, last := n.int("axis", 0), n.flag("keepdims", true), n.flag("select_last_index", false)
		return unary(func(x *ir.Value) *ir.Value {
			best := compose.ArgBest(fn, x, axis, last)
			if keep {
				return best
			}
			return compose.Squeeze(best, axis)
		})
	}
}

func cumulate(fn ir.Fn, identity float64) func(*Node) Bound {
	return func(n *Node) Bound {
		exclusive, reverse := n.flag("exclusive", false), n.flag("reverse", false)
		return single(func(c *Call) *ir.Value {
			x, axis := c.in[0], c.int(1, 0)
			if reverse {
				x = compose.Flip(x, axis)
			}
			if exclusive && x.Shape.Size() > 0 {
				x = compose.Pad(x, axis, 1, -1, x.Like(identity))
			}
			if x = compose.Cumulate(fn, x, axis); reverse {
				x = compose.Flip(x, axis)
			}
			return x
		})
	}
}

func topK(n *Node) Bound {
	axis, largest, fixed := n.int("axis", -1), n.flag("largest", true), 0
	n.flag("sorted", true) // sorted results serve either way
	if n.opset < 10 {
		n.inputs, fixed = 1, n.int(n.needs("k"), 0)
	} else {
		n.require(1)
	}
	return several(func(c *Call) []*ir.Value {
		values, order := compose.TopK(c.in[0], axis, c.int(1, fixed), largest)
		return []*ir.Value{values, order}
	})
}
