package engine_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/grad"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/reference"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

var graphs = flag.Int("graphs", 400, "the number of random graphs in each test")

// eachSeed runs f with generators that follow from their subtests' names.
func eachSeed(t *testing.T, count int, like generator, f func(t *testing.T, g *generator)) {
	for seed := range count {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g := like
			g.Rand = rand.New(rand.NewPCG(uint64(seed), 0))
			g.grow(1 + seed%24)
			f(t, &g)
		})
	}
}

func listing(roots []*ir.Value) string {
	var text strings.Builder
	nodes := ir.Sorted(roots...)
	names := func(values []*ir.Value) (names []string) {
		for _, v := range values {
			if v != nil {
				names = append(names, fmt.Sprintf("v%d.%d", slices.Index(nodes, v.Node), v.Index))
			}
		}
		return names
	}
	for i, n := range nodes {
		fmt.Fprintf(&text, "v%d = %s%v %v %v\n", i, n.Op.Name(), n.Op, names(n.In), ir.Types(n.Out))
	}
	return fmt.Sprint(&text, names(roots))
}

// weighted returns the sum of random multiples of the outputs' elements.
func (g *generator) weighted(outputs []*ir.Value) *ir.Value {
	total := ir.Float(g.dtype, 0)
	for _, v := range outputs {
		total = ir.Add.Of(total, ir.Add.Over(ir.Mul.Of(v, ir.Constant(g.noise(v.Type))), ir.Axes(v.Rank())...).Reshape())
	}
	return total
}

// sources returns the values that read the graph's inputs and variables.
func (g *generator) sources() []*ir.Value {
	return slices.DeleteFunc(slices.Clone(g.values), func(v *ir.Value) bool {
		_, input := v.Node.Op.(ir.Input)
		return !input && variables.Of(v.Node) == nil
	})
}

func (g *generator) gradients(loss *ir.Value, wrt []*ir.Value) []*ir.Value {
	gradients := grad.Of([]*ir.Value{loss}, []*ir.Value{loss.Like(1)}, wrt)
	for i := range wrt {
		gradients[i] = grad.OrZeros(gradients[i], wrt[i])
	}
	return gradients
}

// program returns a graph with some outputs, perhaps their gradients, and
// updates of some variables.
func (g *generator) program(withGradients bool) ir.Graph {
	graph := ir.Graph{Outputs: []*ir.Value{g.values[len(g.values)-1], g.recent(), g.recent()}}
	if withGradients {
		graph.Outputs = append(graph.Outputs, g.gradients(g.weighted(graph.Outputs), g.sources())...)
	}
	for _, v := range slices.Clone(g.variables) {
		if g.oneIn(3) {
			next := g.shaped(v.Type().Shape...)
			graph.Updates = append(graph.Updates, ir.Update{Variable: v, Value: oneOf(g, next, ir.Tanh.Of(ir.Sub.Of(v.Value(), next)))})
		}
	}
	return graph
}

// checkProgram runs a graph three times, with a variable replaced before the last.
func checkProgram(t *testing.T, d *device.Device, precision device.Precision, g *generator, graph ir.Graph, tolerance float64) {
	checkConfigured(t, d, engine.Config{Precision: precision, Tuning: autotune.Config{Mode: autotune.Off}}, g, graph, tolerance)
}

func checkConfigured(t *testing.T, d *device.Device, config engine.Config, g *generator, graph ir.Graph, tolerance float64) engine.Summary {
	roots := slices.Clone(graph.Outputs)
	for _, u := range graph.Updates {
		roots = append(roots, u.Value)
	}
	defer func() {
		if t.Failed() {
			t.Log(listing(roots))
		}
	}()
	e, err := engine.New(d, config)
	require.NoError(t, err)
	defer func() { assert.NoError(t, e.Close()) }()
	p, err := e.Program(nil, func() ir.Graph {
		return ir.Graph{Outputs: slices.Clone(graph.Outputs), Updates: slices.Clone(graph.Updates)}
	})
	require.NoError(t, err)
	defer p.Release()
	for run := range 3 {
		if run == 2 && len(g.variables) > 0 {
			v := oneOf(g, g.variables...)
			require.NoError(t, v.Store(g.noise(v.Type())))
		}
		want, err := reference.Graph(roots, reference.Inputs(g.inputs...))
		require.NoError(t, err)
		got, err := p.Run(t.Context(), g.inputs)
		require.NoError(t, err)
		for _, u := range graph.Updates {
			value, err := u.Variable.Load()
			require.NoError(t, err)
			got = append(got, value)
		}
		for i := range want {
			err := kernelbench.Tolerance{Relative: tolerance, Floor: 1, Summed: true}.Compare(got[i], want[i])
			require.NoError(t, err, "root %d in run %d", i, run)
		}
	}
	return p.Summary()
}

// eachCompiler runs f on both real devices, and on a fake one that is compiled
// for as a GPU is and that checks the steps it is given.
func eachCompiler(t *testing.T, f func(t *testing.T, d *device.Device, count int)) {
	t.Run("queued", func(t *testing.T) {
		fake := fakedevice.New(fakedevice.Spec{Name: "reference", Workspace: 100})
		fake.Queued = true
		f(t, (*device.Device)(devices.Share(fake, nil)), *graphs)
		assert.NoError(t, fake.Close())
	})
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		if testdevice.IsCPU(d) {
			f(t, d, *graphs)
		} else {
			f(t, d, *graphs/20) // each takes NVRTC's time
		}
	})
}

