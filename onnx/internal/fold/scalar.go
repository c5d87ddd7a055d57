package fold

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// element is one place in an array.
type element struct {
	array ir.Array
	at    int
}

func (e element) float() float64 { return e.array.Float(e.at) }
func (e element) int() int64     { return e.array.Int(e.at) }

// knowsFn lists the functions whose results are the same on every device.
func knowsFn(fn ir.Fn) bool {
	switch fn {
	case ir.Cast, ir.Neg, ir.Abs, ir.Not, ir.Floor, ir.Ceil, ir.Round, ir.Sqrt,
		ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Rem, ir.Max, ir.Min, ir.And, ir.Or, ir.Xor,
		ir.Equal, ir.Less, ir.LessEqual, ir.Select:
		return true
	default:
		return false
	}
}

func compute(out element, fn ir.Fn, args [3]element) {
	x, y := args[0], args[fn.Arity()-1]
	switch d := x.array.DType; {
	case fn == ir.Select:
		if x.int() != 0 {
			y = args[1]
		}
		move(out.array, out.at, y.array, y.at)
	case fn == ir.Not && d == ir.Bool:
		out.array.SetInt(out.at, 1-x.int())
	case d.IsFloat():
		out.array.SetFloat(out.at, ofFloats(fn, x.float(), y.float()))
	case out.array.DType.IsFloat():
		out.array.SetFloat(out.at, x.float())
	case d.IsUnsigned():
		out.array.SetInt(out.at, int64(ofInts(fn, uint64(x.int()), uint64(y.int()))))
	default:
		out.array.SetInt(out.at, ofInts(fn, x.int(), y.int()))
	}
}

func ofFloats(fn ir.Fn, x, y float64) float64 {
	switch fn {
	case ir.Floor:
		return math.Floor(x)
	case ir.Ceil:
		return math.Ceil(x)
	case ir.Round:
		return math.RoundToEven(x)
	case ir.Sqrt:
		return math.Sqrt(x)
	case ir.Rem:
		return math.Mod(x, y)
	default:
		return ofNumbers(fn, x, y)
	}
}

func ofInts[T int64 | uint64](fn ir.Fn, x, y T) T {
	switch {
	case y == 0 && (fn == ir.Div || fn == ir.Rem):
		return 0
	case fn == ir.Rem:
		return x % y
	case fn == ir.Not:
		return ^x
	case fn == ir.And:
		return x & y
	case fn == ir.Or:
		return x | y
	case fn == ir.Xor:
		return x ^ y
	default:
		return ofNumbers(fn, x, y)
	}
}

func ofNumbers[T int64 | uint64 | float64](fn ir.Fn, x, y T) T {
	switch fn {
	case ir.Cast:
		return x
	case ir.Neg:
		return -x
	case ir.Abs:
		if x <= 0 {
			return 0 - x
		}
		return x
	case ir.Add:
		return x + y
	case ir.Sub:
		return x - y
	case ir.Mul:
		return x * y
	case ir.Div:
		return x / y
	case ir.Max:
		return max(x, y)
	case ir.Min:
		return min(x, y)
	}
	if x == y && fn != ir.Less || x < y && fn != ir.Equal {
		return 1
	}
	return 0
}
