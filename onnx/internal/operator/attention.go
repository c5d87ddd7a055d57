package operator

import (
	"cmp"
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var attentionOperators = []Operator{
	op("Attention", 23, 3, 7, defineAttention).yields(4),
	op("RotaryEmbedding", 23, 3, 4, rotaryEmbedding),
}

// byHead returns x as [batch, heads, steps, width], unless it is so already.
func byHead(x *ir.Value, heads int) *ir.Value {
	if x.Rank() == 4 {
		return x
	}
	checkRank("an input", x, 3)
	check(heads > 0 && x.Shape[2]%heads == 0, "%d features do not split into %d heads", x.Shape[2], heads)
	return x.Reshape(x.Shape[0], x.Shape[1], heads, x.Shape[2]/heads).Transpose(0, 2, 1, 3)
}

// asGiven undoes [byHead] for an input that was given.
func asGiven(y, given *ir.Value) *ir.Value {
	if given.Rank() == 4 {
		return y
	}
	return y.Transpose(0, 2, 1, 3).Reshape(y.Shape[0], y.Shape[2], y.Shape[1]*y.Shape[3])
}

type attention struct {
	queryHeads, keyHeads int
	scale, softcap       float64 // 0 for the usual, and for none
	causal               bool
	shown                int // how far the scores that are an output have come
}

func defineAttention(n *Node) Bound {
	a := attention{
		n.int("q_num_heads", 0), n.int("kv_num_heads", 0), n.float("scale", 0), n.float("softcap", 0),
		n.flag("is_causal", false), n.int("qk_matmul_output_mode", 0),
	}
	if n.dtype("softmax_precision", ir.Float32); a.shown < 0 || a.shown > 3 { // never less than float32
		n.failf(`attribute "qk_matmul_output_mode" is %d, want 0 to 3`, a.shown)
	}
	return several(a.lower)
}

func (a attention) lower(c *Call) []*ir.Value {
	q, k, v := byHead(c.in[0], a.queryHeads), byHead(c.in[1], a.keyHeads), byHead(c.in[2], a.keyHeads)
	fresh := k.Shape[2]
	if check((c.optional(4) == nil) == (c.optional(5) == nil), "past_key and past_value go together"); c.optional(4) != nil {
		k, v = compose.Join(2, c.in[4], k), compose.Join(2, c.in[5], v)
	}
	check(k.Shape[1] > 0 && q.Shape[1]%k.Shape[1] == 0, "%d heads do not share %d evenly", q.Shape[1], k.Shape[1])
	shared := func(x *ir.Value) *ir.Value { return compose.Repeat(x, 1, q.Shape[1]/k.Shape[1]) }
	var scores [4]*ir.Value
	scores[0] = times(compose.MatMul(q, shared(k).Transpose(0, 1, 3, 2)), cmp.Or(a.scale, 1/math.Sqrt(float64(q.Shape[3]))))
	scores[1] = a.masked(c, scores[0], k.Shape[2]-fresh)
	if scores[2] = scores[1]; a.softcap > 0 {
		// What is masked stays so: capping would bring -∞ back into play.
		scores[2] = ir.Select.Of(compose.IsFinite(scores[1]), times(ir.Tanh.Of(times(scores[1], 1/a.softcap)), a.softcap), scores[1])
	}
	scores[3] = compose.Softmax(scores[2], 3)
	return []*ir.Value{asGiven(compose.MatMul(scores[3], shared(v)), c.in[0]), k, v, scores[a.shown]}
}

func (a attention) masked(c *Call, scores *ir.Value, past int) *ir.Value {
	never, keys := scores.Like(math.Inf(-1)), scores.Shape[3]
	if mask := c.optional(3); mask != nil {
		checkMinRank("the mask", mask, 1)
		if mask.DType == ir.Bool {
			mask = ir.Select.Of(mask, never.Like(0), never)
		}
		scores = ir.Add.Of(scores, compose.Pad(mask.Cast(scores.DType), -1, 0, max(keys-mask.Shape[mask.Rank()-1], 0), never))
	}
	if a.causal {
		scores = ir.Select.Of(ir.LessEqual.Of(diagonals(scores.Shape), ir.Int(ir.Int64, int64(past))), scores, never)
	}
	if lengths := c.optional(6); lengths != nil {
		scores = ir.Select.Of(ir.Less.Of(compose.Positions(ir.Int64, scores.Shape, 3), compose.Along(lengths, 0, 4)), scores, never)
	}
	return scores
}

func rotaryEmbedding(n *Node) Bound {
	heads, rotated, interleaved := n.int("num_heads", 0), n.int("rotary_embedding_dim", 0), n.flag("interleaved", false)
	return single(func(c *Call) *ir.Value {
		x := byHead(c.in[0], heads)
		width := cmp.Or(rotated, x.Shape[3])
		table := func(t *ir.Value) *ir.Value {
			if positions := c.optional(3); positions != nil {
				t = compose.Take(t, positions, 0, "position")
			}
			checkRank("a cache", t, 3)
			return compose.Unsqueeze(t.Slice(2, 0, width/2), 1)
		}
		cos, sin := table(c.in[1]), table(c.in[2])
		head := x.Slice(3, 0, width)
		axis, split := 3, []int{2, width / 2}
		if interleaved {
			axis, split = 4, []int{width / 2, 2}
		}
		pairs := head.Reshape(slices.Concat(x.Shape[:3], split)...)
		turned := compose.Stack(axis, compose.Rotate(Row(pairs, axis, 0), Row(pairs, axis, 1), cos, sin)...)
		return asGiven(compose.Join(3, turned.Reshape(head.Shape...), x.Slice(3, width, x.Shape[3]-width)), c.in[0])
	})
}
