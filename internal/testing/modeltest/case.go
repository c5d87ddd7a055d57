package modeltest

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

// Case is a model with its inputs, and the same in PyTorch.
type Case struct {
	Name string
	In   []Input
	// Torch lists the outputs as Python expressions of the list x, or is the body
	// of a function that returns that list.
	Torch string

	model   func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node
	corners bool
	mixed   bool
	nested  bool
}

// New returns a case.
func New[M graph.Model](name string, model M, torch string, in ...Input) Case {
	return Case{Name: name, In: in, Torch: torch, model: func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node {
		return graph.Apply(model, g, in...)
	}}
}

// AtCorners returns c without the check by finite differences: its inputs lie
// where a slope is a matter of convention, or its gradient is not its slope.
func (c Case) AtCorners() Case {
	c.corners = true
	return c
}

// AlsoMixed returns c with a check in each reduced precision too. Its gradient
// must not jump when a value is rounded.
func (c Case) AlsoMixed() Case {
	c.mixed = true
	return c
}

// WithInnerGradient returns c without the check under Gorgonia's own differentiation,
// which refuses a model that calls graph.Grad.
func (c Case) WithInnerGradient() Case {
	c.nested = true
	return c
}

func (c Case) outputs(g *gorgonia.ExprGraph, given []*gorgonia.Node) []*gorgonia.Node {
	in, _ := spread(c.In, given)
	return c.model(g, in)
}

func isFloat(n *gorgonia.Node) bool {
	d, _ := tensors.DType(n.Dtype())
	return d.IsFloat()
}

// loss returns the outputs, their sum weighted by the nodes that follow the
// inputs, and the inputs that it has a gradient by.
func (c Case) loss(g *gorgonia.ExprGraph, given []*gorgonia.Node) (outputs []*gorgonia.Node, loss *gorgonia.Node, wrt []*gorgonia.Node) {
	in, weights := spread(c.In, given)
	wrt = slices.DeleteFunc(slices.Clone(in), func(n *gorgonia.Node) bool { return n == nil || !isFloat(n) })
	outputs = c.model(g, in)
	for i, y := range outputs {
		if !isFloat(y) || len(wrt) == 0 {
			continue
		}
		term := ops.Sum(ops.Mul(ops.Cast(y, weights[i].Dtype()), weights[i]))
		if loss != nil {
			term = ops.Add(loss, term)
		}
		loss = term
	}
	if loss == nil {
		wrt = nil
	}
	return outputs, loss, wrt
}

func (c Case) withGradients(g *gorgonia.ExprGraph, given []*gorgonia.Node) []*gorgonia.Node {
	outputs, loss, wrt := c.loss(g, given)
	return slices.Concat(outputs, graph.Grad(loss, wrt...))
}

const torchWithGradients = `
def outputs(x):
 %s
n = %d
y = [torch.as_tensor(v) for v in outputs(x[:n])]
wrt = [v for v in x[:n] if v is not None and v.requires_grad]
terms = [(v * weight).sum() for v, weight in zip(y, x[n:]) if v.is_floating_point()]
if not wrt or not terms:
 return y
return y + list(torch.autograd.grad(sum(terms), wrt, materialize_grads=True))`

func (c Case) torchBody() string {
	body := c.Torch
	if !strings.Contains(body, "return ") {
		body = "return [" + body + "]"
	}
	return fmt.Sprintf(torchWithGradients, strings.ReplaceAll(strings.TrimSpace(body), "\n", "\n "), len(c.In))
}

// answer is a case's data and its results in float64 on the CPU.
type answer struct {
	Case
	in, weights, outputs, gradients []ir.Array
}

func (a answer) given() []ir.Array   { return slices.Concat(a.in, a.weights) }
func (a answer) results() []ir.Array { return slices.Concat(a.outputs, a.gradients) }

// Check holds each case's outputs and gradients, in float64 on the CPU, to
// PyTorch's, to finite differences and to those under Gorgonia's own machine. It
// then holds those in float32 on each device to them.
func (r Record) Check(t *testing.T, cases ...Case) {
	cpu := testdevice.Open(t, "cpu")
	answers := make([]answer, len(cases))
	for i, c := range cases {
		a := answer{Case: c, in: Converted(ir.Float64, Draw(c.Name, c.In...)...)}
		forward := Compile(t, cpu, c.outputs, graph.Config{})
		a.weights = weightsFor(Call(t, forward, a.in...))
		results := Call(t, Compile(t, cpu, c.withGradients, graph.Config{}), a.given()...)
		a.outputs, a.gradients = results[:len(a.weights)], results[len(a.weights):]
		answers[i] = a
		t.Run(c.Name, func(t *testing.T) {
			Agree(t, Call(t, forward, a.in...), a.outputs, 1e-10, "a graph without gradients")
			r.Match(t, results, 1e-10, c.torchBody(), a.given()...)
			if !c.nested {
				a.checkStock(t)
			}
			if !c.corners {
				a.checkDifferences(t, forward)
				a.checkSecondOrder(t, cpu)
			}
		})
	}
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, a := range answers {
			t.Run(a.Name, func(t *testing.T) {
				t.Parallel() // a GPU's kernels are slow to compile
				a.checkOn(t, d)
			})
		}
	})
}

