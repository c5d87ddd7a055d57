package vec

import (
	endian "encoding/binary"
	"unsafe"
)

// byteSquare is the side of a square of bytes whose rows each fill a uint64.
const byteSquare = 8

// transposeBytes moves a matrix whose columns are dense to one whose rows are. It is at least a
// square on each side, and the last squares overlap those before them.
func transposeBytes(dst, src Grid, rows, cols int) {
	for i := 0; i < rows; i += byteSquare {
		row := min(i, rows-byteSquare)
		for j := 0; j < cols; j += byteSquare {
			col := min(j, cols-byteSquare)
			transposeSquare(unsafe.Add(dst.At, row*dst.Row+col), unsafe.Add(src.At, col*src.Col+row), dst.Row, src.Col)
		}
	}
}

// transposeSquare swaps the off-diagonal quarters of each square of 2, then of 4, then of 8.
func transposeSquare(dst, src unsafe.Pointer, dstStride, srcStride int) {
	const bytes, pairs, halves = 0x00ff00ff00ff00ff, 0x0000ffff0000ffff, 0x00000000ffffffff
	load := func(i int) uint64 { return endian.LittleEndian.Uint64((*[8]byte)(unsafe.Add(src, i*srcStride))[:]) }
	store := func(i int, x uint64) { endian.LittleEndian.PutUint64((*[8]byte)(unsafe.Add(dst, i*dstStride))[:], x) }
	a, b := swapParts(load(0), load(1), 8, bytes)
	c, d := swapParts(load(2), load(3), 8, bytes)
	a, c = swapParts(a, c, 16, pairs)
	b, d = swapParts(b, d, 16, pairs)
	e, f := swapParts(load(4), load(5), 8, bytes)
	g, h := swapParts(load(6), load(7), 8, bytes)
	e, g = swapParts(e, g, 16, pairs)
	f, h = swapParts(f, h, 16, pairs)
	finish := func(i int, x, y uint64) {
		x, y = swapParts(x, y, 32, halves)
		store(i, x)
		store(i+4, y)
	}
	finish(0, a, e)
	finish(1, b, f)
	finish(2, c, g)
	finish(3, d, h)
}

// swapParts exchanges the odd parts of x with the even parts of y, which the mask marks.
func swapParts(x, y uint64, bits int, mask uint64) (uint64, uint64) {
	difference := (x>>bits ^ y) & mask
	return x ^ difference<<bits, y ^ difference
}
