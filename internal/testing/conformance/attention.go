package conformance

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Attention describes a call of attention, with or without its gradient.
type Attention struct {
	ir.Attending
	ir.AttentionDims
	DType ir.DType
	// Bias and Mask are nil, or say on which of their first three axes they vary.
	Bias, Mask        *[3]bool
	Lengths, Gradient bool
}

// Case returns the task. A scale of 0 stands for the usual one.
func (a Attention) Case() Case {
	if a.Scale == 0 {
		a.Scale = 1 / math.Sqrt(float64(a.Width))
	}
	overScores := func(d ir.DType, varies *[3]bool) ir.Type {
		shape := a.Scores()
		for axis := 0; varies != nil && axis < len(varies); axis++ {
			if !varies[axis] {
				shape[axis] = 1
			}
		}
		return when(varies != nil, ir.Type{DType: d, Shape: shape})
	}
	in := make([]ir.Type, ir.AttentionOperands)
	in[ir.AttentionQuery] = ir.TypeOf(a.DType, a.Batch, a.Queries, a.Heads, a.Width)
	in[ir.AttentionKey] = ir.TypeOf(a.DType, a.Batch, a.Keys, a.KeyHeads, a.Width)
	in[ir.AttentionValue] = ir.TypeOf(a.DType, a.Batch, a.Keys, a.KeyHeads, a.ValueWidth)
	in[ir.AttentionBias] = overScores(a.DType, a.Bias)
	in[ir.AttentionMask] = overScores(ir.Bool, a.Mask)
	in[ir.AttentionLengths] = when(a.Lengths, ir.TypeOf(ir.Int32, a.Batch))
	in[ir.AttentionStream] = when(a.Dropout > 0, ir.TypeOf(ir.Uint64))
	in[ir.AttentionCounters] = when(a.Dropout > 0, ir.TypeOf(ir.Uint32, a.Scores()[:3]...))
	for operand, place := range a.Places {
		if place.Shape != nil {
			in[operand].Shape = ir.Shape{place.Span()}
		}
	}
	c := Of(ir.Attention{Attending: a.Attending, Train: a.Gradient}, in...)
	if a.Gradient {
		saved := c.Task[0].Out
		gradient := Of(ir.AttentionGrad{Attending: a.Attending, OfBias: a.Bias != nil}, slices.Concat(in, saved, saved[:1])...)
		c.Task = append(c.Task, gradient.Task...)
	}
	return c
}

// Strided returns the call with its query, key and value in some order of axes, with gaps.
func (a Attention) Strided(rng *rand.Rand) Attention {
	shapes := map[int]ir.Shape{
		ir.AttentionQuery: {a.Batch, a.Queries, a.Heads, a.Width},
		ir.AttentionKey:   {a.Batch, a.Keys, a.KeyHeads, a.Width},
		ir.AttentionValue: {a.Batch, a.Keys, a.KeyHeads, a.ValueWidth},
	}
	for operand := ir.AttentionQuery; operand <= ir.AttentionValue; operand++ {
		place := ir.Place{Shape: shapes[operand], Strides: []int{0, 0, 0, 1}, Offset: rng.IntN(40)}
		stride := place.Shape[3]
		for _, axis := range rng.Perm(3) {
			place.Strides[axis] = stride + rng.IntN(3)
			stride = place.Strides[axis] * place.Shape[axis]
		}
		a.Places[operand] = place
	}
	return a
}

// hiding returns c with a bias of -Inf, or a false mask, at every third key, and with what
// must not leak in those keys and their values.
func (c Case) hiding(operand int, hidden float64) Case {
	return c.With(func(rng *rand.Rand, in []ir.Array) {
		keys := in[ir.AttentionKey].Shape[1]
		for i := range in[operand].Shape.Size() {
			if i%keys%3 == 1 {
				in[operand].SetFloat(i, hidden)
			}
		}
		spoilKeys(rng, in, func(_, key int) bool { return key%3 == 1 })
	})
}

// spoilKeys puts numbers that are not finite, or nearly so, in some keys and their values.
func spoilKeys(rng *rand.Rand, in []ir.Array, spoils func(row, key int) bool) {
	for _, a := range []ir.Array{in[ir.AttentionKey], in[ir.AttentionValue]} {
		for i := range a.Shape.Size() {
			step := i / a.Shape[2:].Size()
			if spoils(step/a.Shape[1], step%a.Shape[1]) {
				a.SetFloat(i, pick(random{rng}, math.NaN(), inf, -inf, 3e38, 1))
			}
		}
	}
}

