package vec

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/micro"
)

// Grid is a matrix with any strides, in bytes.
type Grid struct {
	At       unsafe.Pointer
	Row, Col int
}

// From returns the grid without the rows before one.
func (g Grid) From(row int) Grid { return Grid{unsafe.Add(g.At, row*g.Row), g.Row, g.Col} }

func (g Grid) transposed() Grid { return Grid{g.At, g.Col, g.Row} }

const (
	word = 4 // the bytes in a lane of the assembly
	// Shorter rows are quicker to move an element at a time.
	minVectorRow = 4
	// The assembly transposes matrices of at least this many rows and columns.
	minTranspose = 8
)

// Move copies rows×cols elements of size bytes from src to dst, which do not
// overlap.
func (k *Kernels) Move(size int, dst, src Grid, rows, cols int) {
	if rows > 1 && (cols == 1 || dst.Row == size) {
		dst, src, rows, cols = dst.transposed(), src.transposed(), cols, rows
	}
	to, from := Rows{dst.At, dst.Row}, Rows{src.At, src.Row}
	words := size == word && k.copyRows != nil
	switch {
	case dst.Col != size || cols < minVectorRow:
		moveElements(size, dst, src, rows, cols)
	case src.Col == size:
		k.CopyRows(to, from, rows, cols*size)
	case words && src.Col == 0:
		k.fillRows(rows, cols, to, from)
	case words && src.Row == size && src.Col > 0 && dst.Row > 0 && min(rows, cols) >= minTranspose:
		k.micro.Transpose(&micro.Move[float32]{
			Rows: cols, Cols: rows, DstStride: dst.Row / word, SrcStride: src.Col / word,
			Dst: unsafe.Slice((*float32)(dst.At), (rows-1)*dst.Row/word+cols),
			Src: unsafe.Slice((*float32)(src.At), (cols-1)*src.Col/word+rows),
		})
	case size == 1 && src.Row == 1 && min(rows, cols) >= byteSquare:
		transposeBytes(dst, src, rows, cols)
	default:
		moveElements(size, dst, src, rows, cols)
	}
}

// CopyRows copies rows of so many bytes. There is at least one of each.
func (k *Kernels) CopyRows(dst, src Rows, rows, bytes int) {
	if dst.Stride == bytes && src.Stride == bytes {
		rows, bytes = 1, rows*bytes
	}
	if k.copyRows != nil && bytes%word == 0 {
		k.copyRows(rows, bytes/word, dst, src)
		return
	}
	for r := range rows {
		copy(rowOf[byte](dst, r, bytes), rowOf[byte](src, r, bytes))
	}
}

func moveElements(size int, dst, src Grid, rows, cols int) {
	if cols < minTranspose && rows > cols {
		dst, src, rows, cols = dst.transposed(), src.transposed(), cols, rows
	}
	switch size {
	case 1:
		moveEach[uint8](dst, src, rows, cols)
	case 2:
		moveEach[uint16](dst, src, rows, cols)
	case 4:
		moveEach[uint32](dst, src, rows, cols)
	default:
		moveEach[uint64](dst, src, rows, cols)
	}
}

func moveEach[T any](dst, src Grid, rows, cols int) {
	for r := range rows {
		moveStrided[T](dst.At, src.At, r*dst.Row, r*src.Row, dst.Col, src.Col, cols)
	}
}

func moveStrided[T any](dst, src unsafe.Pointer, to, from, toStep, fromStep, n int) {
	for ; n >= 2; n -= 2 {
		a, b := *(*T)(unsafe.Add(src, from)), *(*T)(unsafe.Add(src, from+fromStep))
		*(*T)(unsafe.Add(dst, to)), *(*T)(unsafe.Add(dst, to+toStep)) = a, b
		to, from = to+2*toStep, from+2*fromStep
	}
	if n > 0 {
		*(*T)(unsafe.Add(dst, to)) = *(*T)(unsafe.Add(src, from))
	}
}
