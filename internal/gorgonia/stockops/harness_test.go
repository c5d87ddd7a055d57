package stockops_test

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

//go:embed testdata/pytorch.json
var pytorch modeltest.Record

var floats = modeltest.Floats

func must(n *G.Node, err error) *G.Node { return G.Must(n, err) }

// opCase is an expression in Gorgonia's ops, and the same in PyTorch.
type opCase struct {
	name  string
	build func(x G.Nodes) (*G.Node, error)
	torch string // its last line is the result
	in    []modeltest.Input
	// noStockGrad says that gorgonia.Grad fails or panics as it builds.
	noStockGrad bool
}

func op(name string, build func(x G.Nodes) (*G.Node, error), torch string, in ...modeltest.Input) opCase {
	return opCase{name: name, build: build, torch: torch, in: in}
}

func (c opCase) withoutStockGrad() opCase {
	c.noStockGrad = true
	return c
}

// torchBody returns the result and the gradients of its sum weighted by the last input.
func (c opCase) torchBody() string {
	at := strings.LastIndex(c.torch, "\n") + 1
	return c.torch[:at] + "y = (" + c.torch[at:] + `).double().reshape(x[-1].shape)
wrt = [v for v in x[:-1] if v.requires_grad]
return [y, *torch.autograd.grad((y * x[-1]).sum(), wrt, materialize_grads=True)]`
}

// declare adds an input that holds a. Integers become Go's int, as Gorgonia wants.
func declare(g *G.ExprGraph, name string, a ir.Array) *G.Node {
	d := tensors.Dtype(a.DType)
	if a.DType == ir.Int64 {
		d = tensor.Int
	}
	n := G.NewTensor(g, d, a.Rank(), G.WithShape(a.Shape...), G.WithName(name))
	if err := G.Let(n, stockops.ValueOf(n, tensors.Clone(a))); err != nil {
		panic(err)
	}
	return n
}

func declareAll(in []ir.Array) (g *G.ExprGraph, all, wrt G.Nodes) {
	g = G.NewGraph()
	for i, a := range in {
		if all = append(all, declare(g, fmt.Sprint("x", i), a)); a.DType.IsFloat() {
			wrt = append(wrt, all[i])
		}
	}
	return g, all, wrt
}

func run(t *testing.T, d *device.Device, g *G.ExprGraph, options ...G.VMOpt) {
	t.Helper()
	m := graph.NewMachineOn(d, g, graph.Config{}, options...)
	require.NoError(t, m.RunAll())
	require.NoError(t, m.Close())
}

func array(t *testing.T, v G.Value) ir.Array {
	t.Helper()
	a, err := stockops.Array(v)
	require.NoError(t, err)
	return a
}

func gradient(t *testing.T, n *G.Node) ir.Array {
	t.Helper()
	v, err := n.Grad()
	require.NoError(t, err)
	return array(t, v)
}

// results runs the case on inputs, of which the last weighs its result.
func (c opCase) results(t *testing.T, d *device.Device, in []ir.Array, stockGrad bool) []ir.Array {
	g, x, wrt := declareAll(in[:len(in)-1])
	y, weights := must(c.build(x)), declare(g, "weights", in[len(in)-1])
	cost := ops.Sum(ops.Mul(ops.Cast(y, weights.Dtype()), weights))
	var gradients G.Nodes
	if stockGrad {
		var err error
		gradients, err = G.Grad(cost, wrt...)
		require.NoError(t, err)
	} else {
		gradients = graph.Grad(cost, wrt...)
	}
	values := make([]G.Value, 1+len(wrt))
	for i, n := range append(G.Nodes{y}, gradients...) {
		G.Read(n, &values[i])
	}
	run(t, d, g)
	results := []ir.Array{array(t, values[0])}
	for i, n := range wrt {
		dx := array(t, values[1+i])
		if dx.Shape = ir.Shape(n.Shape()); stockGrad {
			require.Equal(t, dx.Floats(), gradient(t, n).Floats(), "Read and Grad differ")
		}
		results = append(results, dx)
	}
	return results
}

// check holds each case, in float64 on the CPU and under both kinds of Grad, to
// PyTorch, and then float32 on each device to that.
func check(t *testing.T, cases ...opCase) {
	cpu := testdevice.Open(t, "cpu")
	inputs, answers := make([][]ir.Array, len(cases)), make([][]ir.Array, len(cases))
	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			in := modeltest.Converted(ir.Float64, modeltest.Draw(c.name, c.in...)...)
			_, x, _ := declareAll(in)
			result, err := stockops.TypeOf(must(c.build(x)))
			require.NoError(t, err)
			in = slices.Concat(in, modeltest.Converted(ir.Float64, modeltest.Draw("weights", floats(result.Shape...))...))
			inputs[i], answers[i] = in, c.results(t, cpu, in, false)
			pytorch.Match(t, answers[i], 1e-10, c.torchBody(), in...)
			modeltest.Agree(t, c.results(t, cpu, in, !c.noStockGrad), answers[i], 1e-12, "gorgonia.Grad")
		})
	}
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for i, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				require.NotNil(t, answers[i])
				t.Parallel() // a GPU's kernels are slow to compile
				modeltest.Agree(t, c.results(t, d, modeltest.Converted(ir.Float32, inputs[i]...), !c.noStockGrad), answers[i], 5e-5, "float32")
			})
		}
	})
}
