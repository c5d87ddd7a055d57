package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// enter applies a pass to each body of an op.
//
// While the pass runs, a body holds the variables and constants among its operands
// itself, so that the pass treats them as it does anywhere else. Afterwards all that
// is the same at every run of the body is computed before it.
func enter(op ir.Nested, in []*ir.Value, pass func(roots []*ir.Value) []*ir.Value, fixed fixedValues) []*ir.Value {
	var bodies []*ir.Body
	for _, body := range op.Bodies() {
		inside := slices.Clone(body.In)
		for i := op.Shared(); i < len(in); i++ {
			if isSource(in[i]) {
				inside[i] = in[i]
			}
		}
		bodies = append(bodies, &ir.Body{In: body.In, Out: pass(body.On(inside...))})
	}
	return hoistInvariants(op.WithBodies(bodies), in, fixed)
}

// isSource reports whether v is a variable or a constant, perhaps rearranged.
func isSource(v *ir.Value) bool {
	for ir.IsMovement(v.Node.Op) {
		v = v.Node.In[0]
	}
	switch v.Node.Op.(type) {
	case ir.Variable, ir.Scalar, ir.Iota:
		return true
	}
	return false
}

// hoistInvariants applies an op after moving out of its bodies what depends only on
// shared operands. A branch may not run at all, so it keeps all but the work on
// variables, which is done once for many runs.
func hoistInvariants(op ir.Nested, in []*ir.Value, fixed fixedValues) []*ir.Value {
	_, branches := op.(ir.If)
	operands := slices.Clone(in)
	bodies := slices.Clone(op.Bodies())
	for k, body := range bodies {
		h := invariants{outside: map[*ir.Value]*ir.Value{}, inside: map[*ir.Value]*ir.Value{}, operands: operands, inputs: body.In}
		for i := op.Shared(); i < len(in); i++ {
			if !branches || fixed.has(in[i]) {
				h.outside[body.In[i]] = in[i]
				h.inside[body.In[i]] = body.In[i]
			}
		}
		out := h.rewrite(body.Out)
		operands = h.operands
		// The bodies share their operands, so each gains the inputs of the others.
		for other, b := range bodies {
			bodies[other] = &ir.Body{In: slices.Concat(b.In, h.inputs[len(b.In):]), Out: b.Out}
		}
		bodies[k].Out = out
	}
	return ir.Apply(op.WithBodies(bodies), operands...)
}

// invariants splits a body into what stays and what becomes further operands.
type invariants struct {
	outside map[*ir.Value]*ir.Value // each invariant value, computed from the operands
	inside  map[*ir.Value]*ir.Value // how the body gets at those that it needs

	operands, inputs []*ir.Value
}

func (h *invariants) rewrite(roots []*ir.Value) []*ir.Value {
	out := ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if h.lift(n) {
			return n.Out
		}
		for i, v := range n.In {
			if h.outside[v] != nil {
				in[i] = h.fetch(v, isKernel(n.Op))
			}
		}
		return nil
	})
	for i, v := range roots {
		if h.outside[v] != nil {
			out[i] = h.fetch(v, false)
		}
	}
	return out
}

// lift computes n outside the body, if its operands allow that.
func (h *invariants) lift(n *ir.Node) bool {
	if _, isInput := n.Op.(ir.Input); isInput {
		return h.outside[n.Out[0]] != nil
	}
	in := make([]*ir.Value, len(n.In))
	for i, v := range n.In {
		in[i] = h.outside[v]
		if v != nil && in[i] == nil {
			return false
		}
	}
	if n.HasReserve() { // each gradient uses one up
		return false
	}
	for i, v := range n.With(in...) {
		ir.Stamp(n.Site, v)
		h.outside[n.Out[i]] = v
	}
	return true
}

