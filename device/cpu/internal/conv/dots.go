package conv

import (
	"fmt"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
)

// dots is the direct algorithm for groups with too few output channels to fill a
// vector. Its vectors lie along the input's channels and taps instead. Each pass has
// one segment, whose row counts the padding of runs to whole vectors.
type dots[T Float] struct{ direct[T] }

func newDots[T Float](m Machine[T], s Shape, transposed bool) Filtering[T] {
	d := &dots[T]{direct[T]{packer: newPacker(m, newDirection(s, transposed).trimmed())}}
	d.panels, d.rows = d.channels.panels(m.DotColumns()), 0
	for _, p := range d.passes {
		plan, kernel, joined := d.plan(p, func(columns int) int { return columns + 1 }), p.grid.kernel(), d.joinedTaps(p)
		kernel[last] /= joined
		s := segment{d.rows, joined * d.depth, kernel.offsets(plan.stage.tapStep)}
		plan.segments = []segment{s}
		d.plans, d.rows = append(d.plans, plan), d.rows+len(s.runs)*d.Whole(s.depth)
	}
	return d
}

// joinedTaps returns how many consecutive taps of a pass read adjacent memory.
func (d direction) joinedTaps(p pass) int {
	if a := p.grid[last]; d.Groups == 1 && a.dilation == 1 {
		return a.kernel
	}
	return 1
}

type dotsLayout struct {
	filter any
	depths string
}

func (d *dots[T]) Layout() any {
	var depths []int
	for i := range d.plans {
		depths = append(depths, d.plans[i].segments[0].depth)
	}
	return dotsLayout{d.packer.Layout(), fmt.Sprint(depths)}
}

func (d *dots[T]) FilterLen() int { return d.rows * d.to }

func (d *dots[T]) Prepare(prepared, filter []T) func() {
	workers := d.Pool.Workers(d.FilterLen())
	body := func(_, item int) {
		p := d.panels[item]
		dst := prepared[p.out*d.rows:][:p.cols*d.rows]
		clear(dst)
		for i := range d.plans {
			s := d.plans[i].segments[0]
			joined := s.depth / d.depth
			for t, tap := range d.plans[i].taps {
				run := dst[(s.row+t/joined*d.Whole(s.depth))*p.cols:]
				for j := range p.cols {
					start, stride := d.locate(p, j, tap)
					d.Interleave(run, j, p.cols, t%joined*d.depth, filter[start:], d.depth, stride)
				}
			}
		}
	}
	return func() { d.Pool.For(len(d.panels), workers, body) }
}

// locate returns where the filter keeps the weights of a tap for a panel's column.
func (d *dots[T]) locate(p panel, column, tap int) (start, stride int) {
	taps := d.Taps()
	if d.transposed {
		return (p.in*taps+tap)*d.width + p.column + column, taps * d.width
	}
	return ((p.out+column)*taps + tap) * d.depth, 1
}

func (d *dots[T]) Bind(dst, src, prepared []T, ep gemm.Epilogue[T], scratch []T) func() {
	return d.bind(dst, src, prepared, ep, scratch, d.multiply)
}

func (d *dots[T]) multiply(p *directPass[T], panels []panel, pixels int, dst, in, prepared []T, ep gemm.Epilogue[T]) {
	s := p.segments[0]
	product := micro.Product[T]{Rows: pixels, ARows: p.in, Runs: s.runs, Depth: s.depth, CRows: p.out, Rectifier: ep.Rectifier}
	for _, panel := range panels {
		own := ep.From(panel.out, panel.out)
		product.Cols, product.Bias, product.Add = panel.cols, own.Bias, own.Add
		product.A, product.B, product.C = in[panel.in:], prepared[panel.out*d.rows+s.row*panel.cols:], dst[panel.out:]
		d.MultiplyDots(&product)
	}
}
