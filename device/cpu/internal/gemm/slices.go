package gemm

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/micro"
)

// Slices is a sum that several cores work on, each in its own copy. The copies are
// added in order, so the total does not depend on which core ran what.
type Slices[T Float] struct {
	Starts  []int // of the copies, which follow each other
	Len     int   // of them all
	kernels micro.Kernels[T]
	ones    []T
}

// Slices plans count copies of so many elements.
func (e Engine[T]) Slices(count, size int) Slices[T] {
	s := Slices[T]{kernels: e.Kernels, ones: slices.Repeat([]T{1}, e.Panel())}
	for range count {
		s.Starts, s.Len = append(s.Starts, s.Len), s.Len+Lines(size)
	}
	return s
}

// Total sets c to the sum of a part of each copy, after the epilogue. The first copy's
// part starts at first, and its rows are stride apart, in whole vectors. It may be c.
func (s *Slices[T]) Total(c Matrix[T], first []T, stride int, ep Epilogue[T]) {
	p := micro.Product[T]{Rows: c.Rows, AStride: stride, Runs: s.Starts, Depth: 1, B: s.ones, CStride: c.RowStride, Rectifier: ep.Rectifier}
	for j := 0; j < c.Cols; j += len(s.ones) {
		aim(&p, c, ep, j, len(s.ones))
		p.A = first[j:]
		s.kernels.MultiplyLanes(&p)
	}
}
