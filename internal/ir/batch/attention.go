package batch

import "github.com/volute-ml/volute/internal/ir"

// attention joins the steps' axis with the batch. The steps must share any random stream. A
// bias or a mask that all rows share stays one.
func (s Steps) attention(n *ir.Node) []*ir.Value {
	batch := n.In[ir.AttentionQuery].Shape[0]
	in := make([]*ir.Value, len(n.In))
	for i, v := range n.In {
		broadcasts := i == ir.AttentionBias || i == ir.AttentionMask
		switch {
		case v == nil:
		case i == ir.AttentionStream, broadcasts && v.Shape[0] == 1 && s.Stacked[v] == nil:
			in[i] = s.Once(v)
		default:
			in[i] = folded(s.Of(v).Broadcast(s.stack(v.Shape.With(0, batch))...))
		}
	}
	return s.unfolded(n, ir.Apply(n.Op, in...))
}
