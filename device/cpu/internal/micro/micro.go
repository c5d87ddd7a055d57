// Package micro holds the innermost loops of matrix products, convolutions and
// pooling: assembly, and a plain Go twin of each that serves other processors and
// most of float64.
//
// The kernels run on one core, allocate nothing and check no bounds. Offsets and
// strides count elements.
package micro

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Float is an element type that the kernels take.
type Float interface{ float32 | float64 }

// TileRows is the number of rows that a product works on at once.
const TileRows = 6

// Kernels is the set of kernels for one element type and instruction set.
type Kernels[T Float] struct {
	// Float64 has assembly only for its plain product.
	level, productLevel isa.Level
	lanes, panel        int
}

func sizeOf[T Float]() int { return int(unsafe.Sizeof(T(0))) }

// New returns the kernels for a level that the machine supports.
func New[T Float](level isa.Level) Kernels[T] {
	vectorBytes, panelBytes := 16, 64
	switch level {
	case isa.AVX512:
		vectorBytes, panelBytes = 64, 256
	case isa.AVX2:
		vectorBytes = 32
	}
	// The twins work on four columns at once.
	k := Kernels[T]{level, level, max(vectorBytes/sizeOf[T](), 4), panelBytes / sizeOf[T]()}
	if sizeOf[T]() != 4 {
		k.level = isa.Generic
	}
	return k
}

// Lanes returns the number of elements in a vector, a power of two.
func (k Kernels[T]) Lanes() int { return k.lanes }

// Panel returns the most columns that a [Product] has, a power of two.
func (k Kernels[T]) Panel() int { return k.panel }

// Whole rounds a number of elements up to whole vectors.
func (k Kernels[T]) Whole(n int) int { return (n + k.lanes - 1) &^ (k.lanes - 1) }

// CacheLen returns the number of elements in the second-level cache that is usual
// for the instruction set. Asking the processor would make sums round differently
// from one machine to the next.
func (k Kernels[T]) CacheLen() int {
	if k.productLevel == isa.AVX512 {
		return 1 << 20 / sizeOf[T]()
	}
	return 512 << 10 / sizeOf[T]()
}

// Nanoseconds estimates one core's time for so many multiply-adds.
func (k Kernels[T]) Nanoseconds(multiplyAdds int) int {
	if k.productLevel == isa.Generic {
		return multiplyAdds / 2
	}
	return multiplyAdds / (5 * k.lanes)
}
