package operator

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var elementwiseOperators = []Operator{
	mapping("Abs", 6, ir.Abs), mapping("Neg", 6, ir.Neg), mapping("Sign", 9, ir.Sign),
	mapping("Floor", 6, ir.Floor), mapping("Ceil", 6, ir.Ceil), mapping("Round", 11, ir.Round),
	mapping("Sqrt", 6, ir.Sqrt), mapping("Exp", 6, ir.Exp), mapping("Log", 6, ir.Log), mapping("Erf", 9, ir.Erf),
	mapping("Sin", 7, ir.Sin), mapping("Cos", 7, ir.Cos), mapping("Tan", 7, ir.Tan),
	mapping("Asin", 7, ir.Asin), mapping("Acos", 7, ir.Acos), mapping("Atan", 7, ir.Atan),
	mapping("Sinh", 9, ir.Sinh), mapping("Cosh", 9, ir.Cosh),
	mapping("Asinh", 9, ir.Asinh), mapping("Acosh", 9, ir.Acosh), mapping("Atanh", 9, ir.Atanh),
	mapping("Add", 7, ir.Add), mapping("Sub", 7, ir.Sub), mapping("Mul", 7, ir.Mul), mapping("Div", 7, ir.Div),
	mapping("Not", 1, ir.Not), mapping("And", 7, ir.And), mapping("Or", 7, ir.Or), mapping("Xor", 7, ir.Xor),
	mapping("BitwiseNot", 18, ir.Not), mapping("BitwiseAnd", 18, ir.And),
	mapping("BitwiseOr", 18, ir.Or), mapping("BitwiseXor", 18, ir.Xor),
	mapping("Equal", 7, ir.Equal), mapping("Less", 7, ir.Less), mapping("LessOrEqual", 12, ir.LessEqual),
	mapping("Where", 9, ir.Select),
	op("Greater", 7, 2, 2, swapped(ir.Less)),
	op("GreaterOrEqual", 12, 2, 2, swapped(ir.LessEqual)),
	op("Max", 6, 1, many, variadic(ir.Max)),
	op("Min", 6, 1, many, variadic(ir.Min)),
	op("Sum", 6, 1, many, variadic(ir.Add)),
	op("Mean", 6, 1, many, plain(meanOfInputs)),
	op("Reciprocal", 6, 1, 1, plainUnary(compose.Reciprocal)),
	op("Pow", 7, 2, 2, plain(pow)),
	op("Mod", 10, 2, 2, mod),
	op("BitShift", 11, 2, 2, bitShift),
	op("Clip", 6, 1, 3, clip),
	op("IsNaN", 9, 1, 1, plainUnary(func(x *ir.Value) *ir.Value { return ir.Not.Of(ir.Equal.Of(x, x)) })),
	op("IsInf", 10, 1, 1, isInf).exactTypes(),
	op("Cast", 6, 1, 1, cast).exactTypes(),
	op("CastLike", 15, 2, 2, castLike).exactTypes(),
}

func mapping(name string, since int, fn ir.Fn) Operator {
	return op(name, since, fn.Arity(), fn.Arity(), plain(func(c *Call) *ir.Value { return fn.Of(c.in[:fn.Arity()]...) }))
}

func swapped(fn ir.Fn) func(*Node) Bound {
	return plain(func(c *Call) *ir.Value { return fn.Of(c.in[1], c.in[0]) })
}

func variadic(fn ir.Fn) func(*Node) Bound {
	return plain(func(c *Call) *ir.Value { return foldWith(fn, c.in) })
}

func foldWith(fn ir.Fn, values []*ir.Value) *ir.Value {
	out := values[0]
	for _, v := range values[1:] {
		out = fn.Of(out, v)
	}
	return out
}

func meanOfInputs(c *Call) *ir.Value {
	sum := foldWith(ir.Add, c.in)
	return ir.Div.Of(sum, sum.Like(float64(len(c.in))))
}

// times multiplies by a constant, which is often 1.
func times(x *ir.Value, factor float64) *ir.Value {
	if factor == 1 {
		return x
	}
	return compose.Scale(x, factor)
}

func clamp(x *ir.Value, low, high float64) *ir.Value {
	return ir.Min.Of(ir.Max.Of(x, x.Like(low)), x.Like(high))
}

func negative(x *ir.Value) *ir.Value { return ir.Less.Of(x, x.Like(0)) }

