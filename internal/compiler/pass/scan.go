package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// trimScans moves out of each scan the work that need not wait for the step before. Inner
// scans go first, so that what leaves them may leave the outer ones too.
func trimScans(roots []*ir.Value, options Options) []*ir.Value {
	if !ir.NestedOps.Under(roots...) {
		return roots
	}
	tidy := func(roots []*ir.Value) []*ir.Value { return prune(simplify(roots, false)) }
	return tidy(ir.Rewrite(withoutDelays(roots), func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op, ok := n.Op.(ir.Scan)
		if !ok || op.Trimmed {
			return nil
		}
		op.Trimmed = true
		op.Body = &ir.Body{In: op.Body.In, Out: trimScans(tidy(op.Body.On(withConstants(op, in)...)), options)}
		if op.Chunked {
			loopsAt(n.Site, op.Body.In, op.Body.Out)
		}
		return loopsAt(n.Site, in, cell.Trim(op, in, cell.Trimming{Simplify: tidy, OnCores: options.OnCores}))
	}))
}

func withoutDelays(roots []*ir.Value) []*ir.Value {
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if op, ok := n.Op.(ir.Scan); ok && !op.Trimmed {
			return compose.WithoutDelays(op, in)
		}
		return nil
	})
}

// loopsAt gives the loops between in and out a site, so that reports name a scan's own line
// and not that of an op which has left it.
func loopsAt(site string, in, out []*ir.Value) []*ir.Value {
	for _, n := range ir.SortedAfter(in, out) {
		if _, isLoop := n.Op.(ir.Scan); isLoop {
			n.Site = site
		}
	}
	return out
}

func holdsNested(op ir.Scan) bool { return ir.NestedOps.Under(op.Body.Out...) }

// runsChunks reports whether op is the outer level of a scan that goes a chunk at a time.
func runsChunks(op ir.Scan) bool {
	return slices.ContainsFunc(ir.Sorted(op.Body.Out...), func(n *ir.Node) bool {
		inner, ok := n.Op.(ir.Scan)
		return ok && op.Chunked && inner.Chunked
	})
}

// withConstants returns the body's inputs, with the number itself for a shared operand
// that is filled with one.
func withConstants(op ir.Scan, in []*ir.Value) []*ir.Value {
	inside := slices.Clone(op.Body.In)
	for i := op.Shared(); i < len(in); i++ {
		if _, ok := uniform(in[i]); ok {
			inside[i] = in[i]
		}
	}
	return inside
}

// fuseScan returns a scan's results by one kernel, or why the device has none for it.
func fuseScan(op ir.Scan, in []*ir.Value, options Options, fixed fixedValues) (out []*ir.Value, obstacle string) {
	if runsChunks(op) {
		return nil, "" // the user wrote no such loop, and each chunk may still be fused
	}
	if holdsNested(op) {
		return nil, "it holds another loop or a branch"
	}
	bare := options
	bare.withoutEpilogues = true
	n := enter(op, in, func(roots []*ir.Value) []*ir.Value { return Optimize(roots, bare) }, fixed)[0].Node
	// Optimizing may have left operands unused.
	pruned := pruneOp(n.Op.(ir.Nested), func(int) bool { return true })
	operands := ir.Permute(n.In, pruned.operands)
	describe := func(row *ir.Body) *ir.RowStep {
		return lower.RowStep(&ir.Body{In: row.In, Out: simplify(row.Out, true)})
	}
	fused, err := cell.Fuse(pruned.op.(ir.Scan), cell.Fusing{Describe: describe, OnCores: options.OnCores})
	switch {
	case err != nil:
		return nil, err.Error()
	case op.Stops && !options.supports(fused, operands):
		return nil, "it stops on a condition, and the device has no kernel for that"
	case !options.supports(fused, operands):
		return nil, "the device has no kernel for such a step"
	}
	return ir.Apply(fused, operands...), ""
}

// narrowScan applies mixed precision to a scan. Its states, and all between its heavy ops,
// stay in float32, since a rounding error would grow from step to step. Sequences are read
// as they come, and written in 16 bits where that is how they would be stored outside a loop.
func narrowScan(n *ir.Node, op ir.Scan, in []*ir.Value, half ir.DType, wanted map[*ir.Value]bool) []*ir.Value {
	for i := range op.Carried {
		in[i] = in[i].Cast(n.In[i].DType)
	}
	types := ir.Types(op.Body.In)
	for i := range in {
		if i >= op.Carried {
			in[i] = unwidened(in[i], half)
		}
		types[i].DType = in[i].DType
	}
	old, chunks := op.Body, runsChunks(op)
	op.Body = ir.Trace(types, func(given []*ir.Value) []*ir.Value {
		for i, v := range old.In {
			given[i] = given[i].Cast(v.DType)
		}
		out := ir.Rewrite(old.On(given...), func(n *ir.Node, in []*ir.Value) []*ir.Value {
			// The body of a loop over chunks is narrowed as a graph of its own.
			if op, ok := n.Op.(ir.Narrower); ok && !chunks {
				return castLike(narrowOperands(n, op, in, half), n.Out)
			}
			return nil
		})
		for i := op.Carried; i < len(out); i++ {
			if out[i].DType == ir.Float32 && (wanted[n.Out[i]] || isNarrowSum(out[i])) {
				out[i] = out[i].Cast(half)
			}
		}
		return out
	})
	return ir.Apply(op, in...)
}

// unwidened returns v in 16 bits if it was only cast from there, as by a loop over chunks.
func unwidened(v *ir.Value, half ir.DType) *ir.Value {
	switch n := v.Node; {
	case v.DType != ir.Float32:
	case isMap(v, ir.Cast) && n.In[0].DType == half:
		return n.In[0]
	case ir.IsMovement(n.Op) && len(n.In) == 1:
		if source := unwidened(n.In[0], half); source != n.In[0] {
			return n.With(source)[0]
		}
	}
	return v
}

// isNarrowSum reports whether v is a 16-bit value, or a sum with one, as a gate's argument is.
func isNarrowSum(v *ir.Value) bool {
	switch n := v.Node; {
	case isMap(v, ir.Cast):
		return n.In[0].DType.IsHalf()
	case isMap(v, ir.Add), ir.IsMovement(n.Op):
		return slices.ContainsFunc(n.In, isNarrowSum)
	}
	return false
}
