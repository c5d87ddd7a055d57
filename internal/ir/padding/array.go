package padding

import (
	"iter"
	"math/bits"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// RoundUp returns the least size of at least n in a series that has perOctave sizes, a
// power of two, from each power of two to the next. It keeps n's factors of two, so a model
// that needs multiples of 8 or 32 takes the result.
func RoundUp(n, perOctave int) int {
	if n <= 1 {
		return n
	}
	octave := 1 << (bits.Len(uint(n-1)) - 1)
	step := max(octave/perOctave, 1)
	return intmath.RoundUp(n, step)
}

// Runs returns the stretches of exact that stay in one piece when it is padded to a shape, each
// with its offset there.
func Runs(exact ir.Array, room ir.Shape) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		if len(exact.Data) == 0 {
			return
		}
		outer := exact.Shape[:lastPadded(exact.Shape, room)]
		length := len(exact.Data) / outer.Size()
		stride := room[len(outer):].Size() * exact.DType.Size()
		for run := range outer.Size() {
			if !yield(placeIn(room, outer, run)*stride, exact.Data[run*length:][:length]) {
				return
			}
		}
	}
}

// lastPadded returns the last axis on which two shapes differ, or 0.
func lastPadded(size, room ir.Shape) int {
	for axis := len(size) - 1; axis > 0; axis-- {
		if size[axis] != room[axis] {
			return axis
		}
	}
	return 0
}

// placeIn returns where an element of a shape lies among as many axes of a larger one.
func placeIn(room, size ir.Shape, element int) (place int) {
	stride := 1
	for axis := len(size) - 1; axis >= 0; axis-- {
		place += element % size[axis] * stride
		element /= size[axis]
		stride *= room[axis]
	}
	return place
}

// Embed fills padded with the elements of exact, and zeros after them on each axis.
func Embed(padded, exact ir.Array) {
	filled := 0
	for offset, run := range Runs(exact, padded.Shape) {
		clear(padded.Data[filled:offset])
		filled = offset + copy(padded.Data[offset:], run)
	}
	clear(padded.Data[filled:])
}

// Crop fills exact with the first elements of padded on each axis.
func Crop(exact, padded ir.Array) {
	for offset, run := range Runs(exact, padded.Shape) {
		copy(run, padded.Data[offset:])
	}
}

// IsPrefix reports whether the real elements of a padded tensor come first in memory.
func IsPrefix(size, room ir.Shape) bool {
	for axis, extent := range size {
		if extent != 1 {
			return size.Size() == 0 || size[axis+1:].Equal(room[axis+1:])
		}
	}
	return true
}
