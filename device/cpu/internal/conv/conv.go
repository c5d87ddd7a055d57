// Package conv computes channels-last convolutions, their gradients, and pooling.
//
// Every algorithm cuts the output into blocks. A core copies the input of its
// block, with the padding, into scratch that fits its cache, and the micro-kernels
// gather from that copy. No buffer grows with the size of the filter times that of
// the image.
package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/ir"
)

// Float is an element type that can be convolved.
type Float = gemm.Float

// Shape is a convolution with the extents of its tensors.
type Shape struct {
	ir.Convolution
	Batch, In, Out int // In and Out count the channels of all groups
}

// MultiplyAdds returns the direct algorithm's work.
func (s Shape) MultiplyAdds() int {
	out := s.Output()
	return s.Batch * ir.Shape(out[:s.Rank]).Size() * s.Taps() * s.In / s.Groups * s.Out
}

// Depthwise reports whether each output channel reads only its own input channel.
func (s Shape) Depthwise() bool { return s.Groups > 1 && s.Groups == s.In && s.Groups == s.Out }

// Pointwise reports whether the convolution is a plain product of matrices.
func (s Shape) Pointwise() bool {
	for i := range s.Rank {
		if s.Kernel[i] != 1 || s.Stride[i] != 1 || s.Before[i] != 0 || s.After[i] != 0 {
			return false
		}
	}
	return s.Groups == 1
}

// Machine is what the algorithms run on.
type Machine[T Float] struct {
	gemm.Engine[T]
	Pool *workers.Pool
}

// The times that the plans reckon with.
const (
	copyCost      = 8  // multiply-adds, to copy an element
	transformCost = 10 // multiply-adds, for an element of a spectrum
	fetchRows     = 4  // rows of a product, to fetch its panel
)

// blockInput bounds the elements that a block reads, to keep them in the second-level
// cache beside a segment of the filter.
func (m Machine[T]) blockInput() int { return m.CacheLen() / 4 }

// threadsFor returns how many cores pay for so many multiply-adds.
func (m Machine[T]) threadsFor(multiplyAdds int) int {
	return m.Pool.Workers(m.Nanoseconds(multiplyAdds))
}

// Filtering is a way to apply a filter, forward or transposed. It is immutable.
type Filtering[T Float] interface {
	// Layout returns a comparable value that determines the prepared filter.
	Layout() any
	// FilterLen returns the number of elements in the prepared filter.
	FilterLen() int
	// Prepare returns the function that rewrites filter into prepared.
	Prepare(prepared, filter []T) func()
	// ScratchLen returns the number of elements of scratch that a run needs.
	ScratchLen() int
	// Bind returns the function that computes dst.
	Bind(dst, src, prepared []T, ep gemm.Epilogue[T], scratch []T) func()
}

// FilterGrad is a way to compute the filter's gradient. It is immutable.
type FilterGrad[T Float] interface {
	// ScratchLen returns the number of elements of scratch that a run needs.
	ScratchLen() int
	// Bind returns the function that computes dw.
	Bind(dw, x, dy, scratch []T) func()
}

// oddLines rounds up to an odd number of lines: rows at such a stride spread
// over all of a cache's sets.
func oddLines(n int) int { return gemm.Lines(n) | gemm.Line }
