// Package ops builds the nodes that models are made of. Packages rnn and conv,
// below it, have the recurrent and the image ops.
//
// Operands broadcast as in NumPy and must have one element type. An axis may be
// negative, to count from the end. A mistake gives a node that carries the
// error; see package graph.
package ops

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func apply(fn ir.Fn, operands ...*gorgonia.Node) *gorgonia.Node {
	return nodes.One(fn.String(), func(in []*ir.Value) *ir.Value { return fn.Of(in...) }, operands...)
}

func unary(name string, x *gorgonia.Node, build func(x *ir.Value) *ir.Value) *gorgonia.Node {
	return nodes.One(name, func(in []*ir.Value) *ir.Value { return build(in[0]) }, x)
}

func binary(name string, a, b *gorgonia.Node, build func(a, b *ir.Value) *ir.Value) *gorgonia.Node {
	return nodes.One(name, func(in []*ir.Value) *ir.Value { return build(in[0], in[1]) }, a, b)
}

// Add returns a + b.
func Add(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Add, a, b) }

// Sub returns a - b.
func Sub(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Sub, a, b) }

// Mul returns a·b, element by element.
func Mul(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Mul, a, b) }

// Div returns a/b. Integers truncate.
func Div(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Div, a, b) }

// Pow returns aᵇ.
func Pow(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Pow, a, b) }

// Maximum returns the larger of a and b, or NaN if either is.
func Maximum(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Max, a, b) }

// Minimum returns the smaller of a and b, or NaN if either is.
func Minimum(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Min, a, b) }

// And returns whether both a and b hold.
func And(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.And, a, b) }

// Or returns whether a or b holds.
func Or(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Or, a, b) }

// Equal returns whether a = b.
func Equal(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Equal, a, b) }

// Less returns whether a < b.
func Less(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Less, a, b) }

// LessEqual returns whether a ≤ b.
func LessEqual(a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.LessEqual, a, b) }

// Neg returns -x.
func Neg(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Neg, x) }

// Abs returns |x|.
func Abs(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Abs, x) }

// Sign returns -1, 0 or 1.
func Sign(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Sign, x) }

// Floor returns x rounded down.
func Floor(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Floor, x) }

// Ceil returns x rounded up.
func Ceil(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Ceil, x) }

// Round returns x rounded to the nearest integer, ties to even.
func Round(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Round, x) }

// Sqrt returns √x.
func Sqrt(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Sqrt, x) }

// Exp returns eˣ.
func Exp(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Exp, x) }

// Expm1 returns eˣ-1, accurately near zero.
func Expm1(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Expm1, x) }

// Log returns the natural logarithm of x.
func Log(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Log, x) }

// Log1p returns log(1+x), accurately near zero.
func Log1p(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Log1p, x) }

// Sin returns the sine of x.
func Sin(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Sin, x) }

// Cos returns the cosine of x.
func Cos(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Cos, x) }

// Erf returns the error function of x.
func Erf(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Erf, x) }

// Not returns the negation of booleans.
func Not(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Not, x) }

// Where returns a where the condition holds and b elsewhere.
func Where(condition, a, b *gorgonia.Node) *gorgonia.Node { return apply(ir.Select, condition, a, b) }

// IsFinite returns whether x is neither infinite nor NaN.
func IsFinite(x *gorgonia.Node) *gorgonia.Node {
	return unary("IsFinite", x, func(x *ir.Value) *ir.Value { return compose.IsFinite(floats(x)) })
}

// Square returns x².
func Square(x *gorgonia.Node) *gorgonia.Node { return unary("Square", x, compose.Square) }

// Scale returns x times a number.
func Scale(x *gorgonia.Node, by float64) *gorgonia.Node {
	return unary("Scale", x, func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, number(x.DType, by)) })
}

// Shift returns x plus a number.
func Shift(x *gorgonia.Node, by float64) *gorgonia.Node {
	return unary("Shift", x, func(x *ir.Value) *ir.Value { return ir.Add.Of(x, number(x.DType, by)) })
}

// Clamp limits x to [low, high].
func Clamp(x *gorgonia.Node, low, high float64) *gorgonia.Node {
	return unary("Clamp", x, func(x *ir.Value) *ir.Value {
		if !(low <= high) {
			ir.Failf("the range from %v to %v is empty", low, high)
		}
		return compose.Clamp(x, number(x.DType, low), number(x.DType, high))
	})
}

// Cast converts x's elements. Floats go to integers by truncation.
func Cast(x *gorgonia.Node, to tensor.Dtype) *gorgonia.Node {
	return unary("Cast", x, func(x *ir.Value) *ir.Value { return x.Cast(dtype(to)) })
}

// Detach returns x as a constant, through which no gradient passes.
func Detach(x *gorgonia.Node) *gorgonia.Node {
	build := nodes.Single(func(in []*ir.Value) *ir.Value { return compose.Detach(in[0]) })
	return nodes.Op{Name: "Detach", Constant: true, Build: build}.On(x)[0]
}

func dtype(d tensor.Dtype) ir.DType {
	converted, err := tensors.DType(d)
	if err != nil {
		panic(err)
	}
	return converted
}

// floats refuses what a formula's constants would be silently rounded for.
func floats(x *ir.Value) *ir.Value {
	if !x.DType.IsFloat() {
		ir.Failf("takes floats; cast first")
	}
	return x
}
