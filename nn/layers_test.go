package nn_test

import (
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
)

//go:embed testdata/pytorch.json
var pytorch modeltest.Record

type forward = func(*gorgonia.Node) *gorgonia.Node

// A layer is used twice in training, in one graph, and then in evaluation.
const torchLayer = `
nn = torch.nn
net, names = nn.%s, "%s".split()
net.load_state_dict(dict(zip(names, x[2:])))
run = lambda v: net(v)[0] if isinstance(net, nn.RNNBase) else net(v)
trained = [run(x[0]), run(x[1])]
net.eval()
return [*trained, run(x[0]), *(net.state_dict()[name] for name in names)]`

func TestLayersArePyTorchs(t *testing.T) {
	image := modeltest.Floats(3, 4, 5, 6)
	for torch, layer := range map[string]struct {
		build func(m *nn.Module) forward
		x     modeltest.Input
	}{
		"Linear(6,2)":       {func(m *nn.Module) forward { return m.Linear("", 6, 2).Forward }, image},
		"Linear(6,2,False)": {func(m *nn.Module) forward { return m.LinearWithoutBias("", 6, 2).Forward }, image},
		"Embedding(7,3)":    {func(m *nn.Module) forward { return m.Embedding("", 7, 3).Forward }, modeltest.Ints(7, 2, 5)},
		"BatchNorm2d(4)":    {func(m *nn.Module) forward { return m.BatchNorm("", 4).Forward }, image},
		"BatchNorm1d(4)":    {func(m *nn.Module) forward { return m.BatchNorm("", 4).Forward }, modeltest.Floats(5, 4)},
		"GroupNorm(2,4)":    {func(m *nn.Module) forward { return m.GroupNorm("", 2, 4).Forward }, image},
		"LayerNorm([5,6])":  {func(m *nn.Module) forward { return m.LayerNorm("", 5, 6).Forward }, image},
		"Conv2d(4,6,(2,3),2,1,groups=2)": {func(m *nn.Module) forward {
			return m.Conv("", nn.ConvConfig{In: 4, Out: 6, Kernel: []int{2, 3}, Stride: []int{2}, Padding: conv.Pad(1), Groups: 2}).Forward
		}, image},
		"utils.weight_norm(nn.Linear(6,2))": {func(m *nn.Module) forward { return m.LinearWithWeightNorm("", 6, 2).Forward }, image},
		"utils.weight_norm(nn.Conv2d(4,6,(2,3)))": {func(m *nn.Module) forward {
			return m.Conv("", nn.ConvConfig{In: 4, Out: 6, Kernel: []int{2, 3}, WeightNorm: true}).Forward
		}, image},
		"ConvTranspose2d(4,6,(2,3),2,0,1,2)": {func(m *nn.Module) forward {
			return m.Conv("", nn.ConvConfig{In: 4, Out: 6, Kernel: []int{2, 3}, Stride: []int{2}, OutputPadding: []int{1}, Groups: 2, Transposed: true}).Forward
		}, image},
		"LSTM(4,5,2,bidirectional=True,proj_size=3)": {func(m *nn.Module) forward {
			lstm := m.RNN("", rnn.Config{Input: 4, Hidden: 5, Layers: 2, Direction: rnn.Bidirectional, Projection: 3})
			return func(x *gorgonia.Node) *gorgonia.Node { return lstm.Forward(x).Output }
		}, modeltest.Floats(3, 2, 4)},
	} {
		t.Run(torch, func(t *testing.T) {
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				m := nn.NewModule(1)
				run, x := layer.build(m), modeltest.Draw("x", layer.x, layer.x)
				var names []string
				for _, p := range m.Parameters() {
					if names = append(names, p.Name()); p.Dtype() == tensor.Float32 {
						require.NoError(t, p.Set(modeltest.Tensors(modeltest.Draw(p.Name(), modeltest.Floats(p.Shape()...).Within(0.1, 0.5))...)[0]))
					}
				}
				in := slices.Concat(x, modeltest.Values(t, m.Parameters()...))
				got := modeltest.Call(t, modeltest.Compile(t, d, func(x []*gorgonia.Node) []*gorgonia.Node {
					graph.SetTraining(x[0].Graph(), true)
					return []*gorgonia.Node{run(x[0]), run(x[1])}
				}, graph.Config{}), x...)
				got = slices.Concat(got, modeltest.Call(t, modeltest.Compile(t, d, run, graph.Config{}), x[0]), modeltest.Values(t, m.Parameters()...))
				pytorch.Match(t, got, 1e-5, fmt.Sprintf(torchLayer, torch, strings.Join(names, " ")), in...)
			})
		})
	}
}

