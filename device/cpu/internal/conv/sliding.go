package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/intmath"
)

// sliding is a depthwise convolution with a small filter, a row at a time. It reads the
// input where it lies and skips the padding, since there is too little arithmetic to
// repay a copy.
type sliding[T Float] struct {
	Machine[T]
	pass
	channels int
	reversed bool // whether the taps are
}

// slides reports whether the convolution can be a [sliding] one.
func (d direction) slides() bool {
	if !d.Depthwise() || len(d.passes) != 1 || d.gaps {
		return false
	}
	p := d.passes[0]
	a := p.grid[last]
	return len(p.taps) == d.Taps() && p.grid[1] == single && micro.Slides(a.kernel, a.stride) &&
		(a.stride == 1 || a.dilation == 1) && a.before <= (a.kernel-1)*a.dilation
}

func newSliding[T Float](m Machine[T], d direction) Filtering[T] {
	return &sliding[T]{m, d.passes[0], d.to, d.transposed}
}

type slidingLayout struct {
	channels, taps int
	reversed       bool
}

func (s *sliding[T]) Layout() any     { return slidingLayout{s.channels, len(s.taps), s.reversed} }
func (s *sliding[T]) FilterLen() int  { return len(s.taps) * s.Whole(s.channels) }
func (s *sliding[T]) ScratchLen() int { return 0 }

func (s *sliding[T]) Prepare(prepared, filter []T) func() {
	lanes, taps := s.Lanes(), len(s.taps)
	return func() {
		clear(prepared[s.FilterLen()-taps*lanes:][:taps*lanes])
		for c := range s.channels {
			dst, src := prepared[c/lanes*taps*lanes+c%lanes:], filter[c*taps:]
			for i, tap := range s.taps {
				dst[i*lanes] = src[tap]
			}
		}
	}
}

func (s *sliding[T]) Bind(dst, src, prepared []T, ep gemm.Epilogue[T], _ []T) func() {
	pixels, width := s.grid.output().size(), s.grid[last].out
	threads := s.threadsFor(pixels * (len(s.taps) + copyCost) * s.Whole(s.channels))
	body := func(_, part int) {
		for lo, hi := workers.Split(pixels, threads, part); lo < hi; {
			count := min(width-lo%width, hi-lo)
			s.row(dst[lo*s.channels:], src, prepared, ep.From(0, lo*s.channels), lo/width, lo%width, count)
			lo += count
		}
	}
	return func() { s.Pool.For(threads, threads, body) }
}

// row computes count outputs of a row, from the first on. Under dilation, each of the
// interleaved sets of outputs is a strip of its own.
func (s *sliding[T]) row(dst, src, prepared []T, ep gemm.Epilogue[T], row, first, count int) {
	high, wide := &s.grid[last-1], &s.grid[last]
	image, y := row/high.out, row%high.out
	top, bottom := high.inside(y)
	strip := micro.Strip[T]{
		Channels: s.channels, Taps: wide.kernel, Stride: wide.stride,
		SrcRow: high.dilation * wide.in * s.channels, Step: wide.dilation * s.channels,
		Filter: prepared[min(top, high.kernel-1)*wide.kernel*s.Lanes():], FilterStride: len(s.taps) * s.Lanes(),
		Bias: ep.Bias, Rectifier: ep.Rectifier,
	}
	for set := range min(wide.dilation, count) {
		strip.Count, strip.Rows = intmath.CeilDiv(count-set, wide.dilation), 0
		strip.Padding, _ = wide.inside(first + set)
		if x := wide.at(first+set, strip.Padding); x < wide.in && top < bottom {
			strip.Rows, strip.Width = bottom-top, intmath.CeilDiv(wide.in-x, wide.dilation)
			strip.Src = src[((image*high.in+high.at(y, top))*wide.in+x)*s.channels:]
		}
		strip.Dst, strip.Add = dst[set*s.channels:], ep.From(0, set*s.channels).Add
		s.Slide(&strip)
	}
}
