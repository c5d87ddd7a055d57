package reference_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/reference"
)

func eval(t *testing.T, op ir.Op, in ...ir.Array) []ir.Array {
	t.Helper()
	out, err := reference.Eval(op, in...)
	require.NoError(t, err)
	return out
}

func noise(rng *rand.Rand, t ir.Type) ir.Array {
	a := ir.NewArray(t)
	kernelbench.Span{Low: -1, High: 1}.Fill(rng, a)
	return a
}

// inner sums the products of the arrays that are present in both lists.
func inner(a, b []ir.Array) float64 {
	sum := 0.0
	for k := range min(len(a), len(b)) {
		if a[k].Present() && b[k].Present() {
			for i, v := range a[k].Floats() {
				sum += v * b[k].Float(i)
			}
		}
	}
	return sum
}

// checkSlope compares a gradient of the sum of op's results times cotangents
// with a central difference, along a random direction of one operand.
func checkSlope(t *testing.T, rng *rand.Rand, op ir.Op, in, cotangents []ir.Array, operand int, gradient ir.Array) {
	t.Helper()
	const step = 1e-7
	direction := noise(rng, in[operand].Type)
	at := func(distance float64) float64 {
		moved := slices.Clone(in)
		moved[operand] = ir.NewArray(direction.Type)
		for i, v := range in[operand].Floats() {
			moved[operand].SetFloat(i, v+distance*direction.Float(i))
		}
		return inner(eval(t, op, moved...), cotangents)
	}
	want := (at(step) - at(-step)) / (2 * step)
	require.InDelta(t, want, inner([]ir.Array{gradient}, []ir.Array{direction}), 2e-6*(1+math.Abs(want)), "operand %d of %+v", operand, op)
}

// rnnData returns the operands of a case's gradient call.
func rnnData(rng *rand.Rand, c conformance.Case) []ir.Array {
	in := kernelbench.Data(rng, c.Task)
	for i := range in {
		in[i].Type = c.Task[1].In[i]
	}
	return in
}

func TestRNNGradientMatchesDifferences(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		r := conformance.RandomRNN(rng, ir.Float64, true)
		r.Hidden, r.Input, r.Batch, r.Projection = 3, 3+len(r.Omit)%2, min(r.Batch, 3), min(r.Projection, 2)
		if r.NoInputWeights {
			r.Input = r.Hidden
		}
		c := r.Case()
		in := rnnData(rng, c)
		if r.Lengths {
			kernelbench.Span{High: float64(r.Steps)}.Fill(rng, in[ir.RNNLengths])
		}
		forward, cotangents := in[:r.Operands()], in[r.Operands()+ir.RNNGradDY:]
		for operand, gradient := range eval(t, c.Task[1].Op, in...) {
			if gradient.Present() {
				checkSlope(t, rng, c.Task[0].Op, forward, cotangents, operand, gradient)
			}
		}
	}
}

func TestConvGradientsMatchDifferences(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 25 {
		c := conformance.RandomConv(rng, ir.Float64)
		c.ReLU = false
		task := c.Forward().Task
		in, dy := kernelbench.Data(rng, task), noise(rng, task[0].Out[0])
		checkSlope(t, rng, task[0].Op, in, []ir.Array{dy}, 0, eval(t, ir.ConvDataGrad{Convolution: c.Convolution}, dy, in[1])[0])
		checkSlope(t, rng, task[0].Op, in, []ir.Array{dy}, 1, eval(t, ir.ConvFilterGrad{Convolution: c.Convolution}, in[0], dy)[0])
	}
}

func TestPoolGradientMatchesDifferences(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	w := conformance.Window([]int{7, 6}, []int{3, 2}, 2, 1)
	for _, fn := range []ir.Fn{ir.Add, ir.Max} {
		op, x := ir.Pool{Pooling: ir.Pooling{Window: w, Fn: fn}}, noise(rng, ir.TypeOf(ir.Float64, 2, 7, 6, 3))
		out := append(eval(t, op.Saving(true), x), ir.Array{})
		dy := noise(rng, out[0].Type)
		checkSlope(t, rng, op, []ir.Array{x}, []ir.Array{dy}, 0, eval(t, ir.PoolGrad{Pooling: op.Pooling}, dy, out[1])[0])
	}
}

func ctcOperands(rng *rand.Rand) []ir.Array {
	lengths := ir.TypeOf(ir.Int32, 4)
	return []ir.Array{
		noise(rng, ir.TypeOf(ir.Float64, 7, 4, 4)),
		ir.ArrayOf(ir.TypeOf(ir.Int32, 4, 3), 0, 0, 3, 1, 3, 1, 3, 0, 0, 1, 1, 1),
		ir.ArrayOf(lengths, 7, 3, 4, 6), ir.ArrayOf(lengths, 3, 3, 0, 2),
	}
}

func TestCTCGradientMatchesDifferences(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	in, ones := ctcOperands(rng), ir.ArrayOf(ir.TypeOf(ir.Float64, 4), 1, 1, 1, 1)
	checkSlope(t, rng, ir.CTC{Blank: 2}, in, []ir.Array{ones}, 0, eval(t, ir.CTC{Blank: 2, Gradient: true}, in...)[1])
}
