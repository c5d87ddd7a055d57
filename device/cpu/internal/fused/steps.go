package fused

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the kinds of step. Each method adds one and returns its destination.

func (c *compiler) apply(when section, kernel vec.Map, dst value, args ...value) value {
	c.steps[when] = append(c.steps[when], mapping(kernel, dst, args))
	return dst
}

func mapping(kernel vec.Map, dst value, args []value) step {
	s := step{apply: kernel, dst: dst.slot, form: dst.form}
	for i, arg := range args {
		s.args[i] = arg.slot
		if arg.form != dst.form {
			s.scalars |= 1 << i
		}
	}
	return s
}

// reading adds a step that computes dst from several values.
func (c *compiler) reading(dst value, args []value, run func(*frame)) value {
	s := mapping(nil, dst, args)
	s.other = run
	c.steps[dst.section()] = append(c.steps[dst.section()], s)
	return dst
}

func (c *compiler) other(when section, dst, src value, run func(*frame)) value {
	c.steps[when] = append(c.steps[when], step{other: run, dst: dst.slot, args: [3]slot{src.slot}})
	return dst
}

// layout is a value's strides in bytes. The rows of a register are as far apart
// as the current tile is wide.
type layout struct {
	slot             slot
	row, perCol, col int
}

func (v value) layout() layout {
	size := v.dtype.Size()
	if v.strided {
		return layout{slot: v.slot, row: v.row, col: v.col}
	}
	l := [...]layout{alongCols: {col: size}, alongRows: {row: size}, matrix: {perCol: size, col: size}}[v.form]
	l.slot = v.slot
	return l
}

func (f *frame) grid(l *layout) vec.Grid {
	return vec.Grid{At: f.addresses[l.slot], Row: l.row + l.perCol*f.counts[alongCols], Col: l.col}
}

func (f *frame) extents(of form) (rows, cols int) {
	return f.counts[of&alongRows], f.counts[of&alongCols]
}

// move copies src to dst, repeating it along the axes that it lacks.
func (c *compiler) move(when section, dst, src value) value {
	kernels, size, form, to, from := c.kernel.vec, dst.dtype.Size(), dst.form, dst.layout(), src.layout()
	if !dst.strided && (src.form == scalar || src.form == form && !src.strided) {
		step := size * min(int(src.form), 1)
		return c.other(when, dst, src, func(f *frame) {
			kernels.Move(size, vec.Grid{At: f.addresses[to.slot], Col: size}, vec.Grid{At: f.addresses[from.slot], Col: step}, 1, f.counts[form])
		})
	}
	return c.other(when, dst, src, func(f *frame) {
		rows, cols := f.extents(form)
		kernels.Move(size, f.grid(&to), f.grid(&from), rows, cols)
	})
}

// fold folds src along the axes that dst lacks. Both are dense.
func (c *compiler) fold(when section, fn ir.Fn, dst, src value) value {
	kernel, size := c.kernel.vec.FoldRows(fn, src.dtype), src.dtype.Size()
	if dst.form == alongCols {
		kernel = c.kernel.vec.FoldCols(fn, src.dtype)
	}
	isTotal := dst.form == scalar
	run := func(to, from unsafe.Pointer, rows, cols int) {
		if isTotal {
			rows, cols = 1, rows*cols
		}
		kernel(to, vec.Rows{At: from, Stride: cols * size}, rows, cols)
	}
	if c.tiles == 1 { // so that it can be a call, which needs no frame
		var whole frame
		whole.resize(c.rows, c.cols)
		rows, cols := whole.extents(src.form)
		return c.apply(when, func(to, from, _, _ unsafe.Pointer, _ int, _ vec.Scalars) { run(to, from, rows, cols) }, dst, src)
	}
	return c.other(when, dst, src, func(f *frame) {
		rows, cols := f.extents(src.form)
		run(f.addresses[dst.slot], f.addresses[src.slot], rows, cols)
	})
}

// index computes an Index as its value at the tile's corner plus a pattern, which
// is the same for a whole line.
func (c *compiler) index(n *node) value {
	v, cursor := c.follow(n.Access, nil, 1), len(c.cursors)-1
	counter, count := ir.Int64, ramp[int64]
	if n.DType == ir.Int32 || n.DType == ir.Uint32 {
		counter, count = n.DType, ramp[int32]
	}
	corner := c.register(counter, scalar, v.moving)
	c.other(corner.section(), corner, value{}, func(f *frame) { count(f.addresses[corner.slot], f.positions[cursor], 1, 1, 0, 0) })
	if v.form == scalar {
		return c.cast(corner, n.DType)
	}
	pattern := c.register(counter, v.form, false)
	if v.form != matrix && c.tiles > 1 {
		pattern.moving = false // a shorter tile reads the start of it
	}
	c.other(pattern.section(), pattern, value{}, func(f *frame) {
		rows, cols := f.extents(v.form)
		count(f.addresses[pattern.slot], 0, rows, cols, v.row, v.col)
	})
	sum := c.register(counter, v.form, v.moving)
	return c.cast(c.apply(sum.section(), c.kernel.vec.Map(ir.Add, counter), sum, pattern, corner), n.DType)
}

func ramp[T int32 | int64](dst unsafe.Pointer, start, rows, cols, rowStep, colStep int) {
	out := unsafe.Slice((*T)(dst), rows*cols)
	for r := range rows {
		next := T(start + r*rowStep)
		row := out[r*cols:][:cols]
		for i := range row {
			row[i] = next
			next += T(colStep)
		}
	}
}
