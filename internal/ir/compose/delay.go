package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// WithoutDelays returns a scan's results by one that lacks the states which only remember earlier
// inputs, as a token shift does. It reads those as further sequences, so that what follows from
// them need not wait for the loop. It returns nil if there is no such state.
func WithoutDelays(op ir.Scan, in []*ir.Value) []*ir.Value {
	state := delayOf(op)
	if state < 0 {
		return nil
	}
	given := op.Body.In[op.Carried:]
	ahead := ir.Scan{Body: ir.Enclose(given, op.Body.Out[state:state+1]), Sliced: op.Sliced, Steps: op.Steps}
	after := ir.Apply(ahead, in[op.Carried:]...)[0]
	first := Unsqueeze(in[state], 0)
	before := ir.Join(0, first, after.Slice(0, 0, op.Steps-1))
	last := after.Slice(0, op.Steps-1, 1)
	if op.Reverse {
		before = ir.Join(0, after.Slice(0, 1, op.Steps-1), first)
		last = after.Slice(0, 0, 1)
	}

	others := func(values []*ir.Value) []*ir.Value { return slices.Delete(slices.Clone(values), state, state+1) }
	op.Carried--
	op.Sliced++
	op.Body = ir.Enclose(slices.Insert(others(op.Body.In), op.Carried, op.Body.In[state]), others(op.Body.Out))
	in = slices.Insert(others(in), op.Carried, before)
	out := WithoutDelays(op, in)
	if out == nil {
		out = ir.Apply(op, in...)
	}
	return slices.Insert(slices.Clone(out), state, Squeeze(last, 0))
}

// delayOf returns a state whose next value follows from the sequences alone, or -1. One that
// is larger than what a step reads and yields stays a state, and is not stored for all steps.
func delayOf(op ir.Scan) int {
	if op.Steps < 2 || len(op.Body.Out) < 2 || op.Chunked {
		return -1
	}
	largest := 0
	for _, v := range slices.Concat(op.Body.In[op.Carried:op.Shared()], op.Body.Out[op.Carried:]) {
		largest = max(largest, v.Shape.Size())
	}
	paces := op.Paces(op.Body.Out...)
	return slices.IndexFunc(op.Body.Out[:op.Carried], func(next *ir.Value) bool {
		return paces[next] == ir.Sequential && next.Shape.Size() <= largest
	})
}
