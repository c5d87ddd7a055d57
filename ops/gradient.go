package ops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
)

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