func TestInitialValues(t *testing.T) {
	m := nn.NewModule(1)
	for want, p := range map[float64]*graph.Parameter{
		1 / math.Sqrt(3*400):   m.Linear("linear", 400, 50).Weight,
		1 / math.Sqrt(3*9*20):  m.Conv("conv", nn.ConvConfig{In: 40, Out: 100, Kernel: []int{3, 3}, Groups: 2}).Weight,
		1 / math.Sqrt(3*9*100): m.Conv("up", nn.ConvConfig{In: 40, Out: 100, Kernel: []int{3, 3}, Transposed: true}).Weight,
		1 / math.Sqrt(3*64):    m.RNN("rnn", rnn.Config{Input: 100, Hidden: 64}).Weights[0].Input,
		1:                      m.Embedding("embedding", 200, 100).Weight,
	} {
		values, sum, squares := modeltest.Values(t, p)[0].Floats(), 0.0, 0.0
		for _, v := range values {
			sum, squares = sum+v, squares+v*v
		}
		assert.InDelta(t, 0, sum/float64(len(values)), want/30, "the mean of %s", p.Name())
		assert.InEpsilon(t, want, math.Sqrt(squares/float64(len(values))), 0.02, "the deviation of %s", p.Name())
	}
	value := func(m *nn.Module, name string) []float64 {
		return modeltest.Values(t, m.Linear(name, 2, 2).Weight)[0].Floats()
	}
	assert.Equal(t, value(m, "a"), value(nn.NewModule(1), "a"), "earlier layers make no difference")
	assert.NotEqual(t, value(m, "b"), value(m, "c"))
	assert.NotEqual(t, value(m, "d"), value(nn.NewModule(2), "d"))
}

func TestSubmodules(t *testing.T) {
	m := nn.NewModule(1)
	inside, beside := m.Sub("block").Sub("0").Linear("fc", 2, 2), m.Sub("blocks").Linear("fc", 2, 2)
	m.Sub("block").Freeze()
	assert.Equal(t, "block.0.fc.bias", inside.Bias.Name())
	assert.Equal(t, []*graph.Parameter{inside.Weight, inside.Bias}, m.Sub("block").Parameters())
	assert.True(t, inside.Weight.Frozen())
	assert.False(t, beside.Weight.Frozen())
}

func TestMistakesInMakingLayers(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	for message, build := range map[string]func(m *nn.Module) forward{
		"its shape, [0,4], is empty": func(m *nn.Module) forward { return m.Linear("fc", 4, 0).Forward },
		"negative extent":            func(m *nn.Module) forward { return m.BatchNorm("norm", -4).Forward },
		"past the limit":             func(m *nn.Module) forward { return m.Embedding("table", 1<<20, 1<<13).Forward },
		"another has that name": func(m *nn.Module) forward {
			m.Linear("fc", 4, 4)
			return m.Linear("fc", 4, 4).Forward
		},
		"3 groups must divide": func(m *nn.Module) forward {
			return m.Conv("conv", nn.ConvConfig{In: 4, Out: 4, Kernel: []int{1}, Groups: 3}).Forward
		},
		"1 to 3 extents": func(m *nn.Module) forward { return m.Conv("conv", nn.ConvConfig{In: 4, Out: 4}).Forward },
		"must be positive": func(m *nn.Module) forward {
			layer := m.RNN("rnn", rnn.Config{Input: 4})
			return func(x *gorgonia.Node) *gorgonia.Node { return layer.Forward(x).Output }
		},
	} {
		m := nn.NewModule(1)
		modeltest.Refused(t, cpu, modeltest.Wrong(message, build(m), modeltest.Floats(2, 4, 4)))
		assert.ErrorContains(t, m.Err(), "made at layers_test.go:")
	}
}
