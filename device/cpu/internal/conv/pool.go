package conv

import (
	"math"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Pooled is a pooled image, or its gradient, with the taps of its maxima if any.
type Pooled[T Float] struct {
	Values     []T
	Argmax     []uint8
	WideArgmax []int32
}

// Pooling computes a pooling and its gradient, a row at a time. It is immutable.
type Pooling[T Float] struct {
	Machine[T]
	grid      grid
	channels  int
	max       bool
	wide      bool      // whether windows are summed in pieces
	stretches []stretch // of a row
	workers   int
}

// NewPooling plans a pooling.
func NewPooling[T Float](m Machine[T], op ir.Pooling, batch, channels int) *Pooling[T] {
	p := &Pooling[T]{Machine: m, grid: newGrid(batch, op.Window), channels: channels, max: op.Fn == ir.Max}
	p.wide = !p.max && op.Taps() > pieceTaps
	p.stretches = p.grid[last].stretches()
	p.workers = m.Pool.Workers(p.grid.output().size() * op.Taps() * intmath.CeilDiv(channels, m.Lanes()))
	return p
}

// rowTaps is a worker's list of the image rows under a row of windows.
type rowTaps struct {
	offsets []int
	numbers []int32 // of each row's first tap
	shifted []int32
	totals  []float64 // of a row of wide windows
}

func (p *Pooling[T]) newRowTaps() []rowTaps {
	all, n := make([]rowTaps, p.workers), p.grid[1].kernel*p.grid[2].kernel
	for i := range all {
		// Whole cache lines keep the workers apart.
		all[i] = rowTaps{
			offsets: make([]int, gemm.Lines(n))[:n],
			numbers: make([]int32, gemm.Lines(n))[:n],
			shifted: make([]int32, gemm.Lines(n))[:n],
		}
		if p.wide {
			all[i].totals = make([]float64, p.grid[last].out*p.channels)
		}
	}
	return all
}

// Forward returns the function that pools x into y.
func (p *Pooling[T]) Forward(y Pooled[T], x []T) func() {
	scratch, in := p.newRowTaps(), p.grid.input().strides(p.channels)
	deep, high := p.grid[1], p.grid[2]
	body := func(worker, row int) {
		n, d, h := row/(deep.out*high.out), row/high.out%deep.out, row%high.out
		taps := scratch[worker]
		taps.offsets, taps.numbers = taps.offsets[:0], taps.numbers[:0]
		for i, iEnd := deep.inside(d); i < iEnd; i++ {
			for j, jEnd := high.inside(h); j < jEnd; j++ {
				taps.offsets = append(taps.offsets, in.dot(point{n, deep.at(d, i), high.at(h, j)}))
				taps.numbers = append(taps.numbers, int32((i*high.kernel+j)*p.grid[last].kernel))
			}
		}
		p.row(y, row, x, &taps, false)
	}
	return func() { p.Pool.For(p.grid[0].out*deep.out*high.out, p.workers, body) }
}

// Backward returns the function that computes dx. Each of its rows gathers from
// the windows over it, so no two cores add to one element.
func (p *Pooling[T]) Backward(dx []T, dy Pooled[T]) func() {
	scratch, size := p.newRowTaps(), p.grid[last].in*p.channels
	deep, high := p.grid[1], p.grid[2]
	body := func(worker, row int) {
		n, d, h := row/(deep.in*high.in), row/high.in%deep.in, row%high.in
		clear(dx[row*size:][:size])
		taps := scratch[worker]
		taps.offsets, taps.numbers = append(taps.offsets[:0], row*size), taps.numbers[:1]
		for i := range deep.kernel {
			od, ok := deep.over(d, i)
			for j := 0; ok && j < high.kernel; j++ {
				if oh, ok := high.over(h, j); ok {
					taps.numbers[0] = int32((i*high.kernel + j) * p.grid[last].kernel)
					p.row(dy, (n*deep.out+od)*high.out+oh, dx, &taps, true)
				}
			}
		}
	}
	return func() { p.Pool.For(p.grid[0].in*deep.in*high.in, p.workers, body) }
}

// row pools one row of windows, or spreads its gradient.
func (p *Pooling[T]) row(y Pooled[T], row int, image []T, taps *rowTaps, backward bool) {
	a := &p.grid[last]
	w := micro.Windows[T]{
		Channels: p.channels, Max: p.max, ImageStride: a.stride * p.channels, PooledStride: p.channels,
		Runs: taps.offsets, Taps: taps.shifted, Step: a.dilation * p.channels,
		Ahead: p.grid[last-1].stride * a.in * p.channels, // the next row's windows
	}
	for _, s := range p.stretches {
		part := y.slice((row*a.out+s.first)*p.channels, s.count*p.channels)
		if s.tap == s.tapEnd || len(taps.offsets) == 0 {
			if !backward {
				part.fillEmpty(p.max)
			}
			continue
		}
		for i, number := range taps.numbers {
			w.Taps[i] = number + int32(s.tap)
		}
		w.Count, w.Depth, w.Image = s.count, s.tapEnd-s.tap, image[a.at(s.first, s.tap)*p.channels:]
		w.Pooled, w.Argmax, w.WideArgmax = part.Values, part.Argmax, part.WideArgmax
		switch {
		case backward:
			p.Unpool(&w)
		case p.wide:
			p.sumInPieces(&w, taps.totals[:len(w.Pooled)])
		default:
			p.Kernels.Pool(&w)
		}
	}
}

// pieceTaps is the most that one total takes in the image's own type, where more would drift.
const pieceTaps = 512

// sumInPieces pools a few taps at a time, and adds the pieces up in float64.
func (p *Pooling[T]) sumInPieces(w *micro.Windows[T], totals []float64) {
	clear(totals)
	runs := max(pieceTaps/w.Depth, 1)
	piece := *w
	for run := 0; run < len(w.Runs); run += runs {
		piece.Runs = w.Runs[run:min(run+runs, len(w.Runs))]
		for tap := 0; tap < w.Depth; tap += pieceTaps {
			piece.Image = w.Image[tap*w.Step:]
			piece.Depth = min(pieceTaps, w.Depth-tap)
			p.Kernels.Pool(&piece)
			for i, sum := range w.Pooled {
				totals[i] += float64(sum)
			}
		}
	}
	for i, total := range totals {
		w.Pooled[i] = T(total)
	}
}

func (y Pooled[T]) slice(start, n int) Pooled[T] {
	y.Values = y.Values[start:][:n]
	if y.Argmax != nil {
		y.Argmax = y.Argmax[start:][:n]
	}
	if y.WideArgmax != nil {
		y.WideArgmax = y.WideArgmax[start:][:n]
	}
	return y
}

// fillEmpty gives the result of windows that lie wholly in the padding.
func (y Pooled[T]) fillEmpty(isMax bool) {
	clear(y.Values)
	clear(y.Argmax)
	clear(y.WideArgmax)
	for i := 0; isMax && i < len(y.Values); i++ {
		y.Values[i] = T(math.Inf(-1))
	}
}
