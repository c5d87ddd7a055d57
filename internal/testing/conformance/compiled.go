package conformance

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
)

// Composed is the name that [Suite.Ran] counts the compiled cases under.
const Composed = "composed"

func (s *Suite) supports(task driver.Task) bool {
	return !slices.ContainsFunc(task, func(call driver.Call) bool { return !s.Device.Supports(call) })
}

// checkCompiled holds what the compiler makes of a case to the reference, as closely
// as a kernel is held.
func (s *Suite) checkCompiled(t *testing.T, c Case) {
	rounds, err := c.rounds(s.Seed)
	require.NoError(t, err)
	r := rounds[0]
	var outputs []*ir.Value
	var places []int // of each output among the task's results
	for i, v := range Graph(c.Task) {
		if v.Present() && v.DType != ir.Opaque {
			outputs = append(outputs, v)
			places = append(places, i)
		}
	}
	got, err := s.Compiled(outputs, r.in)
	require.NoError(t, err, "%v", c)
	s.count(Composed)
	if c.Accuracy == Unspecified {
		return
	}
	for k, i := range places {
		want := r.want[i]
		require.NoError(t, c.tolerance(want.DType, 0).Compare(got[k], want), "%s of %v", c.resultName(i), c)
	}
}

// Graph returns the results of all of a task's calls, on an input for each of its
// [kernelbench.Operands].
func Graph(task driver.Task) []*ir.Value {
	in := ir.Placeholders(kernelbench.Operands(task))
	var results []*ir.Value
	for _, call := range task {
		if op, ok := call.Op.(ir.Adjoint); ok {
			for operand, result := range op.Wiring().Saved {
				in[operand] = results[result]
			}
		}
		results = append(results, ir.Apply(call.Op, slices.Clone(in[:len(call.In)])...)...)
	}
	return results
}