func TestRandomGraphs(t *testing.T) {
	eachCompiler(t, func(t *testing.T, d *device.Device, count int) {
		eachSeed(t, count, generator{dtype: ir.Float32}, func(t *testing.T, g *generator) {
			checkProgram(t, d, device.F32, g, g.program(false), 2e-5)
		})
	})
}

func TestRandomGraphsWithGradients(t *testing.T) {
	eachCompiler(t, func(t *testing.T, d *device.Device, count int) {
		eachSeed(t, count, generator{dtype: ir.Float32, smooth: true}, func(t *testing.T, g *generator) {
			checkProgram(t, d, device.F32, g, g.program(true), 1e-4)
		})
	})
}

func TestLargeRandomGraphs(t *testing.T) {
	eachCompiler(t, func(t *testing.T, d *device.Device, count int) {
		eachSeed(t, count/20+4, generator{dtype: ir.Float32, smooth: true, large: true}, func(t *testing.T, g *generator) {
			checkProgram(t, d, device.F32, g, g.program(g.oneIn(2)), 2e-4)
		})
	})
}

func TestRandomGraphsInMixedPrecision(t *testing.T) {
	eachCompiler(t, func(t *testing.T, d *device.Device, count int) {
		eachSeed(t, count, generator{dtype: ir.Float32, steady: true}, func(t *testing.T, g *generator) {
			checkProgram(t, d, device.F16, g, g.program(false), 1e-2)
		})
	})
}

func TestRandomGraphsOfHalves(t *testing.T) {
	eachCompiler(t, func(t *testing.T, d *device.Device, count int) {
		eachSeed(t, count, generator{dtype: ir.Float16, steady: true}, func(t *testing.T, g *generator) {
			checkProgram(t, d, device.F32, g, g.program(false), 2e-2)
		})
	})
}

func TestGradientRulesMatchDifferences(t *testing.T) {
	eachSeed(t, *graphs, generator{dtype: ir.Float64, smooth: true}, func(t *testing.T, g *generator) {
		loss, wrt := g.weighted([]*ir.Value{g.values[len(g.values)-1], g.recent()}), g.sources()
		at, err := reference.Graph(slices.Concat(wrt, g.gradients(loss, wrt)), reference.Inputs(g.inputs...))
		require.NoError(t, err)
		const step = 1e-7
		slope, ends := 0.0, [2]map[*ir.Node]ir.Array{{}, {}}
		for k, v := range wrt {
			if slices.Index(wrt, v) < k {
				continue
			}
			below, above := ir.NewArray(v.Type), ir.NewArray(v.Type)
			for i, d := range g.noise(v.Type).Floats() {
				below.SetFloat(i, at[k].Float(i)-step*d)
				above.SetFloat(i, at[k].Float(i)+step*d)
				slope += d * at[len(wrt)+k].Float(i)
			}
			ends[0][v.Node], ends[1][v.Node] = below, above
		}
		var losses [2]float64
		for i, moved := range ends {
			out, err := reference.Graph([]*ir.Value{loss}, func(n *ir.Node) (ir.Array, bool) {
				if a, ok := moved[n]; ok {
					return a, true
				}
				return reference.Inputs(g.inputs...)(n)
			})
			require.NoError(t, err)
			losses[i] = out[0].Float(0)
		}
		if want := (losses[1] - losses[0]) / (2 * step); !assert.InDelta(t, want, slope, 1e-5*(1+math.Abs(want))) {
			t.Log(listing([]*ir.Value{loss}))
		}
	})
}

// A maximum's gradient finds its source by equality. If that is computed again
// in another loop, a multiply-add that is fused in only one of them would hide it.
func TestAMaximumIsFoundAgain(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for name, largest := range map[string]func(sum, other *ir.Value) *ir.Value{
			"reduced": func(sum, _ *ir.Value) *ir.Value { return ir.Max.Over(sum, 1) },
			"paired":  func(sum, other *ir.Value) *ir.Value { return ir.Max.Of(sum, other) },
		} {
			t.Run(name, func(t *testing.T) {
				g := &generator{Rand: rand.New(rand.NewPCG(1, 0)), dtype: ir.Float32}
				for _, shape := range []ir.Shape{{300, 40}, {40}, {40}, {40}} {
					g.inputs = append(g.inputs, g.noise(ir.Type{DType: g.dtype, Shape: shape}))
				}
				in := ir.Placeholders([]ir.Type{g.inputs[0].Type, g.inputs[1].Type, g.inputs[2].Type, g.inputs[3].Type})
				product := ir.Mul.Of(in[0], in[1])
				y := largest(ir.Add.Of(product, in[2]), in[3])
				penalty := ir.Mul.Of(product, product)
				gradient := g.gradients(g.weighted([]*ir.Value{y, penalty}), in[:1])[0]
				checkProgram(t, d, device.F32, g, ir.Graph{Outputs: []*ir.Value{y, gradient}}, 1e-5)
			})
		}
	})
}
