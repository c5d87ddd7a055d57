package onnx_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/onnxtest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
)

type nodes = []*gorgonia.Node

// exportCase is a model with inputs whose axes are given by name or by size.
type exportCase struct {
	inputs []onnx.Value
	model  func(in nodes) nodes
}

func input(name string, dtype tensor.Dtype, axes ...any) onnx.Value {
	v := onnx.Value{Name: name, Dtype: dtype}
	for _, axis := range axes {
		size, fixed := axis.(int)
		label, _ := axis.(string)
		if !fixed {
			size = 8
		}
		v.Shape, v.Axes = append(v.Shape, size), append(v.Axes, label)
	}
	return v
}

func recurrentCase(m *nn.Module, name string, c rnn.Config) exportCase {
	c.Input, c.Hidden = 4, 4
	layer := m.RNN(name, c)
	return exportCase{
		[]onnx.Value{input("x", tensor.Float32, "time", "batch", 4), input("lengths", tensor.Int64, "batch")},
		func(in nodes) nodes {
			first := layer.Forward(in[0])
			second := layer.ForwardWith(in[0], rnn.Options{Lengths: in[1], State: first.State})
			return nodes{first.Output, second.Output, cmp.Or(second.State.Cell, second.State.Hidden)}
		},
	}
}

func recurrentCases(m *nn.Module) map[string]exportCase {
	var functions []rnn.Activation
	for _, kind := range []rnn.ActivationKind{rnn.ActHardSigmoid, rnn.ActSoftsign, rnn.ActScaledTanh} {
		functions = append(functions, rnn.Activation{Kind: kind, Alpha: 0.25 + float64(len(functions)), Beta: 0.5})
	}
	cases := map[string]exportCase{}
	for name, c := range map[string]rnn.Config{
		"lstm":            {Layers: 2, Direction: rnn.Bidirectional, Dropout: 0.5},
		"lstm-options":    {Peepholes: true, CoupledGates: true, Clip: 0.8, Activations: functions, Direction: rnn.Reverse},
		"lstm-projection": {Layers: 2, Direction: rnn.Bidirectional, Projection: 3, Peepholes: true, CellClip: 0.4, Activations: functions},
		"lstm-zoneout":    {Zoneout: 0.3, CellZoneout: 0.2, CoupledGates: true, Clip: 0.5},
		"gru":             {Cell: rnn.GRU, Layers: 2, Direction: rnn.BidirectionalSum, SkipInput: true},
		"gru-before":      {Cell: rnn.GRUResetBefore, Bias: rnn.NoBias},
		"gru-zoneout":     {Cell: rnn.GRU, Zoneout: 0.3, Direction: rnn.Reverse},
		"before-zoneout":  {Cell: rnn.GRUResetBefore, Zoneout: 0.3},
		"relu":            {Cell: rnn.ReLU, Bias: rnn.SingleBias, Direction: rnn.Bidirectional},
		"tanh-zoneout":    {Cell: rnn.Tanh, Zoneout: 0.3},
	} {
		cases[name] = recurrentCase(m, name, c)
	}
	return cases
}

func imageCase(m *nn.Module) exportCase {
	filter, bias := m.Parameter("filter", nn.Normal(0.3), 4, 2, 3, 3), m.Parameter("bias", nn.Normal(1), 4)
	mean, variance := m.State("mean", nn.Normal(1), 4), m.State("variance", nn.Constant(2), 4)
	groups, head := m.GroupNorm("groups", 2, 4), m.Linear("head", 4, 3)
	return exportCase{[]onnx.Value{input("x", tensor.Float32, "batch", 4, "height", "width")}, func(in nodes) nodes {
		x, w, b := in[0], filter.Node(in[0].Graph()), bias.Node(in[0].Graph())
		h := conv.Apply(x, w, b, conv.Config{Groups: 2, Padding: conv.Pad(1)})
		h = ops.ReLU(ops.Add(x, conv.BatchNormWith(h, mean.Node(x.Graph()), variance.Node(x.Graph()), b, b, conv.NormConfig{})))
		same := conv.Apply(h, w, nil, conv.Config{Groups: 2, Stride: []int{2}, Padding: conv.Same()})
		return nodes{
			conv.MaxPool(h, conv.PoolConfig{Kernel: []int{3}, Stride: []int{2}, Ceil: true}),
			conv.AvgPool(h, conv.PoolConfig{Kernel: []int{3}, Stride: []int{2}, Padding: conv.Pad(1), ExcludePadding: true}),
			conv.Transposed(same, w, nil, conv.Config{Stride: []int{2}, Padding: conv.Pad(1), OutputPadding: []int{1}}),
			conv.Resize(ops.Concat(1, same, groups.Forward(same)), conv.ResizeConfig{Scale: []int{2}}),
			ops.Softmax(head.Forward(ops.Flatten(conv.GlobalAvgPool(same))), -1),
		}
	}}
}

