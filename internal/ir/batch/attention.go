package batch

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// attention joins the steps' axis with the batch. It yields no reserve: a gradient makes its own.
func (s Steps) attention(n *ir.Node, op ir.Attention) []*ir.Value {
	op.Train = false
	return s.unfolded(n, ir.Apply(op, s.attentionOperands(n, false)...))
}

func (s Steps) attentionGradient(n *ir.Node, op ir.AttentionGrad) []*ir.Value {
	in := s.attentionOperands(n, op.OfBias)
	dy := folded(s.Of(n.In[ir.AttentionGradDY]))
	gradients := ir.Apply(op, slices.Concat(in, ir.Apply(op.Forward(), in...), []*ir.Value{dy})...)
	out := make([]*ir.Value, len(gradients))
	for i, v := range gradients {
		if v.Present() {
			batch := n.In[ir.AttentionQuery].Shape[0]
			byStep := v.Reshape(s.stack(v.Shape.With(0, batch))...)
			if n.Out[i].Shape[0] != batch {
				byStep = ir.Add.Over(byStep, 1)
			}
			out[i] = byStep
		}
	}
	return out
}

// attentionOperands returns the forward op's. A bias or a mask that all rows share stays one,
// unless each step needs its own gradient of the bias.
func (s Steps) attentionOperands(n *ir.Node, ofBias bool) []*ir.Value {
	batch := n.In[ir.AttentionQuery].Shape[0]
	in := make([]*ir.Value, ir.AttentionOperands)
	for i, v := range n.In[:len(in)] {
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
