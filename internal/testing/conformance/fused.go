package conformance

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

var (
	nan, inf = math.NaN(), math.Inf(1)
	// specials are where functions of floats tend to go wrong.
	specials = []float64{0, math.Copysign(0, -1), 1, -1, 0.5, -0.5, 1.5, 2.5, 2, -3, 1e-6, -1e-6, 20, -20, 80, -80, 200, -200, inf, -inf, nan}
)

func fixedLoops(d ir.DType) []Case {
	cases := slices.Concat(functionCases(d), castCases(d), movementCases(d), reductionCases(d))
	if d.IsFloat() {
		cases = append(cases, optimizerCase(d), dropoutCase(d), varianceCase(d))
	}
	if d == ir.Float32 {
		cases = append(cases, longSumCase())
	}
	return cases
}

// extremes fills operands with values from all over their types' ranges.
func extremes(rng *rand.Rand, in []ir.Array) {
	r := random{rng}
	for _, a := range in {
		width := int64(8 * a.DType.Size())
		for i := range a.Shape.Size() {
			switch {
			case a.DType.IsFloat() && r.oneIn(3):
				a.SetFloat(i, pick(r, specials...))
			case a.DType.IsFloat():
				a.SetFloat(i, a.Float(i)*pick(r, 0.01, 0.5, 1, 4))
			case a.DType.IsInt():
				lowest := int64(-1) << (width - 1)
				a.SetInt(i, pick(r, a.Int(i), r.Int64N(7)-3, r.Int64N(7)-3, int64(r.Uint64()), pick(r, lowest, lowest-1, width, width-1)))
			}
		}
	}
}

// functionCases tries each function alone, on extreme values. Those that are
// exact share a kernel.
func functionCases(d ir.DType) []Case {
	const n = 1031
	exact := NewLoop(n)
	operands := []int{exact.Input(d), exact.Input(d)}
	exact.StoreAs(d, exact.Apply(ir.Select, exact.Input(ir.Bool), operands[0], operands[1]))
	var cases []Case
	for fn := ir.Neg; fn < ir.Uniform; fn++ {
		switch accuracy := accuracyOf(fn, d); {
		case !fn.Accepts(d):
		case fn.IsComparison():
			exact.Store(exact.Apply(fn, operands...))
		case accuracy == Exact:
			exact.StoreAs(d, exact.Apply(fn, operands[:fn.Arity()]...))
		default:
			l, args := NewLoop(n), make([]int, fn.Arity())
			for i := range args {
				args[i] = l.Input(d)
			}
			l.StoreAs(d, l.Apply(fn, args...))
			cases = append(cases, l.Case().Named("%v", fn).With(extremes).within(accuracy))
		}
	}
	return append(cases, exact.Case().Named("exact-functions").With(extremes).within(Exact))
}

func accuracyOf(fn ir.Fn, d ir.DType) Accuracy {
	switch {
	case !d.IsFloat():
		return Exact
	case slices.Contains([]ir.Fn{ir.Sqrt, ir.Exp, ir.Expm1, ir.Log1p, ir.Sigmoid, ir.Div, ir.Pow}, fn):
		return Pointwise
	case ir.Exp <= fn && fn <= ir.Atanh:
		return NearZero
	default:
		return Exact
	}
}

func castCases(from ir.DType) []Case {
	wide, small := NewLoop(517), NewLoop(517)
	anything, inRange := wide.Input(from), small.Input(from)
	var cases []Case
	for _, to := range everyType {
		switch {
		case to == ir.Float64: // apart, for a device without it
			l := NewLoop(67)
			l.Store(l.Cast(to, l.Input(from)))
			cases = append(cases, l.Case().Named("cast-to-float64").With(extremes).within(Exact))
		case from.IsFloat() && to.IsUnsigned():
			small.Store(small.Cast(to, small.Apply(ir.Abs, inRange)))
		case from.IsFloat() && to.IsInt():
			small.Store(small.Cast(to, inRange))
		default:
			wide.Store(wide.Cast(to, anything))
		}
	}
	cases = append(cases, wide.Case().Named("casts").With(extremes).within(Exact))
	if from.IsFloat() {
		cases = append(cases, small.Case().Named("truncations").drawing(0, -126, 126).within(Exact))
	}
	return cases
}

