package stockops_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// spike returns 100 zeros, but for one element that printing leaves out.
func spike(height float64) *tensor.Dense {
	values := make([]float64, 100)
	values[50] = height
	return tensor.New(tensor.WithBacking(values))
}

func ramp(n int) modeltest.Input {
	return modeltest.Vector(tensor.Range(tensor.Float64, 0, n).([]float64)...)
}

func TestModelsGiveTheMathematicalResult(t *testing.T) {
	logits := modeltest.Vector(0, math.Log(3))
	series := floats(1, 1, 1, 4).Holding(1, 3, 5, 7)
	for _, c := range []struct {
		name  string
		model func(x *G.Node) *G.Node
		in    modeltest.Input
		want  []float64
	}{
		{"a softmax beside its logarithm", func(x *G.Node) *G.Node {
			p := must(G.SoftMax(x))
			return must(G.Add(must(G.Sum(p)), must(G.Mul(G.NewConstant(0.0), must(G.Sum(must(G.Log(p))))))))
		}, logits, []float64{1}},
		{"the logarithm of a softmax that underflows", func(x *G.Node) *G.Node {
			return must(G.Log(must(G.SoftMax(x))))
		}, modeltest.Vector(0, 2000), []float64{-2000, 0}},
		{"a softmax beside a log-softmax", func(x *G.Node) *G.Node {
			return ops.Concat(0, must(G.SoftMax(x)), must(G.LogSoftMax(x)))
		}, logits, []float64{0.25, 0.75, math.Log(0.25), math.Log(0.75)}},
		{"large constants", func(x *G.Node) *G.Node {
			a, b := must(G.Add(x, G.NewConstant(spike(1)))), must(G.Add(x, G.NewConstant(spike(5))))
			return must(G.Sum(must(G.Sub(b, a))))
		}, ramp(100), []float64{4}},
		{"a large constant that is used twice", func(x *G.Node) *G.Node {
			c := G.NewConstant(spike(2))
			return must(G.Sum(must(G.HadamardProd(must(G.Add(x, c)), c))))
		}, ramp(100), []float64{104}},
		{"constants with one name", func(x *G.Node) *G.Node {
			x = must(G.Add(x, G.NewConstant(1.0, G.WithName("c"))))
			return must(G.Mul(x, G.NewConstant(10.0, G.WithName("c"))))
		}, ramp(2), []float64{10, 20}},
		{"slices that are 256 apart", func(x *G.Node) *G.Node {
			return must(G.Sub(must(G.Slice(x, G.S(256, 258))), must(G.Slice(x, G.S(0, 2)))))
		}, ramp(512), []float64{256, 256}},
		{"those slices under gorgonia.Grad", func(x *G.Node) *G.Node {
			product := must(G.HadamardProd(must(G.Slice(x, G.S(256, 258))), must(G.Slice(x, G.S(0, 2)))))
			return ops.Slice(differentiate(t, must(G.Sum(product)), x)[0], 0, 0, 2)
		}, ramp(512), []float64{256, 257}},
		{"those slices in a scan's step", func(x *G.Node) *G.Node {
			_, outputs := ops.Scan(func(_, in []*G.Node) (_, _ []*G.Node) {
				return nil, G.Nodes{must(G.Sub(must(G.Slice(in[0], G.S(256, 258))), must(G.Slice(in[0], G.S(0, 2)))))}
			}, nil, ops.Reshape(x, 2, 512))
			return outputs[0]
		}, ramp(1024), []float64{256, 256, 256, 256}},
		{"two dropouts", func(x *G.Node) *G.Node {
			graph.SetTraining(x.Graph(), true)
			return must(G.Sub(must(G.Dropout(x, 0)), must(G.Dropout(x, 1))))
		}, ramp(3), []float64{0, 1, 2}},
		{"dropout in the mode that it was added in", func(x *G.Node) *G.Node {
			kept := must(G.Dropout(x, 1))
			graph.SetTraining(x.Graph(), true)
			return must(G.Add(kept, must(G.Dropout(ops.Neg(x), 1))))
		}, ramp(3), []float64{0, 1, 2}},
		{"operands whose hashes collide", func(x *G.Node) *G.Node {
			a, b := vector(x.Graph(), "w8423", 1, 2), vector(x.Graph(), "w914960", 10, 20)
			return must(G.Add(must(G.Square(a)), must(G.Square(b))))
		}, ramp(2), []float64{101, 404}},
		{"AveragePool1D", func(x *G.Node) *G.Node { return must(G.AveragePool1D(x, 2, 0, 2)) }, series, []float64{2, 6}},
		{"AveragePool1D between MaxPool1Ds", func(x *G.Node) *G.Node {
			return ops.Concat(3, must(G.MaxPool1D(x, 2, 0, 2)), must(G.AveragePool1D(x, 2, 0, 2)), must(G.MaxPool1D(x, 2, 0, 2)))
		}, series, []float64{3, 7, 2, 6, 3, 7}},
		{"the gradient of AveragePool1D", func(x *G.Node) *G.Node {
			return differentiate(t, must(G.Sum(must(G.AveragePool1D(x, 2, 0, 2)))), x)[0]
		}, series, []float64{0.5, 0.5, 0.5, 0.5}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := modeltest.Exact(t, c.model, modeltest.Draw(c.name, c.in.As(ir.Float64))...)
			assert.InDeltaSlice(t, c.want, got[0].Floats(), 1e-6)
			assert.Len(t, got[0].Floats(), len(c.want))
		})
	}
}

