package micro

import (
	"math"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Windows is a row of pooling windows that have the same taps inside the image. For
// each window i and channel c, tap d of run r is
//
//	Image[i*ImageStride + Runs[r] + d*Step + c]
//
// and its number is Taps[r]+d. The window's result is Pooled[i*PooledStride + c].
type Windows[T Float] struct {
	Count, Channels int
	Max             bool // rather than the sum

	Image       []T
	ImageStride int
	Runs        []int // not empty
	Taps        []int32
	Depth, Step int
	Ahead       int // how far past each tap to prefetch

	Pooled       []T
	PooledStride int
	// Argmax, or for more than 256 taps WideArgmax, is laid out as Pooled. Both are
	// nil if the taps are not wanted.
	Argmax     []uint8
	WideArgmax []int32
}

type windows32 Windows[float32]

// Pool folds each window. The maximum is the first NaN, or else the first largest
// element.
func (k Kernels[T]) Pool(w *Windows[T]) {
	row := *w
	if w.ImageStride == w.Channels && w.PooledStride == w.Channels {
		row.Count, row.Channels = 1, w.Count*w.Channels // which fills the vectors, however few the channels
	}
	k.pool(&row, false)
}

// Unpool adds each element of Pooled to the taps that it came from.
func (k Kernels[T]) Unpool(w *Windows[T]) { k.pool(w, true) }

// pool gives whole vectors to the assembly, and the other channels to its twin.
func (k Kernels[T]) pool(w *Windows[T], backward bool) {
	whole := w.Channels &^ (k.lanes - 1)
	if k.level == isa.Generic || w.WideArgmax != nil {
		w.eachChannel(backward)
		return
	}
	part := *w
	if part.Channels = whole; whole > 0 {
		switch p := (*windows32)(unsafe.Pointer(&part)); {
		case backward && w.Max:
			unpoolMax(k.level, p)
		case backward:
			unpoolSum(k.level, p)
		case w.Max:
			poolMax(k.level, p)
		default:
			poolSum(k.level, p)
		}
	}
	if whole == w.Channels {
		return
	}
	switch {
	case whole > 0 && !backward:
		whole = w.Channels - k.lanes // pooling some channels again does no harm
	case k.level == isa.AVX512:
		k = New[T](isa.AVX2)
	case !backward && w.Count*w.PooledStride > 2*k.lanes:
		k.poolOverlapping(w)
		return
	default:
		k = New[T](isa.Generic)
	}
	part.Channels, part.Image, part.Pooled = w.Channels-whole, w.Image[whole:], w.Pooled[whole:]
	if w.Argmax != nil {
		part.Argmax = w.Argmax[whole:]
	}
	k.pool(&part, backward)
}

// poolOverlapping pools fewer channels than a vector has. Each window stores a whole
// vector, and the next ones overwrite the excess. The last few are left to the twin.
func (k Kernels[T]) poolOverlapping(w *Windows[T]) {
	head, rest := *w, *w
	rest.Count = (k.lanes - 1) / w.PooledStride
	head.Count, head.Channels = w.Count-rest.Count, k.lanes
	k.pool(&head, false)
	rest.Image, rest.Pooled = w.Image[head.Count*w.ImageStride:], w.Pooled[head.Count*w.PooledStride:]
	if w.Argmax != nil {
		rest.Argmax = w.Argmax[head.Count*w.PooledStride:]
	}
	rest.eachChannel(false)
}

func (w *Windows[T]) eachChannel(backward bool) {
	for i := range w.Count {
		for c := range w.Channels {
			if backward {
				w.spread(i*w.ImageStride+c, i*w.PooledStride+c)
			} else {
				w.fold(i*w.ImageStride+c, i*w.PooledStride+c)
			}
		}
	}
}

func (w *Windows[T]) fold(from, to int) {
	var sum T
	best, winner := T(math.Inf(-1)), w.Taps[0]
	for r, run := range w.Runs {
		for d := range w.Depth {
			x := w.Image[from+run+d*w.Step]
			if !w.Max {
				sum += x
			} else if x > best || isNaN(x) && !isNaN(best) {
				best, winner = x, w.Taps[r]+int32(d)
			}
		}
	}
	if !w.Max {
		best = sum
	}
	w.Pooled[to] = best
	if w.Argmax != nil {
		w.Argmax[to] = uint8(winner)
	} else if w.WideArgmax != nil {
		w.WideArgmax[to] = winner
	}
}

func isNaN[T Float](x T) bool { return math.IsNaN(float64(x)) }

func (w *Windows[T]) spread(to, from int) {
	var winner int32
	if w.Argmax != nil {
		winner = int32(w.Argmax[from])
	} else if w.WideArgmax != nil {
		winner = w.WideArgmax[from]
	}
	for r, run := range w.Runs {
		for d := range w.Depth {
			if !w.Max || winner == w.Taps[r]+int32(d) {
				w.Image[to+run+d*w.Step] += w.Pooled[from]
			}
		}
	}
}
