package attention

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// pattern is attention as it is written, found from its last product backwards.
type pattern struct {
	*finder
	first, last *ir.Node // the products
	inner       []*ir.Node
	// scores is their shape as the products have it: [matrices, queries, keys].
	scores ir.Shape

	scale  float64 // of all that has not been met yet
	biases []term
	masks  []term
	fill   float64

	random     *ir.Value // dropout's numbers, or nil
	rate       float64
	zeroesNaNs bool // as PyTorch's exports do to the weights
}

// term is a tensor that broadcasts to the scores, where those have a shape.
type term struct {
	*ir.Value
	over ir.Shape
	// factor multiplies a bias. For a mask, -1 says that true hides.
	factor float64
}

// mostSteps bounds the search between the softmax and the first product.
const mostSteps = 8

func (f *finder) match(n *ir.Node) (*pattern, bool) {
	op, ok := plainProduct(n)
	if !ok || op.TransB {
		return nil, false
	}
	matrices, queries, _, keys := op.Dims(n.In[0].Shape, n.In[1].Shape)
	p := &pattern{finder: f, last: n, scores: ir.Shape{matrices, queries, keys}, scale: 1}
	weights := p.withoutCleaning(p.withoutDropout(p.enter(n.In[0])))
	scores := p.withoutSoftmax(weights)
	if scores == nil || !p.reachesProduct(scores, mostSteps) {
		return nil, false
	}
	return p, !slices.ContainsFunc(p.inner, func(n *ir.Node) bool { return f.kept.Get(n.Out[0]) })
}

func plainProduct(n *ir.Node) (ir.MatMul, bool) {
	op, ok := n.Op.(ir.MatMul)
	if !ok || op != (ir.MatMul{TransB: op.TransB}) || n.In[ir.BiasOperand] != nil || n.In[ir.ResidualOperand] != nil {
		return op, false
	}
	return op, n.Out[0].DType.IsFloat() && n.Out[0].Shape.Size() > 0 && n.In[0].Shape.Size() > 0
}

// keepsOrder reports whether n yields its operand's elements as they lie, with their gradient.
func keepsOrder(n *ir.Node) bool {
	switch op := n.Op.(type) {
	case ir.Identity:
		return op == ir.Identity{}
	case ir.Reshape:
		return true
	case ir.Transpose:
		return slices.IsSorted(slices.DeleteFunc(slices.Clone(op.Perm), func(axis int) bool { return n.In[0].Shape[axis] == 1 }))
	}
	return false
}

// enter takes v's node into the pattern, and those behind it while they change nothing. It
// returns the first value that is made in another way.
func (p *pattern) enter(v *ir.Value) *ir.Value {
	for ; ; v = v.Node.In[0] {
		if !slices.Contains(p.inner, v.Node) {
			p.inner = append(p.inner, v.Node)
		}
		if !keepsOrder(v.Node) {
			return v
		}
	}
}

// source looks through the ops that change nothing.
func source(v *ir.Value) *ir.Value {
	for keepsOrder(v.Node) {
		v = v.Node.In[0]
	}
	return v
}

// operandsOf returns v's if fn makes it, and otherwise nil.
func operandsOf(v *ir.Value, fn ir.Fn) []*ir.Value {
	if v.Node.Op != ir.Op(ir.Map{Fn: fn}) {
		return nil
	}
	return v.Node.In
}

// constant returns the number that v is filled with.
func constant(v *ir.Value) (float64, bool) {
	for {
		switch op := v.Node.Op.(type) {
		case ir.Scalar:
			return op.Array().Float(0), true
		case ir.Identity, ir.Reshape, ir.Broadcast:
			v = v.Node.In[0]
		default:
			return 0, false
		}
	}
}

func isConstant(v *ir.Value, x float64) bool {
	have, ok := constant(v)
	return ok && have == x
}

// unscaled returns what v is a multiple of, by a number that is finite and not zero, or nil.
func unscaled(v *ir.Value) (*ir.Value, float64) {
	usable := func(x, by *ir.Value) (float64, bool) {
		factor, ok := constant(by)
		return factor, ok && x.Shape.Size() == v.Shape.Size() && factor != 0 && math.Abs(factor) <= math.MaxFloat32
	}
	if in := operandsOf(v, ir.Div); in != nil {
		if divisor, ok := usable(in[0], in[1]); ok {
			return in[0], 1 / divisor
		}
	}
	in := operandsOf(v, ir.Mul)
	for i := range in {
		if factor, ok := usable(in[i], in[1-i]); ok {
			return in[i], factor
		}
	}
	return nil, 0
}

// withoutDropout returns what v drops elements of, or else v.
func (p *pattern) withoutDropout(v *ir.Value) *ir.Value {
	in := operandsOf(v, ir.Select)
	if in == nil || !isConstant(in[2], 0) {
		return v
	}
	test := operandsOf(source(in[0]), ir.LessEqual)
	weights, factor := unscaled(source(in[1]))
	if test == nil || weights == nil {
		return v
	}
	rate, fixed := constant(test[0])
	random := source(test[1])
	_, draws := random.Node.Op.(ir.Random)
	// The rate was rounded to float32 after the factor had been worked out from it.
	const rounding = 1e-7
	keepsMean := math.Abs(1-1/factor-rate) < rounding
	if !fixed || !draws || !keepsMean || random.Shape.Size() != p.scores.Size() || weights.Shape.Size() != p.scores.Size() {
		return v
	}
	p.random = random
	p.rate = rate
	if v.DType == ir.Float64 && float32(1-1/factor) == float32(rate) {
		p.rate = 1 - 1/factor
	}
	p.enter(in[1])
	return p.enter(weights)
}

