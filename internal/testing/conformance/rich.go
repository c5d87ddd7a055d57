package conformance

import "github.com/volute-ml/volute/internal/ir"

// The cases in this file are for a device that takes rich loops.

// rowResult adds a result with an element for each row of the current loop.
func (l *Loop) rowResult(d ir.DType) ir.Access {
	loop := l.current()
	shape := loop.Shape
	for axis, folded := range loop.Row {
		if folded {
			shape = shape.With(axis, 1)
		}
	}
	return l.Result(d, shape...)
}

// Standardizing normalizes a sum of two operands over some axes, in two passes, and scales its
// last axis. It also stores the sum and the means.
func Standardizing(d ir.DType, shape []int, axes ...int) Case {
	l := NewLoop(shape...)
	share := l.Const(d, 1/float64(ir.Permute(ir.Shape(shape), axes).Size()))
	x := l.Apply(ir.Add, l.Input(d), l.Input(d))
	mean := l.Apply(ir.Mul, l.Fold(ir.Add, x, axes...), share)
	size := l.Apply(ir.Mul, l.Fold(ir.Add, l.Apply(ir.Abs, x), axes...), share)
	centered := l.Apply(ir.Sub, x, mean)
	variance := l.Apply(ir.Mul, l.Fold(ir.Add, l.Apply(ir.Mul, centered, centered), axes...), share)
	normal := l.Apply(ir.Div, centered, l.Apply(ir.Sqrt, l.Apply(ir.Add, variance, l.Const(d, 0.5))))
	l.StoreAs(d, x)
	l.StoreAs(d, l.Apply(ir.Mul, normal, l.Load(l.Operand(d.Compute(), shape[len(shape)-1]))))
	l.StoreAt(l.rowResult(d.Compute()), l.Apply(ir.Add, mean, size))
	return l.Case().Named("standardize-%v-%v-over-%v", d, ir.Shape(shape), ir.Shape(axes))
}

// Ranging marks each row's largest elements, and takes its least from the others. It has no
// rounding, and takes any type of number.
func Ranging(d ir.DType, shape []int, axes ...int) Case {
	l := NewLoop(shape...)
	x := l.Input(d)
	isLargest := l.Apply(ir.Equal, x, l.Fold(ir.Max, x, axes...))
	ties := l.Fold(ir.Add, l.Cast(ir.Int32, isLargest), axes...)
	l.StoreAs(d, l.Apply(ir.Select, isLargest, x, l.Fold(ir.Min, x, axes...)))
	l.StoreAt(l.rowResult(ir.Int32), ties)
	return l.Case().Named("range-%v-%v-over-%v", d, ir.Shape(shape), ir.Shape(axes)).within(Exact)
}

// RowsAndColumns is like layer norm's gradient: it folds rows, and reduces columns before and
// after that.
func RowsAndColumns(d ir.DType, rows, columns int) Case {
	l := NewLoop(rows, columns)
	dy := l.Apply(ir.Abs, l.Input(d))
	x := l.Apply(ir.Sub, l.Input(d), l.Load(l.Operand(d.Compute(), rows, 1)))
	inner := l.Apply(ir.Mul, dy, l.Load(l.Operand(d.Compute(), columns)))
	share := l.Const(d, 1/float64(columns))
	plain := l.Apply(ir.Mul, l.Fold(ir.Add, inner, 1), share)
	slope := l.Apply(ir.Mul, l.Fold(ir.Add, l.Apply(ir.Mul, inner, x), 1), share)
	dx := l.Apply(ir.Sub, l.Apply(ir.Sub, inner, plain), l.Apply(ir.Mul, x, slope))
	l.Reduce(ir.Add, d.Compute(), dy, 0)
	l.StoreAs(d, dx)
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Abs, dx), 0)
	l.Reduce(ir.Max, d, x, 0)
	return l.Case().Named("rows-and-columns-%v-%dx%d", d, rows, columns)
}

// StoringAndReducing stores the larger of two operands, and folds it over some axes.
func StoringAndReducing(d ir.DType, shape []int, axes ...int) Case {
	l := NewLoop(shape...)
	y := l.Apply(ir.Max, l.Input(d), l.Input(d))
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Abs, y), axes...)
	l.StoreAs(d, y)
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Mul, y, y), axes...)
	return l.Case().Named("store-and-reduce-%v-%v-over-%v", d, ir.Shape(shape), ir.Shape(axes))
}

// LookingUp takes the larger of two slices of [outer, extent, inner], one picked by a table and one by
// half of the position. If asked, it also folds that over all but the last axis.
func LookingUp(d ir.DType, outer, extent, picks, inner int, reduce bool) Case {
	l := NewLoop(outer, picks, inner)
	data := ir.Access{Operand: l.Operand(d, outer, extent, inner).Operand, Strides: []int{extent * inner, 0, 1}}
	tabled := l.Load(l.Operand(ir.Int32, picks, 1))
	halved := l.Apply(ir.Div, l.Index(ir.Int32, 1, 0, 1, 0), l.Const(ir.Int32, 2))
	y := l.Apply(ir.Max, l.LoadAt(data, tabled, extent, inner), l.LoadAt(data, halved, extent, inner))
	l.StoreAs(d, y)
	if reduce {
		l.Reduce(ir.Min, d, y, 0, 1)
	}
	c := l.Case().Named("look-up-%v-%dx%dx%dx%d-%t", d, outer, extent, picks, inner, reduce)
	return c.drawing(1, -2, float64(extent+1)).within(Exact)
}

// lookingUpColumns has a table along the last axis.
func lookingUpColumns(d ir.DType, rows, extent, picks int) Case {
	l := NewLoop(rows, picks)
	data := ir.Access{Operand: l.Operand(d, rows, extent).Operand, Strides: []int{extent, 0}}
	l.StoreAs(d, l.LoadAt(data, l.Load(l.Operand(ir.Int32, picks)), extent, 1))
	return l.Case().Named("look-up-columns-%v", d).drawing(1, 0, float64(extent-1)).within(Exact)
}

// RichLoops returns rich loops of each form: rows that a warp, a block or a cluster takes, held or
// not, whose points are neighbours or lie apart.
func RichLoops(d ir.DType) []Case {
	cases := []Case{
		Ranging(d, []int{301, 77}, 1), Ranging(d, []int{2, 70001}, 1), Ranging(d, []int{5, 301, 12}, 1),
		StoringAndReducing(d, []int{3001, 72}, 0), StoringAndReducing(d, []int{3, 50001}, 1),
		LookingUp(d, 7, 19, 41, 24, false), LookingUp(d, 3, 9, 17, 5, true), lookingUpColumns(d, 301, 9, 32),
	}
	if !d.IsFloat() {
		return cases
	}
	return append(cases,
		Standardizing(d, []int{1}, 0), Standardizing(d, []int{9001, 3}, 1), Standardizing(d, []int{2003, 96}, 1),
		Standardizing(d, []int{37, 1001}, 1), Standardizing(d, []int{5, 12008}, 1), Standardizing(d, []int{200008}, 0),
		Standardizing(d, []int{3, 203, 5, 24}, 1, 3), Standardizing(d, []int{3137, 72}, 0), Standardizing(d, []int{9001, 7}, 0),
		Standardizing(d, []int{9, 21, 332}, 1), Standardizing(d, []int{2, 1501, 7, 6}, 1, 3),
		RowsAndColumns(d, 3, 7), RowsAndColumns(d, 4001, 96), RowsAndColumns(d, 601, 333), RowsAndColumns(d, 31, ir.MaxHeldRow),
		LookingUp(d, 9, 31, 62, 40, true))
}
