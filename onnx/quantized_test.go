package onnx_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/onnxtest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
	"github.com/volute-ml/volute/ops"
)

var quantizedModels = flag.String("quantized", "lstm encoder squeezenet1_1", "models to put through ONNX Runtime's quantizers")

// mismatchPastAStep is mismatch, but lets levels round the other way.
func mismatchPastAStep(want, got ir.Array) error {
	if want.DType != ir.Uint8 && want.DType != ir.Int8 || !got.Equal(want.Type) {
		return mismatch(want, got)
	}
	for i := range want.Shape.Size() {
		if math.Abs(want.Float(i)-got.Float(i)) > 1 {
			return fmt.Errorf("element %d of %v is %v, want %v", i, want.Type, got.Int(i), want.Int(i))
		}
	}
	return nil
}

func runCasesWithinAStep(t *testing.T, root string) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		for _, folder := range glob(t, root, "*") {
			t.Run(filepath.Base(folder), func(t *testing.T) { require.NoError(t, compareCase(t, dev, folder, mismatchPastAStep)) })
		}
	})
}

func TestMicrosoftOperatorsMatchONNXRuntime(t *testing.T) {
	folder := t.TempDir()
	python(t, "microsoft.py", folder, strconv.Itoa(*variants), strconv.Itoa(*seed))
	runCasesWithinAStep(t, folder)

	t.Run("damaged", func(t *testing.T) {
		damageCases(t, glob(t, folder, "*", "model.onnx"), 4**mutations)
	})
}

func TestQuantizedModelsMatchONNXRuntime(t *testing.T) {
	folder := t.TempDir()
	python(t, "quantizers.py", append([]string{folder}, strings.Fields(*quantizedModels)...)...)
	runCasesWithinAStep(t, folder)
}

func TestBadQuantizationNamesTheNode(t *testing.T) {
	bytes := func(shape ...int) tensor.Tensor { return tensors.Tensor(ir.NewArray(ir.TypeOf(ir.Uint8, shape...))) }
	good := onnx.Tensors{
		"x": bytes(1, 2, 3), "w": bytes(4, 2, 1), "real": tensorOf(ir.Float32, []int{1, 2}, 1, 2),
		"scale": scalar(ir.Float32, 0.5), "zero": scalar(ir.Uint8, 3),
	}
	const conv = "y = QLinearConv x,scale,zero,w,%s,%s,scale,zero"
	for _, c := range []struct {
		node string
		bad  tensor.Tensor
		want string
	}{
		{"y = QuantizeLinear real,bad", scalar(ir.Float32, 0), "holds 0"},
		{"y = QuantizeLinear real,bad", floats(1, math.NaN()), "holds NaN"},
		{"y = QuantizeLinear real,bad", floats(1, 2, 3), "one for each of 2 channels"},
		{"y = QuantizeLinear real,scale,bad", scalar(ir.Float32, 0), "want integers"},
		{"y = DequantizeLinear x,bad", scalar(ir.Float32, math.Inf(1)), "holds +Inf"},
		{"y = DequantizeLinear x,scale,bad", scalar(ir.Int8, 0), "a zero point, is int8[], want uint8"},
		{fmt.Sprintf(conv, "bad", "zero"), floats(1, 1, 0, 1), "holds 0"},
		{fmt.Sprintf(conv, "bad", "zero"), floats(1, 1, 1), "one for each of 4 channels"},
		{fmt.Sprintf(conv, "scale", "bad"), bytes(3), "one for each of 4 channels"},
		{fmt.Sprintf(conv, "scale", "bad"), scalar(ir.Int8, 0), "want uint8"},
		{"y = ConvInteger x,bad", bytes(4, 3, 1), "the input has 2 channels, but the filter takes 3"},
		{"y = com.microsoft.QLinearAdd x,scale,zero,x,bad,zero,scale,zero", scalar(ir.Float32, 0), "holds 0"},
		{"y = com.microsoft.DynamicQuantizeMatMul real,bad,scale", bytes(3, 4), "inner extents 2 and 3 differ"},
	} {
		nodes := []*pb.Node{constant("bad", c.bad), node(c.node)}
		for name, value := range good {
			nodes = append(nodes, constant(name, value))
		}
		_, err := openOnCPU(t, graphOf("", "y", nodes...)).Run(t.Context(), nil)
		require.ErrorContains(t, err, c.want, c.node)
		assert.ErrorContains(t, err, `node that makes "y"`)
	}
}

