package onnx_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/onnxtest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/internal/testing/torchtest"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

var formulas = flag.Int("formulas", 20, "random formulas of sizes to export")

// oneInput is a model of x, which is given x's shape.
type oneInput func(x *gorgonia.Node, shape []int) *gorgonia.Node

func (m oneInput) apply(x *gorgonia.Node) *gorgonia.Node { return m(x, x.Shape()) }

// agree requires that a file gives what its model does at each shape, in Volute
// and, if there is a Python, in ONNX Runtime.
func agree(t *testing.T, data []byte, model func(*gorgonia.Node) *gorgonia.Node, shapes [][]int) {
	t.Helper()
	dev := testdevice.Open(t, "cpu")
	function, err := graph.Compile(dev, model, untuned)
	require.NoError(t, err)
	defer function.Close()
	file, err := onnx.Parse(data)
	require.NoError(t, err)
	session, r := open(t, dev, file), rand.New(rand.NewPCG(1, 2))
	var runs []onnxtest.Run
	for _, shape := range shapes {
		x := random(r, shape...)
		want, err := function.Call(t.Context(), x)
		require.NoError(t, err, "at %v", shape)
		got, err := session.Run(t.Context(), onnx.Tensors{"x": x})
		require.NoError(t, err, "at %v", shape)
		require.NoError(t, mismatch(array(t, want[0]), array(t, got["output_0"])), "at %v", shape)
		runs = append(runs, onnxtest.Run{Inputs: []tensor.Tensor{x}, Want: want})
	}
	t.Run("ONNXRuntime", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "model.onnx")
		require.NoError(t, os.WriteFile(path, data, 0o666))
		onnxtest.CheckRuns(t, path, runs...)
	})
}

func exportAndAgree(t *testing.T, models map[string]oneInput, x onnx.Value, shapes ...[]int) {
	for name, model := range models {
		t.Run(name, func(t *testing.T) {
			data, err := onnx.Export(model.apply, onnx.ExportConfig{Inputs: []onnx.Value{x}})
			require.NoError(t, err)
			agree(t, data, model.apply, shapes)
		})
	}
}

func scaledSum(by func(steps float64) float64) oneInput {
	return func(x *gorgonia.Node, s []int) *gorgonia.Node {
		return ops.Scale(ops.Add(ops.Index(x, 0, 0), ops.Full(x, 100)), by(float64(s[0])))
	}
}

func TestArithmeticOnOneSizeExports(t *testing.T) {
	var shapes [][]int
	for _, steps := range []int{1, 2, 200, 256, 300, 513, 600, 7777, 7778, 70_001} {
		shapes = append(shapes, []int{steps, 2})
	}
	exportAndAgree(t, map[string]oneInput{
		"window": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			return ops.Sum(ops.Slice(x, 0, max(0, s[0]-200), s[0]), 0)
		},
		"cap":      func(x *gorgonia.Node, s []int) *gorgonia.Node { return ops.Slice(x, 0, 0, min(s[0], 512)) },
		"high cap": func(x *gorgonia.Node, s []int) *gorgonia.Node { return ops.Slice(x, 0, 0, min(s[0], 70_000)) },
		"multiple": func(x *gorgonia.Node, s []int) *gorgonia.Node { return ops.Pad(x, 0, 0, (256-s[0]%256)%256) },
		"exactly":  func(x *gorgonia.Node, s []int) *gorgonia.Node { return ops.Pad(x, 0, 0, 3000-s[0]) },
		"frames": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			return ops.Reshape(ops.Slice(x, 0, 0, s[0]/160*160), s[0]/160, 320)
		},
		"power of two": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			return ops.Pad(x, 0, 0, 1<<int(math.Ceil(math.Log2(float64(s[0]))))-s[0])
		},
		"resampled":  func(x *gorgonia.Node, s []int) *gorgonia.Node { return ops.Flip(ops.Slice(x, 0, 0, s[0]*160/441), 0) },
		"unbiased":   scaledSum(func(n float64) float64 { return 1 / max(1, n-1) }),
		"Bessel":     scaledSum(func(n float64) float64 { return n / max(1, n-1) }),
		"root":       scaledSum(func(n float64) float64 { return 0.3 / math.Sqrt(min(n, 400)) }),
		"logarithm":  scaledSum(math.Log),
		"two scales": scaledSum(func(n float64) float64 { return 0.1 + 0.7*min(math.Floor(n/7778), 1) }),
		"branches": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			switch {
			case s[0] == 1:
				return ops.Neg(x)
			case s[0] > 7777:
				return ops.Slice(ops.Tanh(x), 0, s[0]/2, s[0])
			case s[0]%2 == 1:
				return ops.Exp(x)
			default:
				return x
			}
		},
	}, input("x", tensor.Float32, "time", 2), shapes...)
}

