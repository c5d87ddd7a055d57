package conv

import (
	"fmt"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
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
}

func newPacker[T Float](m Machine[T], d direction) packer[T] {
	c, order := d.channels(), d.tapOrder()
	return packer[T]{m, d, c, order, len(order) * c.depth, c.panels(m.Panel())}
}

type filterLayout struct {
	channels
	transposed bool
	rows, taps int
	order      string
}

func (f *packer[T]) Layout() any {
	return filterLayout{f.channels, f.transposed, f.rows, f.Taps(), fmt.Sprint(f.order)}
}

func (f *packer[T]) FilterLen() int { return f.groups * f.PackedLen(f.rows, f.width) }

// panelOf returns the prepared filter from a panel's start.
func (f *packer[T]) panelOf(prepared []T, p panel) []T {
	return prepared[p.group*f.PackedLen(f.rows, f.width)+p.column*f.rows:]
}

func (f *packer[T]) Prepare(prepared, filter []T) func() {
	return f.eachPanel(func(p panel) { f.pack(f.panelOf(prepared, p), filter, p) })
}

func (f *packer[T]) eachPanel(do func(panel)) func() {
	body := func(_, i int) { do(f.panels[i]) }
	workers := f.Pool.Workers(f.FilterLen() / 4)
	return func() { f.Pool.For(len(f.panels), workers, body) }
}

// pack writes a panel's rows to dst.
func (f *packer[T]) pack(dst, filter []T, p panel) {
	taps, rows := f.Taps(), len(f.order)*f.depth
	if rows == 0 {
		return
	}
	packed := f.Packed(dst, rows, p.cols)
	if !f.transposed {
		packed.Fill(gemm.RowMajor(filter[p.out*rows:], p.cols, rows, rows).T())
		return
	}
	for i, tap := range f.order {
		if f.lanewise {
			packed.FillRows(i, gemm.RowMajor(filter[p.out*taps+tap:], p.cols, 1, taps).T())
		} else {
			packed.FillRows(i*f.depth, gemm.RowMajor(filter[(p.in*taps+tap)*f.width+p.column:], f.depth, p.cols, taps*f.width))
		}
	}
}
