package conv

import (
	"fmt"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/intmath"
)

// packer rewrites a filter as one packed matrix for each group, with a column for
// each channel written and a row for each tap and channel read.
type packer[T Float] struct {
	Machine[T]
	direction
	channels
	order  []int // the taps, as the rows have them
	rows   int
	panels []panel
	// pairs says that products take their right factors as pairs of bfloat16.
	pairs bool
}

func newPacker[T Float](m Machine[T], d direction) packer[T] {
	c, order := d.channels(), d.tapOrder()
	return packer[T]{m, d, c, order, len(order) * c.depth, c.panels(m.Panel()), false}
}

type filterLayout struct {
	channels
	transposed, pairs bool
	rows, taps        int
	order             string
}

func (f *packer[T]) Layout() any {
	return filterLayout{f.channels, f.transposed, f.pairs, f.rows, f.Taps(), fmt.Sprint(f.order)}
}

func (f *packer[T]) FilterLen() int { return f.groups * f.PackedLen(f.rows, f.width) }

// panelOf returns the prepared filter from a panel's start.
func (f *packer[T]) panelOf(prepared []T, p panel) []T {
	return prepared[p.group*f.PackedLen(f.rows, f.width)+p.column*f.rows:]
}

func (f *packer[T]) Prepare(prepared, filter []T) func() {
	pack := f.eachPiece(f.FilterLen(), func(p panel, first, rows int) { f.pack(f.panelOf(prepared, p), filter, p, first, rows) })
	if !f.pairs {
		return pack
	}
	pairUp := func(_, i int) {
		data, width := f.panelOf(prepared, f.panels[i]), f.Whole(f.panels[i].cols)
		f.PairUp(micro.Move[T]{Rows: f.rows, Cols: width, Dst: data, Src: data, SrcStride: width})
	}
	return func() {
		pack()
		f.Pool.For(len(f.panels), f.Pool.Workers(f.FilterLen()/8), pairUp)
	}
}

// eachPiece returns a function that spreads work on so many elements over the cores.
// A piece is, of each tap of a panel, the rows from first on.
func (f *packer[T]) eachPiece(elements int, do func(p panel, first, rows int)) func() {
	workers := f.Pool.Workers(elements / 4)
	step := 64
	for step > 8 && len(f.panels)*intmath.CeilDiv(f.depth, step) < workers {
		step /= 2
	}
	pieces := intmath.CeilDiv(f.depth, step)
	body := func(_, i int) {
		first := i % pieces * step
		do(f.panels[i/pieces], first, min(step, f.depth-first))
	}
	return func() { f.Pool.For(len(f.panels)*pieces, workers, body) }
}

// pack writes a piece of the panel that starts at dst.
func (f *packer[T]) pack(dst, filter []T, p panel, first, rows int) {
	taps, packed := f.Taps(), f.Packed(dst, len(f.order)*f.depth, p.cols)
	if !f.transposed && rows == f.depth && len(f.order) == taps {
		packed.Fill(gemm.RowMajor(filter[p.out*packed.Rows:], p.cols, packed.Rows, packed.Rows).T())
		return
	}
	if f.transposed && f.lanewise && !f.Depthwise() {
		f.packAcrossGroups(packed.Panel(0), filter, p, first, rows)
		return
	}
	for i, tap := range f.order {
		var weights gemm.Matrix[T]
		if f.transposed && !f.lanewise {
			weights = gemm.RowMajor(filter[(p.in*taps+tap)*f.width+p.column:], f.depth, p.cols, taps*f.width)
		} else {
			weights = gemm.RowMajor(filter[(p.out*taps+tap)*f.depth:], p.cols, f.depth, taps*f.depth).T()
		}
		packed.FillRows(i*f.depth+first, weights.Slice(first, first+rows, 0, p.cols))
	}
}

// packAcrossGroups packs a transposed filter for a panel that spans several groups.
func (f *packer[T]) packAcrossGroups(dst gemm.Matrix[T], filter []T, p panel, first, rows int) {
	taps, width := f.Taps(), f.to/f.Groups
	for j := range dst.RowStride {
		channel := p.out + min(j, p.cols-1)
		weights := filter[channel/width*f.depth*taps*width+channel%width:]
		for i, tap := range f.order {
			for k := first; k < first+rows; k++ {
				dst.Data[(i*f.depth+k)*dst.RowStride+j] = weights[(k*taps+tap)*width]
			}
		}
	}
}

// pixelLen returns the room that the products want for a pixel of the input.
func (f *packer[T]) pixelLen() int {
	if f.lanewise {
		return f.depth * f.Whole(f.to)
	}
	return f.from
}
