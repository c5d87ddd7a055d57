package padding

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// The axes of attention's query, key, value and output.
const (
	attentionBatch = iota
	attentionSteps
	attentionHeads
	attentionWidth
)

// scoreQueries is the axis of the queries in a bias or a mask.
const scoreQueries = 2

// attention ends each row's keys where the real ones do.
func (w *walker) attention(n pair, op ir.Attention, in []tensor) []tensor {
	for i := range in {
		in[i] = w.box(in[i])
	}
	query, key, value := in[ir.AttentionQuery], in[ir.AttentionKey], in[ir.AttentionValue]
	for _, t := range []tensor{query, key, value} {
		n.require(!t.axes[attentionHeads].varies() && !t.axes[attentionWidth].varies())
	}
	n.require(broadcastsAlike(in[ir.AttentionBias], query) && broadcastsAlike(in[ir.AttentionMask], query))
	operands := valuesOf(in)
	// Without a gradient, nothing leaves a padded row or query.
	if op.Train || key.axes[attentionSteps].varies() {
		lengths := w.fit.number(key.size(attentionSteps)).Broadcast(key.Shape[attentionBatch])
		if given := in[ir.AttentionLengths]; given.Value != nil {
			lengths = ir.Min.Of(given.Value, lengths)
		}
		operands[ir.AttentionLengths] = w.masked(tensor{Value: lengths, axes: key.axes[:1]}, 0)
	}
	if op.Train {
		w.silenceQueries(op, in, operands)
	}
	out := w.apply(n, operands...)
	copy(out[0].axes, query.axes[:attentionHeads])
	return out
}

// broadcastsAlike reports whether a bias or a mask, which may be absent, is broadcast along no
// more axes in the exact trace than in the padded one.
func broadcastsAlike(scores, query tensor) bool {
	if scores.Value == nil {
		return true
	}
	for axis, own := range [...]int{attentionBatch, attentionHeads, attentionSteps} {
		if scores.Shape[axis] != 1 && !scores.size(axis).equals(query.size(own)) {
			return false
		}
	}
	return true
}

// silenceQueries gives the padded queries finite weights: none, unless that would make NaN.
func (w *walker) silenceQueries(op ir.Attention, in []tensor, operands []*ir.Value) {
	operands[ir.AttentionQuery] = w.masked(in[ir.AttentionQuery], attentionBatch, attentionSteps)
	penalty, visible := math.Inf(-1), 0.0
	if op.Bare {
		penalty, visible = 0, 1
	}
	if bias := in[ir.AttentionBias]; bias.Value != nil {
		operands[ir.AttentionBias] = w.filled(bias, bias.Like(penalty), scoreQueries)
	}
	if mask := in[ir.AttentionMask]; mask.Value != nil {
		operands[ir.AttentionMask] = w.filled(mask, mask.Like(visible), scoreQueries)
	}
}

func (w *walker) attentionGradient(n pair, in []tensor) []tensor {
	// The two kernels are built as a pair, over the same operands.
	forward := in[ir.AttentionGradReserve].Node
	dy := w.masked(w.box(in[ir.AttentionGradDY]), attentionBatch, attentionSteps)
	out := w.apply(n, slices.Concat(forward.In, forward.Out, []*ir.Value{dy})...)
	for operand := range out {
		if out[operand].Present() {
			out[operand].axes = w.box(in[operand]).axes
		}
	}
	return out
}
