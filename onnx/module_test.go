package onnx_test

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

func valueOf(t *testing.T, p *graph.Parameter) ir.Array {
	t.Helper()
	value, err := p.Value()
	require.NoError(t, err)
	return array(t, value)
}

// losses trains for some steps on one batch.
func losses[M graph.Model](
	t *testing.T,
	dev *device.Device,
	parameters []*graph.Parameter,
	loss M,
	steps int,
	batch ...tensor.Tensor,
) []float64 {
	t.Helper()
	trainer, err := train.New(dev, parameters, loss, train.Config{Config: untuned, Optimizer: train.SGD{Rate: 0.5}})
	require.NoError(t, err)
	defer trainer.Close()
	var history []float64
	for range steps {
		require.NoError(t, trainer.Step(t.Context(), batch...))
		metrics, err := trainer.Metrics()
		require.NoError(t, err)
		history = append(history, metrics.Loss)
	}
	return history
}

func TestFineTuningMatchesPyTorch(t *testing.T) {
	folder := t.TempDir()
	python(t, "finetune.py", folder)
	module := func(name string) *onnx.Module {
		model, err := onnx.Load(filepath.Join(folder, name))
		require.NoError(t, err)
		return model.Module()
	}
	read := func(name string) tensor.Tensor {
		x, err := onnx.ReadTensor(filepath.Join(folder, name))
		require.NoError(t, err)
		return x
	}
	want, tokens, labels := module("gradients.onnx").Parameters(), read("tokens.npy"), read("labels.npy")
	require.Len(t, want, 14)
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		tagger := module("model.onnx")
		loss := func(x, y *gorgonia.Node) *gorgonia.Node { return ops.CrossEntropy(tagger.Forward(x)[0], y) }
		gradients, err := graph.Compile(dev, func(g *gorgonia.ExprGraph, in nodes) nodes {
			var weights nodes
			for _, p := range tagger.Parameters() {
				weights = append(weights, p.Node(g))
			}
			return graph.Grad(loss(in[0], in[1]), weights...)
		}, untuned)
		require.NoError(t, err)
		defer gradients.Close()
		got, err := gradients.Call(t.Context(), tokens, labels)
		require.NoError(t, err)
		for i, p := range want {
			expected := valueOf(t, p).Floats()
			assert.InDeltaSlice(t, expected, array(t, got[i]).Floats(), 1e-4*slices.Max(expected), p.Name())
		}
		assert.InDeltaSlice(t, array(t, read("losses.npy")).Floats(), losses(t, dev, tagger.Parameters(), loss, 3, tokens, labels), 1e-5)
	})
}

// backbone is a GRU over a normalized input, with a head that is not supported.
func backbone(t *testing.T) *pb.Graph {
	r := rand.New(rand.NewPCG(3, 4))
	g := graphOf("x", "y", node("scaled = BatchNormalization x,norm.scale,norm.shift,norm.mean,norm.variance"),
		node("wide = Resize scaled,,scales"), node("steps = Transpose wide"), node(",last = GRU steps,gru.W,gru.R"), node("y = Det last"))
	g.Nodes[2].Attributes = []*pb.Attribute{{Name: "perm", Kind: pb.Attribute_INTS, Ints: []int64{2, 0, 1}}}
	for name, value := range map[string]tensor.Tensor{
		"norm.scale": floats(1, 2), "norm.shift": floats(0.1, 0), "norm.mean": floats(0.5, 1), "norm.variance": floats(2, 3),
		"scales": floats(1, 1, 2), "gru.W": random(r, 1, 12, 2), "gru.R": random(r, 1, 12, 4),
	} {
		g.Initializers = append(g.Initializers, format.Tensor(name, array(t, value)))
	}
	return g
}

func TestACutModelTrainsUnderANewHead(t *testing.T) {
	dev, model := testdevice.Open(t, "cpu"), parse(t, backbone(t), onnx.Until("last"))
	module, layers := model.Module(), nn.NewModule(1)
	require.NoError(t, module.Freeze("gru.W"))
	require.ErrorContains(t, module.Freeze("lstm"), `no parameter's name starts with "lstm"`)
	head := layers.Linear("head", 4, 2)
	predict := func(x *gorgonia.Node) *gorgonia.Node { return head.Forward(ops.Squeeze(module.Forward(x)[0], 0)) }
	loss := func(x, y *gorgonia.Node) *gorgonia.Node { return ops.CrossEntropy(predict(x), y) }

	x := random(rand.New(rand.NewPCG(5, 6)), 4, 2, 3)
	history := losses(t, dev, slices.Concat(module.Parameters(), layers.Parameters()), loss, 40, x, ints(0, 1, 1, 0))
	assert.Less(t, history[39], history[0]/4)
	var changed []string
	for i, fresh := range model.Module().Parameters() {
		if mismatch(valueOf(t, fresh), valueOf(t, module.Parameters()[i])) != nil {
			changed = append(changed, fresh.Name())
		}
	}
	assert.ElementsMatch(t, []string{"norm.scale", "norm.shift", "gru.R"}, changed)

	data, err := onnx.Export(
		predict,
		onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, "batch", 2, "time")}, Outputs: []string{"y"}},
	)
	require.NoError(t, err)
	tuned, err := onnx.Parse(data)
	require.NoError(t, err)
	function, err := graph.Compile(dev, predict, untuned)
	require.NoError(t, err)
	defer function.Close()
	want, err := function.Call(t.Context(), x)
	require.NoError(t, err)
	expect(t, open(t, dev, tuned), onnx.Tensors{"x": x}, onnx.Tensors{"y": want[0]})
}

func TestAModuleMustBeOneGraph(t *testing.T) {
	g := graphOf("x shape", "y", node("y = Reshape x,shape"))
	call := func(model *onnx.Model, inputs ...tensor.Tensor) error {
		function, err := graph.Compile(testdevice.Open(t, "cpu"), func(in nodes) nodes { return model.Module().Forward(in...) }, untuned)
		require.NoError(t, err)
		defer function.Close()
		_, err = function.Call(t.Context(), inputs...)
		return err
	}
	require.ErrorContains(t, call(parse(t, g), floats(1, 2), ints(2, 1)), `the Reshape node that makes "y": a shape depends on the data`)
	require.ErrorContains(t, call(parse(t, g), floats(1, 2)), `given 1 inputs, but the model takes "x"`)
	require.NoError(t, call(parse(t, g, onnx.With("shape", ints(2, 1))), floats(1, 2)))
}
