package stockops_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

func vector(g *G.ExprGraph, name string, values ...float64) *G.Node {
	return declare(g, name, ir.ArrayOf(ir.TypeOf(ir.Float64, len(values)), values...))
}

// counting returns an input that holds 0, 1, 2 and so on.
func counting(g *G.ExprGraph, name string, shape ...int) *G.Node {
	a := ir.NewArray(ir.TypeOf(ir.Float64, shape...))
	for i := range a.Shape.Size() {
		a.SetInt(i, int64(i))
	}
	return declare(g, name, a)
}

func differentiate(t *testing.T, cost *G.Node, wrt ...*G.Node) G.Nodes {
	t.Helper()
	gradients, err := G.Grad(cost, wrt...)
	require.NoError(t, err)
	return gradients
}

func TestRightWhereTheTapeMachineIsWrong(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	t.Run("sum over an inner axis", func(t *testing.T) {
		g := G.NewGraph()
		sum := must(G.Sum(counting(g, "x", 1, 2, 3, 2), 2))
		run(t, cpu, g)
		assert.Equal(t, []float64{6, 9, 24, 27}, sum.Value().Data())
	})
	t.Run("inputs whose names hash alike", func(t *testing.T) {
		g := G.NewGraph()
		a, b := vector(g, "w8423", 1, 2), vector(g, "w914960", 10, 20)
		require.Equal(t, a.Hashcode(), b.Hashcode())
		sum := must(G.Add(a, b))
		run(t, cpu, g)
		assert.Equal(t, []float64{11, 22}, sum.Value().Data())
	})
	t.Run("constants of two types that print alike", func(t *testing.T) {
		g := G.NewGraph()
		must(G.Mul(declare(g, "single", ir.ArrayOf(ir.TypeOf(ir.Float32, 1), 1)), G.NewConstant(float32(0.1))))
		y := must(G.Mul(vector(g, "double", 1, 2), G.NewConstant(0.1)))
		run(t, cpu, g)
		assert.Equal(t, []float64{0.1, 0.2}, y.Value().Data())
	})
	t.Run("a softmax that is read before its logarithm is taken", func(t *testing.T) {
		g := G.NewGraph()
		p := must(G.SoftMax(vector(g, "x", 0, math.Log(3))))
		var probabilities, logarithms G.Value
		G.Read(p, &probabilities)
		G.Read(must(G.Log(p)), &logarithms)
		run(t, cpu, g)
		assert.InDeltaSlice(t, []float64{0.25, 0.75}, probabilities.Data(), 1e-12)
		assert.InDeltaSlice(t, []float64{math.Log(0.25), math.Log(0.75)}, logarithms.Data(), 1e-12)
	})
	t.Run("parts of a Concat that are 256 apart", func(t *testing.T) {
		g := G.NewGraph()
		a, b, weights := counting(g, "a", 256), counting(g, "b", 256), counting(g, "weights", 512)
		differentiate(t, must(G.Mul(must(G.Concat(0, a, b)), weights)), a, b)
		run(t, cpu, g)
		assert.Equal(t, weights.Value().Data(), append(gradient(t, a).Floats(), gradient(t, b).Floats()...))
	})
	t.Run("ties for the maximum", func(t *testing.T) {
		g := G.NewGraph()
		x := vector(g, "x", 3, 1, 3)
		differentiate(t, must(G.Max(x)), x)
		run(t, cpu, g)
		assert.Equal(t, []float64{0.5, 0, 0.5}, gradient(t, x).Floats())
	})
}

func TestCornersKeepGorgoniasGradients(t *testing.T) {
	g := G.NewGraph()
	x, a, b := vector(g, "x", -1, 0, 1), vector(g, "a", 1, 2, 3), vector(g, "b", 2, 2, 2)
	differentiate(t, must(G.Sum(must(G.Add(must(G.Rectify(x)), must(G.MaxBetween(a, b)))))), x, a, b)
	run(t, testdevice.Open(t, "cpu"), g)
	assert.Equal(t, []float64{0, 1, 1}, gradient(t, x).Floats())
	assert.Equal(t, []float64{0, 1, 1}, gradient(t, a).Floats())
	assert.Equal(t, []float64{1, 0, 0}, gradient(t, b).Floats())
}

