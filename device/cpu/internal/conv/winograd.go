package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/intmath"
)

// A block has as many tiles as keep its spectra in the second-level cache. With many
// channels it has minTiles regardless, or it would wait for the filter instead.
const minTiles = 36

// tiling is a pass seen as a grid of overlapping input tiles, each of which gives
// an output tile.
type tiling[T Float] struct {
	micro.Scheme
	pixels pass
	tiles  grid
}

func newTiling[T Float](p pass, s micro.Scheme) tiling[T] {
	t := tiling[T]{s, p, p.grid}
	for i := firstTiled(s); i <= last; i++ {
		a := &t.tiles[i]
		a.out, a.kernel, a.stride = intmath.CeilDiv(a.out, s.Tile), s.Side(), s.Tile
	}
	return t
}

// firstTiled returns the first of the axes that a scheme works on.
func firstTiled(s micro.Scheme) int {
	if s.Flat {
		return last
	}
	return last - 1
}

// spectra is the transforms of a block's tiles: for each point of the spectrum, a
// matrix with a row for each tile.
type spectra struct{ row, point int } // strides

func newSpectra(tiles, row int) spectra { return spectra{row, oddLines(tiles * row)} }

// analyse writes the spectra of a staged block.
func (t *tiling[T]) analyse(
	k micro.Kernels[T],
	kind micro.Transform,
	dst []T,
	to spectra,
	src []T,
	from *stage[T],
	shape point,
	channels int,
) {
	p := micro.Tiles[T]{
		Count: shape[last], Channels: k.Whole(channels),
		SrcTile: from.outStep[last], SrcRow: from.tapStep[last-1], SrcCol: from.tapStep[last],
		DstTile: to.row, DstRow: t.Side() * to.point, DstCol: to.point,
	}
	for row := range shape.size() / shape[last] {
		p.Src, p.Dst = src[shape.row(row).dot(from.outStep):], dst[row*shape[last]*to.row:]
		k.Transform(&t.Scheme, kind, &p)
	}
}

// row returns where one of a box's rows starts.
func (p point) row(i int) point {
	if i < p[2] {
		return point{2: i}
	}
	return point{i / (p[1] * p[2]), i / p[2] % p[1], i % p[2]}
}

// winograd is Winograd's algorithm which, for 3×3 filters and tiles of 4×4 pixels,
// multiplies a quarter as much as the direct one. Each block goes through the three
// steps on one core, so the spectra stay in its cache.
type winograd[T Float] struct {
	packer[T]
	tiling[T]
	division
	stage   stage[T]
	in, out spectra
}

func newWinograd[T Float](m Machine[T], s Shape, transposed bool, scheme micro.Scheme) Filtering[T] {
	w := &winograd[T]{packer: newPacker(m, newDirection(s, transposed))}
	w.tiling = newTiling[T](w.passes[0], scheme)
	w.rows = w.Points() * w.depth
	w.division = w.divide()
	w.stage = newStage(m.Kernels, w.tiles, w.shape, w.from, w.Whole(w.from), w.from != w.Whole(w.from))
	w.in, w.out = newSpectra(w.shape.size(), w.Whole(w.from)), newSpectra(w.shape.size(), w.Whole(w.panels[0].cols))
	return w
}

// divide picks the blocks and shares as the direct algorithm does.
func (w *winograd[T]) divide() division {
	threads := w.threadsFor(w.tiles.output().size() * w.rows * w.Whole(w.to))
	var best cheapest[division]
	for b := range blockings(w.tiles.output()) {
		tiles := b.shape.size()
		if tiles > minTiles && tiles*w.Points()*(w.from+w.panels[0].cols) > w.CacheLen()/2 {
			continue
		}
		for shares := 1; shares <= min(threads, len(w.panels)); shares++ {
			width := min(intmath.CeilDiv(len(w.panels), shares)*w.Panel(), w.Whole(w.to))
			item := (tiles+fetchRows)*w.rows*width + tiles*w.Points()*(w.from+width)*transformCost
			best.offer(division{b, shares, threads}, float64(intmath.CeilDiv(b.count()*shares, threads))*float64(item))
		}
	}
	return best.choice
}

