package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Step is one step of a [Scan]. It takes the states and a slice of each sequence, and
// returns the next states and any outputs. A state or sequence that is nil stays nil.
type Step func(states, slices []*ir.Value) (next, outputs []*ir.Value)

// Scan runs step along the first axis of the sequences, from the end under reverse.
// It returns the last states, and each output as a sequence.
//
// The step may use any value from outside. Whatever it computes from those alone is
// computed once, before the loop.
func Scan(states, sequences []*ir.Value, reverse bool, step Step) (last, outputs []*ir.Value) {
	op := ir.Scan{Carried: len(present(states)), Sliced: len(present(sequences)), Reverse: reverse}
	types := ir.Types(slices.Concat(states, sequences))
	for i, sequence := range sequences {
		if sequence != nil {
			op.Steps = sequence.Shape[0]
			types[len(states)+i].Shape = sequence.Shape[1:]
		}
	}
	own := ir.Placeholders(types)
	next, outputs := step(slices.Clone(own[:len(states)]), own[len(states):])

	var shared []*ir.Value
	op.Body, shared = closure(present(own), slices.Concat(present(next), outputs))
	results := ir.Apply(op, slices.Concat(present(states), present(sequences), shared)...)
	last = make([]*ir.Value, len(states))
	for i, state := range states {
		if state != nil {
			last[i] = results[0]
			results = results[1:]
		}
	}
	return last, results
}

func present(values []*ir.Value) []*ir.Value {
	return slices.DeleteFunc(slices.Clone(values), func(v *ir.Value) bool { return v == nil })
}

// closure returns the body that computes out from own, and the other values that it
// takes after those.
func closure(own, out []*ir.Value) (body *ir.Body, captured []*ir.Value) {
	body = &ir.Body{In: ir.Placeholders(ir.Types(own))}
	inside := map[*ir.Value]*ir.Value{} // what changes with own, as the body has it
	for i, v := range own {
		inside[v] = body.In[i]
	}
	translate := func(values []*ir.Value) []*ir.Value {
		moved := make([]*ir.Value, len(values))
		for i, v := range values {
			if v == nil || inside[v] != nil {
				moved[i] = inside[v]
				continue
			}
			if _, isScalar := v.Node.Op.(ir.Scalar); isScalar {
				moved[i] = v
				continue
			}
			if !slices.Contains(captured, v) {
				captured = append(captured, v)
				body.In = append(body.In, ir.Apply(ir.Input{Index: len(body.In), Type: v.Type})[0])
			}
			moved[i] = body.In[len(own)+slices.Index(captured, v)]
		}
		return moved
	}
	for _, n := range ir.SortedAfter(own, out) {
		if slices.ContainsFunc(n.In, func(v *ir.Value) bool { return inside[v] != nil }) {
			for i, v := range ir.Apply(n.Op, translate(n.In)...) {
				inside[n.Out[i]] = v
			}
		}
	}
	body.Out = translate(out)
	return body, captured
}
