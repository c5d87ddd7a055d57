package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
)

type element interface{ Float | byte }

// stage presents the input of a block so that output o finds tap t at
// o·outStep + t·tapStep, with no test for padding. It copies the input unless the
// input is already like that.
type stage[T element] struct {
	// move copies pixels that are not as they lie. It takes its argument by value so that
	// this stays on the stack.
	move             func(micro.Move[T], *micro.Shuffle)
	grid             grid
	channels, pixel  int            // pixel is the stride of the copy's pixels
	shuffle          *micro.Shuffle // of each pixel, or nil; it needs a copy
	inPlace          bool
	inStride, stride point
	outStep, tapStep point
	// gathered marks the axes on which the windows' taps are copied one by one,
	// because stride or dilation would leave most of a plain copy unread.
	gathered [axes]bool
	size     int // of the copy
}

// newStage plans for blocks of a shape, whose pixels have so many channels. A copy
// has room for pixel of them, in whole vectors unless that is just all of them. It
// is made even without padding if always is set.
func newStage[T Float](k micro.Kernels[T], g grid, shape point, channels, pixel int, always bool) stage[T] {
	s := planStage[T](g, shape, channels, pixel, always)
	s.move = func(m micro.Move[T], shuffle *micro.Shuffle) {
		if shuffle != nil {
			k.Shuffle(&m, shuffle)
		} else {
			k.Widen(&m)
		}
	}
	return s
}

// planStage is [newStage] for a copy that leaves its pixels as they are.
func planStage[T element](g grid, shape point, channels, pixel int, always bool) stage[T] {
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
		s.stride, s.size = extents.strides(pixel), gemm.Lines(extents.size()*pixel)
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
	return s.viewChannels(src, 0, s.channels, origin, shape, scratch)
}

// viewChannels is view for the channels [lo, hi).
func (s *stage[T]) viewChannels(src []T, lo, hi int, origin, shape point, scratch []T) []T {
	return s.viewRegion(src[lo:], region[T]{shape: shape, channels: hi - lo}, origin, scratch)
}

// viewPadded is view with something other than 0 in the padding.
func (s *stage[T]) viewPadded(src []T, padding T, origin, shape point, scratch []T) []T {
	return s.viewRegion(src, region[T]{shape: shape, channels: s.channels, padding: padding}, origin, scratch)
}

func (s *stage[T]) viewRegion(src []T, r region[T], origin point, scratch []T) []T {
	for i := range s.grid {
		r.start[i] = s.grid[i].at(origin[i], 0)
	}
	if s.inPlace {
		return src[r.start.dot(s.inStride):]
	}
	s.fill(scratch, src, 0, &r)
	return scratch
}

// region is what a block of a shape reads.
type region[T element] struct {
	start, shape point
	channels     int
	padding      T
}

func (r *region[T]) pad(dst []T) {
	if r.padding == 0 || len(dst) == 0 {
		clear(dst)
		return
	}
	dst[0] = r.padding
	for done := 1; done < len(dst); done *= 2 {
		copy(dst[done:], dst[:done])
	}
}

// fill copies a region's axes from i on.
func (s *stage[T]) fill(dst, src []T, i int, r *region[T]) {
	a, extent := &s.grid[i], s.extent(i, r.shape[i])
	if i == last && !s.gathered[i] {
		s.fillRow(dst[:extent*s.pixel], src, extent, r)
		return
	}
	for j := range extent {
		from, to := r.start[i]+j, dst[j*s.stride[i]:][:s.stride[i]]
		if s.gathered[i] {
			from = r.start[i] + j/a.kernel*a.stride + j%a.kernel*a.dilation
		}
		switch {
		case from < 0 || from >= a.in:
			r.pad(to)
		case i == last && s.shuffle != nil:
			s.copyPixels(to, src[from*s.channels:], 1, r)
		case i == last:
			clear(to[copy(to[:r.channels], src[from*s.channels:]):])
		default:
			s.fill(to, src[from*s.inStride[i]:], i+1, r)
		}
	}
}

func (s *stage[T]) fillRow(dst, src []T, pixels int, r *region[T]) {
	start := r.start[last]
	lo, hi := max(-start, 0), min(s.grid[last].in-start, pixels)
	if lo >= hi {
		r.pad(dst)
		return
	}
	r.pad(dst[:lo*s.pixel])
	r.pad(dst[hi*s.pixel:])
	s.copyPixels(dst[lo*s.pixel:hi*s.pixel], src[(start+lo)*s.channels:], hi-lo, r)
}

func (s *stage[T]) copyPixels(dst, src []T, pixels int, r *region[T]) {
	if s.shuffle == nil && s.pixel == s.channels {
		copy(dst, src)
		return
	}
	s.move(micro.Move[T]{Rows: pixels, Cols: r.channels, Dst: dst, DstStride: s.pixel, Src: src, SrcStride: s.channels}, s.shuffle)
}
