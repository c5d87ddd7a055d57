package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// cell is the elementwise part of a step, with every option. The usual LSTM and
// GRU go to the assembly of [vec.Cells], whose twins these methods are, and whose
// conventions they share.
type cell[T gemm.Float] struct {
	hidden    int
	f, g, h   activation[T]
	cellClip  T
	coupled   bool
	peepholes rows[T]
	fast      *vec.Cells // nil if an option rules it out
}

func newCell[T gemm.Float](s *stack[T], direction int, peepholes rows[T]) cell[T] {
	fns := s.Activations[direction]
	c := cell[T]{
		hidden: s.Hidden, cellClip: T(s.CellClip), coupled: s.CoupledGates, peepholes: peepholes,
		f: newActivation[T](s.vec, s.dtype, fns[0], s.Clip),
		g: newActivation[T](s.vec, s.dtype, fns[1], s.Clip),
		h: newActivation[T](s.vec, s.dtype, fns[2], 0),
	}
	if s.dtype == ir.Float32 && fns == s.Cell.Activations() && s.Clip == 0 && s.CellClip == 0 && !s.CoupledGates && !peepholes.present() {
		c.fast = s.vec.Cells
	}
	return c
}

// cellScratch is the number of rows of scratch that a cell needs.
const cellScratch = 7

// tile is some units of some rows. The matrices that come with it begin at its
// first row and at unit 0.
type tile[T gemm.Float] struct {
	rows    int
	units   span
	hidden  int
	scratch rows[T]
}

func (s *stack[T]) tile(n int, p *part) tile[T] {
	return tile[T]{n, p.units, s.Hidden, s.scratch.at(p.worker*cellScratch, 0)}
}

// of returns the tile's units of a row.
func (t *tile[T]) of(m rows[T], row int) []T { return m.row(row, t.units.lo, t.units.hi) }

// gate returns the tile's units of one gate of a row.
func (t *tile[T]) gate(m rows[T], row, gate int) []T { return t.of(m.at(0, gate*t.hidden), row) }

// all returns the tile's units of one gate of all rows.
func (t *tile[T]) all(m rows[T], gate int) vec.Rows { return m.from(0, gate*t.hidden+t.units.lo) }

func (t *tile[T]) temp(i int) []T { return t.scratch.row(i, 0, t.units.len()) }

func (c *cell[T]) elman(t *tile[T], sums, y rows[T]) {
	for r := range t.rows {
		c.f.apply(t.of(y, r), t.of(sums, r))
	}
}

// lstm leaves in the sums what the peepholes add to them.
func (c *cell[T]) lstm(t *tile[T], sums, state, y rows[T]) {
	if c.fast != nil {
		c.fast.LSTM(t.rows, t.units.len(), t.all(sums, 0), t.all(sums, 1), t.all(sums, 2), t.all(sums, 3), t.all(state, 0), t.all(y, 0))
		return
	}
	i, f, g, o := t.temp(0), t.temp(1), t.temp(2), t.temp(3)
	for r := range t.rows {
		s, h := t.of(state, r), t.of(y, r)
		c.f.apply(i, c.peep(t, t.gate(sums, r, 0), 0, s))
		c.f.apply(f, c.peep(t, t.gate(sums, r, 1), 1, s))
		c.g.apply(g, t.gate(sums, r, 2))
		c.advance(s, s, i, f, g)
		c.f.apply(o, c.peep(t, t.gate(sums, r, 3), 2, s))
		c.h.apply(h, s)
		multiply(h, h, o)
	}
}

// peep adds a peephole's view of the state to a gate's sums, and returns them.
func (c *cell[T]) peep(t *tile[T], sums []T, peephole int, state []T) []T {
	if c.peepholes.present() {
		addProduct(sums, t.of(c.peepholes, peephole), state)
	}
	return sums
}

func addProduct[T gemm.Float](dst, a, b []T) {
	for j := range dst {
		dst[j] += a[j] * b[j]
	}
}

// advance computes an LSTM's next state. Coupled gates overwrite f.
func (c *cell[T]) advance(next, state, i, f, g []T) {
	for j := range next {
		if c.coupled {
			f[j] = 1 - i[j]
		}
		if next[j] = f[j]*state[j] + i[j]*g[j]; c.cellClip > 0 {
			next[j] = clamp(next[j], c.cellClip)
		}
	}
}

// gru takes the input's and the state's parts of the sums.
func (c *cell[T]) gru(t *tile[T], fromX, fromH, h, y rows[T]) {
	if c.fast != nil {
		c.fast.GRU(t.rows, t.units.len(), t.all(fromX, 0), t.all(fromX, 1), t.all(fromX, 2),
			t.all(fromH, 0), t.all(fromH, 1), t.all(fromH, 2), t.all(h, 0), t.all(y, 0))
		return
	}
	r, z, n := t.temp(0), t.temp(1), t.temp(2)
	for row := range t.rows {
		c.f.apply(r, sum(r, t.gate(fromX, row, 0), t.gate(fromH, row, 0)))
		c.f.apply(z, sum(z, t.gate(fromX, row, 1), t.gate(fromH, row, 1)))
		copy(n, t.gate(fromX, row, 2))
		addProduct(n, r, t.gate(fromH, row, 2))
		c.g.apply(n, n)
		next := t.of(y, row)
		for j, old := range t.of(h, row) {
			next[j] = n[j] + z[j]*(old-n[j])
		}
	}
}

func sum[T gemm.Float](dst, a, b []T) []T {
	for j := range dst {
		dst[j] = a[j] + b[j]
	}
	return dst
}

// reset sets dst to r⊙h, for a GRU that resets before its recurrent product.
func (c *cell[T]) reset(t *tile[T], sums, h, dst rows[T]) {
	for r := range t.rows {
		out := t.of(dst, r)
		c.f.apply(out, t.of(sums, r))
		multiply(out, out, t.of(h, r))
	}
}
