package micro

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Strip is a row of a depthwise convolution's outputs. For each output o and channel c:
//
//	sum = Σ over r < Rows and t < Taps, where x = o*Stride + t - Padding is in [0, Width), of
//	      Src[r*SrcRow + x*Step + c] * Filter[c/lanes*FilterStride + (r*Taps+t)*lanes + c%lanes]
//	Dst[o*Step+c] = Rectifier(sum + Bias[c] + Add[o*Step+c])
//
// All but Dst are read in whole vectors.
type Strip[T Float] struct {
	Count, Channels int
	Taps, Stride    int // for which [Slides] holds
	Rows            int // perhaps 0
	Padding, Width  int // Padding is below Taps

	Src, Dst     []T
	SrcRow, Step int
	Filter       []T
	FilterStride int

	Bias, Add []T // either may be nil
	Rectifier Rectifier[T]
}

type strip32 Strip[float32]

// Slides reports whether a [Strip] can have so many taps at a stride.
func Slides(taps, stride int) bool { return (taps == 3 || taps == 5 || taps == 7) && stride <= 2 }

// Slide computes s.
func (k Kernels[T]) Slide(s *Strip[T]) {
	if k.level == isa.Generic {
		s.slide(k.lanes)
		return
	}
	switch p := (*strip32)(unsafe.Pointer(s)); [2]int{s.Taps, s.Stride} {
	case [2]int{3, 1}:
		slide3by1(k.level, p)
	case [2]int{3, 2}:
		slide3by2(k.level, p)
	case [2]int{5, 1}:
		slide5by1(k.level, p)
	case [2]int{5, 2}:
		slide5by2(k.level, p)
	case [2]int{7, 1}:
		slide7by1(k.level, p)
	default:
		slide7by2(k.level, p)
	}
}

func (s *Strip[T]) slide(lanes int) {
	for o := range s.Count {
		start := o*s.Stride - s.Padding
		for c := range s.Channels {
			var sum T
			filter := s.Filter[c/lanes*s.FilterStride+c%lanes:]
			for r := range s.Rows {
				for t := max(-start, 0); t < min(s.Taps, s.Width-start); t++ {
					sum += s.Src[r*s.SrcRow+(start+t)*s.Step+c] * filter[(r*s.Taps+t)*lanes]
				}
			}
			s.Dst[o*s.Step+c] = finish(sum, s.Bias, c, s.Add, o*s.Step+c, &s.Rectifier)
		}
	}
}
