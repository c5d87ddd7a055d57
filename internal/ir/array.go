package ir

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/volute-ml/volute/internal/hostmem"
)

// Array is a dense, row-major tensor in host memory.
type Array struct {
	Type
	Data []byte
}

// Element is a Go type that an Array's bytes can be viewed as. 16-bit floats
// are viewed as uint16.
type Element interface {
	~bool | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// Allocate returns zeros of type t, aligned for any element type, or an error that
// wraps [hostmem.ErrOutOfMemory].
func Allocate(t Type) (Array, error) {
	data, err := hostmem.Make(t.Bytes())
	if err != nil {
		return Array{}, fmt.Errorf("%v: %w", t, err)
	}
	return Array{t, data}, nil
}

// NewArray is [Allocate] for arrays that are small, or made under [Try], to which
// it reports a lack of memory.
func NewArray(t Type) Array {
	a, err := Allocate(t)
	if err != nil {
		panic(err)
	}
	return a
}

// ArrayOf returns values, converted to t's element type.
func ArrayOf(t Type, values ...float64) Array {
	a := NewArray(t)
	for i, v := range values {
		a.SetFloat(i, v)
	}
	return a
}

// As views bytes as elements, without copying.
func As[T Element](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

// AsBytes views elements as bytes, without copying.
func AsBytes[T Element](s []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

// Float returns element i as a float64.
func (a Array) Float(i int) float64 {
	switch a.DType {
	case Float16:
		return float64(float16.Frombits(As[uint16](a.Data)[i]).Float32())
	case BFloat16:
		return float64(math.Float32frombits(uint32(As[uint16](a.Data)[i]) << 16))
	case Float32:
		return float64(As[float32](a.Data)[i])
	case Float64:
		return As[float64](a.Data)[i]
	case Uint64:
		return float64(As[uint64](a.Data)[i])
	default:
		return float64(a.Int(i))
	}
}

// Int returns element i as an int64. Floats are truncated; a uint64 keeps its
// bits.
func (a Array) Int(i int) int64 {
	switch a.DType {
	case Bool, Uint8:
		return int64(a.Data[i])
	case Int8:
		return int64(int8(a.Data[i]))
	case Int16:
		return int64(As[int16](a.Data)[i])
	case Uint16:
		return int64(As[uint16](a.Data)[i])
	case Int32:
		return int64(As[int32](a.Data)[i])
	case Uint32:
		return int64(As[uint32](a.Data)[i])
	case Int64, Uint64:
		return As[int64](a.Data)[i]
	default:
		return int64(a.Float(i))
	}
}

// SetFloat stores v at i, rounded or truncated to the element type.
func (a Array) SetFloat(i int, v float64) {
	switch a.DType {
	case Float16:
		As[uint16](a.Data)[i] = float16.Fromfloat32(float32(v)).Bits()
	case BFloat16:
		As[uint16](a.Data)[i] = BFloat16Bits(float32(v))
	case Float32:
		As[float32](a.Data)[i] = float32(v)
	case Float64:
		As[float64](a.Data)[i] = v
	case Uint64:
		As[uint64](a.Data)[i] = uint64(v)
	case Bool:
		As[bool](a.Data)[i] = v != 0
	default:
		a.SetInt(i, int64(v))
	}
}

// SetInt stores v at i, wrapped or rounded to the element type.
func (a Array) SetInt(i int, v int64) {
	switch a.DType {
	case Int8, Uint8:
		a.Data[i] = byte(v)
	case Int16, Uint16:
		As[int16](a.Data)[i] = int16(v)
	case Int32, Uint32:
		As[int32](a.Data)[i] = int32(v)
	case Int64, Uint64:
		As[int64](a.Data)[i] = v
	default:
		a.SetFloat(i, float64(v))
	}
}

// Floats returns a copy of the elements as float64.
func (a Array) Floats() []float64 {
	out := make([]float64, a.Shape.Size())
	a.ReadFloats(out, 0)
	return out
}

// ReadFloats fills dst with the elements from first on, several times as fast as [Array.Float] would.
func (a Array) ReadFloats(dst []float64, first int) {
	switch end := first + len(dst); a.DType {
	case Float16:
		for i, bits := range As[uint16](a.Data)[first:end] {
			dst[i] = float64(float16.Frombits(bits).Float32())
		}
	case BFloat16:
		for i, bits := range As[uint16](a.Data)[first:end] {
			dst[i] = float64(math.Float32frombits(uint32(bits) << 16))
		}
	case Float32:
		for i, v := range As[float32](a.Data)[first:end] {
			dst[i] = float64(v)
		}
	default:
		for i := range dst {
			dst[i] = a.Float(first + i)
		}
	}
}

// BFloat16Bits rounds v to the nearest bfloat16, ties to even.
func BFloat16Bits(v float32) uint16 {
	bits := math.Float32bits(v)
	if math.IsNaN(float64(v)) {
		return uint16(bits>>16) | 0x40 // rounding could carry a NaN into infinity
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