func oneHot(at int, options ...G.NodeConsOpt) *G.Node {
	elements := make([]float64, 100)
	elements[at] = 1
	return G.NewConstant(tensor.New(tensor.WithBacking(elements)), options...)
}

func TestWhatCannotHaveBeenMergedRuns(t *testing.T) {
	g := G.NewGraph()
	x := counting(g, "x", 100)
	quotient := must(G.HadamardDiv(oneHot(4), must(G.Add(x, G.NewConstant(1.0)))))
	cost := must(G.Sum(quotient))
	G.Read(differentiate(t, cost, x)[0], new(G.Value))
	largest := must(G.MaxPool2D(counting(g, "series", 1, 1, 1, 4), tensor.Shape{1, 2}, []int{0, 0, 0, 0}, []int{1, 2}))
	run(t, testdevice.Open(t, "cpu"), g)
	assert.InDelta(t, 0.2, cost.Value().Data(), 1e-12)
	assert.Equal(t, []float64{1, 3}, largest.Value().Data())
}

// foreignOp is an op of a user's own.
type foreignOp struct{ G.Iop }

func (foreignOp) String() string { return "Fancy" }

func TestFaultsAreReported(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	for _, c := range []struct {
		message string
		build   func(g *G.ExprGraph, x *G.Node)
	}{
		{"cannot run the op Fancy (stockops_test.foreignOp)", func(_ *G.ExprGraph, x *G.Node) { must(G.Exp(must(G.ApplyOp(foreignOp{}, x)))) }},
		{"YOLOv3 with targets", func(g *G.ExprGraph, _ *G.Node) {
			must(G.YOLOv3(counting(g, "image", 1, 6, 2, 2), []float32{1, 2}, []int{0}, 8, 1, 0.5, counting(g, "targets", 1, 1, 2, 2)))
		}},
		{"merged two inputs without a name", func(g *G.ExprGraph, _ *G.Node) {
			unnamed := func() *G.Node { return G.NewVector(g, tensor.Float64, G.WithShape(2), G.WithInit(G.Ones())) }
			a, b := unnamed(), unnamed()
			differentiate(t, must(G.Mul(a, b)), a, b)
		}},
		{"merged two random nodes", func(g *G.ExprGraph, _ *G.Node) {
			must(G.Sub(G.UniformRandomNode(g, tensor.Float64, 0, 1, 3), G.UniformRandomNode(g, tensor.Float64, 0, 1, 3)))
		}},
		{"merged two dropouts", func(_ *G.ExprGraph, x *G.Node) { must(G.Add(must(G.Dropout(x, 0.1)), must(G.Dropout(x, 0.9)))) }},
		{"merged two softmaxes", func(_ *G.ExprGraph, x *G.Node) { must(G.Mul(must(G.SoftMax(x)), must(G.LogSoftMax(x)))) }},
		{"merged two slices", func(g *G.ExprGraph, _ *G.Node) {
			all := counting(g, "gates", 1024)
			gates, err := G.Unconcat(all, 0, 4)
			require.NoError(t, err)
			differentiate(t, must(G.Sum(must(G.ReduceAdd(gates)))), all)
		}},
		{"merged two slices", func(g *G.ExprGraph, _ *G.Node) {
			all := counting(g, "halves", 512)
			gated := must(G.HadamardProd(must(G.Slice(all, G.S(0, 256))), must(G.Sigmoid(must(G.Slice(all, G.S(256, 512)))))))
			differentiate(t, must(G.Sum(gated)), all)
		}},
		{"merged two softmaxes", func(_ *G.ExprGraph, x *G.Node) {
			differentiate(t, must(G.Mul(must(G.SoftMax(x)), must(G.LogSoftMax(x)))), x)
		}},
		{"merged two dropouts", func(_ *G.ExprGraph, x *G.Node) {
			differentiate(t, must(G.Sum(must(G.Square(must(G.Concat(0, must(G.Dropout(x, 0.1)), must(G.Dropout(x, 0.9)))))))), x)
		}},
		{"merges large constants", func(g *G.ExprGraph, _ *G.Node) {
			must(G.Add(must(G.Add(counting(g, "long", 100), oneHot(40))), oneHot(50)))
		}},
		{"merges large constants", func(g *G.ExprGraph, _ *G.Node) {
			long := counting(g, "long", 100)
			a := must(G.Mul(long, oneHot(40, G.WithName("a"))))
			b := must(G.Mul(long, oneHot(50, G.WithName("b"))))
			differentiate(t, must(G.Sub(a, b)), long)
		}},
		{"AveragePool1D, which builds a max pool", func(g *G.ExprGraph, _ *G.Node) {
			must(G.AveragePool1D(counting(g, "series", 1, 1, 1, 4), 2, 0, 2))
		}},
		{"which are parts of a Concat", func(g *G.ExprGraph, _ *G.Node) {
			a, b := counting(g, "a", 256), counting(g, "b", 256)
			G.Read(differentiate(t, must(G.Sum(must(G.Square(must(G.Concat(0, a, b)))))), a, b)[1], new(G.Value))
		}},
		{"w8423 and w914960 have the same hash", func(g *G.ExprGraph, _ *G.Node) {
			must(G.Add(must(G.Exp(vector(g, "w8423", 1, 2))), must(G.Exp(vector(g, "w914960", 10, 20)))))
		}},
		{"merged two inputs named w", func(g *G.ExprGraph, _ *G.Node) { must(G.Add(vector(g, "w", 1), vector(g, "w", 2))) }},
		{"merged two normalizations", func(g *G.ExprGraph, _ *G.Node) {
			image := counting(g, "image", 2, 4, 2, 2)
			must(G.Add(must(G.GroupNorm(image, image, image, 2, 4, 1e-5)), must(G.GroupNorm(image, image, image, 2, 4, 1))))
		}},
		{"whose dilations it cannot tell apart", func(g *G.ExprGraph, _ *G.Node) {
			image, filter := counting(g, "image", 1, 1, 1, 7), counting(g, "filter", 1, 1, 1, 2)
			must(G.Add(must(G.Conv1d(image, filter, 2, 0, 4, 1)), must(G.Conv1d(image, filter, 2, 0, 4, 2))))
		}},
		{"within a scan's step", func(_ *G.ExprGraph, x *G.Node) {
			ops.Scan(func(_, in []*G.Node) (_, _ []*G.Node) { return nil, G.Nodes{must(G.Dropout(in[0], 0.5))} }, nil, ops.Reshape(x, 1, 5))
		}},
		{"the result is float64[3], but Gorgonia built the graph for float64[2]", func(_ *G.ExprGraph, x *G.Node) { must(G.Slice(x, G.S(0, 5, 2))) }},
		{"has given the second the first one's gradients", func(_ *G.ExprGraph, x *G.Node) {
			shared := must(G.Exp(x))
			first, second := must(G.Sum(shared)), must(G.Sum(must(G.Square(shared))))
			differentiate(t, first, x)
			differentiate(t, second, x)
		}},
		{"has given the second the first one's gradients", func(_ *G.ExprGraph, x *G.Node) {
			loss := must(G.Sum(must(G.Exp(x))))
			total := must(G.Add(loss, must(G.Sum(must(G.Square(x))))))
			differentiate(t, loss, x)
			differentiate(t, total, x)
		}},
		{"two costs that share x", func(_ *G.ExprGraph, x *G.Node) {
			differentiate(t, must(G.Sum(must(G.Exp(x)))), x)
			differentiate(t, must(G.Sum(must(G.Square(x)))), x)
		}},
		{"two costs that share x", func(g *G.ExprGraph, x *G.Node) {
			differentiate(t, must(G.Sum(must(G.Exp(x)))), x)
			own := counting(g, "own", 5)
			G.Read(differentiate(t, must(G.Mul(must(G.HadamardProd(own, x)), x)), own, x)[1], new(G.Value))
		}},
		{"index", func(g *G.ExprGraph, x *G.Node) {
			must(G.ByIndices(x, declare(g, "i", ir.ArrayOf(ir.TypeOf(ir.Int64, 2), 1, 5)), 0))
		}},
	} {
		t.Run(c.message, func(t *testing.T) {
			g := G.NewGraph()
			c.build(g, counting(g, "x", 5))
			m := graph.NewMachineOn(cpu, g, graph.Config{})
			require.ErrorContains(t, m.RunAll(), c.message)
			require.NoError(t, m.Close())
		})
	}
}

