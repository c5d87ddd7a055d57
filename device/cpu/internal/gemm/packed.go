package gemm

import "github.com/volute-ml/volute/device/cpu/internal/micro"

// Packed is a right factor in the order that products read it: panel after
// panel, each row-major. The last panel may be narrower, in whole vectors.
type Packed[T Float] struct {
	Data       []T
	Rows, Cols int
	// Backward has a product of one row read the last panels first. Products that take
	// turns at this start on what is still in the cache.
	Backward bool
	kernels  micro.Kernels[T]
	// pairs says that each panel has two rows in one, as bfloat16, and fills half its place.
	pairs bool
}

// PackedLen returns the number of elements in a packed matrix.
func (e Engine[T]) PackedLen(rows, cols int) int { return rows * e.Whole(cols) }

// Packed views data as a packed matrix. It is fastest when aligned to 64 bytes.
func (e Engine[T]) Packed(data []T, rows, cols int) Packed[T] {
	return Packed[T]{Data: data[:e.PackedLen(rows, cols)], Rows: rows, Cols: cols, kernels: e.Kernels, pairs: e.pairs}
}

// Pack packs b into dst.
func (e Engine[T]) Pack(dst []T, b Matrix[T]) Packed[T] {
	p := e.Packed(dst, b.Rows, b.Cols)
	p.Fill(b)
	return p
}

// Columns returns the view of columns [lo, hi). Both are multiples of a panel,
// unless hi is the end.
func (p Packed[T]) Columns(lo, hi int) Packed[T] {
	p.Data = p.Data[lo*p.Rows : p.kernels.Whole(hi)*p.Rows]
	p.Cols = hi - lo
	return p
}

// Panel returns the panel that starts at a column.
func (p Packed[T]) Panel(column int) Matrix[T] {
	cols := min(p.kernels.Panel(), p.Cols-column)
	stride := p.kernels.Whole(cols)
	return Matrix[T]{p.Data[column*p.Rows:][:p.Rows*stride], p.Rows, cols, stride, 1}
}

// Fill packs b, which has p's extents.
func (p Packed[T]) Fill(b Matrix[T]) {
	if !p.pairs {
		p.FillRows(0, b)
		return
	}
	for j := 0; j < p.Cols; j += p.kernels.Panel() {
		panel := p.Panel(j)
		from := b.Slice(0, b.Rows, j, j+panel.Cols)
		if from.ColStride != 1 || panel.Cols != panel.RowStride {
			p.Columns(j, j+panel.Cols).FillRows(0, from)
			from = panel
		}
		p.kernels.PairUp(micro.Move[T]{Rows: p.Rows, Cols: panel.RowStride, Dst: panel.Data, Src: from.Data, SrcStride: from.RowStride})
	}
}

// FillRows packs b into the rows from first on, without rounding.
func (p Packed[T]) FillRows(first int, b Matrix[T]) {
	if b.ColStride != 1 {
		p.fillTransposed(first, b)
		return
	}
	// A few rows at a time, so that b is read as a few streams.
	const band = 16
	for i := 0; i < b.Rows; i += band {
		for j := 0; j < p.Cols; j += p.kernels.Panel() {
			panel := p.Panel(j)
			p.kernels.Widen(&micro.Move[T]{
				Rows: min(band, b.Rows-i), Cols: panel.Cols,
				Dst: panel.Data[(first+i)*panel.RowStride:], DstStride: panel.RowStride,
				Src: b.Data[i*b.RowStride+j:], SrcStride: b.RowStride,
			})
		}
	}
}

func (p Packed[T]) fillTransposed(first int, b Matrix[T]) {
	for j := 0; j < p.Cols; j += p.kernels.Panel() {
		panel := p.Panel(j)
		dst := panel.Data[first*panel.RowStride:][:b.Rows*panel.RowStride]
		if panel.Cols < panel.RowStride {
			clear(dst)
		}
		p.kernels.Transpose(&micro.Move[T]{
			Rows: panel.Cols, Cols: b.Rows,
			Dst: dst, DstStride: panel.RowStride, Src: b.Data[j*b.ColStride:], SrcStride: b.ColStride,
		})
	}
}
