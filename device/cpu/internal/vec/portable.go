package vec

import (
	"math"
	"unsafe"

	"github.com/volute-ml/volute/internal/ir"
)

type (
	float   interface{ float32 | float64 }
	integer interface {
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
	}
	number interface{ float | integer }
)

// portable is the Go kernels of one element type.
type portable struct {
	maps               func(ir.Fn) Map
	castTo             func(ir.DType) Map
	foldRows, foldCols func(ir.Fn) Fold
}

func portableOf[T number](maps func(ir.Fn) Map) portable {
	return portable{maps, castFrom[T], foldRows[T], foldCols[T]}
}

var portables = [...]portable{
	ir.Bool:    portableOf[uint8](boolMap),
	ir.Int8:    portableOf[int8](intMap[int8]),
	ir.Int16:   portableOf[int16](intMap[int16]),
	ir.Int32:   portableOf[int32](intMap[int32]),
	ir.Int64:   portableOf[int64](intMap[int64]),
	ir.Uint8:   portableOf[uint8](intMap[uint8]),
	ir.Uint16:  portableOf[uint16](intMap[uint16]),
	ir.Uint32:  portableOf[uint32](intMap[uint32]),
	ir.Uint64:  portableOf[uint64](intMap[uint64]),
	ir.Float32: portableOf[float32](floatMap[float32]),
	ir.Float64: portableOf[float64](floatMap[float64]),
}

func portableMap(fn ir.Fn, d ir.DType) Map {
	if fn == ir.Uniform {
		return uniform
	}
	return portables[d].maps(fn)
}

// cursor reads an operand that is a row or a scalar.
type cursor[T any] struct {
	at   unsafe.Pointer
	step uintptr
}

func cursorOf[T any](at unsafe.Pointer, scalar Scalars) cursor[T] {
	if scalar != 0 {
		return cursor[T]{at, 0}
	}
	return cursor[T]{at, unsafe.Sizeof(*new(T))}
}

func (c cursor[T]) get(i int) T { return *(*T)(unsafe.Add(c.at, uintptr(i)*c.step)) }

func unary[T, R any](f func(T) R) Map {
	return func(dst, a, _, _ unsafe.Pointer, n int, s Scalars) {
		out, x := unsafe.Slice((*R)(dst), n), cursorOf[T](a, s&ScalarA)
		for i := range out {
			out[i] = f(x.get(i))
		}
	}
}

func binary[T, U, R any](f func(T, U) R) Map {
	return func(dst, a, b, _ unsafe.Pointer, n int, s Scalars) {
		out, x, y := unsafe.Slice((*R)(dst), n), cursorOf[T](a, s&ScalarA), cursorOf[U](b, s&ScalarB)
		for i := range out {
			out[i] = f(x.get(i), y.get(i))
		}
	}
}

func ternary[T any](f func(T, T, T) T) Map {
	return func(dst, a, b, c unsafe.Pointer, n int, s Scalars) {
		out := unsafe.Slice((*T)(dst), n)
		x, y, z := cursorOf[T](a, s&ScalarA), cursorOf[T](b, s&ScalarB), cursorOf[T](c, s&ScalarC)
		for i := range out {
			out[i] = f(x.get(i), y.get(i), z.get(i))
		}
	}
}

var uniform = binary(ir.UniformAt)

// numberMap returns the functions that floats and integers share. The commonest
// have loops of their own, which spares a call for each element.
func numberMap[T number](fn ir.Fn) Map {
	switch fn {
	case ir.Add, ir.Sub, ir.Mul, ir.Max, ir.Min:
		return func(dst, a, b, _ unsafe.Pointer, n int, s Scalars) {
			arithmetic(fn, unsafe.Slice((*T)(dst), n), cursorOf[T](a, s&ScalarA), cursorOf[T](b, s&ScalarB))
		}
	case ir.Equal, ir.Less, ir.LessEqual:
		return func(dst, a, b, _ unsafe.Pointer, n int, s Scalars) {
			compare(fn, unsafe.Slice((*bool)(dst), n), cursorOf[T](a, s&ScalarA), cursorOf[T](b, s&ScalarB))
		}
	case ir.Select:
		return choose[T]
	case MulAdd:
		return ternary(func(x, y, z T) T { return T(x*y) + z }) //nolint:unconvert // the conversion forbids fusing
	case Clamp:
		return ternary(func(x, low, high T) T { return min(max(x, low), high) })
	case WhereLess:
		return ternary(func(x, y, z T) T {
			if x < y {
				return z
			}
			return 0
		})
	case ir.Neg:
		return unary(func(x T) T { return -x })
	case ir.ReLU:
		return unary(func(x T) T { return max(x, 0) })
	case ir.Sign:
		return unary(sign[T])
	default:
		panic("vec: no kernel for " + fn.String())
	}
}

