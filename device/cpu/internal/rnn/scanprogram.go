package rnn

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/internal/ir"
)

// program is what one share of a block does.
type program struct {
	begin, finish nest.Nest
	// phases make up a step. The shares wait for each other between two of them, but not
	// between the last and the next step's first.
	phases [][]action
}

// action is loops, or a product of so many rows.
type action struct {
	loops         nest.Nest
	product, rows int
}

// region is some rows of a block, and a share of their units.
type region struct {
	origin, extents []int // of the block
	rows            span  // on the batch axis, within the block
	share           int   // or allUnits
}

const allUnits = -1

func (l *layout) extentsAt(origin []int) []int {
	extents := slices.Clone(l.box)
	for axis, at := range origin {
		extents[axis] = min(extents[axis], l.extents[axis]-at)
	}
	return extents
}

// kindOf is equal for blocks that can run the same programs.
func (l *layout) kindOf(origin []int) string {
	var writes []bool
	for _, h := range l.homes {
		writes = append(writes, h.isOutput && h.isFirstAt(origin))
	}
	return fmt.Sprint(l.extentsAt(origin), writes)
}

// isFirstAt reports whether a row is the first of those that have the same part of a port.
func (h home) isFirstAt(row []int) bool {
	for axis, stride := range h.rows {
		if stride == 0 && row[axis] > 0 {
			return false
		}
	}
	return true
}

// programs compiles a block's program for each share.
func (l *layout) programs(c *nest.Compiler, origin []int) (programs []*program) {
	whole := region{origin: origin, extents: l.extentsAt(origin), share: allUnits}
	batch := whole.extents[l.batchAxis]
	whole.rows = span{0, batch}
	for share := range l.Shares {
		p, own := &program{phases: make([][]action, 1)}, whole
		if share == 0 {
			p.begin = l.compile(c, l.first, whole)
			p.finish = l.compile(c, l.last, whole)
		}
		if l.byUnits {
			own.share = share
		} else {
			own.rows = Split{Groups: l.Shares}.group(batch, share)
		}
		add := func(a action, waits bool) {
			if waits {
				p.phases = append(p.phases, nil)
			}
			p.phases[len(p.phases)-1] = append(p.phases[len(p.phases)-1], a)
		}
		add(action{loops: l.compile(c, l.before, own)}, l.Shares == 1 || l.op.Scan.Stops)
		for i, loops := range l.loops {
			add(action{loops: l.compile(c, loops, own)}, i > 0 && l.Shares > 1 && !l.byUnits)
			if i < len(l.products) {
				add(action{product: i, rows: batch}, l.Shares > 1)
			}
		}
		add(action{loops: l.compile(c, l.after, own)}, false)
		programs = append(programs, p)
	}
	return programs
}

// compile compiles loops of one row for all the rows of a region.
func (l *layout) compile(c *nest.Compiler, loops []ir.Loop, r region) (compiled nest.Nest) {
	for _, loop := range loops {
		rows, units := ir.Shape(r.extents).With(l.batchAxis, r.rows.len()), span{}
		if r.share != allUnits {
			units = l.share(loop.Shape[0], r.share)
			loop.Shape = ir.Shape{units.len()}
		}
		// Of the rows that have the same result, one computes it.
		to := l.homes[loop.Stores[0].Access.Operand]
		if to.isOutput && !to.isFirstAt(ir.Shape(r.origin).With(l.batchAxis, r.origin[l.batchAxis]+r.rows.lo)) {
			continue
		}
		for axis, stride := range to.rows {
			if stride == 0 {
				rows[axis] = min(rows[axis], 1)
			}
		}
		loop.Shape = slices.Concat(rows, loop.Shape)
		if loop.Shape.Size() == 0 {
			continue
		}
		if loop.Reduced != nil {
			loop.Reduced = slices.Concat(make([]bool, len(rows)), loop.Reduced)
		}
		compiled = append(compiled, c.Loop(nest.Rewritten(loop, func(a ir.Access, fn ir.Fn) ir.Access {
			if fn == ir.Index {
				return ir.Access{Offset: a.Offset, Strides: slices.Concat(make([]int, len(rows)), a.Strides)}
			}
			return l.located(a, r.rows.lo, units.lo)
		}))...)
	}
	return compiled
}

// located returns an access of one row as one of a block, from a row and a unit on.
func (l *layout) located(a ir.Access, row, unit int) ir.Access {
	h := l.homes[a.Operand]
	if unit > 0 {
		a.Offset += unit * a.Strides[0]
	}
	strides := slices.Clone(h.rows)
	for _, stride := range a.Strides {
		strides = append(strides, stride*h.element)
	}
	return ir.Access{Operand: l.alias[a.Operand], Offset: a.Offset*h.element + row*h.rows[l.batchAxis], Strides: strides}
}