// withoutCleaning returns what v is but for zeros in place of NaN, or else v. Those would
// also stop a NaN in the gradient, which the op does not.
func (p *pattern) withoutCleaning(v *ir.Value) *ir.Value {
	in := operandsOf(v, ir.Select)
	if in == nil || p.differentiated || !isConstant(in[1], 0) {
		return v
	}
	not := operandsOf(source(in[0]), ir.Not)
	if not == nil {
		return v
	}
	same := operandsOf(source(not[0]), ir.Equal)
	if same == nil || source(same[0]) != source(in[2]) || source(same[1]) != source(in[2]) || !in[0].Shape.Equal(in[2].Shape) {
		return v
	}
	p.zeroesNaNs = true
	for _, part := range slices.Concat(in[:1], not, same) {
		p.enter(part)
	}
	return p.enter(in[2])
}

// withoutSoftmax returns what compose.Softmax has made v of, over the keys, or nil.
func (p *pattern) withoutSoftmax(v *ir.Value) *ir.Value {
	overKeys := func(v *ir.Value, fn ir.Fn) bool {
		op, ok := v.Node.Op.(ir.Reduce)
		last := v.Rank() - 1
		return ok && op.Fn == fn && slices.Equal(op.Axes, []int{last}) && v.Node.In[0].Shape[last] == p.scores[2]
	}
	product := operandsOf(v, ir.Mul)
	if product == nil {
		return nil
	}
	e := product[0]
	exponent, quotient := operandsOf(e, ir.Exp), operandsOf(product[1], ir.Div)
	if exponent == nil || quotient == nil || !isConstant(quotient[0], 1) || !overKeys(quotient[1], ir.Add) || quotient[1].Node.In[0] != e {
		return nil
	}
	difference := operandsOf(exponent[0], ir.Sub)
	if difference == nil || !overKeys(difference[1], ir.Max) {
		return nil
	}
	scores, top := difference[0], difference[1]
	detached := top.Node.In[0]
	if detached.Node.Op != ir.Op(ir.Identity{StopGradient: true}) || detached.Node.In[0] != scores {
		return nil
	}
	for _, part := range []*ir.Value{e, product[1], quotient[1], exponent[0], top, detached} {
		p.enter(part)
	}
	return scores
}

// reachesProduct follows the scores back through scales, biases and masks. It changes the
// pattern only if it gets there.
func (p *pattern) reachesProduct(scores *ir.Value, steps int) bool {
	if steps == 0 || scores.Shape.Size() != p.scores.Size() {
		return false
	}
	try := func(earlier *ir.Value, note func(next *pattern) bool) bool {
		next := *p
		next.enter(scores)
		if !note(&next) || !next.reachesProduct(earlier, steps-1) {
			return false
		}
		*p = next
		return true
	}
	v := source(scores)
	if op, ok := plainProduct(v.Node); ok {
		matrices, queries, keys, _ := op.Dims(v.Node.In[0].Shape, v.Node.In[1].Shape)
		if !p.scores.Equal(ir.Shape{matrices, queries, keys}) {
			return false
		}
		p.first = p.enter(scores).Node
		return true
	}
	if earlier, factor := unscaled(v); earlier != nil {
		return try(earlier, func(next *pattern) bool {
			next.scale *= factor
			return true
		})
	}
	if v.Rank() < 2 || !v.Shape[v.Rank()-2:].Equal(p.scores[1:]) {
		return false
	}
	if in := operandsOf(v, ir.Select); in != nil {
		return try(in[1], func(next *pattern) bool { return next.mask(term{in[0], v.Shape, 1}, in[2]) }) ||
			try(in[2], func(next *pattern) bool { return next.mask(term{in[0], v.Shape, -1}, in[1]) })
	}
	adding := func(bias *ir.Value, sign float64) func(*pattern) bool {
		return func(next *pattern) bool {
			next.biases = append(next.biases, term{bias, v.Shape, sign * next.scale})
			return true
		}
	}
	if in := operandsOf(v, ir.Add); in != nil {
		return try(in[0], adding(in[1], 1)) || try(in[1], adding(in[0], 1))
	}
	in := operandsOf(v, ir.Sub)
	return in != nil && try(in[0], adding(in[1], -1))
}

// mask reports whether the op can apply a mask with a fill. It does that after the bias, and
// has one fill.
func (p *pattern) mask(mask term, filling *ir.Value) bool {
	fill, ok := constant(filling)
	fill *= p.scale
	if !ok || len(p.biases) > 0 || len(p.masks) > 0 && fill != p.fill {
		return false
	}
	p.masks = append(p.masks, mask)
	p.fill = fill
	return true
}
