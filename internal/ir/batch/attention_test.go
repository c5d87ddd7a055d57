package batch_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/batch"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/reference"
)

// Each operand, the random stream too, is shared by the steps or differs among them, at random.
func TestAttentionForAllStepsMatchesEachAlone(t *testing.T) {
	const steps = 2
	rng := rand.New(rand.NewPCG(1, 2))
	limit := ir.AttentionDims{Batch: 2, Queries: 3, Keys: 4, Heads: 2, KeyHeads: 1, Width: 2, ValueWidth: 2}
	for range 100 {
		a := conformance.RandomAttention(rng, ir.Float64, limit)
		a.Gradient = false // a reserve cannot be stacked
		c := a.Case()
		roots := conformance.Graph(c.Task)
		data := [steps][]ir.Array{kernelbench.Data(rng, c.Task), kernelbench.Data(rng, c.Task)}
		s := batch.Steps{Count: steps, Stacked: map[*ir.Value]*ir.Value{}, Shared: map[*ir.Value]*ir.Value{}}
		for _, n := range ir.Sorted(roots...) {
			input, ok := n.Op.(ir.Input)
			if !ok {
				continue
			}
			first, second := data[0][input.Index], &data[1][input.Index]
			if rng.IntN(3) == 0 {
				*second = first
				s.Shared[n.Out[0]] = ir.Constant(first)
			} else {
				s.Stacked[n.Out[0]] = ir.Constant(stacked(first, *second))
			}
		}
		got, err := reference.Graph(s.Vectorize(roots), reference.Inputs())
		require.NoError(t, err)
		var alone [steps][]ir.Array
		for step := range alone {
			alone[step], err = reference.Graph(roots, reference.Inputs(data[step]...))
			require.NoError(t, err)
		}
		for i := range got {
			require.NoError(t, kernelbench.ToleranceOf(ir.Float64, 0).Compare(got[i], stacked(alone[0][i], alone[1][i])), "%v", c)
		}
	}
}

func stacked(a, b ir.Array) ir.Array {
	return ir.Array{Type: ir.TypeOf(a.DType, append([]int{2}, a.Shape...)...), Data: slices.Concat(a.Data, b.Data)}
}