// fetch returns an invariant value within the body. Constants and views cost nothing
// there, unless a kernel wants them dense.
func (h *invariants) fetch(v *ir.Value, dense bool) *ir.Value {
	n := v.Node
	_, reshapes := n.Op.(ir.Reshape)
	switch {
	case h.inside[v] != nil:
		return h.inside[v]
	case v.Shape.Size() == 0:
		return ir.Zeros(v.Type)
	case reshapes, !dense && ir.IsMovement(n.Op):
		return n.With(h.fetch(n.In[0], dense))[0]
	case !dense && len(n.In) == 0 && ir.StorageOf(n) == nil:
		return v
	}
	input := ir.Apply(ir.Input{Index: len(h.inputs), Type: v.Type})[0]
	h.inside[v] = input
	h.inputs = append(slices.Clip(h.inputs), input)
	h.operands = append(h.operands, h.outside[v])
	return input
}

// prune drops the states, results and operands of nested ops that nothing needs.
func prune(roots []*ir.Value) []*ir.Value {
	if !ir.NestedOps.Under(roots...) {
		return roots
	}
	var live ir.Table[bool]
	keep := func(values []*ir.Value) {
		for _, v := range values {
			if v != nil {
				live.Set(v, true)
			}
		}
	}
	keep(roots)
	nodes := ir.Sorted(roots...)
	pruned := map[*ir.Node]prunedOp{}
	for _, n := range slices.Backward(nodes) {
		operands := n.In
		if !slices.ContainsFunc(n.Out, live.Get) {
			continue
		}
		if op, ok := n.Op.(ir.Nested); ok {
			pruned[n] = pruneOp(op, func(result int) bool { return live.Get(n.Out[result]) })
			operands = ir.Permute(n.In, pruned[n].operands)
		}
		keep(operands)
	}
	return ir.RewriteSorted(nodes, roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		p, ok := pruned[n]
		if !ok {
			return nil
		}
		out := slices.Clone(n.Out) // the dead ones have only dead users
		for k, v := range ir.Apply(p.op, ir.Permute(in, p.operands)...) {
			out[p.results[k]] = v
		}
		return out
	})
}

// prunedOp is an op that keeps some of another's operands and results.
type prunedOp struct {
	op                ir.Nested
	operands, results []int
}

func pruneOp(op ir.Nested, needed func(result int) bool) prunedOp {
	sample := op.Bodies()[0]
	scan, scans := op.(ir.Scan)
	used := make([]bool, len(sample.In))
	if !scans || scan.Stops {
		used[0] = true // the condition
	}
	var p prunedOp
	var outs [][]*ir.Value
	// A state that a body reads is needed, and so is all that its next value reads.
	for settled := false; !settled; {
		p.results = slices.DeleteFunc(ir.Axes(len(sample.Out)), func(i int) bool {
			return !needed(i) && (i >= op.States() || !used[i])
		})
		outs = outs[:0]
		for _, body := range op.Bodies() {
			out := prune(ir.Permute(body.Out, p.results))
			outs = append(outs, out)
			markInputs(out, used)
		}
		settled = true
		for i := range op.States() {
			kept := slices.Contains(p.results, i)
			settled = settled && (kept || !used[i])
			used[i] = used[i] || kept
		}
	}
	p.operands = slices.DeleteFunc(ir.Axes(len(used)), func(i int) bool { return !used[i] })

	var bodies []*ir.Body
	for k, body := range op.Bodies() {
		kept := &ir.Body{In: ir.Permute(body.In, p.operands), Out: outs[k]}
		bodies = append(bodies, kept.Renumbered())
	}
	states, _ := slices.BinarySearch(p.operands, op.States())
	shared, _ := slices.BinarySearch(p.operands, op.Shared())
	p.op = op.WithBodies(bodies).WithOperands(states, shared)
	return p
}

func markInputs(roots []*ir.Value, used []bool) {
	for _, n := range ir.Sorted(roots...) {
		if input, ok := n.Op.(ir.Input); ok {
			used[input.Index] = true
		}
	}
}
