package cu

import (
	"unsafe"
)

// TensorMap tells Hopper's copy engine how to bring boxes of a tensor to shared memory. It is a kernel's argument.
type TensorMap [128]byte

// Tensor is a dense one of 16-bit elements. The copy engine reads zeros past its edges, and swizzles
// a box's rows, which must have 128 bytes.
type Tensor struct {
	At      Ptr
	Extents []int // from the innermost on, as are all lists of axes here
}

// Slide says where the windows of a convolution start along an axis.
type Slide struct{ First, Stride, Count int }

// The limits of the copy engine on the windows of an image.
const (
	MaxSlideStride = 8
	MaxSlideSpan   = 256 // from a window's first tap to its last, with both
	maxSlideMargin = 127
)

// beyond returns how far the last window starts past the last of some inputs.
func (s Slide) beyond(inputs int) int { return s.First + (s.Count-1)*s.Stride - (inputs - 1) }

// Fits reports whether the copy engine can follow s over some inputs.
func (s Slide) Fits(inputs int) bool {
	return s.Stride <= MaxSlideStride && max(s.First, -s.First, s.beyond(inputs), -s.beyond(inputs)) <= maxSlideMargin
}

// The driver's names for what all our maps have in common.
const (
	elementUint16  = 1
	notInterleaved = 0
	swizzle128     = 3
	promote128     = 2
	fillZeros      = 0
)

// Boxes returns the map for boxes of some extents.
func (t Tensor) Boxes(box ...int) (TensorMap, error) {
	m := alignedTensorMap()
	steps := []uint32{1, 1, 1, 1, 1}
	err := cuTensorMapEncodeTiled(m, elementUint16, uint32(len(t.Extents)), t.At, &converted[uint64](t.Extents)[0], &t.strides()[0],
		&converted[uint32](box)[0], &steps[0], notInterleaved, swizzle128, promote128, fillZeros).err("cuTensorMapEncodeTiled")
	return *m, err
}

// Windows returns the map of [channels, width, height, images] for boxes with one tap of some windows in a row.
func (t Tensor) Windows(across, down Slide, channels, windows int) (TensorMap, error) {
	m := alignedTensorMap()
	lower := []int32{int32(across.First), int32(down.First)}
	upper := []int32{int32(across.beyond(t.Extents[1])), int32(down.beyond(t.Extents[2]))}
	steps := []uint32{1, uint32(across.Stride), uint32(down.Stride), 1}
	err := cuTensorMapEncodeIm2col(m, elementUint16, uint32(len(t.Extents)), t.At, &converted[uint64](t.Extents)[0], &t.strides()[0],
		&lower[0], &upper[0], uint32(channels), uint32(windows), &steps[0], notInterleaved, swizzle128, promote128, fillZeros).
		err("cuTensorMapEncodeIm2col")
	return *m, err
}

// strides returns the bytes along all axes but the innermost.
func (t Tensor) strides() (strides []uint64) {
	bytes := 2
	for _, extent := range t.Extents[:len(t.Extents)-1] {
		bytes *= extent
		strides = append(strides, uint64(bytes))
	}
	return strides
}

func converted[T uint32 | uint64](numbers []int) []T {
	all := make([]T, len(numbers))
	for i, n := range numbers {
		all[i] = T(n)
	}
	return all
}

// alignedTensorMap returns one that the driver can write to.
func alignedTensorMap() *TensorMap {
	const alignment = 64
	room := make([]byte, len(TensorMap{})+alignment)
	return (*TensorMap)(room[-uintptr(unsafe.Pointer(&room[0]))%alignment:])
}
