package decompose

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// attention keeps its two products in the operands' type, so that 16-bit floats stay on a
// GPU's tensor cores. All between them is computed in float32.
func attention(op ir.Attention, in []*ir.Value) []*ir.Value {
	types := ir.Types(in)
	d := op.Dims(types)
	query, key, value := in[ir.AttentionQuery], in[ir.AttentionKey], in[ir.AttentionValue]
	wide := query.DType.Compute()

	var seen *ir.Value
	if lengths := in[ir.AttentionLengths]; lengths != nil {
		seen = ir.Less.Of(compose.Positions(ir.Int32, d.Scores(), 3), compose.Along(lengths, 0, 4))
		key = compose.Masked(key, seen.Transpose(0, 3, 1, 2))
		value = compose.Masked(value, seen.Transpose(0, 3, 1, 2))
	}
	// A product would carry a NaN to the queries that do not see it, since zero times NaN
	// is NaN. It goes to its key's scores instead, which the masks then take out.
	var poison *ir.Value
	if op.Guards(types) {
		poison = add(poisonOf(key), poisonOf(value)).Transpose(0, 2, 3, 1)
		poison = compose.Repeat(poison.Cast(wide), 1, d.Heads/d.KeyHeads)
		key = compose.Masked(key, compose.IsFinite(key))
		value = compose.Masked(value, compose.IsFinite(value))
	}

	// byKeyHead stacks the rows of the heads that share a key head.
	byKeyHead := func(v *ir.Value) *ir.Value {
		return v.Reshape(d.Batch*d.KeyHeads, v.Shape[1]/d.KeyHeads*v.Shape[2], v.Shape[3])
	}
	headsFirst := func(v *ir.Value) *ir.Value { return byKeyHead(v.Transpose(0, 2, 1, 3)) }
	scores := multiply(ir.MatMul{TransB: true}, headsFirst(compose.Scale(query, op.Scale)), headsFirst(key))
	scores = plus(scores.Reshape(d.Scores()...).Cast(wide), poison)
	weights := attentionWeights(op, in, scores, seen)
	if stream := in[ir.AttentionStream]; stream != nil {
		counters := add(compose.Unsqueeze(in[ir.AttentionCounters], 3), count(ir.Uint32, d.Keys))
		weights = compose.Dropout(weights, ir.Uniform.Of(stream, counters), op.Dropout)
	}
	output := multiply(ir.MatMul{}, byKeyHead(weights.Cast(value.DType)), headsFirst(value))
	return values(output.Reshape(d.Batch, d.Heads, d.Queries, d.ValueWidth).Transpose(0, 2, 1, 3))
}

// poisonOf returns NaN for each vector that is not finite, and zero for the others.
func poisonOf(x *ir.Value) *ir.Value {
	return compose.Sum(ir.Select.Of(compose.IsFinite(x), x.Like(0), x.Like(math.NaN())), 3)
}

// attentionWeights applies the bias, the masks and the softmax. Seen, unless it is nil,
// marks the keys within the lengths.
func attentionWeights(op ir.Attention, in []*ir.Value, scores, seen *ir.Value) *ir.Value {
	never := scores.Like(math.Inf(-1))
	if bias := in[ir.AttentionBias]; bias != nil {
		bias = bias.Cast(scores.DType)
		scores = add(scores, bias)
		if !op.Bare {
			seen = compose.Both(seen, ir.Not.Of(ir.Equal.Of(bias, never)))
		}
	}
	if mask := in[ir.AttentionMask]; mask != nil && op.Bare {
		scores = ir.Select.Of(mask, scores, scores.Like(op.Fill))
	} else {
		seen = compose.Both(seen, mask)
	}
	if op.Causal {
		seen = compose.Both(seen, compose.UpToDiagonal(scores.Shape, 0))
	}
	if seen == nil {
		return compose.Softmax(scores, 3)
	}
	scores = ir.Select.Of(seen, scores, never)
	if op.Bare {
		return compose.Softmax(scores, 3)
	}
	top := compose.Reduce(ir.Max, compose.Detach(scores), 3)
	blind := ir.Equal.Of(top, never)
	e := ir.Exp.Of(sub(scores, ir.Select.Of(blind, top.Like(0), top)))
	total := ir.Select.Of(blind, top.Like(1), compose.Sum(e, 3))
	// The gradient of a hidden weight may overflow, and must not reach the total's.
	return compose.Masked(mul(e, compose.Reciprocal(total)), seen)
}
