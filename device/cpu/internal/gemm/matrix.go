// Package gemm multiplies matrices: it packs and blocks them for the caches,
// divides them among cores, and leaves the arithmetic to package micro.
//
// Nothing here allocates or starts a goroutine. Extents are at least 1.
package gemm

import (
	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/intmath"
)

// Float is an element type that can be multiplied.
type Float = micro.Float

// Matrix is a view of memory. One of its strides is 1; in a result, ColStride.
type Matrix[T Float] struct {
	Data                 []T
	Rows, Cols           int
	RowStride, ColStride int
}

// RowMajor views data as a matrix whose rows start stride apart.
func RowMajor[T Float](data []T, rows, cols, stride int) Matrix[T] {
	return Matrix[T]{data, rows, cols, stride, 1}
}

// T returns the transposed view.
func (m Matrix[T]) T() Matrix[T] { return Matrix[T]{m.Data, m.Cols, m.Rows, m.ColStride, m.RowStride} }

// Slice returns the view of rows [r0, r1) and columns [c0, c1).
func (m Matrix[T]) Slice(r0, r1, c0, c1 int) Matrix[T] {
	return Matrix[T]{m.Data[r0*m.RowStride+c0*m.ColStride:], r1 - r0, c1 - c0, m.RowStride, m.ColStride}
}

// Epilogue makes the result Rectifier(product + Bias + Add). Its zero value leaves
// the product alone.
type Epilogue[T Float] struct {
	Bias      []T // one for each column, or nil
	Add       []T // laid out as the result, or nil; the result's own Data accumulates
	Rectifier micro.Rectifier[T]
}

// From returns the epilogue of the part of a result that starts at a column and
// at an offset in its data.
func (ep Epilogue[T]) From(column, offset int) Epilogue[T] {
	if ep.Bias != nil {
		ep.Bias = ep.Bias[column:]
	}
	if ep.Add != nil {
		ep.Add = ep.Add[offset:]
	}
	return ep
}

// Stage returns the epilogue for one of several products that sum into result.
func (ep Epilogue[T]) Stage(result []T, first, last bool) Epilogue[T] {
	if !first {
		ep.Bias, ep.Add = nil, result
	}
	if !last {
		ep.Rectifier = micro.Rectifier[T]{}
	}
	return ep
}

// Engine multiplies with one instruction set.
type Engine[T Float] struct {
	micro.Kernels[T]
	pairs bool // whether it packs in bfloat16
}

// New returns the engine for a level that the machine supports.
func New[T Float](level isa.Level) Engine[T] { return Engine[T]{Kernels: micro.New[T](level)} }

// InBFloats returns the engine that rounds to bfloat16 whatever it packs, and whatever it
// multiplies that by. Sums stay float32. It needs [micro.Kernels.MultipliesPairs].
func (e Engine[T]) InBFloats() Engine[T] {
	e.pairs = true
	return e
}

// Line is the number of float32s in a cache line.
const Line = 16

// Lines rounds a number of elements up to whole cache lines.
func Lines(n int) int { return (n + Line - 1) &^ (Line - 1) }

// EvenStep returns the step, a multiple of unit, that covers n as evenly as it
// can in the fewest steps of about limit at most.
func EvenStep(n, limit, unit int) int {
	if n <= limit {
		return n
	}
	return intmath.RoundUp(intmath.CeilDiv(n, intmath.CeilDiv(n, limit)), unit)
}
