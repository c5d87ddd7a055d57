package conv

import "github.com/volute-ml/volute/device/cpu/internal/gemm"

// stage presents the input of a block so that output o finds tap t at
// o·outStep + t·tapStep, with no test for padding. It copies the input unless the
// input is already like that.
type stage[T Float] struct {
	grid             grid
	channels, pixel  int // pixel is the stride of the copy's pixels
	inPlace          bool
	inStride, stride point
	outStep, tapStep point
	// gathered marks the axes on which the windows' taps are copied one by one,
	// because stride or dilation would leave most of a plain copy unread.
	gathered [axes]bool
	size     int // of the copy
}

// newStage plans for blocks of a shape, whose pixels have so many channels. A copy
// has room for pixel of them, and is made even without padding if always is set.
// Kernels may read a copy's channels in whole vectors.
func newStage[T Float](g grid, shape point, channels, pixel int, always bool) stage[T] {
	s := stage[T]{grid: g, channels: channels, pixel: pixel, inStride: g.input().strides(channels), inPlace: !always}
	for _, a := range g {
		s.inPlace = s.inPlace && !a.padded()
	}
	s.stride = s.inStride
	if !s.inPlace {
		var extents point
		for i, a := range g {
			s.gathered[i] = shape[i]*a.kernel < a.span(shape[i])
			extents[i] = s.extent(i, shape[i])
		}
		s.stride, s.size = extents.strides(pixel), gemm.Lines(extents.size()*pixel)+gemm.Line
	}
	for i, a := range g {
		s.outStep[i], s.tapStep[i] = a.stride*s.stride[i], a.dilation*s.stride[i]
		if s.gathered[i] {
			s.outStep[i], s.tapStep[i] = a.kernel*s.stride[i], s.stride[i]
		}
	}
	return s
}

// footprint returns the number of input pixels that a block reads.
func (g grid) footprint(shape point) int {
	n := 1
	for i, a := range g {
		n *= min(shape[i]*a.kernel, a.span(shape[i]))
	}
	return n
}

// extent returns the length of the copy on an axis.
func (s *stage[T]) extent(axis, outputs int) int {
	if s.gathered[axis] {
		return outputs * s.grid[axis].kernel
	}
	return s.grid[axis].span(outputs)
}

// view returns a block's input, which is in scratch if it had to be copied.
func (s *stage[T]) view(src []T, origin, shape point, scratch []T) []T {
	for i, a := range &s.grid {
		origin[i] = origin[i]*a.stride - a.before
	}
	if s.inPlace {
		return src[origin.dot(s.inStride):]
	}
	s.fill(scratch, src, 0, &origin, &shape)
	return scratch
}

// fill copies the axes from i on, starting at the input's coordinates start.
func (s *stage[T]) fill(dst, src []T, i int, start, shape *point) {
	a, extent := &s.grid[i], s.extent(i, shape[i])
	if i == last && !s.gathered[i] && s.pixel == s.channels {
		lo, hi := min(max(-start[i], 0), extent), min(a.in-start[i], extent)
		hi = max(lo, hi)
		clear(dst[:lo*s.pixel])
		if lo < hi {
			copy(dst[lo*s.pixel:hi*s.pixel], src[(start[i]+lo)*s.pixel:])
		}
		clear(dst[hi*s.pixel : extent*s.pixel])
		return
	}
	for j := range extent {
		from, to := start[i]+j, dst[j*s.stride[i]:][:s.stride[i]]
		if s.gathered[i] {
			from = start[i] + j/a.kernel*a.stride + j%a.kernel*a.dilation
		}
		switch {
		case from < 0 || from >= a.in:
			clear(to)
		case i == last:
			copy(to[:min(s.pixel, s.channels)], src[from*s.channels:])
		default:
			s.fill(to, src[from*s.inStride[i]:], i+1, start, shape)
		}
	}
}
