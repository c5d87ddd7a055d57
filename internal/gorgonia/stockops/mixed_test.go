package stockops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

// mixedModel returns a loss in which Gorgonia's ops and Volute's take turns.
func mixedModel() (m *nn.Module, loss func(x, y *G.Node) *G.Node) {
	m = nn.NewModule(1)
	filters := m.Conv("conv", nn.ConvConfig{In: 2, Out: 4, Kernel: []int{3}})
	lstm := m.RNN("lstm", rnn.Config{Cell: rnn.LSTM, Input: 4, Hidden: 5})
	head := m.Linear("head", 5, 2)
	return m, func(x, y *G.Node) *G.Node {
		steps := must(G.Transpose(must(G.Tanh(filters.Forward(x))), 2, 0, 1))
		last := must(G.Slice(lstm.Forward(steps).Output, G.S(steps.Shape()[0]-1)))
		return must(G.Mean(must(G.Square(must(G.Sub(head.Forward(last), y))))))
	}
}

func TestMixedModelsTrainAlikeEverywhere(t *testing.T) {
	const steps, rate = 30, 0.5
	batch := modeltest.Draw("batch", floats(3, 2, 6), floats(3, 2))
	script := func(t *testing.T, machine func(*G.ExprGraph, ...G.VMOpt) G.VM) []ir.Array {
		m, loss := mixedModel()
		g, x, _ := declareAll(batch)
		cost := loss(x[0], x[1])
		var value G.Value
		G.Read(cost, &value)
		weights := graph.Learnables(g)
		differentiate(t, cost, weights...)
		vm, solver := machine(g, G.BindDualValues(weights...)), G.NewVanillaSolver(G.WithLearnRate(rate))
		var losses []float64
		for range steps {
			require.NoError(t, vm.RunAll())
			require.NoError(t, solver.Step(G.NodesToValueGrads(weights)))
			vm.Reset()
			losses = append(losses, array(t, value).Float(0))
		}
		require.NoError(t, vm.Close())
		assert.Less(t, losses[steps-1], 0.8*losses[0])
		return modeltest.Values(t, m.Parameters()...)
	}
	testdevice.Open(t, "cpu") // for its temporary cache
	want := script(t, func(g *G.ExprGraph, options ...G.VMOpt) G.VM { return G.NewTapeMachine(g, options...) })

	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		got := script(t, func(g *G.ExprGraph, options ...G.VMOpt) G.VM {
			return graph.NewMachineOn(d, g, graph.Config{}, options...)
		})
		modeltest.Agree(t, got, want, 1e-4, "Volute's machine")

		m, loss := mixedModel()
		trainer, err := train.New(d, m.Parameters(), loss, train.Config{Optimizer: train.SGD{Rate: rate}})
		require.NoError(t, err)
		for range steps {
			require.NoError(t, trainer.Step(t.Context(), modeltest.Tensors(batch...)...))
		}
		require.NoError(t, trainer.Close())
		modeltest.Agree(t, modeltest.Values(t, m.Parameters()...), want, 1e-4, "the trainer")
	})
}

func TestConv2dRunsAsAConvolution(t *testing.T) {
	model := func(in []*G.Node) []*G.Node {
		ones := []int{1, 1}
		cost := ops.Sum(must(G.Tanh(must(G.Conv2d(in[0], in[1], tensor.Shape{3, 3}, ones, ones, ones)))))
		return differentiate(t, cost, in...)
	}
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), model, graph.Config{})
	prepared, err := f.Prepare(t.Context(), modeltest.Tensors(modeltest.Draw("in", floats(2, 3, 8, 8), floats(4, 3, 3, 3))...)...)
	require.NoError(t, err)
	profile, err := prepared.Profile(t.Context())
	require.NoError(t, err)
	for _, kernel := range []string{"Conv(", "ConvDataGrad(", "ConvFilterGrad("} {
		assert.Contains(t, profile.String(), kernel)
	}
	assert.NotContains(t, profile.String(), "MatMul")
}

func TestDropoutFollowsACompiledModelsMode(t *testing.T) {
	for training, want := range map[bool][]float64{false: {1, 2}, true: {0, 0}} {
		model := func(x *G.Node) *G.Node {
			graph.SetTraining(x.Graph(), training)
			return must(G.Dropout(x, 1))
		}
		assert.Equal(t, want, modeltest.Exact(t, model, modeltest.Draw("x", modeltest.Vector(1, 2))...)[0].Floats())
	}
}
