package nn_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
)

func TestASummaryCountsEachLayer(t *testing.T) {
	const batch, steps = 2, 8
	m := nn.NewModule(0)
	mix := m.Sub("front").Conv("mix", nn.ConvConfig{In: 3, Out: 4, Kernel: []int{3}, WeightNorm: true})
	norm := m.BatchNorm("norm", 4)
	lstm := m.RNN("lstm", rnn.Config{Input: 4, Hidden: 5})
	cell := m.Linear("cell", 5, 5)
	head := m.Parameter("head", nn.Normal(1), 5, 7)
	m.Sub("lstm").Freeze()
	model := func(x *gorgonia.Node) *gorgonia.Node {
		x = lstm.Forward(ops.Transpose(ops.ReLU(norm.Forward(mix.Forward(x))), 2, 0, 1)).Output
		last, _ := ops.Scan(func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
			return []*gorgonia.Node{ops.Add(cell.Forward(states[0]), inputs[0])}, nil
		}, []*gorgonia.Node{ops.Full(x, 0, batch, 5)}, x)
		return gorgonia.Must(gorgonia.Mul(cell.Forward(last[0]), head.Node(x.Graph())))
	}
	s, err := nn.Summarize(model, tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(batch, 3, steps+2)))
	require.NoError(t, err)
	t.Log("\n", s)

	want := []nn.LayerSummary{
		{Name: "front.mix", Shape: tensor.Shape{batch, 4, steps}, Parameters: 36 + 4 + 4, Operations: 2 * batch * steps * 36},
		{Name: "norm", Shape: tensor.Shape{batch, 4, steps}, Parameters: 16},
		{Name: "lstm", Shape: tensor.Shape{steps, batch, 5}, Parameters: 180 + 40, Operations: 2 * batch * steps * 180},
		{Name: "cell", Shape: tensor.Shape{batch, 5}, Parameters: 30, Operations: 2 * batch * steps * 25},
		{Name: "cell", Shape: tensor.Shape{batch, 5}, Parameters: 30, Operations: 2 * batch * 25},
		{Name: "head", Shape: tensor.Shape{batch, 7}, Parameters: 35, Operations: 2 * batch * 35},
	}
	require.Len(t, s.Layers, len(want))
	for i, got := range s.Layers {
		want[i].Op = got.Op
		want[i].Site = got.Site
		want[i].OutputBytes = 4 * want[i].Shape.TotalSize()
		assert.Equal(t, want[i], got)
	}
	assert.Contains(t, s.String(), "345 parameters (117 trainable)")
	assert.Regexp(t, `cell +Scan +\[2 5\] +30 .* summary_test.go:`, s.String())

	_, err = nn.Summarize(model, tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(batch, 9, steps)))
	assert.ErrorContains(t, err, "summary_test.go:")
}

func TestASummaryListsTheNodesOfAnImportedModel(t *testing.T) {
	m := nn.NewModule(0)
	first := m.LinearWithWeightNorm("first", 3, 4)
	second := m.Linear("second", 4, 5)
	model := func(x *gorgonia.Node) *gorgonia.Node { return second.Forward(ops.ReLU(first.Forward(x))) }
	x := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(2, 3))
	path := filepath.Join(t.TempDir(), "model.onnx")
	inputs := []onnx.Value{{Name: "x", Dtype: tensor.Float32, Shape: x.Shape()}}
	require.NoError(t, onnx.Save(path, model, onnx.ExportConfig{Inputs: inputs}))
	imported, err := onnx.Load(path)
	require.NoError(t, err)
	module := imported.Module()
	s, err := nn.Summarize(func(in []*gorgonia.Node) []*gorgonia.Node { return module.Forward(in...) }, x)
	require.NoError(t, err)
	require.Len(t, s.Layers, 4, "each product and each bias is a node")
	assert.Equal(t, tensor.Shape{2, 4}, s.Layers[0].Shape)
	assert.Equal(t, "second", s.Layers[2].Name)
	assert.Equal(t, 20, s.Layers[2].Parameters)
	assert.EqualValues(t, 2*2*(12+20), s.Operations)
}
