package train_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

func vectorOfOnes(length int) tensor.Tensor { return tensor.Ones(tensor.Float32, length) }

func scalarOf(t *testing.T, p *graph.Parameter) float32 {
	value, err := p.Value()
	require.NoError(t, err)
	return value.Data().([]float32)[0]
}

func TestTheOptimizerIsTracedOnceForEachSetOfWeights(t *testing.T) {
	always := graph.NewParameter("always", vectorOfOnes(2))
	long := graph.NewParameter("long", vectorOfOnes(2))
	loss := func(x *gorgonia.Node) *gorgonia.Node {
		weight := always.Node(x.Graph())
		if x.Shape()[0] > 3 {
			weight = ops.Add(weight, long.Node(x.Graph()))
		}
		return ops.Mul(ops.Sum(x), ops.Sum(weight))
	}
	traces := 0
	schedule := func(step *gorgonia.Node) *gorgonia.Node {
		traces++
		return ops.Full(step, 1)
	}
	config := train.Config{Optimizer: train.SGD{Rate: 1}, Schedule: schedule}
	trainer, err := train.New(testdevice.Open(t, "cpu"), []*graph.Parameter{always, long}, loss, config)
	require.NoError(t, err)
	for _, length := range []int{2, 5, 3, 6, 7} {
		require.NoError(t, trainer.Step(t.Context(), vectorOfOnes(length)))
	}
	require.NoError(t, trainer.Close())
	assert.Equal(t, 2, traces)
	assert.InDelta(t, 1-(2+5+3+6+7), scalarOf(t, always), 0)
	assert.InDelta(t, 1-(5+6+7), scalarOf(t, long), 0)
}

func TestAScheduleMayUseTheModelsNodes(t *testing.T) {
	weight := graph.NewParameter("weight", vectorOfOnes(2))
	var total *gorgonia.Node
	loss := func(x *gorgonia.Node) *gorgonia.Node {
		total = ops.Sum(x)
		return ops.Sum(weight.Node(x.Graph()))
	}
	schedule := func(done *gorgonia.Node) *gorgonia.Node { return ops.Add(total, done) }
	config := train.Config{Optimizer: train.SGD{Rate: 1}, Schedule: schedule}
	trainer, err := train.New(testdevice.Open(t, "cpu"), []*graph.Parameter{weight}, loss, config)
	require.NoError(t, err)
	for _, length := range []int{2, 5} {
		require.NoError(t, trainer.Step(t.Context(), vectorOfOnes(length)))
	}
	require.NoError(t, trainer.Close())
	assert.InDelta(t, 1-(2+0)-(5+1), scalarOf(t, weight), 0)
}