func (a answer) checkOn(t *testing.T, d *device.Device) {
	tolerances := map[device.Precision]float64{device.F32: 5e-5}
	if a.mixed {
		tolerances[device.TF32], tolerances[device.F16], tolerances[device.BF16] = 1e-2, 1e-2, 6e-2
	}
	for precision, tolerance := range tolerances {
		f := Compile(t, d, a.withGradients, graph.Config{Precision: precision})
		Agree(t, Call(t, f, Converted(ir.Float32, a.given()...)...), a.results(), tolerance, precision.String())
	}
}

// checkDifferences checks each gradient along a random direction.
func (a answer) checkDifferences(t *testing.T, forward *graph.Function) {
	const step = 1e-7
	gradients := a.gradients
	for k, x := range a.in {
		if !x.DType.IsFloat() || len(gradients) == 0 {
			continue
		}
		direction := Draw("direction", Floats(x.Shape...))
		at := func(distance float64) float64 {
			moved := slices.Clone(a.in)
			moved[k] = ir.NewArray(x.Type)
			for i, v := range x.Floats() {
				moved[k].SetFloat(i, v+distance*direction[0].Float(i))
			}
			return inner(Call(t, forward, moved...), a.weights)
		}
		want := (at(step) - at(-step)) / (2 * step)
		assert.InDelta(t, want, inner(gradients[:1], direction), 2e-6*(1+math.Abs(want)), "the gradient of input %d", k)
		gradients = gradients[1:]
	}
}

// checkSecondOrder requires a gradient's own gradient to be right.
func (a answer) checkSecondOrder(t *testing.T, cpu *device.Device) {
	if len(a.gradients) == 0 {
		return
	}
	second := answer{Case: Case{In: a.In, model: func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node {
		given := slices.DeleteFunc(slices.Clone(in), func(n *gorgonia.Node) bool { return n == nil })
		for _, w := range a.weights {
			given = append(given, ops.Constant(g, tensors.Tensor(w)))
		}
		return a.withGradients(g, given)[len(a.outputs):]
	}}, in: a.in, weights: weightsFor(a.gradients)}
	results := Call(t, Compile(t, cpu, second.withGradients, graph.Config{}), second.given()...)
	second.gradients = results[len(a.gradients):]
	second.checkDifferences(t, Compile(t, cpu, second.Case.outputs, graph.Config{}))
}

// weightsFor returns random float64 in the shape of each array.
func weightsFor(arrays []ir.Array) []ir.Array {
	var weights []Input
	for _, y := range arrays {
		weights = append(weights, Floats(y.Shape...))
	}
	return Converted(ir.Float64, Draw("weights", weights...)...)
}

// inner sums the products of the floats in a with the elements of b.
func inner(a, b []ir.Array) float64 {
	sum := 0.0
	for k := range a {
		for i, v := range a[k].Floats() {
			if a[k].DType.IsFloat() {
				sum += v * b[k].Float(i)
			}
		}
	}
	return sum
}

// checkStock runs the case with Gorgonia's own differentiation and machine,
// which know no empty tensors.
func (a answer) checkStock(t *testing.T) {
	g := gorgonia.NewGraph()
	var given []*gorgonia.Node
	for i, x := range a.given() {
		if x.Shape.Size() == 0 {
			return
		}
		if x.Present() {
			options := append(stockops.Typed(x.Type), gorgonia.In(g), gorgonia.WithName(fmt.Sprint("x", i)))
			given = append(given, gorgonia.NewUniqueNode(options...))
			require.NoError(t, gorgonia.Let(given[len(given)-1], stockops.Value(tensors.Clone(x))))
		}
	}
	results, loss, wrt := a.loss(g, given)
	if loss != nil {
		for _, x := range wrt { // Gorgonia refuses an input that the loss does not reach
			loss = ops.Add(loss, ops.Scale(ops.Sum(x), 0))
		}
		gradients, err := gorgonia.Grad(loss, wrt...)
		require.NoError(t, err)
		results = append(results, gradients...)
	}
	values := make([]gorgonia.Value, len(results))
	for i, n := range results {
		gorgonia.Read(n, &values[i])
	}
	machine := gorgonia.NewTapeMachine(g)
	defer machine.Close()
	require.NoError(t, machine.RunAll())
	got := make([]ir.Array, len(values))
	for i, v := range values {
		var err error
		got[i], err = stockops.Array(v)
		require.NoError(t, err)
	}
	Agree(t, got, a.results(), 1e-10, "Gorgonia's machine")
}