// collidingChain adds 1 to an input so often that a sum has the hash of an earlier one.
func collidingChain(g *G.ExprGraph) (sum *G.Node) {
	sum = vector(g, collidingName, 0, 0)
	one := G.NewConstant(1.0)
	for range chainLength {
		sum = must(G.Add(sum, one))
	}
	return sum
}

const (
	collidingName = "x1795"
	chainLength   = 1000
)

func TestAChainWhoseHashesCollide(t *testing.T) {
	g := G.NewGraph()
	collidingChain(g)
	require.Less(t, len(g.AllNodes()), chainLength, "Gorgonia has merged nothing")
	m := graph.NewMachineOn(testdevice.Open(t, "cpu"), g, graph.Config{})
	require.ErrorContains(t, m.RunAll(), "hashes collide")

	got := modeltest.Exact(t, func(g *G.ExprGraph, _ []*G.Node) []*G.Node { return G.Nodes{collidingChain(g)} })
	assert.Equal(t, []float64{chainLength, chainLength}, got[0].Floats())
}

func TestOnlyDoubtsCostASecondBuild(t *testing.T) {
	for name, c := range map[string]struct {
		model  func(x *G.Node) *G.Node
		builds int
	}{
		"Volute's ops": {func(x *G.Node) *G.Node { return ops.Add(ops.Exp(x), ops.Exp(x)) }, 1},
		"Gorgonia's ops": {func(x *G.Node) *G.Node {
			return must(G.Mean(must(G.Log(must(G.SoftMax(must(G.Rectify(must(G.Rectify(must(G.Add(x, x))))))))))))
		}, 1},
		"a node that is built twice": {func(x *G.Node) *G.Node { return must(G.Add(must(G.Exp(x)), must(G.Exp(x)))) }, 2},
	} {
		builds := 0
		nodes.Trace(func(_ *G.ExprGraph, in []*G.Node) []*G.Node {
			builds++
			return G.Nodes{c.model(in[0])}
		}, []ir.Type{ir.TypeOf(ir.Float32, 3)})
		assert.Equal(t, c.builds, builds, name)
	}
}

// An unrolled cell builds its bias's broadcast at each step, which Gorgonia merges.
func TestGradientsAfterASecondBuild(t *testing.T) {
	model := func(differentiate func(cost *G.Node, wrt ...*G.Node) []*G.Node, drift float64) func([]*G.Node) []*G.Node {
		builds := 0.0
		return func(in []*G.Node) []*G.Node {
			builds++
			h, weights, bias := in[0], in[1], in[2]
			// With a drift, this part is never the same twice.
			h = must(G.Add(h, must(G.Mul(must(G.Tanh(h)), G.NewConstant(1e-30*(1+drift*builds))))))
			for range 4 {
				h = must(G.Tanh(must(G.BroadcastAdd(must(G.Mul(h, weights)), bias, nil, []byte{0}))))
			}
			return differentiate(must(G.Mean(h)), in...)
		}
	}
	stock := func(cost *G.Node, wrt ...*G.Node) []*G.Node { return differentiate(t, cost, wrt...) }
	in := modeltest.Draw("in", floats(2, 3), floats(3, 3), floats(3))
	want := modeltest.Exact(t, func(in []*G.Node) []*G.Node {
		h := in[0]
		for range 4 {
			h = ops.Tanh(ops.Add(ops.MatMul(h, in[1]), in[2]))
		}
		return graph.Grad(ops.Mean(h), in...)
	}, in...)
	for _, drift := range []float64{0, 1} {
		modeltest.Agree(t, modeltest.Exact(t, model(graph.Grad, drift), in...), want, 1e-12, "graph.Grad")
		modeltest.Agree(t, modeltest.Exact(t, model(stock, drift), in...), want, 1e-12, "gorgonia.Grad")
	}
}

func weight(x *G.Node, init G.InitWFn) *G.Node {
	return G.NewVector(x.Graph(), x.Dtype(), G.WithShape(100), G.WithName("w"), G.WithInit(init))
}

