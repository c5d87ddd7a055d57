package micro

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Shuffle rearranges the columns of rows, and may repeat them.
type Shuffle struct {
	columns []int    // of the source, for each column of the copy
	starts  []int    // the vector of the source that each vector of the copy draws on
	lanes   []uint32 // the columns within those vectors, as the instruction wants them
}

// shuffle32 is a [Move] and a [Shuffle], for the assembly.
type shuffle32 struct {
	Rows, Cols           int
	Dst, Src             *float32
	DstStride, SrcStride int
	starts               []int
	lanes                *uint32
}

// NewShuffle returns the shuffle that takes the given columns, in whole vectors, from
// rows of cols. It returns nil if those of a vector lie more than a vector apart.
func (k Kernels[T]) NewShuffle(columns []int, cols int) *Shuffle {
	s := &Shuffle{columns: columns}
	for vector := range slices.Chunk(columns, k.lanes) {
		start := min(slices.Min(vector), max(cols-k.lanes, 0))
		if slices.Max(vector) >= start+k.lanes {
			return nil
		}
		s.starts = append(s.starts, start)
		for _, column := range vector {
			s.lanes = append(s.lanes, k.laneNumber(column-start))
		}
	}
	return s
}

// laneNumber returns a lane as the instruction that permutes wants it.
func (k Kernels[T]) laneNumber(lane int) uint32 {
	if k.level == isa.NEON {
		return 0x03020100 + 0x04040404*uint32(lane) // it moves bytes
	}
	return uint32(lane)
}

// Shuffle copies the block, with each row rearranged.
func (k Kernels[T]) Shuffle(m *Move[T], s *Shuffle) {
	if k.level != isa.Generic {
		m := (*move32)(unsafe.Pointer(m))
		shuffle(k.level, &shuffle32{m.Rows, m.Cols, &m.Dst[0], &m.Src[0], m.DstStride, m.SrcStride, s.starts, &s.lanes[0]})
		return
	}
	for i := range m.Rows {
		dst, src := m.Dst[i*m.DstStride:], m.Src[i*m.SrcStride:]
		for j, column := range s.columns {
			dst[j] = src[column]
		}
	}
}
