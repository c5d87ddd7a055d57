package onnx_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/internal/testing/torchtest"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// fitted returns a module's output for x after steps of SGD at 0.1 towards y.
func fitted(t *testing.T, dev *device.Device, module *onnx.Module, steps int, x, y tensor.Tensor) ir.Array {
	t.Helper()
	predict := func(x *gorgonia.Node) *gorgonia.Node { return module.Forward(x)[0] }
	loss := func(x, y *gorgonia.Node) *gorgonia.Node {
		miss := ops.Sub(predict(x), y)
		return ops.Mean(ops.Mul(miss, miss))
	}
	trainer, err := train.New(dev, module.Parameters(), loss, train.Config{Config: untuned, Optimizer: train.SGD{Rate: 0.1}})
	require.NoError(t, err)
	defer trainer.Close()
	for range steps {
		require.NoError(t, trainer.Step(t.Context(), x, y))
	}
	function, err := graph.Compile(dev, predict, untuned)
	require.NoError(t, err)
	defer function.Close()
	out, err := function.Call(t.Context(), x)
	require.NoError(t, err)
	return array(t, out[0])
}

func TestMergedBiasesTrainApart(t *testing.T) {
	stem := filepath.Join(fromEnv(t, "VOLUTE_SHARED"), "onnx", "finetune", "merged_biases")
	model, err := onnx.Load(stem + ".onnx")
	require.NoError(t, err)
	saved := torchtest.Eval(t, fmt.Sprintf(`import safetensors.torch
saved = safetensors.torch.load_file(bytes.fromhex("%x").decode())
return [saved[name] for name in ("x", "y", "after")]`, stem+".safetensors"))
	single := func(a ir.Array) tensor.Tensor { return tensorOf(ir.Float32, a.Shape, a.Floats()...) }
	got := fitted(t, testdevice.Open(t, "cpu"), model.Module(), 10, single(saved[0]), single(saved[1]))
	assert.InDeltaSlice(t, saved[2].Floats(), got.Floats(), 1e-5)
}

func TestWhichIdentitiesAreParameters(t *testing.T) {
	for want, nodes := range map[string][]string{
		"w copy":        {"copy = Identity w", "h = Mul x,w", "y = Mul h,copy"},
		"w":             {"w/read = Identity w", "w/read_1 = Identity w", "h = Mul x,w/read", "y = Mul h,w/read_1"},
		"w w#statistic": {"y = BatchNormalization x,w,w,w,w"},
	} {
		g := graphOf("x", "y")
		g.Initializers = append(g.Initializers, format.Tensor("w", array(t, floats(1, 2))))
		for _, text := range nodes {
			g.Nodes = append(g.Nodes, node(text))
		}
		var names []string
		for _, p := range parse(t, g).Module().Parameters() {
			names = append(names, p.Name())
		}
		assert.Equal(t, want, strings.Join(names, " "))
	}
}

func TestACheckpointOfMergedParametersStillLoads(t *testing.T) {
	g := graphOf("x", "y", node("copy = Identity w"), node("h = Mul x,w"), node("y = Mul h,copy"))
	g.Initializers = append(g.Initializers, format.Tensor("w", array(t, floats(1, 2))))
	parameters := parse(t, g).Module().Parameters()
	path := filepath.Join(t.TempDir(), "merged.safetensors")
	require.NoError(t, checkpoint.Save(path, []*graph.Parameter{graph.NewParameter("w", floats(3, 4))}))
	require.NoError(t, checkpoint.Load(path, parameters))
	for _, value := range modeltest.Values(t, parameters[0], parameters[1]) {
		assert.Equal(t, []float64{3, 4}, value.Floats())
	}
}

func TestImportedModelsTrainAsInPyTorch(t *testing.T) {
	root := t.TempDir()
	python(t, "training.py", root)
	for _, folder := range glob(t, root, "*") {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
			require.NoError(t, err)
			x, err := onnx.ReadTensor(filepath.Join(folder, "x.npy"))
			require.NoError(t, err)
			after, err := onnx.ReadTensor(filepath.Join(folder, "after.npy"))
			require.NoError(t, err)
			testdevice.Each(t, func(t *testing.T, dev *device.Device) {
				got := fitted(t, dev, model.Module(), 3, x, scalar(ir.Float32, 0))
				assert.InDeltaSlice(t, array(t, after).Floats(), got.Floats(), 1e-4)
			})
			if strings.HasPrefix(filepath.Base(folder), "loop") {
				checkRolled(t, model)
			}
		})
	}
}

// checkRolled requires that a model of x [time, 3, 4] is one program whatever the
// time, and exports again with a dynamic one, which only real loops can.
func checkRolled(t *testing.T, model *onnx.Model) {
	session := open(t, testdevice.Open(t, "cpu"), model)
	reports, err := session.Reports(t.Context(), onnx.Tensors{"x": random(rand.New(rand.NewPCG(1, 2)), 300, 3, 4)})
	require.NoError(t, err)
	assert.Len(t, reports, 1)

	module := model.Module()
	exportAndAgree(t, map[string]oneInput{"export": func(x *gorgonia.Node, _ []int) *gorgonia.Node { return module.Forward(x)[0] }},
		model.Inputs()[0], []int{2, 3, 4}, []int{3, 3, 4}, []int{15, 3, 4})
}
