package operator

import (
	"cmp"
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

const noPast = "no past keys and values, and no rotary embedding"

// heads is the attributes that ONNX Runtime's attention operators share.
type heads struct {
	count       int
	scale       float64 // 0 for the usual
	maskPenalty float64
	causal      bool
}

func readHeads(n *Node) heads {
	if n.flag("do_rotary", false) || n.flag("past_present_share_buffer", false) {
		n.failf("rotary embedding and past keys are not supported")
	}
	return heads{
		count:       n.positive("num_heads"),
		scale:       n.float("scale", 0),
		maskPenalty: n.float("mask_filter_value", -10000),
		causal:      n.flag("unidirectional", false),
	}
}

// attend takes [batch, steps, features]. The mask and the bias may be nil.
func (h heads) attend(query, key, value, mask, bias *ir.Value) *ir.Value {
	q, k, v := byHead(query, h.count), byHead(key, h.count), byHead(value, h.count)
	scores := times(compose.MatMul(q, k.Transpose(0, 1, 3, 2)), cmp.Or(h.scale, 1/math.Sqrt(float64(q.Shape[3]))))
	if bias != nil {
		scores = ir.Add.Of(scores, bias)
	}
	if mask != nil {
		scores = ir.Add.Of(scores, ir.Select.Of(visibleKeys(mask, scores.Shape), scores.Like(0), scores.Like(h.maskPenalty)))
	}
	if h.causal {
		scores = ir.Select.Of(ir.LessEqual.Of(diagonals(scores.Shape), ir.Int(ir.Int64, 0)), scores, scores.Like(math.Inf(-1)))
	}
	return asGiven(compose.MatMul(compose.Softmax(scores, 3), v), query)
}

// visibleKeys reads a mask, which holds each row's length, or its end and then its start,
// or else a flag for each key, or for each query and key.
func visibleKeys(mask *ir.Value, scores ir.Shape) *ir.Value {
	check(mask.DType.IsInt(), "the mask is %v, want integers", mask.Type)
	batch, queries, keys := scores[0], scores[2], scores[3]
	place := compose.Positions(ir.Int64, scores, 3)
	bound := func(first int) *ir.Value { return compose.Along(mask.Slice(0, first, batch).Cast(ir.Int64), 0, 4) }
	flags := ir.Less.Of(mask.Like(0), mask)
	switch {
	case mask.Shape.Equal(ir.Shape{batch}):
		return ir.Less.Of(place, bound(0))
	case mask.Shape.Equal(ir.Shape{2 * batch}):
		return ir.And.Of(ir.Less.Of(place, bound(0)), ir.LessEqual.Of(bound(batch), place))
	case mask.Shape.Equal(ir.Shape{batch, keys}):
		return flags.Reshape(batch, 1, 1, keys)
	default:
		checkShape("the mask", mask, batch, queries, keys)
		return flags.Reshape(batch, 1, queries, keys)
	}
}

// attendToSelf takes queries, keys and values side by side, with their widths or nil for thirds.
func (h heads) attendToSelf(packed *ir.Value, widths []int, mask, bias *ir.Value) *ir.Value {
	checkRank("the input", packed, 3)
	total := packed.Shape[2]
	if widths == nil {
		widths = []int{total / 3, total / 3, total / 3}
	}
	check(len(widths) == 3 && widths[0]+widths[1]+widths[2] == total, "widths %v do not split %d features in three", widths, total)
	query := packed.Slice(2, 0, widths[0])
	key := packed.Slice(2, widths[0], widths[1])
	value := packed.Slice(2, widths[0]+widths[1], widths[2])
	return h.attend(query, key, value, mask, bias)
}

func packedAttention(n *Node) Bound {
	h := readHeads(n)
	widths := n.ints("qkv_hidden_sizes")
	if n.hasInput(4) {
		n.failf("past keys are not supported")
	}
	return single(func(c *Call) *ir.Value {
		packed := plusBias(compose.MatMul(c.in[0], c.in[1]), c.optional(2))
		return h.attendToSelf(packed, widths, c.optional(3), c.optional(5))
	})
}

func qAttention(n *Node) Bound {
	h := readHeads(n)
	return single(func(c *Call) *ir.Value {
		packed := scaledProduct(c.factor(0, 6), c.factor(1, 7), c.scale(3), c.scale(4), c.in[2])
		return h.attendToSelf(packed, nil, c.optional(5), nil)
	})
}

func multiHeadAttention(n *Node) Bound {
	h := readHeads(n)
	return single(func(c *Call) *ir.Value {
		var qkv [3]*ir.Value
		start := 0
		for i, x := range c.in[:len(qkv)] {
			checkRank("a query, key or value", x, 3)
			qkv[i] = x
			if bias := c.optional(3); bias != nil {
				qkv[i] = plusBias(x, bias.Slice(0, start, x.Shape[2]))
			}
			start += x.Shape[2]
		}
		return h.attend(qkv[0], qkv[1], qkv[2], c.optional(4), c.optional(5))
	})
}