func TestASoftmaxOutlivesItsLogarithmAndPower(t *testing.T) {
	g := G.NewGraph()
	x := vector(g, "x", 0, math.Log(3))
	p := must(G.SoftMax(x))
	cost := must(G.Sum(must(G.HadamardProd(must(G.Pow(p, G.NewConstant(2.0))), must(G.Log(p))))))
	differentiate(t, cost, x)
	run(t, testdevice.Open(t, "cpu"), g)
	assert.InDelta(t, math.Log(0.25)/16+math.Log(0.75)*9/16, cost.Value().Data(), 1e-12)
}

func TestSeparateCostsMayEachHaveAGrad(t *testing.T) {
	g := G.NewGraph()
	data, a, b := vector(g, "data", 2, 3), vector(g, "a", 1, 1), vector(g, "b", 4, 5)
	differentiate(t, must(G.Mul(data, a)), a)
	differentiate(t, must(G.Mul(must(G.Square(b)), data)), b)
	run(t, testdevice.Open(t, "cpu"), g)
	assert.Equal(t, []float64{2, 3}, gradient(t, a).Floats())
	assert.Equal(t, []float64{16, 30}, gradient(t, b).Floats())
}

func TestAGeneratorsGradPassesByTheDiscriminator(t *testing.T) {
	for _, order := range [][]int{{0, 1}, {1, 0}} {
		g := G.NewGraph()
		sample, generator, discriminator := vector(g, "sample", 1, 2), vector(g, "generator", 3, 4), vector(g, "discriminator", 5, 6)
		score := func(x *G.Node) *G.Node { return must(G.Square(must(G.Mul(x, discriminator)))) }
		costs, weights := G.Nodes{score(sample), score(must(G.Neg(generator)))}, G.Nodes{discriminator, generator}
		for _, i := range order {
			differentiate(t, costs[i], weights[i])
		}
		run(t, testdevice.Open(t, "cpu"), g)
		assert.Equal(t, []float64{2 * 17 * 1, 2 * 17 * 2}, gradient(t, discriminator).Floats())
		assert.Equal(t, []float64{2 * 39 * 5, 2 * 39 * 6}, gradient(t, generator).Floats())
	}
}