func fixedAttentions(d ir.DType) []Case {
	perRow, perQuery, perHead, full := &[3]bool{true}, &[3]bool{2: true}, &[3]bool{false, true, true}, &[3]bool{true, true, true}
	// of has two blocks of keys and two tiles of queries.
	of := func(change func(a *Attention)) Case {
		a := Attention{DType: d, Gradient: true, AttentionDims: ir.AttentionDims{
			Batch: 1, Queries: 101, Keys: 270, Heads: 2, KeyHeads: 1, Width: 5, ValueWidth: 3,
		}}
		change(&a)
		return a.Case()
	}
	decoding := func(a *Attention) {
		a.AttentionDims = ir.AttentionDims{Batch: 2, Queries: 1, Keys: 300, Heads: 4, KeyHeads: 2, Width: 32, ValueWidth: 20}
		a.Gradient = false
		a.Bias = perRow
	}
	pastLengths := func(rng *rand.Rand, in []ir.Array) {
		spoilKeys(rng, in, func(row, key int) bool { return int64(key) >= in[ir.AttentionLengths].Int(row) })
	}
	lateNaN := func(_ *rand.Rand, in []ir.Array) { in[ir.AttentionValue].SetFloat(70*3, math.NaN()) }
	// triangular hides from each query its own step and the later ones.
	triangular := func(operand int, hidden float64) func(*rand.Rand, []ir.Array) {
		return func(_ *rand.Rand, in []ir.Array) {
			a := in[operand]
			for i := range a.Shape.Size() {
				if query, key := i/a.Shape[3], i%a.Shape[3]; key >= query {
					a.SetFloat(i, hidden)
				}
			}
		}
	}
	byMask, byBias := triangular(ir.AttentionMask, 0), triangular(ir.AttentionBias, -inf)
	bare := func(fill float64, gradient bool) Case {
		return of(func(a *Attention) {
			a.Attending = ir.Attending{Bare: true, Fill: fill}
			a.Mask = perQuery
			a.Gradient = gradient
		}).With(byMask)
	}
	return []Case{
		of(func(a *Attention) { a.Batch, a.Bias = 2, perHead }).Named("learned-bias"),
		of(func(a *Attention) { a.Attending = ir.Attending{Causal: true, Dropout: 0.3} }).Named("causal-dropout"),
		of(func(a *Attention) { a.Dropout = 1 }).Named("all-dropped"),
		of(func(a *Attention) { a.Mask = perQuery }).With(byMask).Named("blind-queries"),
		of(func(a *Attention) { a.Bias = perQuery }).With(byBias).Named("triangular-bias"),
		of(func(a *Attention) { a.Bias = perRow }).sprinkling(ir.AttentionBias, 1, -inf).Named("all-hidden"),
		of(func(a *Attention) { a.Mask = full }).hiding(ir.AttentionMask, 0).Named("nan-behind-a-mask"),
		of(func(a *Attention) { a.Bias = perRow }).hiding(ir.AttentionBias, -inf).Named("nan-behind-a-bias"),
		of(func(a *Attention) { a.Lengths = true }).drawing(ir.AttentionLengths, 0, 270).With(pastLengths).Named("nan-past-the-lengths"),
		of(func(a *Attention) { a.Lengths = true }).drawing(ir.AttentionLengths, 0, 0).Named("no-keys"),
		of(func(a *Attention) { a.Lengths = true }).straying(ir.AttentionLengths, 271).within(Unspecified).Named("out-of-range"),
		of(func(a *Attention) { a.Causal, a.Gradient = true, false }).With(lateNaN).Named("nan-in-the-future"),
		of(decoding).Named("decoding"),
		of(decoding).hiding(ir.AttentionBias, -inf).Named("decoding-past-nan"),
		bare(-inf, false).With(lateNaN).Named("bare"),
		bare(-1e4, true).Named("bare-finite-fill"),
	}
}

// RandomAttention draws a call whose extents are at most those of limit.
func RandomAttention(rng *rand.Rand, d ir.DType, limit ir.AttentionDims) Attention {
	r := random{rng}
	varies := func() *[3]bool {
		if !r.oneIn(3) {
			return nil
		}
		return &[3]bool{r.oneIn(2), r.oneIn(2), r.oneIn(2)}
	}
	a := Attention{DType: d, Bias: varies(), Mask: varies(), Lengths: r.oneIn(3), Gradient: !r.oneIn(3)}
	a.AttentionDims = ir.AttentionDims{
		Batch: r.between(1, limit.Batch), KeyHeads: r.between(1, limit.KeyHeads),
		Queries: r.extent(limit.Queries), Keys: r.extent(limit.Keys),
		Width: r.extent(limit.Width), ValueWidth: r.extent(limit.ValueWidth),
	}
	a.Heads = a.KeyHeads * r.between(1, limit.Heads/limit.KeyHeads)
	a.Scale = pick(r, 0, 0, -0.1)
	a.Dropout = pick(r, 0, 0, 0.25)
	a.Bare = r.oneIn(4)
	a.Causal = !a.Bare && r.oneIn(3)
	if a.Bare {
		a.Fill = pick(r, -inf, -2)
	}
	return a
}

func randomAttention(r random, d ir.DType) Case {
	limit := ir.AttentionDims{Batch: 3, Queries: 40, Keys: 70, Heads: 4, KeyHeads: 2, Width: 40, ValueWidth: 40}
	return RandomAttention(r.Rand, d, limit).Case()
}
