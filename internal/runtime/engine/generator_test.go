package engine_test

import (
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// generator grows a random graph. Its values stay near 1 in size, and its ops
// pick recent values and matching shapes, so that passes find work to do.
type generator struct {
	*rand.Rand
	dtype ir.DType
	// smooth leaves out what has no gradient, and steady what would magnify a
	// 16-bit rounding error.
	smooth, steady bool
	large          bool // past the sizes at which values are stored and loops are split
	depth          int  // of the bodies around it, which have no sources but constants

	inputs    []ir.Array
	variables []*variables.Variable
	values    []*ir.Value
}

func oneOf[T any](g *generator, options ...T) T { return options[g.IntN(len(options))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) extent() int {
	if g.large {
		return oneOf(g, 1, 3, 8, 17, 32, 64, 67, 130)
	}
	if g.oneIn(60) {
		return oneOf(g, 0, 64) // 64 floats make a slice that is aligned
	}
	return oneOf(g, 1, 2, 2, 3, 4, 4, 6, 9)
}

func (g *generator) shape(rank int) ir.Shape {
	shape := make(ir.Shape, rank)
	for i := range shape {
		shape[i] = g.extent()
	}
	return shape
}

func (g *generator) noise(t ir.Type) ir.Array {
	a := ir.NewArray(t)
	kernelbench.Span{Low: -1, High: 1}.Fill(g.Rand, a)
	return a
}

// source returns a new input, variable or constant.
func (g *generator) source(shape ...int) *ir.Value {
	a := g.noise(ir.TypeOf(g.dtype, shape...))
	switch kind := g.IntN(7); {
	case kind == 0 || g.depth > 0:
		return ir.Constant(a)
	case kind < 4:
		g.variables = append(g.variables, variables.New(a))
		return g.keep(g.variables[len(g.variables)-1].Value())
	default:
		g.inputs = append(g.inputs, a)
		return g.keep(ir.Apply(ir.Input{Index: len(g.inputs) - 1, Type: a.Type})[0])
	}
}

func (g *generator) keep(v *ir.Value) *ir.Value {
	if v.Shape.Size() <= 4000 || g.large && v.Shape.Size() <= 80000 {
		g.values = append(g.values, v)
	}
	return v
}

// recent returns one of the last few values, or now and then any.
func (g *generator) recent() *ir.Value {
	if len(g.values) == 0 {
		shape := g.shape(g.IntN(5))
		for g.large && (shape.Size() < 4000 || shape.Size() > 40000) {
			shape = g.shape(2 + g.IntN(3))
		}
		return g.source(shape...)
	}
	return g.values[len(g.values)-1-g.IntN(min(oneOf(g, 1, 1, 3, 100), len(g.values)))]
}

// shaped returns a value of a shape, made from an old one if that can be done.
func (g *generator) shaped(shape ...int) *ir.Value {
	for _, i := range g.Perm(len(g.values)) {
		if v := g.values[i]; v.Shape.Size() == ir.Shape(shape).Size() && !g.oneIn(3) {
			if g.oneIn(4) {
				v = v.Transpose(g.Perm(v.Rank())...)
			}
			return v.Reshape(shape...)
		}
	}
	return g.source(shape...)
}

// partner returns a value that broadcasts to x.
func (g *generator) partner(x *ir.Value) *ir.Value {
	if g.oneIn(8) {
		return x.Like(oneOf(g, 0, 1, 0.5, -1))
	}
	shape := slices.Clone(x.Shape)
	if g.oneIn(2) {
		shape = shape[g.IntN(len(shape)+1):]
		for i := range shape {
			shape[i] = oneOf(g, 1, shape[i])
		}
	}
	if v := g.shaped(shape...); !g.oneIn(6) {
		return v
	}
	return g.shaped(shape...).Broadcast(x.Shape...)
}

func (g *generator) someAxes(x *ir.Value) []int {
	return slices.DeleteFunc(ir.Axes(x.Rank()), func(int) bool { return g.oneIn(2) })
}

// grow adds that many ops.
func (g *generator) grow(ops int) {
	for range ops {
		grow := oneOf(
			g,
			g.unary,
			g.unary,
			g.binary,
			g.binary,
			g.binary,
			g.binary,
			g.move,
			g.move,
			g.move,
			g.reduce,
			g.join,
			g.product,
			g.image,
			g.index,
			oneOf(g, g.normalize, g.scan, oneOf(g, g.while, g.branch), g.loss, g.recurrent, g.counted),
		)
		g.keep(grow(g.recent()))
	}
}

func (g *generator) unary(x *ir.Value) *ir.Value {
	switch g.IntN(8) {
	case 0:
		return ir.Exp.Of(ir.Tanh.Of(x))
	case 1:
		return oneOf(g, ir.Log, ir.Sqrt).Of(ir.Add.Of(ir.Pow.Of(x, x.Like(2)), x.Like(1)))
	case 2:
		return ir.Apply(ir.Identity{Exact: g.oneIn(2), StopGradient: !g.smooth && g.oneIn(2)}, x)[0]
	default:
		return oneOf(g, ir.Neg, ir.Abs, ir.ReLU, ir.ReLU, ir.Tanh, ir.Sigmoid, ir.Sin, ir.Erf).Of(x)
	}
}

func (g *generator) binary(a *ir.Value) *ir.Value {
	b := g.partner(a)
	if g.oneIn(2) {
		a, b = b, a
	}
	switch kind := g.IntN(8); {
	case kind == 0:
		return ir.Div.Of(a, ir.Add.Of(ir.Mul.Of(b, b), b.Like(1)))
	case kind == 1 && !g.steady:
		return ir.Select.Of(ir.Less.Of(a, a.Like(0.123)), a, b)
	default:
		return oneOf(g, ir.Add, ir.Add, ir.Add, ir.Sub, ir.Mul, ir.Mul, ir.Max, ir.Min).Of(a, b)
	}
}

func (g *generator) move(x *ir.Value) *ir.Value {
	switch kind := g.IntN(6); {
	case kind == 0 || x.Rank() == 0:
		shape := slices.Insert(slices.Clone(x.Shape), g.IntN(x.Rank()+1), 1)
		if x.Rank() > 3 {
			return x.Reshape(x.Shape.Size())
		}
		return x.Reshape(shape...).Broadcast(shape.With(slices.Index(shape, 1), g.extent())...)
	case kind == 1:
		return x.Reshape(ir.Permute(x.Shape, g.Perm(x.Rank()))...)
	case kind == 2:
		cut := g.IntN(x.Rank() + 1)
		return x.Reshape(x.Shape[:cut].Size(), x.Shape[cut:].Size())
	case kind == 3 && x.Shape.Size() > 0:
		op := ir.Slice{Axis: g.IntN(x.Rank()), Step: oneOf(g, 1, 1, 2, -1, -3)}
		op.Start = g.IntN(x.Shape[op.Axis])
		room := x.Shape[op.Axis] - 1 - op.Start
		if op.Step < 0 {
			room = -op.Start
		}
		op.Count = 1 + oneOf(g, room/op.Step, g.IntN(room/op.Step+1))
		return ir.Apply(op, x)[0]
	default:
		return x.Transpose(g.Perm(x.Rank())...)
	}
}

func (g *generator) reduce(x *ir.Value) *ir.Value {
	axes := g.someAxes(x)
	count := ir.Permute(x.Shape, axes).Size()
	switch kind := g.IntN(5); {
	case kind < 3 || count == 0:
		return ir.Mul.Of(ir.Add.Over(x, axes...), x.Like(1/float64(max(count/2, 1))))
	case kind == 3 && count < 10:
		return ir.Mul.Over(ir.Tanh.Of(x), axes...)
	default:
		return oneOf(g, ir.Max, ir.Min).Over(x, axes...)
	}
}

func (g *generator) join(x *ir.Value) *ir.Value {
	if x.Rank() == 0 {
		x = x.Reshape(1)
	}
	axis := g.IntN(x.Rank())
	other := x.Shape.With(axis, g.extent())
	parts := []*ir.Value{x, g.shaped(other...), oneOf(g, x, x.Like(0).Broadcast(other...))}
	return ir.Join(axis, ir.Permute(parts, g.Perm(2+g.IntN(2)))...)
}

// folded returns x with a rank, by merging or adding leading axes.
func folded(x *ir.Value, rank int) *ir.Value {
	shape := append(slices.Repeat(ir.Shape{1}, rank), x.Shape...)
	cut := len(shape) - rank + 1
	return x.Reshape(append([]int{shape[:cut].Size()}, shape[cut:]...)...)
}

func (g *generator) product(x *ir.Value) *ir.Value {
	a, op := folded(x, 2+g.IntN(2)), ir.MatMul{TransA: g.oneIn(3), TransB: g.oneIn(2)}
	r := a.Rank()
	k, n := a.Shape[r-1], g.extent()
	if op.TransA {
		k = a.Shape[r-2]
	}
	shape := a.Shape.With(r-2, k).With(r-1, n)
	if op.TransB {
		shape = a.Shape.With(r-2, n).With(r-1, k)
	}
	return g.epilogue(ir.Apply(op, a, g.shaped(shape...), nil, nil)[0], k)
}

// epilogue follows a sum of that many products with what kernels can absorb.
func (g *generator) epilogue(y *ir.Value, terms int) *ir.Value {
	for range g.IntN(5) {
		if g.oneIn(5) {
			g.keep(y)
		}
		switch g.IntN(6) {
		case 0:
			y = ir.ReLU.Of(y)
		case 1:
			y = g.move(y)
		default:
			y = oneOf(g, ir.Add, ir.Add, ir.Mul).Of(y, g.partner(y))
		}
	}
	if terms > 4 {
		return ir.Mul.Of(y, y.Like(2/float64(terms)))
	}
	return y
}

func (g *generator) image(x *ir.Value) *ir.Value {
	if x = folded(x, 4); x.Shape[1:].Size() == 0 {
		return x
	}
	order := oneOf(g, ir.Axes(4), []int{0, 2, 3, 1})
	if g.oneIn(2) {
		x = ir.ReLU.Of(x)
	}
	if x = x.Transpose(order...); x.Shape[1:].Size() == 0 {
		return x
	}
	w := conformance.Window(x.Shape[1:3], []int{2, 3}, 1+g.IntN(2), 1)
	if g.oneIn(2) {
		return ir.Apply(ir.Pool{Pooling: ir.Pooling{Window: w, Fn: oneOf(g, ir.Add, ir.Max, ir.Max)}}, x)[0].Transpose(ir.Inverse(order)...)
	}
	filter := g.shaped(1+g.IntN(4), 2, 3, x.Shape[3])
	y := ir.Apply(ir.Conv{Convolution: ir.Convolution{Window: w, Groups: 1}}, x, filter, nil, nil)[0]
	return g.epilogue(y.Transpose(ir.Inverse(order)...), 6*x.Shape[3])
}

func (g *generator) indices(n int, shape ...int) *ir.Value {
	a := ir.NewArray(ir.TypeOf(oneOf(g, ir.Int32, ir.Int64), shape...))
	kernelbench.Span{High: float64(n - 1)}.Fill(g.Rand, a)
	if g.depth > 0 || g.oneIn(2) {
		return ir.Constant(a)
	}
	g.inputs = append(g.inputs, a)
	return ir.Apply(ir.Input{Index: len(g.inputs) - 1, Type: a.Type})[0]
}

func (g *generator) index(x *ir.Value) *ir.Value {
	x = folded(x, 3)
	outer, inner := oneOf(g, 1, x.Shape[0]), oneOf(g, 1, x.Shape[2])
	switch kind := g.IntN(3); {
	case kind == 0 && x.Shape[1] > 0:
		return ir.Apply(ir.Gather{What: "index"}, x, g.indices(x.Shape[1], outer, g.extent(), inner))[0]
	case kind == 1:
		op := ir.Scatter{N: 3, Combine: oneOf(g, ir.Add, 0), What: "index"}
		base := oneOf(g, nil, g.shaped(x.Shape.With(1, op.N)...))
		return ir.Tanh.Of(ir.Apply(op, x, g.indices(op.N, outer, x.Shape[1], inner), base)[0])
	default:
		return ir.Mul.Of(ir.Apply(ir.Cumulate{Fn: ir.Add}, x)[0], x.Like(1/float64(max(x.Shape[1], 1))))
	}
}

func (g *generator) normalize(x *ir.Value) *ir.Value {
	if x.Shape.Size() == 0 {
		return x
	}
	out := ir.Apply(ir.Normalize{Axes: g.someAxes(x), Epsilon: 0.3}, x, oneOf(g, nil, g.partner(x)), oneOf(g, nil, g.partner(x)))
	if !g.smooth {
		g.keep(oneOf(g, out[1:]...).Cast(g.dtype))
	}
	return out[0]
}

func (g *generator) loss(x *ir.Value) *ir.Value {
	if x = folded(x, 2); x.Shape[1] == 0 {
		return x
	}
	return oneOf(g, ir.Apply(ir.CrossEntropy{}, x, g.indices(x.Shape[1], x.Shape[0]))...).Cast(g.dtype)
}

// counted goes through integers and booleans.
func (g *generator) counted(x *ir.Value) *ir.Value {
	if x.Rank() == 0 || g.steady {
		return x
	}
	d, axis := oneOf(g, ir.Int32, ir.Int64, ir.Uint8, ir.Int16), g.IntN(x.Rank())
	places := compose.Positions(ir.Int32, x.Shape, axis).Cast(d)
	high := ir.Less.Of(x.Like(0.123), x)
	n := oneOf(g, ir.Add, ir.Mul, ir.Xor, ir.Max).Of(places, ir.Add.Over(high.Cast(d), g.someAxes(x)...))
	return ir.Select.Of(ir.Max.Over(high, axis), x, ir.Rem.Of(n, n.Like(3)).Cast(g.dtype))
}

func (g *generator) recurrent(x *ir.Value) *ir.Value {
	if x = folded(x, 3); x.Shape[2] == 0 || x.Shape[0] > 20 {
		return x
	}
	cell := oneOf(g, ir.LSTM, ir.GRU)
	r := ir.Recurrence{Cell: cell, Layers: 1, Hidden: 1 + g.IntN(4), Activations: [2][3]ir.Activation{cell.Activations()}}
	in := make([]*ir.Value, r.Operands())
	in[ir.RNNInput], in[ir.RNNHidden] = x, oneOf(g, nil, g.shaped(1, x.Shape[1], r.Hidden))
	in[ir.RNNLengths] = oneOf(g, nil, g.indices(x.Shape[0]+1, x.Shape[1]).Cast(ir.Int32))
	for _, w := range []ir.Weight{ir.InputWeights, ir.RecurrentWeights, ir.InputBias} {
		shape := r.WeightShape(w, 0, x.Shape[2])
		in[w.Operand(0)] = g.shaped(shape...)
		if w == ir.InputWeights && x.Shape[2] > 4 {
			in[w.Operand(0)] = compose.Scale(in[w.Operand(0)], 2/float64(x.Shape[2]))
		}
	}
	out := ir.Apply(ir.RNN{Recurrence: r}, in...)
	g.keep(out[1])
	return out[0]
}

const maxDepth = 2

// body returns a generator that has made some values of a body's inputs.
func (g *generator) body(in ...*ir.Value) *generator {
	inner := &generator{Rand: g.Rand, dtype: g.dtype, smooth: g.smooth, steady: g.steady, depth: g.depth + 1, values: slices.Clone(in)}
	inner.grow(g.IntN(5))
	return inner
}

// while makes up to three steps.
func (g *generator) while(x *ir.Value) *ir.Value {
	if g.depth == maxDepth {
		return x
	}
	positive := func(n *ir.Value) *ir.Value { return ir.Less.Of(n.Like(0), n) }
	left := g.indices(4).Cast(ir.Int32)
	operands := []*ir.Value{positive(left), left, x, g.recent()}
	body := ir.Trace(ir.Types(operands), func(in []*ir.Value) []*ir.Value {
		left := ir.Sub.Of(in[1], in[1].Like(1))
		return []*ir.Value{positive(left), left, ir.Tanh.Of(ir.Add.Of(g.body(in[2:]...).shaped(x.Shape...), in[2]))}
	})
	return ir.Apply(ir.While{Body: body, Carried: 3}, operands...)[2]
}

func (g *generator) branch(x *ir.Value) *ir.Value {
	if g.depth == maxDepth {
		return x
	}
	coin := g.indices(2).Cast(ir.Bool)
	operands := []*ir.Value{coin, x, g.recent()}
	side := func() *ir.Body {
		return ir.Trace(ir.Types(operands), func(in []*ir.Value) []*ir.Value {
			return []*ir.Value{g.body(in[1:]...).shaped(x.Shape...), oneOf(g, in[2], ir.Tanh.Of(in[2]))}
		})
	}
	out := ir.Apply(ir.If{Then: side(), Else: side()}, operands...)
	g.keep(out[1])
	return out[0]
}

func (g *generator) scan(x *ir.Value) *ir.Value {
	if x.Rank() == 0 || x.Shape[0] > 9 || g.depth == maxDepth {
		return x
	}
	first, shared := g.shaped(x.Shape[1:]...), g.recent()
	body := ir.Trace([]ir.Type{first.Type, first.Type, shared.Type}, func(in []*ir.Value) []*ir.Value {
		step := g.body(in...)
		mixed := ir.Tanh.Of(ir.Add.Of(step.shaped(first.Shape...), in[1]))
		return []*ir.Value{oneOf(g, mixed, mixed, mixed, in[0], in[1]), step.recent()}
	})
	out := ir.Apply(ir.Scan{Body: body, Carried: 1, Sliced: 1, Steps: x.Shape[0], Reverse: g.oneIn(2)}, first, x, shared)
	g.keep(out[0])
	return out[1]
}