func arithmetic[T number](fn ir.Fn, out []T, x, y cursor[T]) {
	switch fn {
	case ir.Add:
		for i := range out {
			out[i] = x.get(i) + y.get(i)
		}
	case ir.Sub:
		for i := range out {
			out[i] = x.get(i) - y.get(i)
		}
	case ir.Mul:
		for i := range out {
			out[i] = x.get(i) * y.get(i)
		}
	case ir.Max:
		for i := range out {
			out[i] = max(x.get(i), y.get(i))
		}
	case ir.Min:
		for i := range out {
			out[i] = min(x.get(i), y.get(i))
		}
	}
}

func compare[T number](fn ir.Fn, out []bool, x, y cursor[T]) {
	switch fn {
	case ir.Equal:
		for i := range out {
			out[i] = x.get(i) == y.get(i)
		}
	case ir.Less:
		for i := range out {
			out[i] = x.get(i) < y.get(i)
		}
	case ir.LessEqual:
		for i := range out {
			out[i] = x.get(i) <= y.get(i)
		}
	}
}

func choose[T any](dst, a, b, c unsafe.Pointer, n int, s Scalars) {
	out, condition := unsafe.Slice((*T)(dst), n), cursorOf[uint8](a, s&ScalarA)
	values := [2]cursor[T]{cursorOf[T](c, s&ScalarC), cursorOf[T](b, s&ScalarB)}
	for i := range out {
		out[i] = values[condition.get(i)&1].get(i) // a branch would often be mispredicted
	}
}

func sign[T number](x T) T {
	var one T = 1
	switch {
	case x > 0:
		return one
	case x < 0:
		return -one
	default:
		return x
	}
}

var mathFunctions = map[ir.Fn]func(float64) float64{
	ir.Abs: math.Abs, ir.Floor: math.Floor, ir.Ceil: math.Ceil, ir.Round: math.RoundToEven, ir.Sqrt: math.Sqrt,
	ir.Exp: math.Exp, ir.Expm1: math.Expm1, ir.Log: math.Log, ir.Log1p: math.Log1p,
	ir.Sigmoid: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	ir.Tanh:    math.Tanh, ir.Erf: math.Erf,
	ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Tan: math.Tan, ir.Asin: math.Asin, ir.Acos: math.Acos, ir.Atan: math.Atan,
	ir.Sinh: math.Sinh, ir.Cosh: math.Cosh, ir.Asinh: math.Asinh, ir.Acosh: math.Acosh, ir.Atanh: math.Atanh,
}

func floatMap[T float](fn ir.Fn) Map {
	if f := mathFunctions[fn]; f != nil {
		return unary(func(x T) T { return T(f(float64(x))) })
	}
	switch fn {
	case ir.Div:
		return binary(func(x, y T) T { return x / y })
	case ir.Rem:
		return binary(func(x, y T) T { return T(math.Mod(float64(x), float64(y))) })
	case ir.Pow:
		if unsafe.Sizeof(T(0)) == word {
			return binary(pow32)
		}
		return binary(math.Pow)
	default:
		return numberMap[T](fn)
	}
}

// pow32 takes the short cuts that float64's spare precision allows.
func pow32(base, exponent float32) float32 {
	x, y := float64(base), float64(exponent)
	switch {
	case y == 3:
		return float32(x * x * x)
	case !(x > 0 && x != 1 && x <= math.MaxFloat32):
		return float32(math.Pow(x, y))
	case y == 0.5:
		return float32(math.Sqrt(x))
	default:
		return float32(math.Exp(y * math.Log(x)))
	}
}

func intMap[T integer](fn ir.Fn) Map {
	switch fn {
	case ir.Abs:
		return unary(func(x T) T { return x * sign(x) })
	case ir.Not:
		return unary(func(x T) T { return ^x })
	case ir.Div:
		return binary(unlessZero(func(x, y T) T { return x / y }))
	case ir.Rem:
		return binary(unlessZero(func(x, y T) T { return x % y }))
	case ir.Pow:
		return binary(power[T])
	case ir.And:
		return binary(func(x, y T) T { return x & y })
	case ir.Or:
		return binary(func(x, y T) T { return x | y })
	case ir.Xor:
		return binary(func(x, y T) T { return x ^ y })
	case ir.Shl:
		return binary(func(x, y T) T { return x << uint64(y) })
	case ir.Shr:
		return binary(func(x, y T) T { return x >> uint64(y) })
	default:
		return numberMap[T](fn)
	}
}

func boolMap(fn ir.Fn) Map {
	if fn == ir.Not {
		return unary(func(x bool) bool { return !x })
	}
	return intMap[uint8](fn)
}

func unlessZero[T integer](divide func(x, y T) T) func(x, y T) T {
	return func(x, y T) T {
		if y == 0 {
			return 0
		}
		return divide(x, y)
	}
}

func power[T integer](base, exponent T) T {
	if exponent < 0 {
		if base != 1 && base+1 != 0 {
			return 0
		}
		exponent &= 1
	}
	result := T(1)
	for ; exponent != 0; exponent >>= 1 {
		if exponent&1 != 0 {
			result *= base
		}
		base *= base
	}
	return result
}
