package rnn_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops/rnn"
)

// These run exported weights w over the sequence y where they belong, with the
// configuration in c.
const (
	inPyTorch = `
kind = [torch.nn.LSTM, torch.nn.GRU, None, torch.nn.RNN][c["Cell"]]
options = {"proj_size": c["Projection"]} if c["Projection"] else {}
net = kind(c["Input"], c["Hidden"], c["Layers"], bias=c["Bias"] == 0, bidirectional=directions == 2, **options)
net.load_state_dict(w)
return [net(y)[0]]`

	inONNXRuntime = `
import onnx
import onnxruntime
for layer in range(c["Layers"]):
	feed = {name: v.detach().float().numpy() for name, v in {"X": y, **{k[0]: w[k] for k in w if k.endswith(str(layer))}}.items()}
	names = [name if name in feed else "" for name in "XWRB---P"][: 8 if c["Cell"] == 0 else 4]
	options = {"linear_before_reset": 1} if c["Cell"] == 1 else {}
	node = onnx.helper.make_node(["LSTM", "GRU", "GRU", "RNN"][c["Cell"]], names, ["Y"], hidden_size=c["Hidden"],
		direction=["forward", "reverse", "bidirectional"][c["Direction"]], **options)
	described = lambda names: [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
	model = onnx.helper.make_model(onnx.helper.make_graph([node], "g", described(feed), described("Y")),
		ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 14)])
	y = torch.tensor(onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]).transpose(1, 2).flatten(2)
return [y]`

	inKeras = `
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras
y = y.detach().float().transpose(0, 1)
for layer in range(c["Layers"]):
	options = {"reset_after": c["Cell"] == 1} if c["Cell"] in (1, 2) else {}
	kind = [keras.layers.LSTM, keras.layers.GRU, keras.layers.GRU, keras.layers.SimpleRNN][c["Cell"]]
	net = kind(c["Hidden"], use_bias=c["Bias"] != 2, return_sequences=True, **options)
	net = keras.layers.Bidirectional(net) if directions == 2 else net
	net.build(y.shape)
	names = [f"{name}_l{layer}{end}" for end in ["", "_reverse"] for name in ["kernel", "recurrent_kernel", "bias"]]
	net.set_weights([w[name].detach().float().numpy() for name in names if name in w])
	y = net(y)
return [y.transpose(0, 1)]`

	// oneDNN has no Python binding, so this follows the formulas of its manual.
	inOneDNN = `
if layout == "ldgoi":
	w = {k: v.movedim(-1, 2) if k != "bias" and k != "weights_peephole" else v for k, v in w.items()}
def run(v, l, d):
	W, U, B = w["weights_layer"][l, d], w["weights_iter"][l, d], w["bias"][l, d]
	h, s, ys = torch.zeros(v.shape[1], len(U)), 0, []
	for step in v.flip(0) if d else v:
		wx, uh = torch.einsum("bi,igo->gbo", step, W), torch.einsum("bi,igo->gbo", h, U)
		a = wx + uh + B[:len(wx), None]
		if c["Cell"] == 0:
			P = w["weights_peephole"][l, d] if c["Peepholes"] else [0] * 3
			s = (a[1] + P[1] * s).sigmoid() * s + (a[0] + P[0] * s).sigmoid() * a[2].tanh()
			h = (a[3] + P[2] * s).sigmoid() * s.tanh()
			h = h @ w["weights_projection"][l, d] if c["Projection"] else h
		elif c["Cell"] == 3:
			h = a[0].tanh()
		else:
			u, r = a[0].sigmoid(), a[1].sigmoid()
			h = u * h + (1 - u) * (wx[2] + B[2] + (r * (uh[2] + B[3]) if c["Cell"] == 1 else (r * h) @ U[:, 2])).tanh()
		ys.append(h)
	return torch.stack(ys[::-1] if d else ys)
ys = [y] * directions
for l in range(c["Layers"]):
	ys = [run(v, l, d) for d, v in enumerate(ys)]
return [torch.cat(ys, 2)]`
)