func sequenceCase(m *nn.Module) exportCase {
	embed, norm, cell := m.Embedding("embed", 3, 6), m.LayerNorm("norm", 6), m.Linear("cell", 6, 6)
	inputs := []onnx.Value{input("tokens", tensor.Int64, "time", "batch"), input("lengths", tensor.Int64, "batch")}
	return exportCase{inputs, func(in nodes) nodes {
		h, steps := norm.Forward(embed.Forward(in[0])), in[0].Shape()[0]
		last, sums := ops.Scan(func(states, x nodes) (next, outputs nodes) {
			next = nodes{ops.Tanh(ops.Add(cell.Forward(states[0]), x[0]))}
			return next, nodes{ops.Mean(next[0], 0)}
		}, nodes{ops.Full(h, 0.5, h.Shape()[1:]...)}, h)
		scores := ops.MatMul(ops.Transpose(h, 1, 0, 2), ops.Transpose(h, 1, 2, 0))
		return nodes{
			last[0], sums[0], ops.LogSoftmax(scores, 2), ops.ArgMax(h, 2), ops.CumSum(ops.Flip(h, 0), 0),
			ops.MaskedMean(ops.GELU(h), ops.LengthMask(in[1], steps)), ops.Index(ops.ELU(h, 1), 0, steps-1),
			ops.Slice(ops.Pad(ops.Softplus(h), 0, 1, 2), 0, 1, steps/2+1), ops.CrossEntropy(h, in[0]), ops.Reshape(h, -1, 3),
		}
	}}
}

// writeCase exports a model and writes Volute's own outputs at two sets of sizes.
func writeCase(t *testing.T, folder string, c exportCase) {
	data, err := onnx.Export(c.model, onnx.ExportConfig{Inputs: c.inputs})
	require.NoError(t, err, filepath.Base(folder))
	function, err := graph.Compile(testdevice.Open(t, "cpu"), c.model, untuned)
	require.NoError(t, err)
	defer function.Close()
	r := rand.New(rand.NewPCG(1, 2))
	for number, sizes := range []map[string]int{{"batch": 1, "time": 2, "height": 5, "width": 8}, {"batch": 5, "time": 7, "height": 10, "width": 7}} {
		var inputs []tensor.Tensor
		for _, v := range c.inputs {
			shape := slices.Clone(v.Shape)
			for i, name := range v.Axes {
				shape[i] = cmp.Or(sizes[name], shape[i])
			}
			x := random(r, shape...)
			if v.Dtype == tensor.Int64 {
				x = tensorOf(ir.Int64, shape, slices.Repeat([]float64{2, 0, 1}, x.Size())[:x.Size()]...)
			}
			inputs = append(inputs, x)
		}
		outputs, err := function.Call(t.Context(), inputs...)
		require.NoError(t, err)
		set := filepath.Join(folder, fmt.Sprint("test_data_set_", number))
		require.NoError(t, os.MkdirAll(set, 0o777))
		for kind, tensors := range map[string][]tensor.Tensor{"input": inputs, "output": outputs} {
			for i, x := range tensors {
				require.NoError(t, onnx.WriteTensor(filepath.Join(set, fmt.Sprintf("%s_%d.pb", kind, i)), "", x))
			}
		}
	}
	require.NoError(t, os.WriteFile(filepath.Join(folder, "model.onnx"), data, 0o666))
}

func TestExportedModelsRunAtOtherSizes(t *testing.T) {
	m, folder := nn.NewModule(1), t.TempDir()
	cases := recurrentCases(m)
	cases["image"] = imageCase(m)
	cases["sequence"] = sequenceCase(m)
	cases["attention"] = attentionCase(m)
	for name, c := range cases {
		writeCase(t, filepath.Join(folder, name), c)
	}
	t.Run("Volute", func(t *testing.T) { runCases(t, folder, "*") })
	t.Run("ONNXRuntime", func(t *testing.T) {
		for _, set := range glob(t, folder, "*", "test_data_set_*") {
			read := func(pattern string) (tensors []tensor.Tensor) {
				for _, path := range glob(t, set, pattern) {
					x, err := onnx.ReadTensor(path)
					require.NoError(t, err)
					tensors = append(tensors, x)
				}
				return tensors
			}
			t.Run(filepath.Base(filepath.Dir(set)), func(t *testing.T) {
				onnxtest.Check(t, filepath.Join(filepath.Dir(set), "model.onnx"), read("input_*"), read("output_*"))
			})
		}
	})
	t.Run("Operators", func(t *testing.T) {
		lstm, err := onnx.Inspect(filepath.Join(folder, "lstm", "model.onnx"))
		require.NoError(t, err)
		assert.Equal(t, 4, lstm.Operators["LSTM"], "two layers, applied twice")
		assert.Equal(t, "float32[time,batch,8]", lstm.Outputs[0].Type())
	})
}

