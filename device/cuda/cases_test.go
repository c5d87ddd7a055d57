package cuda

import (
	"fmt"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// The cases in this file reach the code that the shared suite's small tensors
// do not: vectors, tiles, split reductions and many loops in a launch.

// normalizing is batch normalization's forward pass over [rows, channels].
func normalizing(d ir.DType, rows, channels int) conformance.Case {
	l := conformance.NewLoop(rows, channels)
	perChannel := func() int { return l.Load(l.Operand(d.Compute(), channels)) }
	scale := l.Apply(ir.Div, perChannel(), l.Apply(ir.Sqrt, l.Apply(ir.Add, l.Apply(ir.Abs, perChannel()), l.Const(d, 0.5))))
	y := l.Apply(ir.Add, l.Apply(ir.Mul, l.Apply(ir.Sub, l.Input(d), perChannel()), scale), perChannel())
	l.StoreAs(d, l.Apply(ir.ReLU, y))
	return l.Case().Named("normalize-%v-%dx%d", d, rows, channels)
}

// normalizingSums is the first backward pass, which sums over the rows.
func normalizingSums(d ir.DType, rows, channels int) conformance.Case {
	l := conformance.NewLoop(rows, channels)
	perChannel := func() int { return l.Load(l.Operand(d.Compute(), channels)) }
	scale := l.Apply(ir.Div, perChannel(), l.Apply(ir.Sqrt, l.Apply(ir.Add, l.Apply(ir.Abs, perChannel()), l.Const(d, 0.5))))
	normal, dy := l.Apply(ir.Mul, l.Apply(ir.Sub, l.Input(d), perChannel()), scale), l.Apply(ir.Abs, l.Input(d))
	l.Reduce(ir.Add, d.Compute(), dy, 0)
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Mul, dy, normal), 0)
	l.Reduce(ir.Max, d.Compute(), scale, 0)
	return l.Case().Named("normalize-sums-%v-%dx%d", d, rows, channels)
}

