package micro

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Move is a row-major block of Src, and the place for its copy.
type Move[T any] struct {
	Rows, Cols           int // of the source; at least 1
	Dst, Src             []T
	DstStride, SrcStride int
}

type move32 Move[float32]

// Widen copies the block, and fills each row up to whole vectors with zeros.
func (k Kernels[T]) Widen(m *Move[T]) {
	if k.level != isa.Generic {
		widen(k.level, (*move32)(unsafe.Pointer(m)))
		return
	}
	for i := range m.Rows {
		row := m.Dst[i*m.DstStride:][:k.Whole(m.Cols)]
		clear(row[copy(row, m.Src[i*m.SrcStride:][:m.Cols]):])
	}
}

// Transpose copies the block's columns to rows.
func (k Kernels[T]) Transpose(m *Move[T]) {
	side := min(k.lanes, 8)
	if k.level == isa.Generic || m.Rows < side || m.Cols < side {
		for j := range m.Cols {
			row := m.Dst[j*m.DstStride:][:m.Rows]
			for i := range row {
				row[i] = m.Src[i*m.SrcStride+j]
			}
		}
		return
	}
	// The assembly moves whole squares, so the last ones overlap the others.
	rows, cols := squares(m.Rows, side), squares(m.Cols, side)
	for _, r := range rows {
		for _, c := range cols {
			if r.count > 0 && c.count > 0 {
				part := Move[T]{
					Rows: r.count, Cols: c.count, DstStride: m.DstStride, SrcStride: m.SrcStride,
					Dst: m.Dst[c.start*m.DstStride+r.start:], Src: m.Src[r.start*m.SrcStride+c.start:],
				}
				transpose(k.level, (*move32)(unsafe.Pointer(&part)))
			}
		}
	}
}

type span struct{ start, count int }

// squares covers n elements with up to two spans that are multiples of side.
func squares(n, side int) [2]span {
	whole := n &^ (side - 1)
	if whole == n {
		return [2]span{{0, n}}
	}
	return [2]span{{0, whole}, {n - side, side}}
}
