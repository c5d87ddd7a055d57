package vec

import (
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/volute-ml/volute/internal/ir"
)

func portableCast(to, from ir.DType) Map {
	switch {
	case from == ir.Float16:
		return unary(float16.Float16.Float32)
	case from == ir.BFloat16:
		return unary(func(x uint16) float32 { return math.Float32frombits(uint32(x) << 16) })
	case to == ir.Float16:
		return unary(float16.Fromfloat32)
	case to == ir.BFloat16:
		return unary(ir.BFloat16Bits)
	default:
		return portables[from].castTo(to)
	}
}

func castFrom[T number](to ir.DType) Map {
	return [...]Map{
		ir.Bool: unary(func(x T) bool { return x != 0 }),
		ir.Int8: convert[T, int8], ir.Int16: convert[T, int16], ir.Int32: convert[T, int32], ir.Int64: convert[T, int64],
		ir.Uint8: convert[T, uint8], ir.Uint16: convert[T, uint16], ir.Uint32: convert[T, uint32], ir.Uint64: convert[T, uint64],
		ir.Float32: convert[T, float32], ir.Float64: convert[T, float64],
	}[to]
}

func convert[T, R number](dst, a, _, _ unsafe.Pointer, n int, s Scalars) {
	out, x := unsafe.Slice((*R)(dst), n), cursorOf[T](a, s&ScalarA)
	for i := range out {
		out[i] = R(x.get(i))
	}
}