// power raises x to a constant, without a logarithm where that can be done.
func power(x *ir.Value, exponent float64) *ir.Value {
	switch exponent {
	case 1:
		return x
	case 2:
		return compose.Square(x)
	case 3:
		return ir.Mul.Of(compose.Square(x), x)
	case 4:
		return compose.Square(compose.Square(x))
	case -1:
		return compose.Reciprocal(x)
	case -0.75: // as in most LRNs
		root := ir.Sqrt.Of(x)
		return compose.Reciprocal(ir.Mul.Of(root, ir.Sqrt.Of(root)))
	case 0.5:
		return ir.Sqrt.Of(x)
	case -0.5:
		return compose.Reciprocal(ir.Sqrt.Of(x))
	default:
		return ir.Pow.Of(x, x.Like(exponent))
	}
}

func pow(c *Call) *ir.Value {
	x, y := c.in[0], c.in[1]
	if x.DType.IsFloat() && y.Shape.Size() == 1 && y.Rank() <= x.Rank() {
		if exponent, ok := c.Peek(y); ok {
			return power(x, exponent.Float(0))
		}
	}
	if x.DType.IsInt() && y.DType.IsFloat() {
		return ir.Pow.Of(x.Cast(ir.Float64), y.Cast(ir.Float64)).Cast(x.DType)
	}
	return ir.Pow.Of(x, y.Cast(x.DType))
}

func mod(n *Node) Bound {
	truncated := n.flag("fmod", false)
	return single(func(c *Call) *ir.Value {
		y := c.in[1]
		rest := ir.Rem.Of(c.in[0], y)
		if truncated || y.DType.IsUnsigned() {
			return rest
		}
		wrongSign := ir.And.Of(rest.Cast(ir.Bool), ir.Xor.Of(negative(rest), negative(y)))
		return ir.Select.Of(wrongSign, ir.Add.Of(rest, y), rest)
	})
}

func bitShift(n *Node) Bound {
	fn := choose(n, n.needs("direction"), "", map[string]ir.Fn{"LEFT": ir.Shl, "RIGHT": ir.Shr})
	return single(func(c *Call) *ir.Value { return fn.Of(c.in[0], c.in[1]) })
}

func clip(n *Node) Bound {
	if n.opset < 11 {
		n.inputs = 1
		low, high := n.float("min", -math.MaxFloat32), n.float("max", math.MaxFloat32)
		return unary(func(x *ir.Value) *ir.Value { return clamp(x, low, high) })
	}
	return single(func(c *Call) *ir.Value {
		x := c.in[0]
		for i, fn := range []ir.Fn{ir.Max, ir.Min} {
			if bound := c.scalar(1 + i); bound != nil {
				x = fn.Of(x, bound)
			}
		}
		return x
	})
}

func isInf(n *Node) Bound {
	var signs []int
	if n.flag("detect_negative", true) {
		signs = append(signs, -1)
	}
	if n.flag("detect_positive", true) {
		signs = append(signs, 1)
	}
	return unary(func(x *ir.Value) *ir.Value {
		check(x.DType.IsFloat(), "the input is %v, want floats", x.Type)
		found := ir.Zeros(ir.TypeOf(ir.Bool, x.Shape...))
		for _, sign := range signs {
			found = ir.Or.Of(found, ir.Equal.Of(x, x.Like(math.Inf(sign))))
		}
		return found
	})
}

// readFloat8Options reads the attributes that bear only on 8-bit floats, which
// are refused wherever they are named.
func readFloat8Options(n *Node) {
	n.flag("saturate", true)
	n.oneOf("round_mode", "up", "down", "nearest")
}

func cast(n *Node) Bound {
	to := n.dtype("to", 0)
	if to == 0 {
		n.failf(`attribute "to" is missing`)
	}
	readFloat8Options(n)
	return unary(func(x *ir.Value) *ir.Value { return rounded(x, to) })
}

func castLike(n *Node) Bound {
	readFloat8Options(n)
	return single(func(c *Call) *ir.Value { return rounded(c.in[0], c.in[1].DType) })
}

// rounded casts x. A model that casts to 16 bits and straight back wants the
// rounding, so such a result is marked.
func rounded(x *ir.Value, to ir.DType) *ir.Value {
	check(!IsSequence(x) && to != ir.Opaque, "cannot cast a sequence")
	switch {
	case to.IsHalf() && x.DType != to:
		return ir.Apply(ir.Identity{}, x.Cast(to))[0]
	case to == ir.Float32 && !isCast(x):
		x = Widen(x)
	}
	return x.Cast(to)
}

// isCast reports whether v has the mark of [rounded].
func isCast(v *ir.Value) bool {
	_, marked := v.Node.Op.(ir.Identity)
	return marked && v.DType.IsHalf()
}
