package ops_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/train"
)

// loop runs a step along x, from a state.
type loop func(step func(state, x *gorgonia.Node) *gorgonia.Node, state, x *gorgonia.Node) *gorgonia.Node

func scanned(step func(state, x *gorgonia.Node) *gorgonia.Node, state, x *gorgonia.Node) *gorgonia.Node {
	last, _ := ops.Scan(func(states, in nodes) (_, _ nodes) { return nodes{step(states[0], in[0])}, nil }, nodes{state}, x)
	return last[0]
}

func unrolled(step func(state, x *gorgonia.Node) *gorgonia.Node, state, x *gorgonia.Node) *gorgonia.Node {
	for i := range x.Shape()[0] {
		state = step(state, ops.Index(x, 0, i))
	}
	return state
}

func TestAssignmentsInAScanActAsInALoop(t *testing.T) {
	results := func(t *testing.T, d *device.Device, each loop, steps int) []ir.Array {
		m := nn.NewModule(1)
		both, inner, outer, read := m.State("both", nn.Constant(1), 3), m.State("inner", nn.Constant(2), 3),
			m.State("outer", nn.Constant(3), 3), m.State("read", nn.Constant(4), 3)
		blind := m.State("blind", nn.Constant(5), 3)
		f := modeltest.Compile(t, d, func(in nodes) nodes {
			g := in[0].Graph()
			mix := func(p *graph.Parameter, x *gorgonia.Node) { p.Assign(ops.Add(ops.Scale(p.Latest(g), 0.5), x)) }
			mix(both, in[1])
			mix(read, in[1])
			last := each(func(state, rows *gorgonia.Node) *gorgonia.Node {
				state = each(func(state, row *gorgonia.Node) *gorgonia.Node {
					// The outer step assigns outer only after this has read it.
					state = ops.Tanh(ops.Add(ops.Mul(state, inner.Latest(g)), ops.Mul(row, outer.Latest(g))))
					mix(both, state)
					mix(inner, ops.Mul(read.Latest(g), both.Node(g)))
					blind.Assign(row)
					return ops.Add(state, ops.Scale(both.Latest(g), 0.1))
				}, state, rows)
				mix(outer, both.Latest(g))
				mix(both, state)
				return state
			}, in[1], in[0])
			mix(inner, last)
			gradients := graph.Grad(ops.Sum(last), in[0], in[1], inner.Node(g), outer.Node(g))
			return append(gradients, last, both.Latest(g), blind.Latest(g))
		}, graph.Config{})
		in := modeltest.Draw("in", floats(steps, 2, 3), floats(3))
		outputs := append(modeltest.Call(t, f, in...), modeltest.Call(t, f, in...)...)
		return append(outputs, modeltest.Values(t, both, inner, outer, read, blind)...)
	}
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, steps := range []int{0, 1, 3} {
			modeltest.Agree(t, results(t, d, scanned, steps), results(t, d, unrolled, steps), 1e-5, fmt.Sprint(steps, " steps"))
		}
	})
}

// trainNormalizedCell takes two steps on x [time, batch, 3], and returns batch norm's state.
func trainNormalizedCell(t *testing.T, d *device.Device, precision device.Precision, x ir.Array) []ir.Array {
	m := nn.NewModule(1)
	norm := m.BatchNorm("norm", 3)
	loss := func(x *gorgonia.Node) *gorgonia.Node {
		cell := func(state, x *gorgonia.Node) *gorgonia.Node { return ops.Tanh(norm.Forward(ops.Add(state, x))) }
		return ops.Mean(ops.Exp(scanned(cell, ops.Full(x, 0, x.Shape()[1:]...), x)))
	}
	config := train.Config{Optimizer: train.SGD{Rate: 0.5}}
	config.Precision = precision
	trainer, err := train.New(d, m.Parameters(), loss, config)
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, trainer.Step(t.Context(), modeltest.Tensors(x)...))
	}
	require.NoError(t, trainer.Close())
	return modeltest.Values(t, norm.Weight, norm.Bias, norm.RunningMean, norm.RunningVariance, norm.Batches)
}