func TestLayouts(t *testing.T) {
	both := rnn.Bidirectional
	common := []rnn.Config{{Direction: both}, {Cell: rnn.GRU, Direction: both}, {Cell: rnn.Tanh}}
	unlikePyTorch := append(slices.Clone(common), rnn.Config{Cell: rnn.GRUResetBefore, Direction: both},
		rnn.Config{Bias: rnn.SingleBias}, rnn.Config{Cell: rnn.GRU, Bias: rnn.SingleBias})
	oneDNN := append(slices.Clone(unlikePyTorch), rnn.Config{Peepholes: true, Projection: 4, Hidden: 6, Direction: both})
	for _, l := range []struct {
		name    string
		layout  rnn.Layout
		body    string
		configs []rnn.Config
	}{
		{"pytorch", rnn.PyTorch, inPyTorch, append(slices.Clone(common), rnn.Config{Projection: 2, Bias: rnn.NoBias})},
		{"onnx", rnn.ONNX, inONNXRuntime, append(slices.Clone(unlikePyTorch), rnn.Config{Peepholes: true, Direction: rnn.Reverse})},
		{"keras", rnn.Keras, inKeras, append(slices.Clone(unlikePyTorch), rnn.Config{Bias: rnn.NoBias})},
		{"ldigo", rnn.OneDNNLDIGO, inOneDNN, oneDNN},
		{"ldgoi", rnn.OneDNNLDGOI, inOneDNN, oneDNN},
	} {
		for i, c := range l.configs {
			c.Input, c.Hidden, c.Layers = 3, max(c.Hidden, 4), 2
			if l.layout >= rnn.OneDNNLDIGO {
				c.Input, c.Independent = c.Width(), true
			}
			t.Run(fmt.Sprint(l.name, i), func(t *testing.T) { checkLayout(t, c, l.layout, "layout = '"+l.name+"'"+l.body) })
		}
	}
}

// checkLayout requires exported weights to give the same output in their own
// framework, and again once imported.
func checkLayout(t *testing.T, c rnn.Config, layout rnn.Layout, body string) {
	cpu, x := testdevice.Open(t, "cpu"), modeltest.Draw("x", floats(5, 2, c.Input))
	output := func(layer *nn.RNN) []ir.Array {
		return modeltest.Call(t, modeltest.Compile(t, cpu, func(x node) node { return layer.Forward(x).Output }, graph.Config{}), x...)
	}
	original, other := nn.NewModule(1).RNN("", c), nn.NewModule(2).RNN("", c)
	exported, err := original.Export(layout)
	require.NoError(t, err)
	require.NoError(t, other.Import(exported, layout))
	modeltest.Agree(t, output(other), output(original), 1e-6, "the imported stack")

	names, in := slices.Sorted(maps.Keys(exported)), slices.Clone(x)
	for _, name := range names {
		in = append(in, modeltest.Arrays(t, exported[name])...)
	}
	prelude := fmt.Sprintf(
		"%sy, w, directions = x[0], dict(zip('%s'.split(), x[1:])), %d\n",
		inPython(t, c),
		strings.Join(names, " "),
		c.Directions(),
	)
	pytorch.Match(t, output(original), 1e-5, prelude+body, in...)
}

func TestWeightsThatDoNotFit(t *testing.T) {
	c := rnn.Config{Cell: rnn.GRU, Input: 3, Hidden: 4}
	layer := nn.NewModule(1).RNN("", c)
	before := modeltest.Values(t, layer.Weights[0].Input)
	for message, change := range map[string]func(map[string]tensor.Tensor){
		"bias_l0 is missing":             func(w map[string]tensor.Tensor) { delete(w, "bias_l0") },
		"kernel_l1 has no place":         func(w map[string]tensor.Tensor) { w["kernel_l1"] = w["kernel_l0"] },
		"float32[12]; want shape [2,12]": func(w map[string]tensor.Tensor) { w["bias_l0"] = tensor.Ones(tensor.Float32, 12) },
		"one type of float":              func(w map[string]tensor.Tensor) { w["bias_l0"] = tensor.Ones(tensor.Float64, 2, 12) },
	} {
		weights, err := nn.NewModule(2).RNN("", c).Export(rnn.Keras)
		require.NoError(t, err)
		change(weights)
		require.ErrorContains(t, layer.Import(weights, rnn.Keras), message)
	}
	assert.Equal(t, before, modeltest.Values(t, layer.Weights[0].Input))

	weights, err := layer.Export(rnn.ONNX)
	require.NoError(t, err)
	c.Bias = rnn.SingleBias
	_, err = rnn.Import(weights, c, rnn.ONNX)
	require.ErrorContains(t, err, "needs DoubleBias")

	_, err = nn.NewModule(1).RNN("", rnn.Config{Input: 4, Hidden: 4, Layers: 2, Direction: rnn.Bidirectional}).Export(rnn.OneDNNLDIGO)
	assert.ErrorContains(t, err, "Independent")
}

// The tensors would fit on the other side, and compute something else there.
func TestCellsThatALayoutLacks(t *testing.T) {
	refused := func(c rnn.Config, layout rnn.Layout, message string) {
		c.Input = 3
		c.Hidden = 4
		layer := nn.NewModule(1).RNN("", c)
		_, err := layer.Export(layout)
		require.ErrorContains(t, err, message)
		require.ErrorContains(t, layer.Import(nil, layout), message)
	}
	refused(rnn.Config{Cell: rnn.GRUResetBefore}, rnn.PyTorch, "PyTorch has no GRUResetBefore")
	for _, layout := range []rnn.Layout{rnn.PyTorch, rnn.Keras, rnn.OneDNNLDIGO, rnn.OneDNNLDGOI} {
		refused(rnn.Config{CoupledGates: true}, layout, "only ONNX has CoupledGates")
	}
}