func TestSizesThatAModelSinglesOutExport(t *testing.T) {
	var shapes [][]int
	for _, steps := range []int{5, 9973, 9974, 54_320, 54_321, 54_329, 54_330, 77_776, 77_777, 77_778} {
		shapes = append(shapes, []int{steps})
	}
	table := nn.NewModule(1).Parameter("table", nn.Normal(1), shapes[1][0])
	exportAndAgree(t, map[string]oneInput{
		"an op": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			if s[0] == 77_777 {
				return ops.Neg(x)
			}
			return ops.Tanh(x)
		},
		"a constant in a narrow range": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			factor := 2.0
			if s[0] > 54_320 && s[0] < 54_330 {
				factor = 3
			}
			return ops.Scale(x, factor)
		},
		"the length of a weight": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			if s[0] == table.Shape()[0] {
				return ops.Add(x, table.Node(x.Graph()))
			}
			return ops.Add(x, ops.Mean(table.Node(x.Graph())))
		},
	}, input("x", tensor.Float32, "time"), shapes...)

	for _, special := range []func(int) bool{isBetween(54_321, 54_329), isBetween(77_777, 77_777)} {
		model := func(x *gorgonia.Node) *gorgonia.Node {
			if special(x.Shape()[0]) {
				return ops.Neg(x)
			}
			return x
		}
		data, err := onnx.Export(model, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, "time")}})
		require.NoError(t, err)
		agree(t, data, model, shapes)
	}
}

func TestALongPeriodIsNotTakenForOneSpecialSize(t *testing.T) {
	_, err := onnx.Export(func(x *gorgonia.Node) *gorgonia.Node {
		if x.Shape()[0]%44_100 == 0 {
			return ops.Neg(x)
		}
		return ops.Tanh(x)
	}, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, "time")}})
	require.ErrorContains(t, err, "export_sizes_test.go")
}

func isBetween(low, high int) func(int) bool {
	return func(n int) bool { return low <= n && n <= high }
}

func TestAModelMayRefuseSomeSizes(t *testing.T) {
	exportAndAgree(t, map[string]oneInput{
		"the shortest": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			if s[0] == 3001 {
				x = ops.Neg(x)
			}
			return ops.Slice(x, 0, 3000, s[0])
		},
		"the longest": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			return ops.Slice(ops.Add(x, ops.Slice(ops.Full(x, 1, 4090), 0, 0, s[0])), 0, 0, min(s[0], 4085))
		},
	}, input("x", tensor.Float32, "time"), []int{3001}, []int{3002}, []int{4090})

	multiples := onnx.Value{Name: "x", Dtype: tensor.Float32, Shape: []int{32}, Axes: []string{"time"}}
	exportAndAgree(t, map[string]oneInput{
		"all but multiples": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			return ops.Slice(ops.Reshape(x, -1, 32), 0, max(0, s[0]/32-1000), s[0]/32)
		},
	}, multiples, []int{32}, []int{32_000}, []int{32_032}, []int{96_000})
}

func TestAFileRefusesTheSizesThatItsModelDoes(t *testing.T) {
	model := func(x *gorgonia.Node) *gorgonia.Node {
		if x.Shape()[0] > 777 {
			return graph.Fail(x.Graph(), errors.New("too long"))
		}
		return ops.Sum(ops.Slice(x, 0, 0, 100))
	}
	data, err := onnx.Export(model, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, "time", "width")}})
	require.NoError(t, err)
	agree(t, data, model, [][]int{{100, 1}, {777, 3}})

	file, err := onnx.Parse(data)
	require.NoError(t, err)
	session := open(t, testdevice.Open(t, "cpu"), file)
	for steps, want := range map[int]string{99: "time_must_be_at_least_100", 778: "time_must_be_at_most_777"} {
		_, err := session.Run(t.Context(), onnx.Tensors{"x": random(rand.New(rand.NewPCG(1, 2)), steps, 2)})
		require.ErrorContains(t, err, want)
	}
	t.Run("ONNXRuntime", func(t *testing.T) {
		refused := torchtest.Eval(t, fmt.Sprintf(`import numpy, onnxruntime
session = onnxruntime.InferenceSession(bytes.fromhex("%x"))
try:
    session.run(None, {"x": numpy.ones((99, 2), numpy.float32)})
except Exception as error:
    return ["time_must_be_at_least_100" in str(error)]
return [False]`, data))
		assert.EqualValues(t, 1, refused[0].Int(0))
	})
}

