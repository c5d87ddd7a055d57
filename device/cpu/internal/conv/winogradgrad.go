package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/intmath"
)

// minGradTiles is minTiles for blocks whose products also read and write their sums.
const minGradTiles = 64

// winogradGrad sums the gradient of the filter's spectrum over the tiles, and
// transforms the total back to taps.
type winogradGrad[T Float] struct {
	partials[T]
	tiling[T]
	x, dy   stage[T]
	in, out spectra
}

func newWinogradGrad[T Float](m Machine[T], s Shape, scheme micro.Scheme) FilterGrad[T] {
	g := &winogradGrad[T]{partials: partials[T]{packer: newPacker(m, newDirection(s, false))}}
	g.tiling = newTiling[T](g.passes[0], scheme)
	g.rows = g.Points() * g.depth
	var b blocking
	for b = range blockings(g.tiles.output()) {
		if tiles := b.shape.size(); tiles <= minGradTiles || tiles*g.Points()*(g.from+g.panels[0].cols) <= m.CacheLen()/2 {
			break
		}
	}
	tiles := b.shape.size()
	perChannel := tiles * g.Points() * transformCost
	g.divide(b, intmath.CeilDiv(g.depth, 2*gemm.Line), func(bands int) int { return perChannel * g.from / bands }, perChannel*g.Panel())
	band, width := gemm.Lines(intmath.CeilDiv(g.depth, g.bands)), g.Whole(g.panels[0].cols)

	outputs := g.tiles
	for i := range outputs {
		a := &outputs[i]
		a.in, a.kernel, a.before = g.pixels.grid[i].out, a.stride, 0
	}
	g.x = newStage(m.Kernels, g.tiles, b.shape, g.from, min(band, g.Whole(g.from)), g.from != g.Whole(g.from))
	g.dy = newStage(m.Kernels, outputs, b.shape, g.to, width, g.to != g.Whole(g.to))
	g.in = newSpectra(tiles, oddLines(band))
	g.out = newSpectra(tiles, width)
	return g
}

func (g *winogradGrad[T]) workerLen() int {
	return g.Points()*(g.in.point+g.out.point) + max(g.x.size, g.dy.size)
}

func (g *winogradGrad[T]) ScratchLen() int { return g.sums.Len + g.threads*g.workerLen() }

func (g *winogradGrad[T]) Bind(dw, x, dy, scratch []T) func() {
	body := func(worker, index int) {
		it := g.item(index, g.depth, gemm.Line)
		in := scratch[g.sums.Len+worker*g.workerLen():]
		out := in[g.Points()*g.in.point:]
		staged := out[g.Points()*g.out.point:]
		for block := it.block; block < it.blockEnd; block++ {
			origin, shape := g.block(block)
			pixels := g.x.viewChannels(x, it.firstRow, it.rowEnd, origin, shape, staged)
			g.analyse(g.Kernels, micro.Input, in, g.in, pixels, &g.x, shape, it.rowEnd-it.firstRow)
			for _, p := range it.panels {
				gradients := g.dy.viewChannels(dy, p.out, p.out+p.cols, origin, shape, staged)
				g.analyse(g.Kernels, micro.OutputGrad, out, g.out, gradients, &g.dy, shape, p.cols)
				width := g.Whole(p.cols)
				sum := g.panelOf(scratch[g.sums.Starts[it.slice]:], p)[it.firstRow*width:]
				g.accumulate(sum, in, out, it.rowEnd-it.firstRow, width, shape.size(), block == it.block)
			}
		}
	}
	return g.bind(dw, scratch, body, func(sum []T, rows, width int) {
		size := g.depth * width
		g.Transform(&g.Scheme, micro.FilterGrad, &micro.Tiles[T]{
			Count: 1, Channels: rows * width, Src: sum, SrcRow: g.Side() * size, SrcCol: size, Dst: sum, DstRow: g.FilterSide * size, DstCol: size,
		})
	})
}

// accumulate adds the products of a block's spectra to some rows of a panel's sum.
func (g *winogradGrad[T]) accumulate(sum, in, out []T, rows, cols, tiles int, first bool) {
	p := micro.Product[T]{
		Rows: rows, Cols: cols, AStride: 1, Runs: micro.OneRun, Depth: tiles, AStep: g.in.row,
		BStride: g.out.row, CStride: cols,
	}
	for i := range g.Points() {
		p.A, p.B, p.C = in[i*g.in.point:], out[i*g.out.point:], sum[i*g.depth*cols:]
		if !first {
			p.Add = p.C
		}
		if i+1 < g.Points() {
			g.Prefetch(&p, p.C[g.depth*cols:], rows*cols)
		}
		g.Multiply(&p)
	}
}
