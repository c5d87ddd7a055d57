package graph_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

func dense(values ...float64) *tensor.Dense { return tensor.New(tensor.WithBacking(values)) }

func holding(g *G.ExprGraph, name string, value any) *G.Node {
	return G.NodeFromAny(g, value, G.WithName(name))
}

func machineOn(t *testing.T, d *device.Device, g *G.ExprGraph, options ...G.VMOpt) *graph.Machine {
	m := graph.NewMachineOn(d, g, graph.Config{}, options...)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func stockGrad(t *testing.T, cost *G.Node, wrt ...*G.Node) G.Nodes {
	t.Helper()
	gradients, err := G.Grad(cost, wrt...)
	require.NoError(t, err)
	return gradients
}

func gradOf(t *testing.T, n *G.Node) any {
	t.Helper()
	gradient, err := n.Grad()
	require.NoError(t, err)
	require.NotNil(t, gradient)
	return gradient.Data()
}

func TestMachineLetsAndReads(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		g := G.NewGraph()
		x := G.NewMatrix(g, tensor.Float64, G.WithShape(2, 2), G.WithName("x"))
		scale := G.NewScalar(g, tensor.Float64, G.WithName("scale"))
		y := G.Must(G.Mul(x, scale))
		whole, positive := G.Must(G.ConvType(y, tensor.Float64, tensor.Int)), G.Must(G.Gt(y, scale, false))
		total := G.NewF64(0)
		var read, readTotal G.Value = nil, total
		G.Read(y, &read)
		G.Read(G.Must(G.Sum(y)), &readTotal)
		m := machineOn(t, d, g)

		value := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float64{1, 2, 3, 4}))
		require.NoError(t, m.Let(x, value))
		require.ErrorContains(t, m.RunAll(), `input "scale": no value is bound`)
		require.NoError(t, G.Let(scale, float32(2)))
		require.ErrorContains(t, m.RunAll(), `input "scale": its value is float32[], want float64[]`)
		require.NoError(t, G.Let(scale, 1.5))
		require.NoError(t, m.RunAll())
		assert.Equal(t, []float64{1.5, 3, 4.5, 6}, read.Data())
		assert.Equal(t, []int{1, 3, 4, 6}, whole.Value().Data())
		assert.Equal(t, []bool{false, true, true, true}, positive.Value().Data())
		assert.Equal(t, G.NewF64(15), total)

		require.NoError(t, value.T()) // a change in place, and without Reset
		require.NoError(t, m.RunAll())
		assert.Equal(t, []float64{1.5, 4.5, 3, 6}, read.Data())
	})
}

func TestMachineKeepsTheValuesThatAreAskedFor(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	chain := func() (g *G.ExprGraph, links G.Nodes) {
		g = G.NewGraph()
		x := holding(g, "x", dense(1, 2))
		for links = (G.Nodes{x}); len(links) <= 50; {
			links = append(links, G.Must(G.Add(links[len(links)-1], x)))
		}
		stockGrad(t, G.Must(G.Sum(links[50])), x)
		return g, links
	}
	g, links := chain()
	G.WithName("third")(links[3])
	require.NoError(t, machineOn(t, cpu, g, G.WithWatchlist(links[4])).RunAll())
	for _, i := range []int{3, 4, 30, 50} {
		assert.Equal(t, []float64{float64(i + 1), float64(2*i + 2)}, links[i].Value().Data())
	}
	assert.Nil(t, links[2].Value())
	assert.Equal(t, []float64{51, 51}, gradOf(t, links[0]))

	g, links = chain()
	require.NoError(t, machineOn(t, cpu, g, G.TraceExec()).RunAll())
	assert.Equal(t, []float64{3, 6}, links[2].Value().Data())
	assert.Equal(t, []float64{1, 1}, gradOf(t, links[2]))
}

