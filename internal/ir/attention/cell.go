package attention

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/decompose"
)

// ForCell returns a scan's body with each attention of one query written out. It can then be
// fused into the cell, and the gradients of its keys and values be summed after the loop.
func ForCell(body *ir.Body) *ir.Body {
	out := ir.Rewrite(body.Out, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op, ok := n.Op.(ir.Attention)
		if !ok || op.Train || op.Dims(ir.Types(in)).Queries != 1 {
			return nil
		}
		return decompose.Form(op, in)
	})
	return &ir.Body{In: body.In, Out: out}
}