// Gradient ops are reached only by calling SymDiff: after gorgonia.Grad the
// gradients are taken anew.
func TestGradientOpsAgreeWithGrad(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	image, kernel, ones := floats(2, 4, 4, 3), tensor.Shape{2, 2}, []int{1, 1}
	normalized := func(y *G.Node, err error) (*G.Node, error) {
		for y.Op() != nil && len(stockops.Children(y)) > 1 { // past the bias and the scale
			children := stockops.Children(y)
			if y = children[0]; y.IsVar() {
				y = children[1]
			}
		}
		return y, err
	}
	for _, c := range []opCase{
		op("MaxPool2D", func(x G.Nodes) (*G.Node, error) { return G.MaxPool2D(x[0], kernel, ones, ones) }, "", image),
		op("AveragePool2D", func(x G.Nodes) (*G.Node, error) { return G.AveragePool2D(x[0], kernel, ones, ones) }, "", image),
		op("Upsample2D", func(x G.Nodes) (*G.Node, error) { return G.Upsample2D(x[0], 2) }, "", image),
		op("Im2Col", func(x G.Nodes) (*G.Node, error) { return G.Im2Col(x[0], kernel, ones, ones, ones) }, "", image),
		op("Slice", func(x G.Nodes) (*G.Node, error) { return G.Slice(x[0], G.S(1)) }, "", image),
		op("ByIndices", func(x G.Nodes) (*G.Node, error) { return G.ByIndices(x[0], x[1], 1) }, "", image, ints(3, 3, 0)),
		op("SoftMax", along(G.SoftMax, 1), "", image),
		op("Sparsemax", along(G.Sparsemax), "", floats(3, 5)),
		op("Dropout", func(x G.Nodes) (*G.Node, error) { return G.Dropout(x[0], 0.4) }, "", image),
		op("GroupNorm", func(x G.Nodes) (*G.Node, error) { return normalized(G.GroupNorm(x[0], x[1], x[1], 2, 4, 1e-3)) }, "", image, image),
		op("BatchNorm", func(x G.Nodes) (*G.Node, error) {
			y, _, _, _, err := G.BatchNorm(x[0], x[1], x[1], 0.1, 1e-3)
			return normalized(y, err)
		}, "", image, image),
		op("CTCLoss", func(x G.Nodes) (*G.Node, error) { return G.CTCLoss(x[0], x[1], x[2], x[3], G.ReductionMean) }, "",
			floats(4, 2, 3), ints(1, 2, 2), ints(4, 3), ints(2, 1)),
	} {
		t.Run(c.name, func(t *testing.T) {
			g, x, _ := declareAll(modeltest.Converted(ir.Float64, modeltest.Draw(c.name, c.in...)...))
			y := must(c.build(x))
			dy := declare(g, "dy", modeltest.Draw("dy", floats(y.Shape()...).As(ir.Float64))[0])
			gradients, err := y.Op().(G.SDOp).SymDiff(stockops.Children(y), y, dy)
			require.NoError(t, err)
			var got, want G.Value
			G.Read(gradients[0], &got)
			G.Read(graph.Grad(ops.Sum(ops.Mul(y, dy)), x[0])[0], &want)
			run(t, cpu, g)
			modeltest.Agree(t, []ir.Array{array(t, got)}, []ir.Array{array(t, want)}, 1e-12, "SymDiff")
		})
	}
}

