package nn_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/onnxtest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
)

// tagger has a layer of each kind, and takes [batch, 6, steps].
func tagger(seed uint64, c rnn.Config) (*nn.Module, int8Model) {
	m := nn.NewModule(seed)
	wide := m.Conv("wide", nn.ConvConfig{In: 6, Out: 20, Kernel: []int{3}, Padding: conv.Pad(1)})
	depthwise := m.Conv("depthwise", nn.ConvConfig{In: 20, Out: 20, Groups: 20, Kernel: []int{3}, Padding: conv.Pad(1)})
	c.Input, c.Hidden = 20, 12
	stack := m.RNN("rnn", c)
	head := m.Linear("head", c.Width()*c.Directions(), 5)
	return m, func(in []*gorgonia.Node) []*gorgonia.Node {
		x := ops.ReLU(wide.Forward(in[0]))
		x = conv.MaxPool(ops.ReLU(ops.Add(x, depthwise.Forward(x))), conv.Tiles(2))
		return []*gorgonia.Node{head.Forward(stack.Forward(ops.Transpose(x, 2, 0, 1)).Output)}
	}
}

func answer(t *testing.T, dev *device.Device, model int8Model, x tensor.Tensor) []float32 {
	t.Helper()
	out, err := callOnce(t, dev, model, x)
	require.NoError(t, err)
	return out[0].Data().([]float32)
}

func relativeError(want, got []float32) float64 {
	var noise, signal float64
	for i, w := range want {
		noise += float64((got[i] - w) * (got[i] - w))
		signal += float64(w * w)
	}
	return math.Sqrt(noise / signal)
}

func quantizeOn(t *testing.T, dev *device.Device, model int8Model, x tensor.Tensor, config nn.QuantizeConfig) []nn.QuantizedLayer {
	t.Helper()
	report, err := nn.Quantize(t.Context(), dev, model, samples([]tensor.Tensor{x}), config)
	require.NoError(t, err)
	return report
}

var quantizedStacks = map[string]rnn.Config{
	"lstm":      {Layers: 2, Direction: rnn.Bidirectional},
	"gru":       {Cell: rnn.GRU},
	"projected": {Layers: 2, Projection: 7},
}

func TestQuantizedLayersFollowTheirFloats(t *testing.T) {
	x := spread(-1, 3, 3, 6, 20)
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		for name, c := range quantizedStacks {
			_, model := tagger(1, c)
			floats := answer(t, dev, model, x)
			var weights []string
			for _, layer := range quantizeOn(t, dev, model, x, nn.QuantizeConfig{}) {
				weights = append(weights, layer.Weight)
				assert.True(t, layer.Int8 && 0 < layer.Error && layer.Error < 0.03, "%s: %v", name, layer)
			}
			assert.Equal(t, []string{"wide.weight", "depthwise.weight", "rnn.weight_ih_l0", "head.weight"}, weights)
			off := relativeError(floats, answer(t, dev, model, x))
			assert.True(t, 1e-4 < off && off < 0.02, "%s is off by %g", name, off)
		}
	})
}

func TestTheReportedErrorIsTheLayersOwn(t *testing.T) {
	dev, x := testdevice.Open(t, "cpu"), spread(-1, 3, 50, 9)
	layer := nn.NewModule(1).Linear("fc", 9, 9)
	model := func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{ops.Linear(in[0], layer.Weight.Node(in[0].Graph()), nil)}
	}
	slope := func(in []*gorgonia.Node) []*gorgonia.Node { return graph.Grad(ops.Sum(model(in)[0]), in[0]) }
	training := func(in []*gorgonia.Node) []*gorgonia.Node {
		graph.SetTraining(in[0].Graph(), true)
		return model(in)
	}
	floats, slopes := answer(t, dev, model, x), answer(t, dev, slope, x)
	report := quantizeOn(t, dev, model, x, nn.QuantizeConfig{})
	assert.InEpsilon(t, relativeError(floats, answer(t, dev, model, x)), report[0].Error, 1e-3)
	assert.Equal(t, floats, answer(t, dev, training, x))
	assert.Equal(t, slopes, answer(t, dev, slope, x))
}

