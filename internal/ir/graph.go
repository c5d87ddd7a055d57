package ir

import "slices"

// Graph is what a program computes from its [Input] nodes.
type Graph struct {
	Outputs []*Value
	Updates []Update
}

// Update is a variable's value after a run. All updates take effect together,
// or none if an index was out of range.
type Update struct {
	Variable Storage
	Value    *Value
}

// Roots returns the outputs and then the updates' values.
func (g Graph) Roots() []*Value {
	roots := slices.Clone(g.Outputs)
	for _, u := range g.Updates {
		roots = append(roots, u.Value)
	}
	return roots
}

// WithRoots returns g with new values for its [Graph.Roots].
func (g Graph) WithRoots(roots []*Value) Graph {
	outputs, updated := roots[:len(g.Outputs)], roots[len(g.Outputs):]
	out := Graph{Outputs: slices.Clip(outputs)}
	for i, u := range g.Updates {
		out.Updates = append(out.Updates, Update{Variable: u.Variable, Value: updated[i]})
	}
	return out
}
