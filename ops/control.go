package ops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
)

// Step computes one time step of a [Scan]: from the states and one slice of each
// sequence, the next states and the step's outputs. It may use parameters, and
// nodes from outside.
type Step func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node)

// Scan runs a recurrent cell of the caller's own along the first axis of
// sequences, from the given states. It returns the last states, and each output
// with time as its first axis.
//
// The step may assign parameters, as batch norm does, with the effect that it would
// have in a Go loop.
//
// The step is built, tuned and compiled once, whatever the length. Its gradient
// keeps only the states and recomputes the rest. If there is a mistake in the
// states or the sequences, there is one output, which carries it.
func Scan(step Step, states []*gorgonia.Node, sequences ...*gorgonia.Node) (last, outputs []*gorgonia.Node) {
	operands := slices.Concat(states, sequences)
	g := nodes.GraphOf(operands...)
	carried := len(states)
	results := carried + 1
	var closure nodes.Closure
	var steps int
	failed := nodes.Compose("Scan", 1, operands, func() []*gorgonia.Node {
		var types []ir.Type
		types, steps = stepTypes(states, sequences)
		closure = nodes.Close(g, types, func(in []*gorgonia.Node) []*gorgonia.Node {
			next, outputs := step(slices.Clip(in[:carried]), in[carried:])
			results = carried + len(outputs)
			if len(next) != carried || slices.Contains(slices.Concat(next, outputs), nil) {
				ir.Failf("the step must return %d states, and no nil", carried)
			}
			return slices.Concat(next, outputs)
		})
		return nil
	})
	if failed != nil {
		return slices.Repeat(failed, carried), slices.Repeat(failed, results-carried)
	}

	// The assigned parameters are further states.
	assigned := len(closure.Assigned)
	op := ir.Scan{Carried: carried + assigned, Steps: steps, Body: &ir.Body{
		In:  moved(closure.Body.In, len(operands), assigned, carried),
		Out: moved(closure.Body.Out, results, assigned, carried),
	}}
	operands = slices.Concat(states, closure.Initial, sequences)
	// Random numbers are drawn for all steps beforehand, or the gradient would
	// draw others.
	for _, shape := range op.TakeRandom(len(sequences)) {
		operands = append(operands, Uniform(g, shape...))
	}
	build := func(in []*ir.Value) []*ir.Value { return ir.Apply(op, in...) }
	all := nodes.Op{Name: "Scan", Results: results + assigned, Build: build}.On(append(operands, closure.Free...)...)
	for i, p := range closure.Assigned {
		nodes.Assign(p, all[carried+i])
	}
	return slices.Clip(all[:carried]), all[op.Carried:]
}

// moved returns values with count of them moved from one place to an earlier one.
func moved(values []*ir.Value, from, count, to int) []*ir.Value {
	return slices.Concat(values[:to], values[from:from+count], values[to:from], values[from+count:])
}

func stepTypes(states, sequences []*gorgonia.Node) (types []ir.Type, steps int) {
	if len(sequences) == 0 {
		ir.Failf("there is no sequence to give the number of steps; pass a Range")
	}
	for _, n := range states {
		types = append(types, nodes.TypeOf(n))
	}
	for i, n := range sequences {
		t := nodes.TypeOf(n)
		if t.Rank() == 0 || i > 0 && t.Shape[0] != steps {
			ir.Failf("sequence %d is %v; all need time, of one length, as their first axis", i, t)
		}
		types, steps = append(types, ir.Type{DType: t.DType, Shape: t.Shape[1:]}), t.Shape[0]
	}
	return types, steps
}

// Backward returns the gradient of each of an op's inputs, or nil for none, from
// the inputs, the output and the output's gradient.
type Backward func(inputs []*gorgonia.Node, output, gradient *gorgonia.Node) []*gorgonia.Node

// WithGradient defines an op with a gradient of the caller's own. It returns
// output, which the caller has computed from inputs; its gradient goes to them as
// backward says, and to nothing else.
func WithGradient(output *gorgonia.Node, backward Backward, inputs ...*gorgonia.Node) *gorgonia.Node {
	n, operands := len(inputs), append(slices.Clone(inputs), output)
	return nodes.Compose("WithGradient", 1, operands, func() []*gorgonia.Node {
		var types []ir.Type
		for _, operand := range append(slices.Clone(operands), output) {
			types = append(types, nodes.TypeOf(operand))
		}
		closure := nodes.Close(nodes.GraphOf(operands...), types, func(in []*gorgonia.Node) []*gorgonia.Node {
			gradients := backward(slices.Clip(in[:n]), in[n], in[n+1])
			if len(gradients) != n {
				ir.Failf("backward returns %d gradients for %d inputs", len(gradients), n)
			}
			return gradients
		})
		if len(closure.Assigned) > 0 {
			ir.Failf("backward assigns the parameter %q, which a gradient cannot do", closure.Assigned[0].Name())
		}
		body, free := closure.Body, closure.Free
		// What backward takes from around it counts as inputs without a gradient.
		body.In = slices.Concat(body.In[:n], body.In[n+2:], body.In[n:n+2])
		body.Out = append(body.Out, make([]*ir.Value, len(free))...)
		op := ir.Custom{Inputs: n + len(free), Backward: body}
		build := func(in []*ir.Value) []*ir.Value { return ir.Apply(op, in...) }
		return nodes.Op{Name: "WithGradient", Build: build}.On(slices.Concat(inputs, free, []*gorgonia.Node{Detach(output)})...)
	})[0]
}
