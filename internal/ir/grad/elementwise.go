package grad

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var (
	add, sub, mul, div   = ir.Add.Of, ir.Sub.Of, ir.Mul.Of, ir.Div.Of
	neg, sqrt            = ir.Neg.Of, ir.Sqrt.Of
	square, scale, shift = compose.Square, compose.Scale, compose.Shift
)

func oneMinus(x *ir.Value) *ir.Value { return sub(x.Like(1), x) }
func isZero(x *ir.Value) *ir.Value   { return ir.Equal.Of(x, x.Like(0)) }

func (b backward) elementwise(fn ir.Fn) []*ir.Value {
	dy, x, y := b.dy[0], b.In[0], b.Out[0]
	switch fn.Arity() {
	case 1:
		return values(unary(fn, dy, x, y))
	case 2:
		return binary(fn, dy, x, b.In[1], y)
	default:
		return values(nil, compose.Masked(dy, x), ir.Select.Of(x, dy.Like(0), dy))
	}
}

// unary returns x's gradient for y = fn(x), or nil for a step function.
func unary(fn ir.Fn, dy, x, y *ir.Value) *ir.Value {
	switch fn {
	case ir.Cast:
		return dy.Cast(x.DType)
	case ir.Neg:
		return neg(dy)
	case ir.Abs:
		return mul(dy, ir.Sign.Of(x))
	case ir.ReLU:
		return compose.Masked(dy, ir.Less.Of(y.Like(0), cheapestSign(x, y)))
	case ir.Sqrt:
		return div(scale(dy, 0.5), y)
	case ir.Exp:
		return mul(dy, y)
	case ir.Expm1:
		return mul(dy, shift(y, 1))
	case ir.Log:
		return div(dy, x)
	case ir.Log1p:
		return div(dy, shift(x, 1))
	case ir.Sigmoid:
		return mul(dy, mul(y, oneMinus(y)))
	case ir.Tanh:
		return mul(dy, oneMinus(square(y)))
	case ir.Erf:
		return mul(dy, scale(ir.Exp.Of(neg(square(x))), 2/math.SqrtPi))
	case ir.Sin:
		return mul(dy, ir.Cos.Of(x))
	case ir.Cos:
		return neg(mul(dy, ir.Sin.Of(x)))
	case ir.Tan:
		return mul(dy, shift(square(y), 1))
	case ir.Asin:
		return div(dy, sqrt(oneMinus(square(x))))
	case ir.Acos:
		return neg(div(dy, sqrt(oneMinus(square(x)))))
	case ir.Atan:
		return div(dy, shift(square(x), 1))
	case ir.Sinh:
		return mul(dy, ir.Cosh.Of(x))
	case ir.Cosh:
		return mul(dy, ir.Sinh.Of(x))
	case ir.Asinh:
		return div(dy, sqrt(shift(square(x), 1)))
	case ir.Acosh:
		return div(dy, sqrt(shift(square(x), -1)))
	case ir.Atanh:
		return div(dy, oneMinus(square(x)))
	default:
		return nil
	}
}

// cheapestSign picks which of a ReLU's operand and result to test. The result
// lets the ReLU fold into the kernel before it. After a normalization the
// operand is better: it is recomputed from a tensor that is being read anyway.
func cheapestSign(x, y *ir.Value) *ir.Value {
	for n := x.Node; ; n = n.In[0].Node {
		switch n.Op.(type) {
		case ir.Identity, ir.Transpose, ir.Reshape:
		case ir.Normalize:
			return x
		default:
			return y
		}
	}
}

// binary returns the gradients of a and b for y = fn(a, b).
func binary(fn ir.Fn, dy, a, b, y *ir.Value) []*ir.Value {
	switch fn {
	case ir.Add:
		return values(dy, dy)
	case ir.Sub:
		return values(dy, neg(dy))
	case ir.Mul:
		return values(mul(dy, b), mul(dy, a))
	case ir.Div:
		return values(div(dy, b), neg(mul(dy, div(y, b))))
	case ir.Rem:
		return values(dy, neg(mul(dy, ir.Round.Of(div(sub(a, y), b)))))
	case ir.Pow:
		// The formulas give 0·∞ where the power is in fact flat.
		flat := ir.And.Of(isZero(a), ir.LessEqual.Of(b.Like(0), b))
		return values(
			mul(dy, compose.Masked(mul(b, ir.Pow.Of(a, shift(b, -1))), ir.Not.Of(isZero(b)))),
			mul(dy, compose.Masked(mul(y, ir.Log.Of(a)), ir.Not.Of(flat))))
	default: // Max and Min, which share at a tie
		share := ir.Select.Of(ir.Equal.Of(a, b), scale(dy, 0.5), dy)
		return values(compose.Masked(share, ir.Equal.Of(a, y)), compose.Masked(share, ir.Equal.Of(b, y)))
	}
}

func (b backward) reduce(op ir.Reduce) *ir.Value {
	dy, x := b.dy[0], b.In[0]
	count := func(which *ir.Value) *ir.Value { return ir.Add.Over(which.Cast(x.DType.Compute()), op.Axes...) }
	switch op.Fn {
	case ir.Add:
		return dy.Broadcast(x.Shape...)
	case ir.Mul: // the product of the others, without dividing by zero
		zero := isZero(x)
		nonzero, zeros := ir.Select.Of(zero, x.Like(1), x), compose.Masked(x, zero)
		others := div(mul(dy, ir.Mul.Over(nonzero, op.Axes...)), nonzero)
		// A single zero among the others stays a factor, for second derivatives.
		n, single := sub(count(zero), zero.Cast(x.DType.Compute())), sub(ir.Add.Over(zeros, op.Axes...), zeros)
		return ir.Select.Of(isZero(n), others, compose.Masked(mul(others, single), ir.Equal.Of(n, n.Like(1))))
	default: // Max and Min, which share at a tie
		best := ir.Equal.Of(x, b.Out[0])
		return compose.Masked(div(dy, count(best).Cast(x.DType)), best)
	}
}