func TestALimitOnSeveralSizesIsNoLimitOnOne(t *testing.T) {
	exportAndAgree(t, map[string]oneInput{
		"no wider than long": func(x *gorgonia.Node, s []int) *gorgonia.Node { return ops.Slice(x, 0, 0, s[1]/100) },
		"area": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			if s[1] < 8 || s[0]*s[1] > 60_000 {
				return graph.Fail(x.Graph(), errors.New("too narrow or too large"))
			}
			return ops.Neg(x)
		},
	}, input("x", tensor.Float32, "rows", "columns"), []int{1, 8}, []int{7500, 8}, []int{20, 2000})
}

func TestArithmeticOnSeveralSizesExports(t *testing.T) {
	branch := func(condition func(rows, columns int) bool) oneInput {
		return func(x *gorgonia.Node, s []int) *gorgonia.Node {
			if condition(s[0], s[1]) {
				return ops.Tanh(x)
			}
			return ops.Neg(x)
		}
	}
	exportAndAgree(t, map[string]oneInput{
		"square": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			side := min(s[0], s[1])
			return ops.Slice(ops.Slice(x, 0, (s[0]-side)/2, (s[0]+side)/2), 1, 0, side)
		},
		"tiles": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			x = ops.Pad(ops.Pad(x, 0, 0, -s[0]&31), 1, 0, -s[1]&31)
			return ops.Reshape(x, x.Shape()[0]/32, 32, x.Shape()[1]/32, 32)
		},
		"unbiased": func(x *gorgonia.Node, s []int) *gorgonia.Node { return ops.Scale(x, 1e3/float64(max(1, s[0]*s[1]-1))) },
		"last": func(x *gorgonia.Node, _ []int) *gorgonia.Node {
			return ops.TakeAlong(x, ops.Unsqueeze(ops.ArgMax(x, 1), 1), 1)
		},
		"upright":  branch(func(rows, columns int) bool { return rows > columns }),
		"large":    branch(func(rows, columns int) bool { return rows*columns > 5000 }),
		"even":     branch(func(rows, columns int) bool { return rows%2 == 0 && columns%2 == 0 }),
		"one long": branch(func(rows, columns int) bool { return rows == 1 && columns > 3000 }),
	}, input("x", tensor.Float32, "rows", "columns"),
		[]int{1, 1}, []int{1, 3000}, []int{1, 3001}, []int{50, 100}, []int{3, 1667}, []int{64, 64}, []int{65, 64}, []int{4000, 1})
}

func TestResizingAndPoolingExport(t *testing.T) {
	filter := nn.NewModule(1).Parameter("filter", nn.Normal(0.3), 2, 2, 3, 3)
	models := map[string]oneInput{
		"dilated": func(x *gorgonia.Node, _ []int) *gorgonia.Node {
			return conv.Apply(x, filter.Node(x.Graph()), nil, conv.Config{Stride: []int{2}, Dilation: []int{2}, Padding: conv.Same()})
		},
	}
	for name, c := range map[string]conv.ResizeConfig{"nearest": {}, "linear": {Linear: true}, "aligned": {Linear: true, AlignCorners: true}} {
		models[name] = func(x *gorgonia.Node, s []int) *gorgonia.Node {
			c.Size = s[2:]
			return ops.Add(x, conv.Resize(conv.MaxPool(x, conv.PoolConfig{Kernel: []int{2}, Ceil: true}), c))
		}
	}
	for name, c := range map[string]conv.PoolConfig{
		"ceil":        {Kernel: []int{2}, Ceil: true},
		"ceil padded": {Kernel: []int{3}, Stride: []int{2}, Padding: conv.Pad(1), Ceil: true},
		"same":        {Kernel: []int{3}, Stride: []int{2}, Padding: conv.Same(), ExcludePadding: true},
		"same sparse": {Kernel: []int{2}, Stride: []int{3}, Padding: conv.Same(), ExcludePadding: true},
	} {
		models[name] = func(x *gorgonia.Node, _ []int) *gorgonia.Node { return ops.Add(conv.AvgPool(x, c), conv.MaxPool(x, c)) }
	}
	exportAndAgree(t, models, input("x", tensor.Float32, "batch", 2, "height", "width"),
		[]int{1, 2, 1, 1}, []int{2, 2, 6, 6}, []int{1, 2, 7, 12}, []int{3, 2, 2, 301}, []int{1, 2, 20_001, 1})
}

