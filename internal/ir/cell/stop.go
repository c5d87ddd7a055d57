package cell

import (
	"errors"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

var errRowsMeet = errors.New("it stops on a condition in which its rows meet")

// withOwnConditions returns a scan that stops with, for its first state, what each row says,
// where the scan goes on while any does. Taking their maximum would make the rows meet.
func withOwnConditions(op ir.Scan) (ir.Scan, error) {
	// Such a scan is not trimmed, so the weights' gradients are still in its step.
	paces := op.Paces(op.Body.Out...)
	if slices.ContainsFunc(ir.Sorted(op.Body.Out...), func(n *ir.Node) bool { return multipliesChanges(n, paces) }) {
		return op, errors.New("it stops on a condition, and has a product of which both factors change")
	}

	in := slices.Clone(op.Body.In)
	in[0] = ir.Int(ir.Bool, 1) // or the step would not run
	out := op.Body.On(in...)
	if n := unreshaped(out[0]).Node; isMaximum(n.Op) {
		out[0] = n.In[0]
	}
	in[0] = ir.Apply(ir.Input{Type: out[0].Type})[0]
	op.Body = ir.Enclose(in, out)
	return op, nil
}

// hasBatch reports whether a step multiplies several rows at once.
func hasBatch(op ir.Scan) bool {
	return slices.ContainsFunc(ir.Sorted(op.Body.Out...), func(n *ir.Node) bool {
		product, ok := n.Op.(ir.MatMul)
		if !ok {
			return false
		}
		_, rows, columns, _ := product.Dims(n.In[0].Shape, n.In[1].Shape)
		return min(rows, columns) > 1
	})
}

func isMaximum(op ir.Op) bool {
	reduce, ok := op.(ir.Reduce)
	return ok && reduce.Fn == ir.Max
}

// shareCondition has all rows start from the scan's one condition, and end in it.
func shareCondition(op ir.FusedScan) error {
	for _, p := range []ir.Port{op.Ports[0], op.Ports[op.Step.Inputs]} {
		if p.Part.Size() > 1 {
			return errRowsMeet
		}
		clear(p.Rows)
	}
	return nil
}
