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
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// Each step makes a 3×3 matrix of two others.
var steps = []func(a, b *G.Node) (*G.Node, error){
	G.Add, G.Sub, G.HadamardProd, G.Mul,
	func(a, _ *G.Node) (*G.Node, error) { return G.Tanh(a) },
	func(a, _ *G.Node) (*G.Node, error) { return G.Neg(a) },
	func(a, _ *G.Node) (*G.Node, error) { return G.Transpose(a) },
	func(a, _ *G.Node) (*G.Node, error) { return G.Log(must(G.Sigmoid(a))) },
	func(a, _ *G.Node) (*G.Node, error) { return G.Reshape(must(G.Ravel(a)), tensor.Shape{3, 3}) },
	func(a, b *G.Node) (*G.Node, error) { return G.Mul(a, must(G.Mean(b))) },
	func(a, b *G.Node) (*G.Node, error) { return G.Div(a, must(G.Exp(must(G.Sin(b))))) },
	func(a, b *G.Node) (*G.Node, error) { return G.BroadcastAdd(a, must(G.Sum(b, 0)), nil, []byte{0}) },
	func(a, b *G.Node) (*G.Node, error) { return G.Slice(must(G.Concat(0, a, b)), G.S(1, 4)) },
	func(a, b *G.Node) (*G.Node, error) { return G.OuterProd(must(G.Slice(a, G.S(0))), must(G.Mean(b, 1))) },
}

// Gorgonia merges gradients with each other and with the forward graph, in ways
// that only many graphs bring out.
func TestRandomGraphsAgreeWithFiniteDifferences(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 0))
		g, nodes, inputs := declareAll(modeltest.Converted(ir.Float64, modeltest.Draw("x", floats(3, 3), floats(3, 3), floats())...))
		pick := func() *G.Node { return nodes[r.IntN(len(nodes))] }
		scalar := nodes[2]
		for nodes = nodes[:2:2]; len(nodes) < 10; {
			nodes = append(nodes, must(steps[r.IntN(len(steps))](nodes[len(nodes)-1], pick())))
		}
		cost := must(G.Add(must(G.Mean(must(G.Add(nodes[9], inputs[0])))), scalar))
		differentiate(t, cost, inputs...)
		m := graph.NewMachineOn(cpu, g, graph.Config{})
		require.NoError(t, m.RunAll(), "seed %d", seed)

		for _, x := range inputs {
			const step = 1e-6
			values := ir.As[float64](array(t, x.Value()).Data)
			i := r.IntN(len(values))
			got, old := gradient(t, x).Float(i), values[i]
			at := func(v float64) float64 {
				if values[i] = v; x.IsScalar() {
					require.NoError(t, G.Let(x, v))
				}
				require.NoError(t, m.RunAll())
				return cost.Value().Data().(float64)
			}
			want := (at(old+step) - at(old-step)) / (2 * step)
			at(old)
			assert.InDelta(t, want, got, 1e-6*(1+math.Abs(want)), "seed %d, %s", seed, x.Name())
		}
		require.NoError(t, m.Close())
	}
}
