package gemm

import (
	"github.com/klauspost/cpuid/v2"

	"github.com/volute-ml/volute/device/cpu/internal/micro"
)

// A block of the right factor stays in the second-level cache while bands of the
// left factor pass over it.
const (
	blockDepth = 384
	bandRows   = 8 * micro.TileRows
)

func (e Engine[T]) blockLen() int { return e.CacheLen() * 3 / 8 }

// evictEachOther reports whether lines that lie stride apart share so few sets of the
// cache that prefetching them only costs time. On AMD's processors it still pays.
func evictEachOther(stride int) bool { return stride%1024 == 0 && cpuid.CPU.VendorID == cpuid.Intel }

// fewRows is the most rows for which packing the right factor does not pay.
const fewRows = 2 * micro.TileRows

// ScratchLen returns the number of elements of scratch that [Engine.Mul] needs for
// any product.
func (e Engine[T]) ScratchLen() int { return e.ScratchFor(e.blockLen(), e.blockLen()) }

// ScratchFor returns as much for a right factor of at most [k,n], in whole cache
// lines.
func (e Engine[T]) ScratchFor(k, n int) int {
	k = min(k, blockDepth)
	return Lines(min(k*e.Whole(n), e.blockLen()) + k*e.Whole(bandRows))
}

// MulPacked sets c to the product of a and b, after the epilogue.
func (e Engine[T]) MulPacked(c, a Matrix[T], b Packed[T], ep Epilogue[T]) {
	whole := c.Cols &^ (e.Panel() - 1)
	hasOneAddend := ep.Bias == nil || ep.Add == nil
	if c.Rows == 1 && whole > e.Panel() && e.MultipliesPanels() && !b.pairs && hasOneAddend {
		if e.mulRow(c, a, b.Columns(0, whole), ep); whole == c.Cols {
			return
		}
		c, b, ep = c.Slice(0, 1, whole, c.Cols), b.Columns(whole, b.Cols), ep.From(whole, whole)
	}
	if c.Rows <= 2*bandRows {
		e.mulBand(c, a, b, 0, ep, lookahead[T]{panels: len(b.Data) > e.blockLen() && c.Rows > micro.TileRows})
		return
	}
	depth := EvenStep(b.Rows, 4*blockDepth, 2)
	width := e.blockWidth(b.Cols, depth)
	for j := 0; j < b.Cols; j += width {
		block := b.Columns(j, min(j+width, b.Cols))
		for k := 0; k < b.Rows; k += depth {
			end := min(k+depth, b.Rows)
			for i := 0; i < c.Rows; i += bandRows {
				last := min(i+bandRows, c.Rows)
				band := c.Slice(i, last, j, j+block.Cols)
				stage := ep.From(j, i*c.RowStride+j).Stage(band.Data, k == 0, end == b.Rows)
				e.mulBand(band, a.Slice(i, last, k, end), block, k, stage, lookahead[T]{panels: i == 0})
			}
		}
	}
}

// IsTiny reports whether [Engine.MulTiny] takes a right factor.
func (p *Packed[T]) IsTiny() bool {
	const shallow = 64
	return p.Cols <= p.kernels.Panel() && p.Rows <= shallow && !p.pairs
}

// MulTiny is [Engine.MulPacked] for so small a right factor that handing the matrices on would
// take longer than the product. The rows of c and of a lie a stride apart.
func (e *Engine[T]) MulTiny(rows int, c []T, cStride int, a []T, aStride int, b *Packed[T], ep *Epilogue[T]) {
	var p micro.Product[T]
	p.Rows, p.Cols, p.Depth = rows, b.Cols, b.Rows
	p.A, p.AStride, p.AStep = a, aStride, 1
	p.Runs = micro.OneRun
	p.B, p.BStride = b.Data, e.Whole(b.Cols)
	p.C, p.CStride = c, cStride
	p.Bias, p.Add, p.Rectifier = ep.Bias, ep.Add, ep.Rectifier
	e.Multiply(&p)
}

// mulRow multiplies one row by whole panels, with a bias or an addend but not both.
func (e Engine[T]) mulRow(c, a Matrix[T], b Packed[T], ep Epilogue[T]) {
	panel := e.Panel()
	p := micro.Product[T]{
		Rows: b.Cols / panel, Cols: panel, Runs: micro.OneRun, Depth: b.Rows,
		A: b.Data, AStride: b.Rows * panel, AStep: panel, B: a.Data, BStride: a.ColStride,
		C: c.Data, CStride: panel, Add: ep.Add, Rectifier: ep.Rectifier,
	}
	if ep.Bias != nil {
		p.Add = ep.Bias
	}
	if b.Backward {
		last := b.Cols - panel
		p.A, p.AStride, p.C, p.CStride = p.A[last*b.Rows:], -p.AStride, p.C[last:], -panel
		if p.Add != nil {
			p.Add = p.Add[last:]
		}
	}
	e.MultiplyPanels(&p)
}

// blockWidth returns the columns in a block of the right factor.
func (e Engine[T]) blockWidth(cols, depth int) int {
	return EvenStep(cols, max(e.blockLen()/depth&^(e.Panel()-1), e.Panel()), e.Panel())
}

// lookahead says what a band's products fetch into the cache as they go.
type lookahead[T Float] struct {
	panels bool      // each fetches the next panel
	band   Matrix[T] // the left factor's next, or zero
}