func movementCases(d ir.DType) []Case {
	strided := func(name string, size, offset int, shape, strides []int) Case {
		l := NewLoop(shape...)
		l.StoreAs(d, l.Load(ir.Access{Operand: l.Operand(d, size).Operand, Offset: offset, Strides: strides}))
		return l.Case().Named("%s", name).within(Exact)
	}
	fill := NewLoop(301)
	fill.StoreAs(d, fill.Const(d, 1))

	// Two operands and a constant, joined along the inner axis of [9, 37].
	join := NewLoop(9, 5)
	rows := join.Result(d, 9, 37).Strides
	join.StoreAt(ir.Access{Strides: rows}, join.Input(d))
	join.Next(9, 31).StoreAt(ir.Access{Offset: 5, Strides: rows}, join.Input(d))
	join.Next(9).StoreAt(ir.Access{Offset: 36, Strides: rows[:1]}, join.Const(d, 0))

	cases := []Case{
		fill.Case().Named("fill").within(Exact),
		join.Case().Named("concat").within(Exact),
		strided("one-element", 3, 2, []int{1}, []int{0}),
		strided("transpose", 67*131, 0, []int{67, 131}, []int{1, 67}),
		strided("channels-last", 2*3*77, 0, []int{2, 77, 3}, []int{3 * 77, 1, 77}),
		strided("reverse", 7*45, 7*45-2, []int{7, 22}, []int{-45, -2}),
		strided("unaligned-slice", 4200, 1, []int{4099}, []int{1}),
		strided("broadcast", 5*7, 0, []int{5, 3, 7, 9}, []int{7, 0, 1, 0}),
	}
	if d == ir.Int32 || d == ir.Int64 || d == ir.Uint32 {
		l := NewLoop(6, 43)
		l.Store(l.Index(d, 50, 43, -1))
		cases = append(cases, l.Case().Named("index"))
	}
	return cases
}

func reductionCases(d ir.DType) []Case {
	layouts := []struct {
		name        string
		shape, axes []int
	}{
		{"all", []int{20011}, []int{0}},
		{"rows", []int{37, 259}, []int{1}},
		{"columns", []int{1031, 19}, []int{0}},
		{"middle", []int{5, 33, 40}, []int{1}},
		{"outer-and-inner", []int{13, 6, 50}, []int{0, 2}},
		{"short-rows", []int{2050, 3}, []int{1}},
	}
	if !d.IsFloat() {
		layouts = layouts[:3]
	}
	var cases []Case
	for _, layout := range layouts {
		l := NewLoop(layout.shape...)
		x := l.Input(d)
		l.Reduce(ir.Max, d, x, layout.axes...)
		l.Reduce(ir.Min, d, x, layout.axes...)
		if d != ir.Bool {
			l.Reduce(ir.Add, d, x, layout.axes...)
		}
		c := l.Case().Named("reduce-%s", layout.name)
		if d.IsFloat() {
			c = c.drawing(0, -2, -0.5) // below zero, which is no neutral start for Max
		}
		cases = append(cases, c)
	}
	if d == ir.Bool {
		return cases
	}
	l := NewLoop(41, 11)
	x := l.Input(d)
	for _, fn := range []ir.Fn{ir.Mul, ir.Max, ir.Min} {
		l.Reduce(fn, d, x, 1)
	}
	c := l.Case().Named("reduce-product")
	if d.IsFloat() {
		c = c.sprinkling(0, 30, nan, inf, -inf)
	}
	return append(cases, c)
}

// longSumCase fails a device that adds a million floats into one float32 in turn.
func longSumCase() Case {
	l := NewLoop(1<<20 + 3)
	l.Reduce(ir.Add, ir.Float32, l.Input(ir.Float32), 0)
	return l.Case().Named("long-sum").drawing(0, 0.1, 0.1001)
}