func moments(values []float64) (mean, deviation float64) {
	for _, v := range values {
		mean += v / float64(len(values))
	}
	for _, v := range values {
		deviation += (v - mean) * (v - mean) / float64(len(values))
	}
	return mean, math.Sqrt(deviation)
}

func TestRandomOps(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		const n = 20000
		g := G.NewGraph()
		x := G.NewVector(g, tensor.Float32, G.WithShape(n), G.WithName("x"), G.WithInit(G.Ones()))
		dropped := must(G.Dropout(x, 0.2))
		differentiate(t, must(G.Sum(dropped)), x)
		want := map[*G.Node][2]float64{
			G.UniformRandomNode(g, tensor.Float32, 2, 5, n):       {3.5, math.Sqrt(0.75)},
			G.GaussianRandomNode(g, tensor.Float32, -1, 2, n+1):   {-1, 2},
			G.BinomialRandomNode(g, tensor.Float32, 10, 0.1, n+2): {1, math.Sqrt(0.9)},
			dropped: {1, 0.5},
		}
		run(t, d, g, G.TraceExec())
		for node, want := range want {
			mean, deviation := moments(array(t, node.Value()).Floats())
			got := []float64{mean, deviation}
			assert.InDeltaSlice(t, want[:], got, 4*want[1]/math.Sqrt(n), node.Name())
		}
		assert.Equal(t, array(t, dropped.Value()).Floats(), gradient(t, x).Floats())
		assert.Subset(t, []float64{0, 1.25}, gradient(t, x).Floats())
	})
}