func (w *winograd[T]) Prepare(prepared, filter []T) func() {
	return w.eachPiece(w.FilterLen(), func(p panel, first, rows int) {
		width := w.Whole(p.cols)
		dst, size := w.panelOf(prepared, p), w.depth*width
		w.pack(dst, filter, p, first, rows)
		dst = dst[first*width:]
		w.Transform(&w.Scheme, micro.Filter, &micro.Tiles[T]{
			Count: 1, Channels: rows * width,
			Src: dst, SrcRow: w.FilterSide * size, SrcCol: size, Dst: dst, DstRow: w.Side() * size, DstCol: size,
		})
	})
}

func (w *winograd[T]) workerLen() int {
	return w.Points()*w.in.point + max(w.stage.size, w.Points()*w.out.point)
}

func (w *winograd[T]) ScratchLen() int { return w.threads * w.workerLen() }

func (w *winograd[T]) Bind(dst, src, prepared []T, ep gemm.Epilogue[T], scratch []T) func() {
	body := func(worker, item int) {
		in := scratch[worker*w.workerLen():]
		out := in[w.Points()*w.in.point:] // it holds the staged input first
		origin, shape := w.block(item % w.count())
		w.analyse(w.Kernels, micro.Input, in, w.in, w.stage.view(src, origin, shape, out), &w.stage, shape, w.from)
		lo, hi := workers.Split(len(w.panels), w.shares, item/w.count())
		for _, p := range w.panels[lo:hi] {
			w.multiply(out, in, w.panelOf(prepared, p), shape.size(), w.Whole(p.cols))
			w.synthesise(dst[p.out:], out, origin, shape, p.cols, ep.From(p.out, p.out))
		}
	}
	return func() { w.Pool.For(w.count()*w.shares, w.threads, body) }
}

// multiply filters the spectra with a panel.
func (w *winograd[T]) multiply(out, in, filter []T, tiles, cols int) {
	p := micro.Product[T]{
		Rows: tiles, Cols: cols, AStride: w.in.row, Runs: micro.OneRun, Depth: w.depth, AStep: 1,
		BStride: cols, CStride: w.out.row,
	}
	size := w.depth * cols
	for i := range w.Points() {
		p.A, p.B, p.C = in[i*w.in.point:], filter[i*size:], out[i*w.out.point:]
		w.Prefetch(&p, p.B[size:], size)
		w.Multiply(&p)
	}
}

// synthesise turns a panel's spectra into pixels.
func (w *winograd[T]) synthesise(dst, out []T, origin, shape point, cols int, ep gemm.Epilogue[T]) {
	image, step, height := &w.pixels.grid, w.pixels.step, w.Tile
	if w.Flat {
		height = 1
	}
	p := micro.Tiles[T]{
		Count: shape[last], Channels: cols, SrcTile: w.out.row, SrcRow: w.Side() * w.out.point, SrcCol: w.out.point,
		DstTile: w.Tile * w.to, DstRow: step[last-1] * w.to, DstCol: w.to, Bias: ep.Bias, Rectifier: ep.Rectifier,
	}
	for row := range shape.size() / shape[last] {
		r := shape.row(row)
		corner := point{origin[0] + r[0], origin[1] + r[1], (origin[2] + r[2]) * height, origin[3] * w.Tile}
		at := corner.dot(step) * w.to
		p.Src, p.Dst, p.Add = out[row*shape[last]*w.out.row:], dst[at:], ep.From(0, at).Add
		p.Rows, p.Cols = image[2].out-corner[2], image[3].out-corner[3]
		w.Transform(&w.Scheme, micro.Output, &p)
	}
}
