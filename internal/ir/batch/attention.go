package batch

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// attention yields no reserve: a gradient makes its own.
func (s Steps) attention(n *ir.Node, op ir.Attention) []*ir.Value {
	op.Train = false
	return s.attend(n.In, n.Out[:1], false, func(in []*ir.Value) []*ir.Value { return ir.Apply(op, in...) })
}

func (s Steps) attentionGradient(n *ir.Node, op ir.AttentionGrad) []*ir.Value {
	absent := func(v *ir.Value) bool { return !v.Present() }
	operands := append(slices.Clone(n.In[:ir.AttentionOperands]), n.In[ir.AttentionGradDY])
	gradients := s.attend(operands, slices.DeleteFunc(slices.Clone(n.Out), absent), op.OfBias, func(in []*ir.Value) []*ir.Value {
		shared, dy := in[:ir.AttentionOperands], in[ir.AttentionOperands:]
		all := ir.Apply(op, slices.Concat(shared, ir.Apply(op.Forward(), shared...), dy)...)
		return slices.DeleteFunc(slices.Clone(all), absent)
	})
	out := make([]*ir.Value, len(n.Out))
	copy(out[ir.AttentionQuery:], gradients)
	return out
}

// attend returns the results of f for all steps, whose axis joins the batch. Only where each
// step has a random stream of its own does that take a loop.
func (s Steps) attend(operands, results []*ir.Value, ofBias bool, f func([]*ir.Value) []*ir.Value) []*ir.Value {
	if s.Stacked[operands[ir.AttentionStream]] != nil {
		return s.loop(operands, mapped(operands, func(v *ir.Value) *ir.Value { return cmp.Or(s.Stacked[v], s.Shared[v]) }), f)
	}
	batch := operands[ir.AttentionQuery].Shape[0]
	out := slices.Clone(f(s.attentionOperands(operands, ofBias)))
	for i, v := range out {
		out[i] = v.Reshape(s.stack(v.Shape.With(0, batch))...)
		if results[i].Shape[0] != batch {
			out[i] = ir.Add.Over(out[i], 1)
		}
	}
	return out
}

// attentionOperands folds the operands. A bias or a mask that all rows share stays one,
// unless each step needs its own gradient of the bias.
func (s Steps) attentionOperands(operands []*ir.Value, ofBias bool) []*ir.Value {
	batch := operands[ir.AttentionQuery].Shape[0]
	in := make([]*ir.Value, len(operands))
	for i, v := range operands {
		broadcasts := i == ir.AttentionMask || i == ir.AttentionBias && !ofBias
		switch {
		case v == nil:
		case i == ir.AttentionStream, broadcasts && v.Shape[0] == 1 && s.Stacked[v] == nil:
			in[i] = s.Once(v)
		default:
			in[i] = folded(s.Of(v).Broadcast(s.stack(v.Shape.With(0, batch))...))
		}
	}
	return in
}
