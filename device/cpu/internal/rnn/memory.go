package rnn

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const cacheLine = 64

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }

// arena hands out parts of a workspace. Without data it only counts.
type arena struct {
	data       []byte
	used, peak int
}

func take[T ir.Element](a *arena, n int) []T {
	start, size := a.used, n*sizeOf[T]()
	a.used += intmath.RoundUp(size, cacheLine)
	a.peak = max(a.peak, a.used)
	if a.data == nil {
		return nil
	}
	return ir.As[T](a.data[start : start+size])
}

// rows is a row-major matrix whose extents its user knows.
type rows[T ir.Element] struct {
	data   []T
	stride int
}

// aliasing is the least distance in bytes at which rows compete for a few sets of the cache.
const aliasing = 1024

// pitch starts long rows on cache lines, and keeps them from being a large power of two apart.
func pitch(bytes int) int {
	if bytes > cacheLine {
		bytes = intmath.RoundUp(bytes, cacheLine)
	}
	if bytes > 0 && bytes%aliasing == 0 {
		bytes += cacheLine
	}
	return bytes
}

func newRows[T ir.Element](a *arena, n, cols int) rows[T] {
	stride := pitch(cols*sizeOf[T]()) / sizeOf[T]()
	return rows[T]{take[T](a, n*stride), stride}
}

// newAddresses returns a table that shares no cache line with the next.
func newAddresses(n int) []unsafe.Pointer { return make([]unsafe.Pointer, n, n+2*cacheLine/8) }

func rowsOf[T ir.Element](tensors [][]byte, i, first, cols int) rows[T] {
	if i >= len(tensors) || tensors[i] == nil {
		return rows[T]{}
	}
	return rows[T]{ir.As[T](tensors[i])[first*cols:], cols}
}

// matrixOf views a tensor as a matrix, or as one row if it has one axis.
func matrixOf[T gemm.Float](tensors [][]byte, i int, shape ir.Shape) gemm.Matrix[T] {
	cols := shape[len(shape)-1]
	return gemm.RowMajor(rowsOf[T](tensors, i, 0, cols).data, shape[:len(shape)-1].Size(), cols, cols)
}

func (m rows[T]) present() bool { return m.data != nil }

// at returns the part of m from a row and a column on.
func (m rows[T]) at(row, col int) rows[T] { return rows[T]{m.data[row*m.stride+col:], m.stride} }

// row returns the columns [lo, hi) of a row.
func (m rows[T]) row(row, lo, hi int) []T { return m.data[row*m.stride+lo : row*m.stride+hi] }

// from is at, for the vector kernels.
func (m rows[T]) from(row, col int) vec.Rows {
	return vec.Rows{At: unsafe.Pointer(&m.data[row*m.stride+col]), Stride: m.stride * sizeOf[T]()}
}

func matrix[T gemm.Float](m rows[T], n, cols int) gemm.Matrix[T] {
	return gemm.RowMajor(m.data, n, cols, m.stride)
}

// span is the range [lo, hi).
type span struct{ lo, hi int }

func (s span) len() int { return s.hi - s.lo }

// upTo returns the part of s below a limit. Its length may be negative.
func (s span) upTo(limit int) span { return span{s.lo, min(s.hi, limit)} }

func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// copyOrClear fills dst from a row of src, or with zeros if src is absent.
func copyOrClear[T ir.Element](dst []T, src rows[T], row int) {
	if src.present() {
		copy(dst, src.row(row, 0, len(dst)))
	} else {
		clear(dst)
	}
}

// accumulate adds src to dst.
func (s *stack[T]) accumulate(dst, src []T) {
	s.add(vec.At(dst), vec.At(dst), vec.At(src), nil, len(dst), 0)
}
