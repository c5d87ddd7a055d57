package attention

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// gains reports whether the op is likely to beat what is written. Its limits on lengths are
// powers of two, which padding does not round across.
func (f *finder) gains(scores ir.Shape, width int) bool {
	const short, long, wide = 32, 1024, 128
	heads, queries, keys := scores[1], scores[2], scores[3]
	switch {
	case keys <= short: // such scores stay in the cache anyway
		return false
	case queries <= short: // there is only the copying of heads to spare
		return heads > 1
	case f.differentiated && width > wide: // the gradient makes the scores again
		return keys > long
	default:
		return true
	}
}

// build returns the result of a pattern's last product by one op, or nil if that is no gain.
func (f *finder) build(p *pattern, supports Supports) *ir.Value {
	query, queryScale := f.bare(p.first.In[0])
	key, keyScale := f.bare(p.first.In[1])
	value := p.last.In[1]
	if isWeights(key) || isWeights(value) {
		return nil
	}
	scores := p.byHeads(query)
	batch, heads, queries, keys := scores[0], scores[1], scores[2], scores[3]
	width, valueWidth := p.first.In[0].Shape[p.first.In[0].Rank()-1], value.Shape[value.Rank()-1]
	if !f.gains(scores, width) {
		return nil
	}

	a := compose.Attention{
		Attending: ir.Attending{Scale: p.scale * queryScale * keyScale, Bare: true, Fill: p.fill, Dropout: p.rate},
		Query:     query.Reshape(batch, heads, queries, width),
		Value:     value.Reshape(batch, heads, keys, valueWidth),
	}
	if p.first.Op.(ir.MatMul).TransB {
		a.Key = key.Reshape(batch, heads, keys, width)
	} else {
		a.Key = f.swapped(key.Reshape(batch, heads, width, keys))
	}
	allValues := a.Value
	if key, value := f.unrepeated(a.Key), f.unrepeated(a.Value); key.Shape[1] == value.Shape[1] {
		a.Key = key
		a.Value = value
	}
	for _, t := range p.biases {
		bias := f.fitted(t, scores)
		if t.factor != 1 {
			bias = compose.Scale(bias, t.factor)
		}
		if a.Bias != nil {
			bias = ir.Add.Of(bias, a.Bias)
		}
		a.Bias = bias
	}
	for _, t := range p.masks {
		mask := f.fitted(t, scores)
		if t.factor < 0 {
			mask = ir.Not.Of(mask)
		}
		a.Mask = compose.Both(a.Mask, mask)
	}
	if p.random != nil {
		a.Stream = ir.Apply(ir.Stream{}, p.random)[0]
	}

	output := a.Output()
	if call := output.Node.In[0].Node; !supports(call.Op.(ir.Kernel), call.In) {
		return nil
	}
	if p.zeroesNaNs {
		// A NaN comes of the weights, which are then zeros, or of a value, even times zero.
		byZeros := compose.Sum(ir.Sub.Of(allValues, allValues), 2)
		output = ir.Select.Of(ir.Equal.Of(output, output), output, byZeros)
	}
	return output.Reshape(p.last.Out[0].Shape...)
}

// behind looks through the ops that change nothing, as far as it may.
func (f *finder) behind(v *ir.Value) *ir.Value {
	for keepsOrder(v.Node) && !f.kept.Get(v) {
		v = v.Node.In[0]
	}
	return v
}

// bare returns a value of which a factor is a multiple, in whatever shape.
func (f *finder) bare(factor *ir.Value) (*ir.Value, float64) {
	if v := f.behind(factor); !f.kept.Get(v) {
		if x, scale := unscaled(v); x != nil {
			return x, scale
		}
	}
	return factor, 1
}

// isWeights reports whether v is a variable. A plain product keeps such a factor packed.
func isWeights(v *ir.Value) bool {
	for keepsOrder(v.Node) || ir.IsMovement(v.Node.Op) {
		v = v.Node.In[0]
	}
	return ir.StorageOf(v.Node) != nil
}

// byHeads returns the scores' shape with the matrices split into a batch and heads, as the
// scores or the query had them. Any split is right, but that one copies nothing.
func (p *pattern) byHeads(query *ir.Value) ir.Shape {
	matrices, queries, keys := p.scores[0], p.scores[1], p.scores[2]
	var shapes []ir.Shape
	for _, n := range p.inner {
		shapes = append(shapes, n.Out[0].Shape)
	}
	for v := query; ; v = v.Node.In[0] {
		shapes = append(shapes, v.Shape)
		if !keepsOrder(v.Node) {
			break
		}
	}
	for _, s := range shapes {
		if len(s) == 4 && s[:2].Size() == matrices && s[2] == queries {
			return ir.Shape{s[0], s[1], queries, keys}
		}
	}
	return ir.Shape{matrices, 1, queries, keys}
}

// swapped swaps the last two of four axes, if possible by undoing that.
func (f *finder) swapped(v *ir.Value) *ir.Value {
	perm := []int{0, 1, 3, 2}
	made := f.behind(v)
	if op, ok := made.Node.Op.(ir.Transpose); ok && !f.kept.Get(made) && made.Shape.Equal(v.Shape) && slices.Equal(op.Perm, perm) {
		return made.Node.In[0]
	}
	return v.Transpose(perm...)
}

// unrepeated returns keys or values with each head once, if they repeat it for a group.
func (f *finder) unrepeated(v *ir.Value) *ir.Value {
	const groupAxis = 2
	made := f.behind(v)
	if _, ok := made.Node.Op.(ir.Broadcast); !ok || f.kept.Get(made) || made.Rank() != v.Rank()+1 {
		return v
	}
	once := made.Node.In[0]
	if !once.Shape.Equal(made.Shape.With(groupAxis, 1)) || made.Shape[0] != v.Shape[0] || !made.Shape[groupAxis+1:].Equal(v.Shape[2:]) {
		return v
	}
	return compose.Squeeze(once, groupAxis)
}

// fitted returns a bias or a mask, no larger than it need be, that broadcasts to the scores by heads.
func (f *finder) fitted(t term, scores ir.Shape) *ir.Value {
	v := t.Value
	for !f.kept.Get(v) {
		if _, stretches := v.Node.Op.(ir.Broadcast); !stretches && v.Node.Op != ir.Op(ir.Identity{}) {
			break
		}
		v = v.Node.In[0]
	}
	shape := slices.Concat(slices.Repeat(ir.Shape{1}, len(t.over)-v.Rank()), v.Shape)
	v = v.Reshape(shape...)
	outer := len(shape) - 2
	switch matrix := shape[outer:]; {
	case t.over.Equal(scores):
		return v
	case shape[:outer].Size() == 1:
		return v.Reshape(matrix...)
	default:
		return v.Broadcast(slices.Concat(t.over[:outer], matrix)...).Reshape(slices.Concat(scores[:2], matrix)...)
	}
}