func TestMachineAccumulatesOnlyUnderBindDualValues(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		g := G.NewGraph()
		bound, free, scalar := holding(g, "bound", dense(1, 2)), holding(g, "free", dense(3, 4)), holding(g, "scalar", 5.0)
		stockGrad(t, G.Must(G.Add(G.Must(G.Mul(bound, free)), scalar)), bound, free, scalar)
		m := machineOn(t, d, g, G.BindDualValues(bound))
		for range 3 {
			require.NoError(t, m.RunAll())
			m.Reset()
		}
		assert.Equal(t, []float64{9, 12}, gradOf(t, bound))
		assert.Equal(t, []float64{1, 2}, gradOf(t, free))

		// The scalar's gradient is Gorgonia's own constant 1, which a solver would clear.
		require.NoError(t, G.NewVanillaSolver(G.WithLearnRate(1)).Step([]G.ValueGrad{bound, scalar}))
		require.NoError(t, m.RunAll())
		assert.Equal(t, []float64{3, 4}, gradOf(t, bound))
		assert.Equal(t, G.NewF64(4), scalar.Value())
		assert.Equal(t, G.NewF64(1), scalar.Deriv().Value())
	})
}

func TestMachineServesEverySolver(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	rate := G.WithLearnRate(0.1)
	solvers := func() []G.Solver {
		return []G.Solver{
			G.NewVanillaSolver(rate),
			G.NewMomentum(rate),
			G.NewAdamSolver(rate),
			G.NewAdamW(rate),
			G.NewRMSPropSolver(rate),
			G.NewAdaGradSolver(),
		}
	}
	for i, solver := range solvers() {
		// The two weights share one gradient node, which solvers overwrite.
		g := G.NewGraph()
		a, b := holding(g, "a", dense(1, -2)), holding(g, "b", dense(1, -2))
		stockGrad(t, G.Must(G.Sum(G.Must(G.Square(G.Must(G.Add(a, b)))))), a, b)
		m := machineOn(t, cpu, g)
		byHand, twin := holding(G.NewGraph(), "byHand", dense(1, -2)), solvers()[i]
		for range 5 {
			require.NoError(t, m.RunAll())
			require.NoError(t, solver.Step([]G.ValueGrad{a, b}))
			w := byHand.Value().Data().([]float64)
			G.WithGrad(dense(4*w[0], 4*w[1]))(byHand)
			require.NoError(t, twin.Step([]G.ValueGrad{byHand}))
		}
		assert.InDeltaSlice(t, byHand.Value().Data(), a.Value().Data(), 1e-12, "%T", solver)
		assert.InDeltaSlice(t, byHand.Value().Data(), b.Value().Data(), 1e-12, "%T", solver)
	}
}

func TestMachineFollowsModesAndRunningStatistics(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		g := G.NewGraph()
		x := holding(g, "x", tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float64{1, 10, 3, 14})))
		scale, bias := holding(
			g,
			"scale",
			tensor.Ones(tensor.Float64, 1, 2),
		), holding(
			g,
			"bias",
			tensor.New(tensor.Of(tensor.Float64), tensor.WithShape(1, 2)),
		)
		y, _, _, norm, err := G.BatchNorm(x, scale, bias, 0.5, 0)
		require.NoError(t, err)
		dropped := G.Must(G.Dropout(x, 1))
		training, evaluating := machineOn(t, d, g), machineOn(t, d, g, G.EvalMode())

		require.NoError(t, training.RunAll())
		require.NoError(t, training.RunAll())
		assert.InDeltaSlice(t, []float64{-1, -1, 1, 1}, y.Value().Data(), 1e-12)
		assert.Equal(t, []float64{0, 0, 0, 0}, dropped.Value().Data())

		want := []float64{-0.5 / math.Sqrt(1.75), 1 / 2.5, 1.5 / math.Sqrt(1.75), 5 / 2.5}
		require.NoError(t, evaluating.RunAll())
		assert.InDeltaSlice(t, want, y.Value().Data(), 1e-12)
		assert.Equal(t, x.Value().Data(), dropped.Value().Data())

		require.NoError(t, norm.SetTraining(false))
		require.NoError(t, training.RunAll())
		assert.InDeltaSlice(t, want, y.Value().Data(), 1e-12)
		mean, variance := norm.Stats()
		assert.InDeltaSlice(t, []float64{1.5, 9}, mean.Data(), 1e-12)
		assert.InDeltaSlice(t, []float64{1.75, 6.25}, variance.Data(), 1e-12)
	})
}