// optimizerCase updates two operands in place, as a step with momentum does.
func optimizerCase(d ir.DType) Case {
	l := NewLoop(70001)
	weight, velocity, gradient := l.Input(d), l.Input(d), l.Input(d)
	next := l.Apply(ir.Add, l.Apply(ir.Mul, velocity, l.Const(d, 0.9)), gradient)
	l.StoreAs(d, next)
	l.StoreAs(d, l.Apply(ir.Sub, weight, l.Apply(ir.Mul, next, l.Load(l.Operand(d)))))
	c := l.Case().Named("in-place")
	c.InPlace = map[int]int{0: 1, 1: 0}
	return c
}

func dropoutCase(d ir.DType) Case {
	l := NewLoop(7, 301)
	draw := l.Apply(ir.Uniform, l.Load(l.Operand(ir.Uint64)), l.Index(ir.Uint32, 0, 301, 1))
	keep := l.Apply(ir.Less, draw, l.Const(ir.Float32, 0.7))
	l.Store(draw)
	l.StoreAs(d, l.Apply(ir.Select, keep, l.Load(l.Operand(d, 301)), l.Const(d, 0)))
	return l.Case().Named("dropout").within(Exact).With(func(rng *rand.Rand, in []ir.Array) {
		in[0].SetInt(0, int64(rng.Uint64()))
	})
}

// varianceCase is the shape of batch normalization's statistics.
func varianceCase(d ir.DType) Case {
	l := NewLoop(777, 64)
	centered := l.Apply(ir.Sub, l.Input(d), l.Load(l.Operand(d.Compute(), 64)))
	l.Reduce(ir.Add, d.Compute(), centered, 0)
	l.Reduce(ir.Add, d.Compute(), l.Apply(ir.Mul, centered, centered), 0)
	return l.Case().Named("variance")
}

// randomLoop chains functions that do not magnify errors over operands that are
// transposed, reversed, strided or broadcast, and may fold the result.
func randomLoop(r random, d ir.DType) Case {
	shape := make([]int, r.between(1, 4))
	for axis := range shape {
		shape[axis] = r.extent([]int{3000, 90, 24, 10}[len(shape)-1])
	}
	l := NewLoop(shape...)
	var registers []int
	for range r.between(1, 4) {
		registers = append(registers, l.Load(randomAccess(r, l, d)))
	}
	fns := slices.DeleteFunc([]ir.Fn{ir.Add, ir.Sub, ir.Mul, ir.Max, ir.Min, ir.Neg, ir.Abs, ir.ReLU, ir.Tanh, ir.Sigmoid, ir.Xor, ir.Not},
		func(fn ir.Fn) bool { return !fn.Accepts(d) })
	last := registers[0]
	for _, other := range registers[1:] {
		last = l.Apply(pick(r, ir.Max, ir.Min, fns[0]), last, other)
	}
	for range r.between(0, 5) {
		fn := pick(r, fns...)
		last = l.Apply(fn, []int{last, pick(r, registers...)}[:fn.Arity()]...)
	}
	axes := slices.DeleteFunc(ir.Axes(len(shape)), func(int) bool { return !r.oneIn(3) })
	if len(axes) == 0 {
		l.StoreAs(d, last)
		return l.Case()
	}
	l.Reduce(pick(r, ir.Max, ir.Min, fns[0]), d, last, axes...)
	c := l.Case()
	c.Slack = 4 // a lone sum may cancel, and has no neighbours to show its terms' size
	return c
}

func randomAccess(r random, l *Loop, d ir.DType) ir.Access {
	shape := l.current().Shape
	order := ir.Axes(len(shape))
	if r.oneIn(3) {
		order = r.Perm(len(shape))
	}
	offset, size, strides := 0, 1, make([]int, len(shape))
	for _, axis := range slices.Backward(order) {
		step := pick(r, 1, 1, 1, 1, 0, 0, 2, -1)
		strides[axis] = step * size
		offset += (shape[axis] - 1) * max(-strides[axis], 0)
		size *= max(shape[axis]*max(step, -step), 1)
	}
	skipped := pick(r, 0, 0, 1, 8)
	return ir.Access{Operand: l.Operand(d, skipped+size).Operand, Offset: skipped + offset, Strides: strides}
}
