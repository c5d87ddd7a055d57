package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// StopEarly ends each scan that [ir.Scan.Guard] made once its first state is false, so that a
// decoder pays only for the steps that it takes. It comes before [Bounds], which hides that
// the remaining steps do nothing.
func StopEarly(roots []*ir.Value) []*ir.Value {
	if !ir.NestedOps.Under(roots...) {
		return roots
	}
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op, ok := n.Op.(ir.Scan)
		if !ok {
			return nil
		}
		step := op.Guarded()
		if step == nil {
			return nil
		}
		return stopping(op, step, in)
	})
}

// stopping returns a scan's results by one that stops. That counts its steps in a further
// state, to tell which outputs it has not written.
func stopping(op ir.Scan, step *ir.Body, in []*ir.Value) []*ir.Value {
	counter := op.Carried
	in = slices.Insert(in, counter, ir.Int(ir.Int32, 0))
	op.Carried++
	op.Stops = true
	op.Trimmed = true // what left the loop would be done for steps that never run
	op.Body = ir.Trace(slices.Insert(ir.Types(step.In), counter, in[counter].Type), func(given []*ir.Value) []*ir.Value {
		count := compose.Shift(given[counter], 1)
		return slices.Insert(step.Inline(slices.Delete(given, counter, counter+1)...), counter, count)
	})
	out := ir.Apply(op, in...)

	order := compose.Positions(ir.Int32, ir.Shape{op.Steps}, 0)
	if op.Reverse {
		order = ir.Sub.Of(ir.Int(ir.Int32, int64(op.Steps-1)), order)
	}
	ran := ir.Less.Of(order, out[counter])
	results := slices.Clone(out[:counter])
	for _, v := range out[op.Carried:] {
		results = append(results, compose.Masked(v, compose.Along(ran, 0, v.Rank())))
	}
	return results
}
