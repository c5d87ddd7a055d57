package fused

import (
	"bytes"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the selections that masks make, as of padding. Those keep or drop long runs
// of elements, which need not be looked at one by one.

// The operands of an [ir.Select].
const (
	condition = iota
	whereTrue
	whereFalse
)

const (
	// minSelectedRow is the length from which rows that are kept at random are still quicker to copy.
	minSelectedRow = 48
	// A loop of under minSelected elements is over before its rows would be found.
	minSelected = 256
)

// selectsRows reports whether a node is a selection of whole rows, given its own form and its
// first operand's.
func (l *loop) selectsRows(n *node, own, first form) bool {
	return n.Fn == ir.Select && own&alongCols != 0 && first&alongCols == 0 && l.cols >= minSelectedRow && l.Shape.Size() >= minSelected
}

// selectRows adds a step that copies each run of rows from the operand that it selects.
func (c *compiler) selectRows(dst value, args []value) value {
	kernels, size := c.kernel.vec, dst.dtype.Size()
	flags, to := args[condition].layout(), dst.layout()
	yes, no := args[whereTrue].layout(), args[whereFalse].layout()
	run := func(f *frame) {
		rows, cols := f.extents(dst.form)
		holds := func(row int) bool { return *(*bool)(f.grid(&flags).From(row).At) }
		for first, end := 0, 0; first < rows; first = end {
			for end = first + 1; end < rows && holds(end) == holds(first); {
				end++
			}
			from := &no
			if holds(first) {
				from = &yes
			}
			if dst, src := f.grid(&to).From(first), f.grid(from).From(first); dst != src {
				kernels.Move(size, dst, src, end-first, cols)
			}
		}
	}
	return c.reading(dst, args, run)
}

// selectInPlace adds a selection whose result overwrites what it takes where its condition holds.
// It leaves a tile alone in which that holds everywhere.
func (c *compiler) selectInPlace(kernel vec.Map, dst value, args []value) value {
	s := mapping(kernel, dst, args)
	return c.reading(dst, args, func(f *frame) {
		at, count := f.addresses, f.counts[s.form]
		flags := unsafe.Slice((*byte)(at[s.args[condition]]), count)
		if at[s.dst] != at[s.args[whereTrue]] || bytes.IndexByte(flags, 0) >= 0 {
			s.apply(at[s.dst], at[s.args[0]], at[s.args[1]], at[s.args[2]], count, vec.Scalars(s.scalars))
		}
	})
}
