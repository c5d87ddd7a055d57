package conformance

import "github.com/volute-ml/volute/internal/ir"

// The cases in this file reach a GPU's code that the families' small tensors
// do not: vectors, tiles, split reductions and many loops in a launch.

// Normalizing is batch normalization's forward pass over [rows, channels].
func Normalizing(d ir.DType, rows, channels int) Case {
	l := NewLoop(rows, channels)
	perChannel := func() int { return l.Load(l.Operand(d.Compute(), channels)) }
	scale := l.Apply(ir.Div, perChannel(), l.Apply(ir.Sqrt, l.Apply(ir.Add, l.Apply(ir.Abs, perChannel()), l.Const(d, 0.5))))
	y := l.Apply(ir.Add, l.Apply(ir.Mul, l.Apply(ir.Sub, l.Input(d), perChannel()), scale), perChannel())
	l.StoreAs(d, l.Apply(ir.ReLU, y))
	return l.Case().Named("normalize-%v-%dx%d", d, rows, channels)
}

// normalizingSums is the first backward pass, which sums over the rows.
func normalizingSums(d ir.DType, rows, channels int) Case {
	l := NewLoop(rows, channels)
	perChannel := func() int { return l.Load(l.Operand(d.Compute(), channels)) }
	scale := l.Apply(ir.Div, perChannel(), l.Apply(ir.Sqrt, l.Apply(ir.Add, l.Apply(ir.Abs, perChannel()), l.Const(d, 0.5))))
	normal, dy := l.Apply(ir.Mul, l.Apply(ir.Sub, l.Input(d), perChannel()), scale), l.Apply(ir.Abs, l.Input(d))
	l.Reduce(ir.Add, d.Compute(), dy, 0)
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Mul, dy, normal), 0)
	l.Reduce(ir.Max, d.Compute(), scale, 0)
	return l.Case().Named("normalize-sums-%v-%dx%d", d, rows, channels)
}

// Moments sums some axes of a product of operands, and of their first.
func Moments(d ir.DType, operands int, shape []int, axes ...int) Case {
	l := NewLoop(shape...)
	x := l.Input(d)
	y := x
	for range operands - 1 {
		y = l.Apply(ir.Max, y, l.Input(d))
	}
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Abs, x), axes...)
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Mul, x, y), axes...)
	l.Reduce(ir.Max, d, y, axes...)
	return l.Case().Named("moments-%v-%d-%v-over-%v", d, operands, ir.Shape(shape), ir.Shape(axes))
}

// Updating is an optimizer's step over parameters of the given sizes.
func Updating(sizes ...int) Case {
	l, inPlace := new(Loop), map[int]int{}
	for i, n := range sizes {
		l.Next(n)
		weight, velocity := l.Input(ir.Float32), l.Input(ir.Float32)
		velocity = l.Apply(ir.Add, l.Apply(ir.Mul, velocity, l.Const(ir.Float32, 0.9)), l.Input(ir.Float16))
		weight = l.Apply(ir.Sub, weight, l.Apply(ir.Mul, velocity, l.Load(l.Operand(ir.Float32))))
		l.Store(weight)
		l.Store(velocity)
		l.StoreAs(ir.Float16, weight)
		inPlace[3*i], inPlace[3*i+1] = 4*i, 4*i+1
	}
	c := l.Case().Named("update-%d-parameters", len(sizes))
	c.InPlace = inPlace
	return c
}

// Transposing swaps the last two axes, and adds a row-major operand if asked.
func Transposing(from, to ir.DType, batch, rows, columns int, add bool) Case {
	l := NewLoop(batch, rows, columns)
	x := l.Load(ir.Access{Operand: l.Operand(from, batch, columns, rows).Operand, Strides: []int{rows * columns, 1, rows}})
	if add {
		x = l.Apply(ir.Add, x, l.Input(from))
	}
	l.StoreAs(to, x)
	return l.Case().Named("transpose-%v-%dx%dx%d", from, batch, rows, columns)
}

func scatteredStores(d ir.DType) Case {
	l := NewLoop(130, 97)
	l.StoreAt(ir.Access{Operand: l.Result(d, 97, 130).Operand, Strides: []int{1, 130}}, l.Input(d))
	return l.Case().Named("transposed-store-%v", d)
}

// Masking is dropout.
func Masking(d ir.DType, shape ...int) Case {
	l := NewLoop(shape...)
	draw := l.Apply(ir.Uniform, l.Load(l.Operand(ir.Uint64)), l.Index(ir.Uint32, 5, ir.Shape(shape).Strides()...))
	keep := l.Apply(ir.Less, draw, l.Const(ir.Float32, 0.7))
	l.Store(keep)
	l.StoreAs(d, l.Apply(ir.Select, keep, l.Input(d), l.Load(l.Operand(d, ir.Shape(shape).With(len(shape)-1, 1)...))))
	c := l.Case().Named("mask-%v-%v", d, ir.Shape(shape))
	c.Accuracy = Exact
	return c
}

// LargeLoops returns loops of each form.
func LargeLoops(d ir.DType) []Case {
	cases := []Case{
		Moments(d, 1, []int{9001, 64}, 0), Moments(d, 1, []int{1001, 96}, 0),
		Moments(d, 3, []int{700, 512}, 0), Moments(d, 1, []int{8, 40000}, 0),
		Moments(d, 2, []int{70000, 3}, 0), Moments(d, 1, []int{400000}, 0), Moments(d, 1, []int{3, 100000}, 1),
		Moments(d, 1, []int{2000, 96}, 1), Moments(d, 1, []int{300, 6, 200}, 0, 2), Moments(d, 1, []int{3, 5000, 24}, 1),
		Transposing(d, d, 3, 70, 45, true), Transposing(d, d, 2, 5000, 3, false), scatteredStores(d),
		Masking(d, 300003), Masking(d, 700, 650), Masking(d, 9, 50, 64),
	}
	if d.IsFloat() {
		cases = append(cases, Normalizing(d, 35001, 64), Normalizing(d, 100, 650), Normalizing(d, 3, 8192),
			normalizingSums(d, 5001, 72), normalizingSums(d, 2, 80000))
	}
	return cases
}

// ManyParameters returns the step of an optimizer with hundreds of them.
func ManyParameters() Case {
	sizes := []int{200001, 10, 65536}
	for i := range 700 { // more arguments than one launch takes
		sizes = append(sizes, 1+i%90)
	}
	return Updating(sizes...)
}