func TestBatchNormTrainsInAScan(t *testing.T) {
	x := modeltest.Draw("x", floats(5, 4, 3))[0]
	want := trainNormalizedCell(t, testdevice.Open(t, "cpu"), device.F32, x)
	pytorch.Match(t, want, 1e-5, `
norm = torch.nn.BatchNorm1d(3).to(x[0].dtype)
sgd = torch.optim.SGD(norm.parameters(), lr=0.5)
for _ in range(2):
    h = torch.zeros_like(x[0][0])
    for row in x[0]:
        h = torch.tanh(norm(h + row))
    sgd.zero_grad()
    h.exp().mean().backward()
    sgd.step()
return [norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.num_batches_tracked]`, x)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		modeltest.Agree(t, trainNormalizedCell(t, d, device.F32, x), want, 1e-4, "float32")
		modeltest.Agree(t, trainNormalizedCell(t, d, device.BF16, x), want, 3e-2, "bfloat16")
	})
}

// A filter is stored in another order than users see, so its node is an op on an input.
func TestAFilterFirstUsedInAScanHasItsGradient(t *testing.T) {
	layer := nn.NewModule(1).Conv("conv", nn.ConvConfig{In: 2, Out: 2, Kernel: []int{3}, Padding: conv.Pad(1)})
	gradient := func(each loop) []ir.Array {
		f := modeltest.Compile(t, testdevice.Open(t, "cpu"), func(x *gorgonia.Node) *gorgonia.Node {
			step := func(state, x *gorgonia.Node) *gorgonia.Node { return ops.Tanh(ops.Add(layer.Forward(state), x)) }
			last := each(step, ops.Index(x, 0, 0), x)
			return graph.Grad(ops.Sum(last), layer.Weight.Node(x.Graph()))[0]
		}, graph.Config{})
		return modeltest.Call(t, f, modeltest.Draw("x", floats(3, 1, 2, 5))...)
	}
	modeltest.Agree(t, gradient(scanned), gradient(unrolled), 1e-5, "the gradient")
}

// A sum of 1,000 ones stops at 256 in bfloat16.
func TestAssignmentsInAScanStayFloat32(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		total := nn.NewModule(1).State("total", nn.Constant(0), 1, 1)
		f := modeltest.Compile(t, d, func(x *gorgonia.Node) *gorgonia.Node {
			return scanned(func(_, x *gorgonia.Node) *gorgonia.Node {
				one := ops.MatMul(x, x)
				total.Assign(ops.Add(total.Latest(x.Graph()), one))
				return one
			}, ops.Index(x, 0, 0), x)
		}, graph.Config{Precision: device.BF16})
		_, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, 1000, 1, 1))
		require.NoError(t, err)
		assert.Equal(t, []float64{1000}, modeltest.Values(t, total)[0].Floats())
	})
}

func TestAssignmentsThatCannotTakeEffectAreRefused(t *testing.T) {
	p := nn.NewModule(1).State("p", nn.Constant(0), 3)
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("which a gradient cannot do", func(x *gorgonia.Node) *gorgonia.Node {
			return ops.WithGradient(x, func(_ nodes, _, gradient *gorgonia.Node) nodes {
				p.Assign(gradient)
				return nodes{gradient}
			}, x)
		}, floats(3)),
		modeltest.Wrong("a constant without a graph", func(x *gorgonia.Node) *gorgonia.Node {
			p.Assign(gorgonia.NewConstant(tensor.Ones(tensor.Float32, 3)))
			return x
		}, floats(3)),
		modeltest.Wrong("operand 0 is nil", func(x *gorgonia.Node) *gorgonia.Node {
			p.Assign(ops.Neg(nil))
			return x
		}, floats(3)),
	)
}