func TestModelsAreRefused(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	for _, c := range []struct {
		message string
		model   func(x *G.Node) *G.Node
	}{
		{`"w" has another value each time`, func(x *G.Node) *G.Node { return must(G.Add(x, weight(x, G.Gaussian(0, 1)))) }},
		{"two inputs named w", func(x *G.Node) *G.Node { return must(G.Add(weight(x, G.Ones()), weight(x, G.Zeroes()))) }},
		{"gorgonia.Read", func(x *G.Node) *G.Node {
			G.Read(x, new(G.Value))
			return x
		}},
		{"gorgonia.Set", func(x *G.Node) *G.Node {
			G.Set(weight(x, G.Ones()), x)
			return x
		}},
		{"keeps no running statistics", func(x *G.Node) *G.Node {
			x = ops.Reshape(x, 10, 10)
			y, _, _, _, err := G.BatchNorm(x, ops.Full(x, 1, 10, 10), ops.Full(x, 0, 10, 10), 0.1, 1e-5)
			return must(y, err)
		}},
		{"constants that print alike", func(x *G.Node) *G.Node {
			return must(G.Concat(0, x, G.NewConstant(spike(1)), G.NewConstant(spike(2))))
		}},
		{"constants that print alike", func(x *G.Node) *G.Node {
			a, b := x.Graph().Constant(spike(1)), x.Graph().Constant(spike(2))
			return must(G.Add(must(G.Add(x, a)), b))
		}},
		{"merged two softmaxes", func(x *G.Node) *G.Node { // in a model that is never the same twice
			x = must(G.Add(x, G.NewConstant(rand.Float64())))
			return must(G.Add(must(G.SoftMax(x)), must(G.LogSoftMax(x))))
		}},
	} {
		t.Run(c.message, func(t *testing.T) {
			_, err := modeltest.Compile(t, cpu, c.model, graph.Config{}).Call(t.Context(), spike(0))
			require.ErrorContains(t, err, c.message)
		})
	}
}

func TestTrainingRefusesAWeightThatItWouldNotTrain(t *testing.T) {
	m := nn.NewModule(1).WithDtype(tensor.Float64)
	scale := m.Parameter("scale", nn.Constant(1), 100)
	step := func(bias func(x *G.Node) *G.Node) error {
		loss := func(x *G.Node) *G.Node { return ops.Mean(ops.Mul(scale.Node(x.Graph()), bias(x))) }
		trainer, err := train.New(testdevice.Open(t, "cpu"), m.Parameters(), loss, train.Config{Optimizer: train.SGD{Rate: 1}})
		require.NoError(t, err)
		defer func() { require.NoError(t, trainer.Close()) }()
		return trainer.Step(t.Context(), spike(1))
	}
	require.ErrorContains(t, step(func(x *G.Node) *G.Node { return weight(x, G.Zeroes()) }), "training would never change it")

	mask := spike(1)
	require.NoError(t, step(func(x *G.Node) *G.Node { return G.NodeFromAny(x.Graph(), mask, G.WithName("mask")) }))
}

func TestLogLeavesItsOperandAlone(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	for name, machine := range map[string]func(*G.ExprGraph) G.VM{
		"Volute's machine": func(g *G.ExprGraph) G.VM { return graph.NewMachineOn(cpu, g, graph.Config{}) },
		"the tape machine": func(g *G.ExprGraph) G.VM { return G.NewTapeMachine(g) },
	} {
		t.Run(name, func(t *testing.T) {
			g := G.NewGraph()
			p := must(G.SoftMax(vector(g, "x", 0, math.Log(3), -2000)))
			var logarithms, ofProduct, probabilities G.Value
			G.Read(must(G.Log(p)), &logarithms)
			G.Read(must(G.Log(must(G.HadamardProd(vector(g, "weights", 4, 4, 1), p)))), &ofProduct)
			G.Read(p, &probabilities)
			require.NoError(t, machine(g).RunAll())
			assert.InDeltaSlice(t, []float64{0.25, 0.75, 0}, probabilities.Data(), 1e-12)
			assert.InDeltaSlice(t, []float64{0.25, 0.75, 0}, p.Value().Data(), 1e-12)
			assert.InDeltaSlice(t, []float64{math.Log(0.25), math.Log(0.75), math.Log(0.25) - 2000}, logarithms.Data(), 1e-12)
			assert.InDeltaSlice(t, []float64{0, math.Log(3), math.Log(0.25) - 2000}, ofProduct.Data(), 1e-12)
		})
	}
	t.Run("1-x", func(t *testing.T) {
		g := G.NewGraph()
		x := vector(g, "x", 0.5)
		// Gorgonia rewrites the logarithm only for its own constant 1, which Grad adds.
		cost := must(G.Sum(x))
		differentiate(t, cost, x)
		s := must(G.Sub(cost.Deriv(), x))
		y := must(G.Add(must(G.Exp(s)), must(G.Log(s))))
		run(t, cpu, g)
		assert.InDelta(t, math.Exp(0.5)+math.Log(0.5), array(t, y.Value()).Float(0), 1e-12)
	})
}

func TestEvalModeRefusesLayersThatItCannotSwitch(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	g := G.NewGraph()
	x := vector(g, "x", 1, 2)
	evaluated := ops.Neg(ops.Dropout(x, 0.5))
	graph.SetTraining(g, true)
	ops.Dropout(x, 0.5)
	require.ErrorContains(t, graph.NewMachineOn(cpu, g, graph.Config{}, G.EvalMode()).RunAll(), "added in training mode")

	run(t, cpu, g.SubgraphRoots(evaluated), G.EvalMode())
	assert.Equal(t, []float64{-1, -2}, evaluated.Value().Data())
}