func TestMachineFollowsASliceThatMoves(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		g := G.NewGraph()
		table := holding(g, "table", tensor.New(tensor.WithShape(4, 2), tensor.WithBacking([]float64{0, 1, 2, 3, 4, 5, 6, 7})))
		row := G.Must(G.Slice(table, G.S(0)))
		stockGrad(t, G.Must(G.Sum(G.Must(G.Square(row)))), table)
		m := machineOn(t, d, g)
		for _, i := range []int{0, 2, 3, 0, 1} {
			require.NoError(t, G.UnsafeLet(row, G.S(i)))
			require.NoError(t, m.RunAll())
			want := make([]float64, 8)
			want[2*i], want[2*i+1] = float64(4*i), float64(4*i+2)
			assert.Equal(t, want, gradOf(t, table))
		}
		require.NoError(t, G.UnsafeLet(row, G.S(4)))
		require.ErrorContains(t, m.RunAll(), "Start 4 is greater than size 4")
		require.NoError(t, G.UnsafeLet(row, G.S(0, 2)))
		require.ErrorContains(t, m.RunAll(), "built the graph for float64[2]")
	})
}

func TestMachineSetsInputs(t *testing.T) {
	g := G.NewGraph()
	a, b := holding(g, "a", dense(1, 0)), holding(g, "b", dense(1, 1))
	sum := G.Must(G.Add(a, b))
	G.Set(a, b)
	G.Set(b, sum)
	m := machineOn(t, testdevice.Open(t, "cpu"), g)
	require.ErrorContains(t, m.Set(a, sum), "has no value")
	for range 5 {
		require.NoError(t, m.RunAll())
	}
	assert.Equal(t, []float64{8, 5}, a.Value().Data())
	require.NoError(t, m.Set(a, sum))
	assert.Equal(t, []float64{13, 8}, a.Value().Data())
}

func TestMachineRunsSubgraphs(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	g := G.NewGraph()
	w, target := holding(g, "w", dense(1, 2)), G.NewVector(g, tensor.Float64, G.WithShape(2), G.WithName("target"))
	prediction := G.Must(G.Square(w))
	gradients := stockGrad(t, G.Must(G.Mul(prediction, target)), w)
	require.NoError(t, machineOn(t, cpu, g.SubgraphRoots(prediction)).RunAll())
	assert.Equal(t, []float64{1, 4}, prediction.Value().Data())

	require.NoError(t, G.Let(target, dense(3, 5)))
	require.NoError(t, machineOn(t, cpu, g.SubgraphRoots(gradients[0])).RunAll())
	assert.Equal(t, []float64{6, 20}, gradients[0].Value().Data())
}

func TestMachineTakesGradientsOfTheUsersMaking(t *testing.T) {
	g := G.NewGraph()
	a, b, seed := holding(g, "a", dense(1, 2)), holding(g, "b", dense(3, 4)), holding(g, "seed", dense(10, 100))
	gradients, err := G.Backpropagate(G.Nodes{G.Must(G.HadamardProd(G.Must(G.Log2(a)), b))}, G.Nodes{seed}, G.Nodes{a, b})
	require.NoError(t, err)
	G.SetDerivOf(G.Must(G.Mul(gradients[0], G.NewConstant(math.Ln2))), a)
	require.NoError(t, machineOn(t, testdevice.Open(t, "cpu"), g).RunAll())
	assert.InDeltaSlice(t, []float64{30, 200}, gradOf(t, a), 1e-12)
	assert.InDeltaSlice(t, []float64{0, 100}, gradOf(t, b), 1e-12)
}

