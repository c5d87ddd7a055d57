package padding

import (
	"math/bits"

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
	return (n + step - 1) / step * step
}

// Embed fills padded with the elements of exact, and zeros after them on each axis.
func Embed(padded, exact ir.Array) {
	embed(padded.Data, exact.Data, padded.Shape, exact.Shape)
}

func embed(dst, src []byte, room, size ir.Shape) {
	filled := len(src)
	if IsPrefix(size, room) {
		copy(dst, src)
	} else {
		to, from := len(dst)/room[0], len(src)/size[0]
		for i := range size[0] {
			embed(dst[i*to:][:to], src[i*from:][:from], room[1:], size[1:])
		}
		filled = size[0] * to
	}
	clear(dst[filled:])
}

// Crop fills exact with the first elements of padded on each axis.
func Crop(exact, padded ir.Array) {
	crop(exact.Data, padded.Data, exact.Shape, padded.Shape)
}

func crop(dst, src []byte, size, room ir.Shape) {
	if IsPrefix(size, room) {
		copy(dst, src)
		return
	}
	to, from := len(dst)/size[0], len(src)/room[0]
	for i := range size[0] {
		crop(dst[i*to:][:to], src[i*from:][:from], size[1:], room[1:])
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