func TestLayersCanStayInFloats(t *testing.T) {
	dev, x := testdevice.Open(t, "cpu"), spread(-1, 3, 3, 6, 20)
	_, model := tagger(1, rnn.Config{})
	floats := answer(t, dev, model, x)
	for _, layer := range quantizeOn(t, dev, model, x, nn.QuantizeConfig{Keep: []string{"rnn."}}) {
		assert.Equal(t, layer.Weight != "rnn.weight_ih_l0", layer.Int8, layer.Weight)
	}
	quantizeOn(t, dev, model, x, nn.QuantizeConfig{MaxError: 1e-9})
	assert.Equal(t, floats, answer(t, dev, model, x))

	spoilt := spread(-1, 3, 3, 6, 20)
	spoilt.Float32s()[7] = float32(math.NaN())
	for want, call := range map[string]struct {
		batches [][]tensor.Tensor
		keep    []string
	}{
		"there is no batch":                    {},
		`calibrating "wide.weight": its input`: {batches: [][]tensor.Tensor{{x}, {spoilt}}},
		`starts with "tail"`:                   {[][]tensor.Tensor{{x}}, []string{"tail"}},
	} {
		_, err := nn.Quantize(t.Context(), dev, model, samples(call.batches...), nn.QuantizeConfig{Keep: call.keep})
		require.ErrorContains(t, err, want)
		assert.Equal(t, floats, answer(t, dev, model, x))
	}
}

func TestAQuantizedModelIsSavedAndLoaded(t *testing.T) {
	dev, x := testdevice.Open(t, "cpu"), spread(-1, 3, 3, 6, 20)
	inFloats, inBytes := filepath.Join(t.TempDir(), "floats.safetensors"), filepath.Join(t.TempDir(), "bytes.safetensors")
	m, model := tagger(1, rnn.Config{})
	want := map[string][]float32{inFloats: answer(t, dev, model, x)}
	require.NoError(t, checkpoint.Save(inFloats, m.Parameters()))
	quantizeOn(t, dev, model, x, nn.QuantizeConfig{})
	want[inBytes] = answer(t, dev, model, x)
	require.NoError(t, checkpoint.Save(inBytes, m.Parameters()))

	m, model = tagger(2, rnn.Config{})
	served, err := graph.Compile(dev, model, graph.Config{})
	require.NoError(t, err)
	defer served.Close()
	for _, path := range []string{inFloats, inBytes, inFloats} {
		require.NoError(t, checkpoint.Load(path, m.Parameters()))
		got, err := served.Call(t.Context(), x)
		require.NoError(t, err)
		assert.Equal(t, want[path], got[0].Data())
	}
}

func exportTagger(t *testing.T, model int8Model) (path string, imported *onnx.Module) {
	path = filepath.Join(t.TempDir(), "model.onnx")
	require.NoError(t, onnx.Save(path, model, onnx.ExportConfig{
		Inputs: []onnx.Value{{Name: "x", Dtype: tensor.Float32, Shape: []int{onnx.Dynamic, 6, 20}}},
	}))
	loaded, err := onnx.Load(path)
	require.NoError(t, err)
	return path, loaded.Module()
}

func forwardOf(m *onnx.Module) int8Model {
	return func(in []*gorgonia.Node) []*gorgonia.Node { return m.Forward(in...) }
}

func TestAQuantizedModelExportsAsQDQ(t *testing.T) {
	dev, x := testdevice.Open(t, "cpu"), spread(-1, 3, 3, 6, 20)
	for name, c := range quantizedStacks {
		t.Run(name, func(t *testing.T) {
			_, model := tagger(1, c)
			floats := answer(t, dev, model, x)
			quantizeOn(t, dev, model, x, nn.QuantizeConfig{})
			want := answer(t, dev, model, x)
			path, imported := exportTagger(t, model)
			summary, err := onnx.Inspect(path)
			require.NoError(t, err)
			assert.Less(t, summary.ParameterBytes, 2*summary.Parameters, "the weights are not bytes")
			assert.Less(t, relativeError(want, answer(t, dev, forwardOf(imported), x)), relativeError(want, floats)/4)
			onnxtest.CheckModel(t, path, model, x)
		})
	}
}

func TestAnImportedModelIsQuantized(t *testing.T) {
	dev, x := testdevice.Open(t, "cpu"), spread(-1, 3, 3, 6, 20)
	_, original := tagger(1, rnn.Config{Cell: rnn.GRU})
	_, imported := exportTagger(t, original)
	assert.Len(t, quantizeOn(t, dev, forwardOf(imported), x, nn.QuantizeConfig{}), 4)
	floats := answer(t, dev, original, x)
	quantizeOn(t, dev, original, x, nn.QuantizeConfig{})
	want := answer(t, dev, original, x)
	assert.Less(t, relativeError(want, answer(t, dev, forwardOf(imported), x)), relativeError(want, floats)/4)
}