func TestMachineRunsVolutesOpsAndParameters(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		g := G.NewGraph()
		rate, runs := graph.NewParameter("rate", dense(2)), graph.NewParameter("runs", dense(0))
		runs.SetFrozen(true)
		runs.Assign(ops.Add(runs.Node(g), ops.Full(runs.Node(g), 1)))
		x := holding(g, "x", tensor.New(tensor.WithShape(3, 1), tensor.WithBacking([]float64{1, 2, 3})))
		horner := func(states, inputs []*G.Node) (next, outputs []*G.Node) {
			return []*G.Node{G.Must(G.Add(ops.Mul(states[0], rate.Node(g)), inputs[0]))}, nil
		}
		last, _ := ops.Scan(horner, []*G.Node{ops.Full(x, 0, 1)}, x)
		cost := G.Must(G.Sum(last[0])) // rate² + 2·rate + 3
		learnables := graph.Learnables(g)
		stockGrad(t, cost, learnables...)
		m := machineOn(t, d, g)
		for _, want := range []float64{11, 4.25} {
			require.NoError(t, m.RunAll())
			require.NoError(t, G.NewVanillaSolver(G.WithLearnRate(0.25)).Step(G.NodesToValueGrads(learnables)))
			assert.Equal(t, G.NewF64(want), cost.Value())
		}
		for p, want := range map[*graph.Parameter]float64{rate: -0.25, runs: 2} {
			value, err := p.Value()
			require.NoError(t, err)
			assert.Equal(t, []float64{want}, value.Float64s())
		}
	})
}

func TestMachineRefuses(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	logarithms := func(values ...float64) *G.ExprGraph {
		g := G.NewGraph()
		G.Must(G.Log(holding(g, "x", dense(values...))))
		return g
	}
	mistaken := G.NewGraph()
	ops.Reshape(holding(mistaken, "x", dense(1, 2)), 3)
	for message, m := range map[string]*graph.Machine{
		"the graph is nil":    machineOn(t, cpu, nil),
		"the device is nil":   machineOn(t, nil, logarithms(1, 2)),
		"ExecuteFwdOnly":      machineOn(t, cpu, logarithms(1, 2), G.ExecuteFwdOnly()),
		"NaN found":           machineOn(t, cpu, logarithms(0, -1), G.WithNaNWatch()),
		"-Inf found":          machineOn(t, cpu, logarithms(-1, 0), G.WithInfWatch()),
		"do not fill shape [": machineOn(t, cpu, mistaken),
	} {
		require.ErrorContains(t, m.RunAll(), message)
	}

	m := machineOn(t, cpu, logarithms(0, -1))
	require.NoError(t, m.RunAll())
	require.ErrorContains(t, m.Let(logarithms(1, 2).Inputs()[0], dense(1, 2)), "not in the machine's graph")
	require.NoError(t, m.Close())
	require.ErrorIs(t, m.RunAll(), graph.ErrClosed)
}

func TestEachNewMachineDrawsOtherRandomNumbers(t *testing.T) {
	testdevice.Open(t, "cpu") // for its temporary cache
	g := G.NewGraph()
	noise := G.UniformRandomNode(g, tensor.Float64, 0, 1, 4)
	var draws []string
	for range 2 {
		m := graph.NewMachine(g)
		for range 2 {
			require.NoError(t, m.RunAll())
			draws = append(draws, fmt.Sprint(noise.Value().Data()))
		}
		require.NoError(t, m.Close())
	}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(draws))), 4)
}

// No test of this package may mention the average's function of that name.
func TestMaxPool1DRunsInAProgramWithoutItsLookAlike(t *testing.T) {
	g := G.NewGraph()
	x := G.NodeFromAny(g, tensor.New(tensor.WithShape(1, 1, 1, 4), tensor.WithBacking([]float32{1, 3, 5, 7})))
	y := G.Must(G.MaxPool1D(x, 2, 0, 2))
	m := graph.NewMachineOn(testdevice.Open(t, "cpu"), g, graph.Config{})
	defer m.Close()
	require.NoError(t, m.RunAll())
	assert.Equal(t, []float32{3, 7}, y.Value().Data())
}
