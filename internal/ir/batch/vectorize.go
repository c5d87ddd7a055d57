package batch

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Vectorize is [Steps.Of] for whole graphs whose steps are independent runs of a model.
// There recurrent layers and scans take all runs as one batch, too.
func (s Steps) Vectorize(roots []*ir.Value) []*ir.Value {
	varies := func(v *ir.Value) bool { return s.Stacked[v] != nil }
	for _, n := range ir.Sorted(roots...) {
		var results []*ir.Value
		if slices.ContainsFunc(n.In, varies) {
			switch op := n.Op.(type) {
			case ir.RNN, ir.Int8RNN:
				if !slices.ContainsFunc(n.In[ir.InputWeights.Operand(0):], varies) {
					results = s.recurrent(n)
				}
			case ir.Attention:
				if !varies(n.In[ir.AttentionStream]) {
					results = s.attention(n)
				}
			case ir.Quantize, ir.Dequantize:
				results = s.quantization(n)
			case ir.IntConv:
				if !slices.ContainsFunc(n.In[1:], varies) && n.In[ir.ResidualOperand] == nil {
					in := s.operands(n)
					in[0] = folded(in[0])
					results = s.unfolded(n, ir.Apply(op, in...))
				}
			case ir.Scan:
				if !op.Stops { // each run at a step of its own
					results = s.scan(n, op)
				}
			}
		}
		ir.Stamp(n.Site, results...)
		for i, result := range results {
			s.Stacked[n.Out[i]] = result
		}
		s.compute(n.Out[0])
	}
	return s.all(roots)
}

// operands returns those of n, each stacked if it changes.
func (s Steps) operands(n *ir.Node) []*ir.Value {
	return mapped(n.In, func(v *ir.Value) *ir.Value { return cmp.Or(s.Stacked[v], s.Shared[v]) })
}

func (s Steps) quantization(n *ir.Node) []*ir.Value {
	in := s.aligned(n, s.operands(n))
	in[0] = s.Of(n.In[0])
	return ir.Apply(n.Op, in...)
}

// recurrent joins the steps' axis with the batch, which is the last axis but one of all
// operands and results but the lengths.
func (s Steps) recurrent(n *ir.Node) []*ir.Value {
	in := make([]*ir.Value, len(n.In))
	for i, v := range n.In {
		switch {
		case v == nil:
		case i >= ir.InputWeights.Operand(0):
			in[i] = s.Once(v)
		default:
			batch := max(v.Rank()-2, 0)
			in[i] = compose.MoveAxis(s.Of(v), 0, batch).Reshape(v.Shape.With(batch, s.Count*v.Shape[batch])...)
		}
	}
	results := ir.Apply(n.Op, in...)
	out := make([]*ir.Value, len(results))
	for i, v := range results {
		apart := slices.Insert(slices.Clone(n.Out[i].Shape), 1, s.Count)
		out[i] = compose.MoveAxis(v.Reshape(apart...), 1, 0)
	}
	return out
}

// scan joins the steps' axis with the first of each state and slice, which is a batch as a rule.
func (s Steps) scan(n *ir.Node, op ir.Scan) []*ir.Value {
	joined := func(shape ir.Shape) ir.Shape {
		if len(shape) < 2 {
			return s.stack(shape)
		}
		return shape.With(0, s.Count*shape[0])
	}
	in := make([]*ir.Value, len(n.In))
	types := ir.Types(op.Body.In)
	stacked := make([]bool, len(n.In))
	for i, v := range n.In {
		stacked[i] = i < op.Carried || s.Stacked[v] != nil
		if !stacked[i] {
			in[i] = s.Shared[v]
			continue
		}
		types[i].Shape = joined(types[i].Shape)
		if i >= op.Carried && i < op.Shared() {
			in[i] = compose.MoveAxis(s.Of(v), 0, 1).Reshape(op.Sequence(types[i]).Shape...)
		} else {
			in[i] = s.Of(v).Reshape(types[i].Shape...)
		}
	}

	body := op.Body
	op.Body = ir.Trace(types, func(given []*ir.Value) []*ir.Value {
		inner := Steps{Count: s.Count, Stacked: map[*ir.Value]*ir.Value{}, Shared: map[*ir.Value]*ir.Value{}}
		for i, v := range body.In {
			if stacked[i] {
				inner.Stacked[v] = given[i].Reshape(s.stack(v.Shape)...)
			} else {
				inner.Shared[v] = given[i]
			}
		}
		out := inner.Vectorize(body.Out)
		for i, v := range body.Out {
			out[i] = out[i].Reshape(joined(v.Shape)...)
		}
		return out
	})

	out := slices.Clone(ir.Apply(op, in...))
	for i, v := range body.Out {
		if i < op.Carried {
			out[i] = out[i].Reshape(s.stack(v.Shape)...)
		} else {
			out[i] = compose.MoveAxis(out[i].Reshape(slices.Concat(ir.Shape{op.Steps}, s.stack(v.Shape))...), 1, 0)
		}
	}
	return out
}
