package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/intmath"
)

// partials is a filter's gradient while it is being summed. Each slice of the
// blocks has its own sum, laid out as a packed filter.
type partials[T Float] struct {
	packer[T]
	division
	slices, bands int // an item is a slice, by a share of the panels, by a band of the rows
	sums          gemm.Slices[T]
}

// gradItem is an item's ranges.
type gradItem struct {
	slice            int
	block, blockEnd  int
	panels           []panel
	firstRow, rowEnd int
}

func (g *partials[T]) items() int { return g.slices * g.shares * g.bands }

// item returns the ranges of an item, whose bands divide so many rows at multiples
// of unit.
func (g *partials[T]) item(index, rows, unit int) (it gradItem) {
	it.slice = index / (g.shares * g.bands)
	it.block, it.blockEnd = workers.Split(g.count(), g.slices, it.slice)
	lo, hi := workers.Split(len(g.panels), g.shares, index/g.bands%g.shares)
	it.panels = g.panels[lo:hi]
	lo, hi = workers.Split(intmath.CeilDiv(rows, unit), g.bands, index%g.bands)
	it.firstRow, it.rowEnd = lo*unit, min(hi*unit, rows)
	return it
}

// divide picks the items. The costs of preparing a block, in multiply-adds, are
// that of a band's input and that of a panel of the output's gradient.
func (g *partials[T]) divide(b blocking, maxBands int, inputCost func(bands int) int, panelCost int) {
	const sumCost = 64 // of an element of a slice's sum, which has left the cache
	width := g.Whole(g.panels[0].cols)
	perPanel := b.shape.size() * g.rows * width
	threads := g.threadsFor(b.count() * (inputCost(1) + len(g.panels)*(perPanel+panelCost)))
	var best cheapest[[3]int]
	for slices := 1; slices <= min(threads, b.count()); slices++ {
		for shares := 1; shares <= min(threads/slices, len(g.panels)); shares++ {
			bands := min(threads/slices/shares, maxBands)
			block := inputCost(bands) + intmath.CeilDiv(len(g.panels), shares)*(perPanel/bands+panelCost)
			sums := slices * g.FilterLen() * sumCost / threads
			best.offer([3]int{slices, shares, bands}, float64(intmath.CeilDiv(b.count(), slices)*block+sums))
		}
	}
	g.slices, g.bands = best.choice[0], best.choice[2]
	g.division = division{b, best.choice[1], threads}
	g.sums = g.Slices(g.slices, g.FilterLen())
}

// bind returns the function that runs body on each item and then writes the total
// to dw. If finish is not nil, it first turns some rows of each tap of a panel from
// what was summed into the gradient.
func (g *partials[T]) bind(dw, sums []T, body func(worker, item int), finish func(sum []T, rows, width int)) func() {
	write := g.eachPiece(g.sums.Len, func(p panel, first, rows int) {
		width := g.Whole(p.cols)
		sum := g.panelOf(sums, p)[first*width:]
		for row := 0; g.slices > 1 && row < g.rows; row += g.depth {
			g.sums.Total(gemm.RowMajor(sum[row*width:], rows, width, width), sum[row*width:], width, gemm.Epilogue[T]{})
		}
		if finish != nil {
			finish(sum, rows, width)
		}
		stride := len(g.order) * g.depth
		for row := 0; row < stride; row += g.depth {
			g.Transpose(&micro.Move[T]{
				Rows: rows, Cols: p.cols, Src: sum[row*width:], SrcStride: width,
				Dst: dw[p.out*stride+row+first:], DstStride: stride,
			})
		}
	})
	return func() {
		g.Pool.For(g.items(), g.threads, body)
		write()
	}
}

// directGrad sums, for each tap and channel, the products of the input with the
// output's gradient. The product's rows are the taps and its depth is the pixels.
type directGrad[T Float] struct {
	partials[T]
	stage      stage[T]
	taps, runs []int // offsets in the stage: of the filter's rows, and of the block's
	rowLen     int   // pixels in a run, or 0 if the block is one run
	step       int   // from a pixel to the next
}

