package grad

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// guardedScan differentiates a scan that stops with another that stops, so that neither
// pays for the steps that did not run. The new one begins with the last step that did, and
// computes each again from its states.
func (b backward) guardedScan(op ir.Scan, step *ir.Body) []*ir.Value {
	r := b.reversalOf(op)
	saving := ir.Trace(ir.Types(step.In), func(in []*ir.Value) []*ir.Value {
		return append(step.Inline(in...), in[:op.Carried]...)
	})
	states := b.grow(op.Guard(saving))[len(step.Out):]
	count := ir.Add.Over(states[0].Cast(ir.Int32), 0).Reshape()
	order := lastFirst(op, count)
	reordered := func(sequences []*ir.Value) (out []*ir.Value) {
		for _, v := range sequences {
			out = append(out, compose.Take(v, order, 0, ""))
		}
		return out
	}

	const counters = 2 // whether to go on, and the steps that are left
	progress := func(left *ir.Value) []*ir.Value { return values(ir.Less.Of(left.Like(0), left), left) }
	initial := append(progress(count), r.first...)
	types := ir.Types(slices.Concat(initial, ir.Permute(step.Out, r.seeded), step.In))
	back := ir.Trace(types, func(in []*ir.Value) []*ir.Value {
		sums := in[counters:len(initial)]
		given := in[len(initial):]
		forward := given[len(r.seeded):]
		gradients := r.step(forward, step.Inline(forward...), sums, given)
		return append(progress(compose.Shift(in[1], -1)), gradients...)
	})

	sequences := reordered(slices.Concat(ir.Permute(b.dy, r.seeded), states, b.In[op.Carried:op.Shared()]))
	reverse := ir.Scan{Carried: len(initial), Sliced: len(sequences), Steps: op.Steps, Reverse: op.Reverse}
	out := ir.Apply(reverse.Guard(back), slices.Concat(initial, sequences, b.In[op.Shared():])...)
	return b.spread(r.wrt(), slices.Concat(out[counters:len(initial)], reordered(out[len(initial):])))
}

// lastFirst returns the order of a scan's times in which the count steps that ran come
// first, from the last to the first. It is its own inverse.
func lastFirst(op ir.Scan, count *ir.Value) *ir.Value {
	steps := ir.Int(ir.Int32, int64(op.Steps))
	pivot := count
	if op.Reverse {
		pivot = ir.Sub.Of(steps, count)
	}
	mirrored := ir.Sub.Of(compose.Shift(pivot, -1), compose.Positions(ir.Int32, ir.Shape{op.Steps}, 0))
	return ir.Select.Of(ir.Less.Of(mirrored, mirrored.Like(0)), ir.Add.Of(mirrored, steps), mirrored)
}