// mulBand multiplies a by the rows of b from first on, a panel at a time.
func (e Engine[T]) mulBand(c, a Matrix[T], b Packed[T], first int, ep Epilogue[T], next lookahead[T]) {
	var p micro.Product[T]
	begin(&p, c, a, ep)
	rowsInOne := 1
	if b.pairs {
		rowsInOne = 2
	}
	for i, j := 0, 0; j < c.Cols; i, j = i+1, j+e.Panel() {
		aim(&p, c, ep, j, e.Panel())
		p.BStride = e.Whole(p.Cols)
		p.B = b.Data[j*b.Rows+first/rowsInOne*p.BStride:]
		if size := b.Rows * p.BStride; next.panels && size < len(p.B) {
			e.Prefetch(&p, p.B[size:], p.Depth/rowsInOne*p.BStride)
		} else if next.band.ColStride > bandRows {
			e.PrefetchColumns(&p, next.band.Data, next.band.ColStride, i)
		} else if next.band.ColStride == 1 {
			e.PrefetchRows(&p, next.band.Data, next.band.RowStride, i)
		}
		if b.pairs {
			e.MultiplyPairs(&p)
		} else {
			e.Multiply(&p)
		}
	}
}

// begin sets what the panels of a product share.
func begin[T Float](p *micro.Product[T], c, a Matrix[T], ep Epilogue[T]) {
	p.Rows, p.CStride, p.Rectifier = c.Rows, c.RowStride, ep.Rectifier
	p.A, p.AStride, p.AStep = a.Data, a.RowStride, a.ColStride
	p.Runs, p.Depth = micro.OneRun, a.Cols
}

// aim points p at the panel of c that starts at a column.
func aim[T Float](p *micro.Product[T], c Matrix[T], ep Epilogue[T], column, panel int) {
	ep = ep.From(column, column)
	p.Cols, p.C, p.Bias, p.Add = min(panel, c.Cols-column), c.Data[column:], ep.Bias, ep.Add
}

// Mul sets c to the product of a and b, after the epilogue. It packs as it goes,
// into scratch of [Engine.ScratchLen] elements.
func (e Engine[T]) Mul(c, a, b Matrix[T], ep Epilogue[T], scratch []T) {
	if e.mulNarrow(c, a, b, ep, scratch) {
		return
	}
	if whole := c.Cols &^ (e.Lanes() - 1); whole > 0 && b.ColStride == 1 && c.Rows <= fewRows {
		e.mulInPlace(c.Slice(0, c.Rows, 0, whole), a, b, ep)
		if whole == c.Cols {
			return
		}
		c, b, ep = c.Slice(0, c.Rows, whole, c.Cols), b.Slice(0, b.Rows, whole, b.Cols), ep.From(whole, whole)
	}
	depth := EvenStep(b.Rows, blockDepth, 8)
	width := e.blockWidth(b.Cols, depth)
	if c.Rows <= bandRows && b.ColStride != 1 {
		width = e.Panel() // it is used once, so use it while it is near
	}
	for j := 0; j < b.Cols; j += width {
		for k := 0; k < b.Rows; k += depth {
			end := min(k+depth, b.Rows)
			block := e.Pack(scratch, b.Slice(k, end, j, min(j+width, b.Cols)))
			for i := 0; i < c.Rows; i += bandRows {
				last := min(i+bandRows, c.Rows)
				band := c.Slice(i, last, j, j+block.Cols)
				stage := ep.From(j, i*c.RowStride+j).Stage(band.Data, k == 0, end == b.Rows)
				var next lookahead[T]
				if last < c.Rows && !evictEachOther(a.ColStride) {
					next.band = a.Slice(last, c.Rows, k, end)
				}
				e.mulBand(band, e.compact(a.Slice(i, last, k, end), scratch[len(block.Data):]), block, 0, stage, next)
			}
		}
	}
}

// compact copies a band of a transposed factor whose columns lie far apart, since
// they would evict each other from the cache.
func (e Engine[T]) compact(a Matrix[T], scratch []T) Matrix[T] {
	stride := e.Whole(a.Rows)
	if a.ColStride <= 2*stride {
		return a
	}
	e.Widen(&micro.Move[T]{Rows: a.Cols, Cols: a.Rows, Dst: scratch, DstStride: stride, Src: a.Data, SrcStride: a.ColStride})
	return Matrix[T]{scratch, a.Rows, a.Cols, 1, stride}
}

// mulInPlace reads b where it lies. c has whole vectors.
func (e Engine[T]) mulInPlace(c, a, b Matrix[T], ep Epilogue[T]) {
	depth := b.Rows
	if b.Rows*b.RowStride > e.blockLen() && c.Cols > e.Panel() {
		depth = 16 // as many streams as the processor will follow
	}
	var p micro.Product[T]
	for k := 0; k < b.Rows; k += depth {
		end := min(k+depth, b.Rows)
		stage := ep.Stage(c.Data, k == 0, end == b.Rows)
		begin(&p, c, a.Slice(0, a.Rows, k, end), stage)
		for j := 0; j < c.Cols; j += e.Panel() {
			aim(&p, c, stage, j, e.Panel())
			p.B, p.BStride = b.Data[k*b.RowStride+j:], b.RowStride
			e.Multiply(&p)
		}
	}
}