func FuzzQuantizedNodes(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(seed)
	}
	paths := glob(f, fromEnv(f, "VOLUTE_SHARED"), "onnx", "wanted", "*_q[ou]*", "model.onnx")
	f.Fuzz(func(t *testing.T, seed uint64) {
		m := mutator{rand.New(rand.NewPCG(seed, 0))}
		path := paths[m.IntN(len(paths))]
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		original, err := onnx.Parse(data)
		require.NoError(t, err)
		file, err := format.DecodeModel(data)
		require.NoError(t, err)
		m.node(file.Graph.Nodes[m.IntN(len(file.Graph.Nodes))])
		inputs := readSet(t, filepath.Join(filepath.Dir(path), "test_data_set_0"), "input", original.Inputs())
		if err := runDamaged(t, testdevice.Open(t, "cpu"), file, inputs); err != nil {
			assert.NotContains(t, err.Error(), "goroutine")
		}
	})
}

func TestQuantizedModelsAreExportedAgain(t *testing.T) {
	for _, name := range []string{"static_qoperator", "heed_wake_dynq", "sherpa_kws_joiner_dynq", "cinecla_qdq"} {
		t.Run(name, func(t *testing.T) {
			folder := filepath.Join(fromEnv(t, "VOLUTE_SHARED"), "onnx", "wanted", name)
			model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
			require.NoError(t, err)
			given := readSet(t, filepath.Join(folder, "test_data_set_0"), "input", model.Inputs())
			var config onnx.ExportConfig
			var inputs []tensor.Tensor
			for _, v := range model.Inputs() {
				inputs = append(inputs, given[v.Name])
				config.Inputs = append(config.Inputs, onnx.Value{Name: v.Name, Dtype: v.Dtype, Shape: given[v.Name].Shape()})
			}
			module, path := model.Module(), filepath.Join(t.TempDir(), "model.onnx")
			forward := func(in []*gorgonia.Node) []*gorgonia.Node { return module.Forward(in...) }
			require.NoError(t, onnx.Save(path, forward, config))
			onnxtest.CheckModel(t, path, forward, inputs...)
		})
	}
}

// Some versions of ONNX Runtime refuse such a file under session.x64quantprecision.
func TestExportedWeightsShareNoZeroPoint(t *testing.T) {
	m := nn.NewModule(1)
	first, second := m.Linear("first", 4, 4), m.Linear("second", 4, 4)
	model := func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{second.Forward(ops.Tanh(first.Forward(in[0])))}
	}
	x := random(rand.New(rand.NewPCG(1, 2)), 3, 4)
	samples := func(yield func([]tensor.Tensor, error) bool) { yield([]tensor.Tensor{x}, nil) }
	_, err := nn.Quantize(t.Context(), testdevice.Open(t, "cpu"), model, samples, nn.QuantizeConfig{})
	require.NoError(t, err)
	data, err := onnx.Export(model, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, 3, 4)}})
	require.NoError(t, err)
	file, err := format.DecodeModel(data)
	require.NoError(t, err)
	zeroPoints := map[string]bool{}
	for _, n := range file.Graph.Nodes {
		if n.Op == "DequantizeLinear" && strings.HasSuffix(n.Inputs[0], ".weight") {
			zeroPoints[n.Inputs[2]] = true
		}
	}
	assert.Len(t, zeroPoints, 2)
}

// A session on a CPU multiplies the states as bytes, and a module as floats, as a GPU does.
func TestBothFormsOfDynamicQuantizeLSTMAgree(t *testing.T) {
	const inputs, hidden, gates = 5, 7, 4 * 7
	r := rand.New(rand.NewPCG(1, 2))
	levels := func(shape ...int) tensor.Tensor {
		values := make([]float64, ir.Shape(shape).Size())
		for i := range values {
			values[i] = float64(r.IntN(256))
		}
		return tensorOf(ir.Uint8, shape, values...)
	}
	for _, lengths := range [][]float64{{6}, {4, 6, 1}} {
		model := parse(t, graphOf("x", "y",
			constant("w", levels(2, inputs, gates)), constant("r", levels(2, hidden, gates)),
			constant("scale", floats(0.003, 0.005)), constant("zero", tensorOf(ir.Uint8, []int{2}, 120, 131)),
			constant("lengths", tensorOf(ir.Int32, []int{len(lengths)}, lengths...)),
			node("y = com.microsoft.DynamicQuantizeLSTM x,w,r,,lengths,,,,scale,zero,scale,zero",
				intAttr("hidden_size", hidden), textAttr("direction", "bidirectional")),
		))
		x := random(r, 6, len(lengths), inputs)
		cpu := testdevice.Open(t, "cpu")
		module := model.Module()
		f, err := graph.Compile(cpu, func(x *gorgonia.Node) *gorgonia.Node { return module.Forward(x)[0] }, untuned)
		require.NoError(t, err)
		defer f.Close()
		want, err := f.Call(t.Context(), x)
		require.NoError(t, err)
		expect(t, open(t, cpu, model), onnx.Tensors{"x": x}, onnx.Tensors{"y": want[0]})
	}
}
