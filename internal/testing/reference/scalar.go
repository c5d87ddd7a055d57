package reference

import (
	"cmp"
	"math"

	"github.com/x448/float16"

	"github.com/volute-ml/volute/internal/ir"
)

// scalar is one element: a float in f, or an integer or a Bool in i. A uint64
// keeps its bits.
type scalar struct {
	f float64
	i int64
}

func get(a ir.Array, i int) scalar {
	if a.DType.IsFloat() {
		return scalar{f: a.Float(i)}
	}
	return scalar{i: a.Int(i)}
}

func set(a ir.Array, i int, v scalar) {
	if a.DType.IsFloat() {
		a.SetFloat(i, v.f)
	} else {
		a.SetInt(i, v.i)
	}
}

func truth(b bool) scalar {
	if b {
		return scalar{i: 1}
	}
	return scalar{}
}

// narrow rounds or wraps v to what a d can hold.
func narrow(d ir.DType, v scalar) scalar {
	switch {
	case d == ir.Float16:
		v.f = float64(float16.Fromfloat32(float32(v.f)).Float32())
	case d == ir.BFloat16:
		v.f = float64(math.Float32frombits(uint32(ir.BFloat16Bits(float32(v.f))) << 16))
	case d == ir.Float32:
		v.f = float64(float32(v.f))
	case d == ir.Bool:
		v.i &= 1
	case d.IsUnsigned():
		spare := 64 - 8*d.Size()
		v.i = int64(uint64(v.i) << spare >> spare)
	case d.IsInt():
		spare := 64 - 8*d.Size()
		v.i = v.i << spare >> spare
	}
	return v
}

func cast(from, to ir.DType, v scalar) scalar {
	switch {
	case to == ir.Bool:
		return truth(v.f != 0 || v.i != 0)
	case from.IsFloat() == to.IsFloat():
		return v
	case to == ir.Uint64:
		return scalar{i: int64(uint64(v.f))}
	case from.IsFloat():
		return scalar{i: int64(v.f)}
	case from == ir.Uint64:
		return scalar{f: float64(uint64(v.i))}
	default:
		return scalar{f: float64(v.i)}
	}
}

// apply returns fn of args as a result of type to. The first argument has type
// from.
func apply(fn ir.Fn, from, to ir.DType, args [3]scalar) scalar {
	var v scalar
	switch fn {
	case ir.Cast:
		v = cast(from, to, args[0])
	case ir.Select:
		v = args[2]
		if args[0].i != 0 {
			v = args[1]
		}
	case ir.Uniform:
		v.f = float64(ir.UniformAt(uint64(args[0].i), uint32(args[1].i)))
	default:
		v = arithmetic(fn, from, args[0], args[1])
	}
	return narrow(to, v)
}

// arithmetic returns fn of a and b, which are of type d, in 64 bits.
func arithmetic(fn ir.Fn, d ir.DType, a, b scalar) scalar {
	switch {
	case fn.IsComparison() && d.IsFloat():
		return truth(holds(fn, a.f, b.f))
	case fn.IsComparison() && d.IsUnsigned():
		return truth(holds(fn, uint64(a.i), uint64(b.i)))
	case fn.IsComparison():
		return truth(holds(fn, a.i, b.i))
	case d.IsFloat():
		return scalar{f: floatFn(fn, a.f, b.f)}
	case d.IsUnsigned():
		return scalar{i: int64(intFn(fn, uint64(a.i), uint64(b.i)))}
	default:
		return scalar{i: intFn(fn, a.i, b.i)}
	}
}

func holds[T cmp.Ordered](fn ir.Fn, a, b T) bool {
	return fn != ir.Less && a == b || fn != ir.Equal && a < b
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

var unaryFloat = [...]func(float64) float64{
	ir.Neg: func(x float64) float64 { return -x }, ir.Abs: math.Abs,
	ir.ReLU: func(x float64) float64 { return max(x, 0) },
	ir.Sign: func(x float64) float64 {
		if x == 0 || math.IsNaN(x) {
			return x
		}
		return math.Copysign(1, x)
	},
	ir.Floor: math.Floor, ir.Ceil: math.Ceil, ir.Round: math.RoundToEven, ir.Sqrt: math.Sqrt,
	ir.Exp: math.Exp, ir.Expm1: math.Expm1, ir.Log: math.Log, ir.Log1p: math.Log1p,
	ir.Sigmoid: sigmoid, ir.Tanh: math.Tanh, ir.Erf: math.Erf,
	ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Tan: math.Tan,
	ir.Asin: math.Asin, ir.Acos: math.Acos, ir.Atan: math.Atan,
	ir.Sinh: math.Sinh, ir.Cosh: math.Cosh,
	ir.Asinh: math.Asinh, ir.Acosh: math.Acosh, ir.Atanh: math.Atanh,
}

func floatFn(fn ir.Fn, a, b float64) float64 {
	switch fn {
	case ir.Add:
		return a + b
	case ir.Sub:
		return a - b
	case ir.Mul:
		return a * b
	case ir.Div:
		return a / b
	case ir.Rem:
		return math.Mod(a, b)
	case ir.Pow:
		return math.Pow(a, b)
	case ir.Max:
		return max(a, b)
	case ir.Min:
		return min(a, b)
	default:
		return unaryFloat[fn](a)
	}
}

func intFn[T int64 | uint64](fn ir.Fn, a, b T) T {
	switch fn {
	case ir.Neg:
		return -a
	case ir.Abs:
		return a * T(cmp.Compare(a, 0))
	case ir.Sign:
		return T(cmp.Compare(a, 0))
	case ir.ReLU:
		return max(a, 0)
	case ir.Not:
		return ^a
	case ir.Add:
		return a + b
	case ir.Sub:
		return a - b
	case ir.Mul:
		return a * b
	case ir.Pow:
		return intPow(a, b)
	case ir.Max:
		return max(a, b)
	case ir.Min:
		return min(a, b)
	case ir.And:
		return a & b
	case ir.Or:
		return a | b
	case ir.Xor:
		return a ^ b
	case ir.Shl:
		return a << uint64(b)
	case ir.Shr:
		return a >> uint64(b)
	}
	switch {
	case b == 0:
		return 0
	case fn == ir.Div:
		return a / b
	default:
		return a % b
	}
}

func intPow[T int64 | uint64](base, exponent T) T {
	if exponent < 0 {
		if base != 1 && -base != 1 {
			return 0
		}
		exponent &= 1
	}
	result := T(1)
	for ; exponent > 0; exponent >>= 1 {
		if exponent&1 == 1 {
			result *= base
		}
		base *= base
	}
	return result
}

// neutral returns the result of folding fn over no elements of type d.
func neutral(fn ir.Fn, d ir.DType) scalar {
	largest := int64(math.MaxInt64) >> (64 - 8*d.Size())
	smallest := -largest - 1
	if d.IsUnsigned() || d == ir.Bool {
		smallest, largest = 0, narrow(d, scalar{i: -1}).i
	}
	switch fn {
	case ir.Mul:
		return scalar{1, 1}
	case ir.Max:
		return scalar{math.Inf(-1), smallest}
	case ir.Min:
		return scalar{math.Inf(1), largest}
	default:
		return scalar{}
	}
}