func TestTransposesBetweenConvolutionsCancel(t *testing.T) {
	filter := nn.NewModule(1).Parameter("filter", nn.Normal(1), 2, 2, 1, 1)
	data, err := onnx.Export(func(x *gorgonia.Node) *gorgonia.Node {
		w := filter.Node(x.Graph())
		return conv.Apply(ops.ReLU(conv.Apply(x, w, ops.Full(x, 1, 2), conv.Config{})), w, nil, conv.Config{})
	}, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, "batch", 2, 5, 5)}})
	require.NoError(t, err)
	file, err := format.DecodeModel(data)
	require.NoError(t, err)
	var operators []string
	for _, n := range file.Graph.Nodes {
		operators = append(operators, n.Op)
	}
	assert.Equal(t, []string{"Conv", "Relu", "Conv", "Identity"}, operators)
	assert.Equal(t, "filter", file.Graph.Nodes[0].Inputs[1])
}

func TestExportRefusesWhatItCannotWrite(t *testing.T) {
	kept := graph.NewParameter("kept", scalar(ir.Float32, 0))
	for want, model := range map[string]func(x *gorgonia.Node) *gorgonia.Node{
		`export_test.go:\d+ Tanh.*changes the operations.*ops.Scan`: func(x *gorgonia.Node) *gorgonia.Node {
			for range x.Shape()[0] {
				x = ops.Tanh(x)
			}
			return x
		},
		`export_test.go:\d+ Mul.*changes a constant.*ops.Full`: func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Scale(x, math.Sin(float64(x.Shape()[0])))
		},
		`export_test.go:\d+ Slice.*changes a size.*min and max`: func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Slice(x, 0, 0, int(math.Sqrt(float64(x.Shape()[0]))))
		},
		`export_test.go:\d+ Add.*changes the operations.*ops.Range`: func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Add(x, ops.Constant(x.Graph(), floats(make([]float64, x.Shape()[0])...)))
		},
		`export_test.go:\d+ .*the ranks`: func(x *gorgonia.Node) *gorgonia.Node {
			if x.Shape()[0] > 1_000_000 {
				return ops.Sum(x)
			}
			return x
		},
		"random numbers": func(x *gorgonia.Node) *gorgonia.Node { return ops.Add(x, ops.Uniform(x.Graph(), 1)) },
		"cannot reshape": func(x *gorgonia.Node) *gorgonia.Node { return ops.Reshape(x, 1009, -1) },
		`assigns to "kept"`: func(x *gorgonia.Node) *gorgonia.Node {
			kept.Assign(ops.Sum(x))
			return x
		},
	} {
		_, err := onnx.Export(model, onnx.ExportConfig{Inputs: []onnx.Value{{Name: "x", Dtype: tensor.Float32, Shape: []int{onnx.Dynamic}}}})
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
	}
}

func TestExportSeesOneVersionOfTheWeights(t *testing.T) {
	m, dev := nn.NewModule(1), testdevice.Open(t, "cpu")
	a, b := m.Parameter("a", nn.Constant(0), 10_000), m.Parameter("b", nn.Constant(0), 10_000)
	step, err := graph.Compile(dev, func(x *gorgonia.Node) *gorgonia.Node {
		a.Assign(ops.Add(a.Node(x.Graph()), x))
		b.Assign(ops.Add(b.Node(x.Graph()), x))
		return x
	}, untuned)
	require.NoError(t, err)
	defer step.Close()
	var stepping sync.WaitGroup
	defer stepping.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stepping.Go(func() {
		for err := error(nil); err == nil; {
			_, err = step.Call(ctx, floats(1))
		}
	})
	for range 30 {
		data, err := onnx.Export(func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Sum(ops.Sub(ops.Add(x, a.Node(x.Graph())), b.Node(x.Graph())))
		}, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, 1)}})
		require.NoError(t, err)
		file, err := onnx.Parse(data)
		require.NoError(t, err)
		expect(t, open(t, dev, file), onnx.Tensors{"x": floats(0)}, onnx.Tensors{"output_0": scalar(ir.Float32, 0)})
	}
}