// gradPixels is the most pixels in a block, which is the depth of its products.
const gradPixels = 384

func newDirectGrad[T Float](m Machine[T], s Shape) *directGrad[T] {
	g := &directGrad[T]{partials: partials[T]{packer: newPacker(m, newDirection(s, false))}}
	grid, b := g.passes[0].grid, blocking{}
	for b = range blockings(grid.output()) {
		if pixels := b.shape.size(); pixels <= gradPixels && (pixels <= gradPixels/4 || grid.footprint(b.shape)*g.from <= 2*m.blockInput()) {
			break
		}
	}
	inputCost := func(int) int { return grid.footprint(b.shape) * g.from * copyCost }
	g.divide(b, intmath.CeilDiv(g.rows, 4*micro.TileRows), inputCost, b.shape.size()*g.Panel()*copyCost)

	pixel := g.pixelLen()
	if pixel%(8*gemm.Line) == 0 && !g.lanewise {
		pixel = oddLines(pixel) // the product walks down a few channels of many pixels
	}
	g.stage = newStage(m.Kernels, grid, b.shape, g.from, pixel, pixel != g.from)
	for _, tap := range grid.kernel().offsets(g.stage.tapStep) {
		for c := range g.depth {
			g.taps = append(g.taps, tap+c)
		}
	}
	g.runs, g.step = micro.OneRun, g.stage.outStep[last]
	if rows := b.shape; b.split < last {
		g.rowLen, rows[last] = rows[last], 1
		g.runs = rows.offsets(g.stage.outStep)
	}
	return g
}

func (g *directGrad[T]) workerLen() int { return g.stage.size + g.shape.size()*g.Panel() }

func (g *directGrad[T]) ScratchLen() int { return g.sums.Len + g.threads*g.workerLen() }

func (g *directGrad[T]) Bind(dw, x, dy, scratch []T) func() {
	return g.bind(dw, scratch, func(worker, index int) {
		own, it := scratch[g.sums.Len+worker*g.workerLen():], g.item(index, g.rows, micro.TileRows)
		for block := it.block; block < it.blockEnd; block++ {
			origin, shape := g.block(block)
			in := g.stage.view(x, origin, shape, own)
			out := gemm.RowMajor(dy[origin.dot(g.passes[0].step)*g.to:], shape.size(), g.to, g.to)
			g.accumulate(scratch[g.sums.Starts[it.slice]:], in, out, own[g.stage.size:], &it, block == it.block)
		}
	}, nil)
}

// accumulate adds a block's share to a slice's sum.
func (g *directGrad[T]) accumulate(sum, in []T, out gemm.Matrix[T], scratch []T, it *gradItem, first bool) {
	product := micro.Product[T]{
		Rows: it.rowEnd - it.firstRow, ARows: g.taps[it.firstRow:], Runs: g.runs, Depth: out.Rows, AStep: g.step,
	}
	if g.rowLen > 0 {
		product.Runs, product.Depth = g.runs[:out.Rows/g.rowLen], g.rowLen
	}
	for _, p := range it.panels {
		width := g.Whole(p.cols)
		product.Cols, product.CStride, product.A = width, width, in[p.in:]
		product.B, product.BStride = out.Data[p.out:], g.to
		if g.pairs {
			product.B, product.BStride = g.InBFloats().Pack(scratch, out.Slice(0, out.Rows, p.out, p.out+p.cols)).Data, width
		} else if p.cols != width || width != g.to && !g.lanewise {
			product.B, product.BStride = g.Pack(scratch, out.Slice(0, out.Rows, p.out, p.out+p.cols)).Data, width
		}
		product.C = g.panelOf(sum, p)[it.firstRow*width:]
		if !first {
			product.Add = product.C
		}
		switch {
		case g.lanewise:
			g.MultiplyLanes(&product)
		case g.pairs:
			g.MultiplyPairs(&product)
		default:
			g.Multiply(&product)
		}
	}
}
