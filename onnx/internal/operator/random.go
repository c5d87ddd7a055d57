package operator

import (
	"cmp"
	"math"
	"math/rand/v2"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var randomOperators = []Operator{
	op("RandomUniform", 1, 0, 0, ofShape(uniform)).drawing(),
	op("RandomUniformLike", 1, 1, 1, likeInput(uniform)).drawing(),
	op("RandomNormal", 1, 0, 0, ofShape(normal)).drawing(),
	op("RandomNormalLike", 1, 1, 1, likeInput(normal)).drawing(),
	op("Bernoulli", 15, 1, 1, bernoulli).drawing(),
	op("Multinomial", 7, 1, 1, multinomial).drawing(),
}

// sampler returns float32 numbers, which differ at every run.
type sampler func(shape ...int) *ir.Value

// readSeed returns a sampler of [0, 1). The session's seed decides its numbers, together
// with the node's if it has one.
func readSeed(n *Node) sampler {
	fresh := func(shape ...int) *ir.Value { return compose.Random(ir.TypeOf(ir.Float32, shape...)) }
	if !n.has("seed") {
		return fresh
	}
	key := rand.NewPCG(math.Float64bits(n.float("seed", 0)), 0).Uint64()
	return func(shape ...int) *ir.Value {
		turn := float64(ir.UniformAt(key, 0))
		turned := compose.Shift(fresh(shape...), turn)
		return ir.Sub.Of(turned, ir.Floor.Of(turned))
	}
}

func uniform(n *Node) sampler {
	draw := readSeed(n)
	low, high := n.float("low", 0), n.float("high", 1)
	return func(shape ...int) *ir.Value { return compose.Shift(times(draw(shape...), high-low), low) }
}

// normal uses the transform of Box and Muller.
func normal(n *Node) sampler {
	draw := readSeed(n)
	mean, deviation := n.float("mean", 0), n.float("scale", 1)
	return func(shape ...int) *ir.Value {
		radius := ir.Sqrt.Of(times(ir.Log1p.Of(ir.Neg.Of(draw(shape...))), -2))
		standard := ir.Mul.Of(radius, ir.Cos.Of(times(draw(shape...), 2*math.Pi)))
		return compose.Shift(times(standard, deviation), mean)
	}
}

func asFloats(v *ir.Value, d ir.DType) *ir.Value {
	check(d.IsFloat(), "cannot draw %v, only floats", d)
	return v.Cast(d)
}

func ofShape(distribution func(*Node) sampler) func(*Node) Bound {
	return func(n *Node) Bound {
		draw := distribution(n)
		shape := n.ints(n.needs("shape"))
		d := n.dtype("dtype", ir.Float32)
		return single(func(*Call) *ir.Value { return asFloats(draw(shape...), d) })
	}
}

func likeInput(distribution func(*Node) sampler) func(*Node) Bound {
	return func(n *Node) Bound {
		draw := distribution(n)
		d := n.dtype("dtype", 0)
		return unary(func(x *ir.Value) *ir.Value { return asFloats(draw(x.Shape...), cmp.Or(d, x.DType)) })
	}
}

func bernoulli(n *Node) Bound {
	draw := readSeed(n)
	d := n.dtype("dtype", 0)
	return unary(func(p *ir.Value) *ir.Value {
		check(p.DType.IsFloat(), "the probabilities are %v, want floats", p.Type)
		return ir.Less.Of(draw(p.Shape...), p.Cast(ir.Float32)).Cast(cmp.Or(d, p.DType))
	})
}

// multinomial counts the classes whose running total of probability a draw has reached.
func multinomial(n *Node) Bound {
	draw := readSeed(n)
	samples := n.int("sample_size", 1)
	d := n.dtype("dtype", ir.Int32)
	if samples < 1 || d != ir.Int32 && d != ir.Int64 {
		n.failf("cannot draw %d samples of %v; want at least one, of int32 or int64", samples, d)
	}
	return unary(func(logits *ir.Value) *ir.Value {
		checkRank("the input", logits, 2)
		batch, classes := logits.Shape[0], logits.Shape[1]
		check(classes > 0 && logits.DType.IsFloat(), "the input is %v, want floats for at least one class", logits.Type)
		totals := compose.Unsqueeze(compose.Cumulate(ir.Add, compose.Softmax(logits.Cast(ir.Float32), 1), 1), 1)
		// The last total is only nearly 1, and a draw past it would name no class.
		point := ir.Mul.Of(draw(batch, samples, 1), totals.Slice(2, classes-1, 1))
		return compose.Sum(ir.LessEqual.Of(totals, point).Cast(ir.Int32), 2).Reshape(batch, samples).Cast(d)
	})
}