func TestAnImportedResizeExportsAgain(t *testing.T) {
	model, err := onnx.Load(filepath.Join(fromEnv(t, "VOLUTE_SHARED"), "onnx", "wanted", "resize_to_a_computed_size", "model.onnx"))
	require.NoError(t, err)
	module := model.Module()
	exportAndAgree(t, map[string]oneInput{"module": func(x *gorgonia.Node, _ []int) *gorgonia.Node { return module.Forward(x)[0] }},
		model.Inputs()[0], []int{1, 2, 1, 1}, []int{2, 2, 8, 8}, []int{3, 2, 9, 300})
}

func TestBranchesShareTheirWeights(t *testing.T) {
	layer := nn.NewModule(1).Linear("layer", 100, 100)
	data, err := onnx.Export(func(x *gorgonia.Node) *gorgonia.Node {
		if x.Shape()[0] > 10 {
			x = ops.Tanh(x)
		}
		return layer.Forward(x)
	}, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Float32, "batch", 100)}})
	require.NoError(t, err)
	assert.Less(t, len(data), 2*4*100*100)
}

// arithmetic is a function of a size, with its Go source.
type arithmetic struct {
	text string
	of   func(n int) int
}

func randomArithmetic(r *rand.Rand, depth int) arithmetic {
	if depth == 0 {
		return arithmetic{"T", func(n int) int { return n }}
	}
	a := randomArithmetic(r, depth-1)
	b := randomArithmetic(r, r.IntN(depth))
	small, large := 2+r.IntN(7), int(math.Pow(50_000, r.Float64()))
	block := []int{3, 8, 10, 64, 160, 256, 1000, 4096}[r.IntN(8)]
	choices := []arithmetic{
		{fmt.Sprintf("min(%s, %d)", a.text, large), func(n int) int { return min(a.of(n), large) }},
		{fmt.Sprintf("max(%s, %d)", a.text, large), func(n int) int { return max(a.of(n), large) }},
		{fmt.Sprintf("max(%s-%d, 0)", a.text, large), func(n int) int { return max(a.of(n)-large, 0) }},
		{fmt.Sprintf("(%s+%d)", a.text, large), func(n int) int { return a.of(n) + large }},
		{fmt.Sprintf("(%s*%d)", a.text, small), func(n int) int { return a.of(n) * small }},
		{fmt.Sprintf("(%s/%d)", a.text, small), func(n int) int { return a.of(n) / small }},
		{fmt.Sprintf("(%s%%%d)", a.text, block), func(n int) int { return a.of(n) % block }},
		{fmt.Sprintf("roundUp(%s, %d)", a.text, block), func(n int) int { return (a.of(n) + block - 1) / block * block }},
		{fmt.Sprintf("(%s+%s)", a.text, b.text), func(n int) int { return a.of(n) + b.of(n) }},
		{fmt.Sprintf("min(%s, %s)", a.text, b.text), func(n int) int { return min(a.of(n), b.of(n)) }},
	}
	return choices[r.IntN(len(choices))]
}

// A formula may be refused, if rarely, but never be wrong.
func TestRandomSizeArithmeticExports(t *testing.T) {
	const longest = 100_000
	r, dev := rand.New(rand.NewPCG(uint64(*seed), 2)), testdevice.Open(t, "cpu")
	zeros, refused := make([]uint8, longest), 0
	for range *formulas {
		f := randomArithmetic(r, 1+r.IntN(3))
		data, err := onnx.Export(func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Pad(x, 0, 0, f.of(x.Shape()[0])-x.Shape()[0])
		}, onnx.ExportConfig{Inputs: []onnx.Value{input("x", tensor.Uint8, "time")}})
		if err != nil {
			require.ErrorContains(t, err, "export_sizes_test.go", f.text)
			t.Log("refused", f.text)
			refused++
			continue
		}
		file, err := onnx.Parse(data)
		require.NoError(t, err)
		session := open(t, dev, file)
		sizes := []int{1, longest}
		for range 50 {
			sizes = append(sizes, 1+r.IntN(longest), int(math.Pow(longest, r.Float64())))
		}
		for _, steps := range sizes {
			got, err := session.Run(t.Context(), onnx.Tensors{"x": tensor.New(tensor.WithBacking(zeros[:steps]), tensor.WithShape(steps))})
			require.NoError(t, err, "%s at %d", f.text, steps)
			require.Equal(t, f.of(steps), array(t, got["output_0"]).Shape[0], "%s at %d", f.text, steps)
		}
	}
	assert.LessOrEqual(t, refused, *formulas/10)
}