// moments sums some axes of a product of operands, and of their first.
func moments(d ir.DType, operands int, shape []int, axes ...int) conformance.Case {
	l := conformance.NewLoop(shape...)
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

// updating is an optimizer's step over parameters of the given sizes.
func updating(sizes ...int) conformance.Case {
	l, inPlace := new(conformance.Loop), map[int]int{}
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

// transposing swaps the last two axes, and adds a row-major operand if asked.
func transposing(from, to ir.DType, batch, rows, columns int, add bool) conformance.Case {
	l := conformance.NewLoop(batch, rows, columns)
	x := l.Load(ir.Access{Operand: l.Operand(from, batch, columns, rows).Operand, Strides: []int{rows * columns, 1, rows}})
	if add {
		x = l.Apply(ir.Add, x, l.Input(from))
	}
	l.StoreAs(to, x)
	return l.Case().Named("transpose-%v-%dx%dx%d", from, batch, rows, columns)
}

func scatteredStores(d ir.DType) conformance.Case {
	l := conformance.NewLoop(130, 97)
	l.StoreAt(ir.Access{Operand: l.Result(d, 97, 130).Operand, Strides: []int{1, 130}}, l.Input(d))
	return l.Case().Named("transposed-store-%v", d)
}

func masking(d ir.DType, shape ...int) conformance.Case {
	l := conformance.NewLoop(shape...)
	draw := l.Apply(ir.Uniform, l.Load(l.Operand(ir.Uint64)), l.Index(ir.Uint32, 5, ir.Shape(shape).Strides()...))
	keep := l.Apply(ir.Less, draw, l.Const(ir.Float32, 0.7))
	l.Store(keep)
	l.StoreAs(d, l.Apply(ir.Select, keep, l.Input(d), l.Load(l.Operand(d, ir.Shape(shape).With(len(shape)-1, 1)...))))
	c := l.Case().Named("mask-%v-%v", d, ir.Shape(shape))
	c.Accuracy = conformance.Exact
	return c
}

func largeLoops(d ir.DType) []conformance.Case {
	cases := []conformance.Case{
		moments(d, 1, []int{9001, 64}, 0), moments(d, 3, []int{700, 512}, 0), moments(d, 1, []int{8, 40000}, 0),
		moments(d, 2, []int{70000, 3}, 0), moments(d, 1, []int{400000}, 0), moments(d, 1, []int{3, 100000}, 1),
		moments(d, 1, []int{2000, 96}, 1), moments(d, 1, []int{300, 6, 200}, 0, 2), moments(d, 1, []int{3, 5000, 24}, 1),
		transposing(d, d, 3, 70, 45, true), transposing(d, d, 2, 5000, 3, false), scatteredStores(d),
		masking(d, 300003), masking(d, 700, 650), masking(d, 9, 50, 64),
	}
	if d.IsFloat() {
		cases = append(cases, normalizing(d, 35001, 64), normalizing(d, 100, 650), normalizing(d, 3, 8192),
			normalizingSums(d, 5001, 72), normalizingSums(d, 2, 80000))
	}
	return cases
}

func manyParameters() conformance.Case {
	sizes := []int{200001, 10, 65536}
	for i := range 700 { // more arguments than one launch takes
		sizes = append(sizes, 1+i%90)
	}
	return updating(sizes...)
}

func embeddingGrad(d ir.DType, tokens, vocabulary, width int) conformance.Case {
	return conformance.Of(ir.Scatter{N: vocabulary, Combine: ir.Add}, ir.TypeOf(d, 1, tokens, width), ir.TypeOf(ir.Int32, 1, tokens, 1))
}

func matmulCase(d ir.DType, m, n, k int, op ir.MatMul, bias, residual bool) conformance.Case {
	in := []ir.Type{ir.TypeOf(d, m, k), ir.TypeOf(d, k, n), {}, {}}
	if op.TransA {
		in[0] = ir.TypeOf(d, k, m)
	}
	if op.TransB {
		in[1] = ir.TypeOf(d, n, k)
	}
	if bias {
		in[ir.BiasOperand] = ir.TypeOf(d, n)
	}
	if residual {
		in[ir.ResidualOperand] = ir.TypeOf(d, m, n)
	}
	return conformance.Of(op, in...).Named("matmul-%v-%dx%dx%d-%s", d, m, n, k, fmt.Sprintf("%t,%t", op.TransA, op.TransB))
}

// square returns a convolution of square images that keeps their size at
// stride 1.
func square(d ir.DType, batch, size, in, out, kernel, stride int) conformance.Conv {
	window := conformance.Window([]int{size, size}, []int{kernel, kernel}, stride, kernel/2)
	return conformance.Conv{Convolution: ir.Convolution{Window: window}, DType: d, Batch: batch, In: in, Out: out}
}

func withEpilogue(c conformance.Conv, residual bool) conformance.Conv {
	c.Bias, c.ReLU, c.Residual = true, true, residual
	return c
}

func largeOthers(d ir.DType) []conformance.Case {
	pooling := ir.Pooling{Window: conformance.Window([]int{56, 56}, []int{3, 3}, 2, 1), Fn: ir.Max}
	pooled := ir.Shape{2, 28, 28, 64}
	return []conformance.Case{
		embeddingGrad(d, 8192, 96, 128), embeddingGrad(d, 700, 5000, 650),
		matmulCase(d, 700, 610, 650, ir.MatMul{TransB: true, ReLU: true}, true, true),
		matmulCase(d, 700, 616, 650, ir.MatMul{ReLU: true}, true, true),
		matmulCase(d, 701, 610, 650, ir.MatMul{TransA: true}, false, false),
		conformance.Of(ir.MatMul{}, ir.TypeOf(d, 70, 130, 170), ir.TypeOf(d, 70, 170, 190)),
		conformance.Of(ir.Pool{Pooling: pooling, Argmax: true}, ir.TypeOf(d, 2, 56, 56, 64)),
		conformance.Of(ir.PoolGrad{Pooling: pooling}, ir.TypeOf(d, pooled...), ir.TypeOf(ir.Uint8, pooled...)),
		conformance.Of(ir.CrossEntropy{}, ir.TypeOf(d, 21, 10000), ir.TypeOf(ir.Int64, 21)),
		conformance.Of(ir.ArgSort{Descending: true}, ir.TypeOf(d, 2, 5000, 3)),
		conformance.Of(ir.Cumulate{Fn: ir.Add}, ir.TypeOf(d, 2, 5000, 3)),
	}
}

func tensorCoreCases(d ir.DType) []conformance.Case {
	var cases []conformance.Case
	line := conformance.Conv{Convolution: ir.Convolution{Window: conformance.Window([]int{3001}, []int{10}, 5, 2)}, DType: d, Batch: 2, In: 2, Out: 24}
	wide := square(d, 1, 0, 4, 136, 2, 3)
	wide.Input, wide.After = [3]int{20, 500}, [3]int{0, 4}
	for _, c := range []conformance.Conv{square(d, 9, 131, 3, 64, 7, 2), square(d, 150, 28, 1, 32, 3, 1), line, wide} {
		cases = append(cases, withEpilogue(c, c.In == 4).Forward(), c.FilterGrad())
	}
	dilated := square(d, 3, 9, 24, 10, 3, 1)
	dilated.Dilation = [3]int{2, 3}
	return append(cases,
		square(d, 1, 60, 3, 64, 7, 2).Forward(), dilated.Forward(),
		withEpilogue(square(d, 1, 7, 512, 200, 3, 1), true).Forward(), withEpilogue(square(d, 1, 28, 64, 128, 3, 2), false).Forward(),
		withEpilogue(square(d, 2, 55, 32, 64, 3, 1), true).Forward(),
		matmulCase(d, 128, 128, 3136, ir.MatMul{TransB: true, ReLU: true}, true, false),
		matmulCase(d, 1, 1001, 512, ir.MatMul{TransB: true}, true, true))
}
