package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Attention is the operands of [ir.Attention], with the heads before the steps.
type Attention struct {
	ir.Attending
	Query, Key, Value *ir.Value // [batch, heads, steps, width]
	// The rest may be nil. The bias and the mask broadcast to the scores.
	Bias, Mask, Lengths, Stream *ir.Value
}

// Output returns [batch, heads, queries, value width]. Dropout takes the stream's numbers in
// the order of the scores.
func (a Attention) Output() *ir.Value {
	swapped := func(v *ir.Value) *ir.Value { return v.Transpose(0, 2, 1, 3) }
	scores := a.Query.Shape.With(3, a.Key.Shape[2])
	in := make([]*ir.Value, ir.AttentionOperands)
	in[ir.AttentionQuery] = swapped(a.Query)
	in[ir.AttentionKey] = swapped(a.Key)
	in[ir.AttentionValue] = swapped(a.Value)
	in[ir.AttentionBias] = overKeys(a.Bias, scores)
	in[ir.AttentionMask] = overKeys(a.Mask, scores)
	in[ir.AttentionLengths] = a.Lengths
	if a.Stream != nil {
		rows := ir.Apply(ir.Iota{DType: ir.Uint32, N: scores[:3].Size()})[0].Reshape(scores[:3]...)
		in[ir.AttentionStream] = a.Stream
		in[ir.AttentionCounters] = Scale(rows, float64(scores[3]))
	}
	return swapped(ir.Apply(ir.Attention{Attending: a.Attending}, in...)[0])
}

// overKeys gives v, unless it is nil, the scores' rank and an element for each key.
func overKeys(v *ir.Value, scores ir.Shape) *ir.Value {
	if v == nil || v.Rank() > len(scores) {
		return v
	}
	v = v.Reshape(slices.Concat(slices.Repeat(ir.Shape{1}, len(scores)-v.Rank()), v.Shape)...)
	if v.Shape[3] != 1 {
		return v
	}
	return v.Broadcast(v.Shape.With(3, scores[3])...)
}

// UpToDiagonal returns the mask in which query i sees the keys up to i+past.
func UpToDiagonal(scores ir.Shape, past int) *ir.Value {
	return ir.LessEqual.Of(Positions(ir.Int32, scores, -1), Shift(Positions(ir.Int32, scores, -2), float64(past)))
}

// Both returns the conjunction of two masks, either of which may be nil for all true.
func Both(a, b *ir.Value) *ir.Value {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	default:
		return ir.And.Of(a, b)
	}
}
