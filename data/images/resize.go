package images

import (
	"encoding/binary"
	"math"
	"slices"
)

// span is a stretch of an axis, in pixels, and how many pixels it becomes.
type span struct {
	start, length float64
	pixels        int
}

// mirrored returns the span as seen from the other end of an axis.
func (s span) mirrored(extent int) span {
	s.start = float64(extent) - s.start - s.length
	return s
}

// whole is a weight of 1. Integers are exact on every machine, and several fit in a register.
const whole = 1 << 16

// filter holds a triangle filter for one axis, as wide as two pixels of the result or of
// the source, whichever is more. That is bilinear resizing with antialiasing.
type filter struct {
	taps    int
	starts  []int    // the first sample of each pixel
	weights []uint32 // [pixels, taps], adding up to whole for each
}

// set makes the filter for a span, on an axis of so many samples that each cover some pixels.
func (f *filter) set(s span, samples, covers int) {
	step := s.length / float64(s.pixels*covers)
	radius := max(step, 1)
	f.taps = min(int(math.Ceil(2*radius)), samples)
	f.starts = f.starts[:0]
	f.weights = f.weights[:0]
	for pixel := range s.pixels {
		centre := s.start/float64(covers) + (float64(pixel)+0.5)*step - 0.5
		start := min(max(int(math.Floor(centre-radius))+1, 0), samples-f.taps)
		height := func(tap int) float64 { return max(radius-math.Abs(float64(start+tap)-centre), 0) }
		total := 0.0
		for tap := range f.taps {
			total += height(tap)
		}
		// Rounding the running sum keeps the total exact.
		sum, given := 0.0, uint32(0)
		for tap := range f.taps {
			sum += height(tap)
			due := uint32(sum/total*whole + 0.5)
			f.weights = append(f.weights, due-given)
			given = due
		}
		f.starts = append(f.starts, start)
	}
}

// band is how many rows are resized across together, to share the filter's loads.
const band = 4

// resizer holds the working memory for resizing planes.
type resizer struct {
	across, down filter
	rows         [][band]uint32 // a band that is resized down but not yet across
}

// resize returns a part of a plane as [y.pixels, x.pixels] levels from 0 to 1, in dst's memory.
func (r *resizer) resize(dst []float32, p plane, x, y span) []float32 {
	r.across.set(x, p.width, p.spanX)
	r.down.set(y, p.height, p.spanY)
	left := r.across.starts[0]
	width := r.across.starts[x.pixels-1] + r.across.taps - left
	r.rows = slices.Grow(r.rows[:0], width)[:width]
	dst = slices.Grow(dst[:0], (y.pixels+band)*x.pixels)
	scale := float32(1.0 / (whole * whole * math.MaxUint8))
	if p.words != nil {
		scale = 1.0 / (whole * whole * math.MaxUint16)
	}
	for top := 0; top < y.pixels; top += band {
		for i := range min(band, y.pixels-top) {
			corner := r.down.starts[top+i]*p.stride + left
			weights := r.down.weights[(top+i)*r.down.taps:][:r.down.taps]
			if p.words != nil {
				sumRows(r.rows, i, p.words[corner:], p.stride, weights)
			} else {
				sumByteRows(r.rows, i, p.bytes[corner:], p.stride, weights)
			}
		}
		r.sumColumns(dst[top*x.pixels:(top+band)*x.pixels], left, scale)
	}
	return dst[:y.pixels*x.pixels]
}

// sumRows sets one row of a band to the weighted sum of some rows of samples.
func sumRows[T uint8 | uint16](dst [][band]uint32, row int, samples []T, stride int, weights []uint32) {
	for x := range dst {
		var sum uint32
		for tap, weight := range weights {
			sum += weight * uint32(samples[tap*stride+x])
		}
		dst[x][row] = sum
	}
}

// sumByteRows is [sumRows] for eight bytes at a time, two in each multiplication.
func sumByteRows(dst [][band]uint32, row int, samples []uint8, stride int, weights []uint32) {
	const firstAndFifth = 0xff_000000ff
	row %= band // which spares the checks of bounds
	x := 0
	for ; x+8 <= len(dst); x += 8 {
		var a, b, c, d uint64
		at := x
		for _, weight := range weights {
			eight := binary.LittleEndian.Uint64(samples[at : at+8])
			a += uint64(weight) * (eight & firstAndFifth)
			b += uint64(weight) * (eight >> 8 & firstAndFifth)
			c += uint64(weight) * (eight >> 16 & firstAndFifth)
			d += uint64(weight) * (eight >> 24 & firstAndFifth)
			at += stride
		}
		out := (*[8][band]uint32)(dst[x:])
		out[0][row], out[4][row] = uint32(a), uint32(a>>32)
		out[1][row], out[5][row] = uint32(b), uint32(b>>32)
		out[2][row], out[6][row] = uint32(c), uint32(c>>32)
		out[3][row], out[7][row] = uint32(d), uint32(d>>32)
	}
	sumRows(dst[x:], row, samples[x:], stride, weights)
}

// sumColumns resizes the band across. Its first column is left.
func (r *resizer) sumColumns(dst []float32, left int, scale float32) {
	taps, pixels := r.across.taps, len(r.across.starts)
	for x, start := range r.across.starts {
		var a, b, c, d int64
		columns := r.rows[start-left:][:taps]
		for tap, weight := range r.across.weights[x*taps:][:taps] {
			column := &columns[tap]
			a += int64(weight) * int64(column[0])
			b += int64(weight) * int64(column[1])
			c += int64(weight) * int64(column[2])
			d += int64(weight) * int64(column[3])
		}
		dst[x] = float32(a) * scale
		dst[x+pixels] = float32(b) * scale
		dst[x+2*pixels] = float32(c) * scale
		dst[x+3*pixels] = float32(d) * scale
	}
}
