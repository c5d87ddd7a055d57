package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// stockCNN is a classifier of 28×28 images that is written in Gorgonia alone.
type stockCNN struct {
	g       *G.ExprGraph
	x, y    *G.Node
	weights G.Nodes
	loss    G.Value
	solver  G.Solver
	batches [][2]tensor.Tensor
	steps   int
}

const stockClasses = 10

func newStockCNN(t testing.TB, batch, width int) *stockCNN {
	r := rand.New(rand.NewPCG(1, 2))
	random := func(deviation float64, shape ...int) *tensor.Dense {
		values := make([]float32, tensor.Shape(shape).TotalSize())
		for i := range values {
			values[i] = float32(r.NormFloat64() * deviation)
		}
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values))
	}
	c := &stockCNN{g: G.NewGraph(), solver: G.NewMomentum(G.WithLearnRate(0.005))}
	weight := func(fanIn int, shape ...int) *G.Node {
		c.weights = append(
			c.weights,
			G.NodeFromAny(c.g, random(1/math.Sqrt(float64(fanIn)), shape...), G.WithName(fmt.Sprint("w", len(c.weights)))),
		)
		return c.weights[len(c.weights)-1]
	}
	c.x = G.NewTensor(c.g, tensor.Float32, 4, G.WithShape(batch, 1, 28, 28), G.WithName("x"))
	c.y = G.NewMatrix(c.g, tensor.Float32, G.WithShape(batch, stockClasses), G.WithName("y"))
	h, ones := c.x, []int{1, 1}
	for _, out := range []int{width, 2 * width} {
		in := h.Shape()[1]
		h = G.Must(G.Conv2d(h, weight(9*in, out, in, 3, 3), tensor.Shape{3, 3}, ones, ones, ones))
		h = G.Must(G.MaxPool2D(G.Must(G.Rectify(h)), tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	}
	features := 2 * width * 7 * 7
	h = G.Must(G.Mul(G.Must(G.Reshape(h, tensor.Shape{batch, features})), weight(features, features, 4*width)))
	h = G.Must(G.Mul(G.Must(G.Rectify(h)), weight(4*width, 4*width, stockClasses)))
	likelihoods := G.Must(G.Sum(G.Must(G.HadamardProd(G.Must(G.LogSoftMax(h)), c.y)), 1))
	cost := G.Must(G.Neg(G.Must(G.Mean(likelihoods))))
	G.Read(cost, &c.loss)
	_, err := G.Grad(cost, c.weights...)
	require.NoError(t, err)

	// An image is noise over its class's pattern.
	patterns := random(1, stockClasses, 28*28).Float32s()
	for range 4 {
		images, labels := random(0.5, c.x.Shape()...), tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(batch, stockClasses))
		for row := range batch {
			class := r.IntN(stockClasses)
			labels.Set(row*stockClasses+class, float32(1))
			for i, v := range patterns[class*28*28:][:28*28] {
				images.Float32s()[row*28*28+i] += v
			}
		}
		c.batches = append(c.batches, [2]tensor.Tensor{images, labels})
	}
	return c
}

// step trains on the next batch, and returns its loss.
func (c *stockCNN) step(t testing.TB, m G.VM) float64 {
	batch := c.batches[c.steps%len(c.batches)]
	c.steps++
	require.NoError(t, G.Let(c.x, batch[0].Clone()))
	require.NoError(t, G.Let(c.y, batch[1].Clone()))
	require.NoError(t, m.RunAll())
	require.NoError(t, c.solver.Step(G.NodesToValueGrads(c.weights)))
	m.Reset()
	return float64(c.loss.Data().(float32))
}

func TestMachineTrainsAStockCNNAsTheTapeMachineDoes(t *testing.T) {
	losses := func(t *testing.T, machine func(*stockCNN) G.VM) (losses []float64) {
		c := newStockCNN(t, 8, 4)
		m := machine(c)
		for range 24 {
			losses = append(losses, c.step(t, m))
		}
		require.NoError(t, m.Close())
		return losses
	}
	want := losses(t, func(c *stockCNN) G.VM { return G.NewTapeMachine(c.g, G.BindDualValues(c.weights...)) })
	require.Less(t, want[20], want[0]*0.8)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		got := losses(t, func(c *stockCNN) G.VM {
			return graph.NewMachineOn(d, c.g, graph.Config{}, G.BindDualValues(c.weights...))
		})
		assert.InDeltaSlice(t, want, got, 1e-4)
	})
}

// BenchmarkStockCNN takes each training step, the stock solver's part included,
// on the tape machine and then on Volute's.
func BenchmarkStockCNN(b *testing.B) {
	for _, name := range []string{"cpu", "cuda"} {
		b.Run(name, func(b *testing.B) {
			nets := [2]*stockCNN{newStockCNN(b, 64, 32), newStockCNN(b, 64, 32)}
			machines := [2]G.VM{
				G.NewTapeMachine(nets[0].g, G.BindDualValues(nets[0].weights...)),
				graph.NewMachineOn(testdevice.Open(b, name), nets[1].g, graph.Config{}, G.BindDualValues(nets[1].weights...)),
			}
			for i, m := range machines {
				defer m.Close()
				nets[i].step(b, m)
			}
			var spent [2]time.Duration
			var gap float64
			for b.Loop() {
				var losses [2]float64
				for i, m := range machines {
					start := time.Now()
					losses[i] = nets[i].step(b, m)
					spent[i] += time.Since(start)
				}
				gap = max(gap, math.Abs(losses[0]-losses[1]))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(spent[0].Seconds()*1e3/float64(b.N), "tape-ms/step")
			b.ReportMetric(spent[1].Seconds()*1e3/float64(b.N), "volute-ms/step")
			b.ReportMetric(float64(spent[0])/float64(spent[1]), "speedup")
			b.ReportMetric(gap*1e6, "loss-gap-millionths")
		})
	}
}

func TestMachineTrainsInReducedPrecision(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	var losses [2][]float64
	for i, precision := range []device.Precision{device.F32, device.BF16} {
		c := newStockCNN(t, 8, 4)
		m := graph.NewMachineOn(cpu, c.g, graph.Config{Precision: precision})
		for range 8 {
			losses[i] = append(losses[i], c.step(t, m))
		}
		require.NoError(t, m.Close())
	}
	assert.InEpsilonSlice(t, losses[0], losses[1], 0.03)
	assert.NotEqual(t, losses[0], losses[1])
}
