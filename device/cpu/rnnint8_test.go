package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// int8Case quantizes a stack's case.
func int8Case(r conformance.RNN) conformance.Case {
	input := ir.Quantization{Scale: 90, Zero: 101} // which clamps some of the inputs
	return r.Int8(input, ir.Quantization{Scale: 127, Zero: 128})
}

func int8Operands(rng *rand.Rand, task driver.Task) []ir.Array {
	in := kernelbench.Data(rng, task)
	for _, a := range in {
		if a.DType == ir.Int8 {
			kernelbench.Span{Low: -math.MaxInt8, High: math.MaxInt8}.Fill(rng, a)
		}
	}
	kernelbench.Span{Low: 300, High: 900}.Fill(rng, in[len(in)-1])
	return in
}

// runAll runs every candidate, requires them to agree to the bit, and returns the
// results.
func runAll(t *testing.T, d *device, task driver.Task, in []ir.Array) (results []ir.Array) {
	candidates, err := d.Candidates(task)
	require.NoError(t, err)
	rig, err := kernelbench.NewRig(d, task, nil)
	require.NoError(t, err)
	defer rig.Close()
	require.NoError(t, rig.Load(in))
	for i, c := range candidates {
		plan, err := c.Build()
		require.NoError(t, err)
		program, err := rig.Link(plan)
		require.NoError(t, err)
		require.NoError(t, rig.Poison())
		require.NoError(t, program.PoisonScratch())
		_, err = program.Time(1)
		require.NoError(t, err)
		require.NoError(t, program.CheckGuards())
		program.Close()
		got, err := rig.Results()
		require.NoError(t, err)
		if i > 0 {
			require.True(t, slices.EqualFunc(results, got, func(a, b ir.Array) bool { return slices.Equal(a.Data, b.Data) }), c.Name)
		}
		results = got
	}
	return results
}

// integerPass is a plain reference for one direction of a single int8 layer.
type integerPass struct {
	op   ir.Int8RNN
	in   []ir.Array
	pass int
}

func levelOf(q ir.Quantization, x float64) int {
	return min(max(int(math.RoundToEven(float64(q.Scale*float32(x))))+int(q.Zero), 0), 255)
}

// product returns a row of w times v, plus its bias.
func (p integerPass) product(w, bias ir.Weight, q ir.Quantization, row int, v []float64) float64 {
	var sum, compensation int
	for k, x := range v {
		weight := int(p.in[w.Operand(p.pass)].Int(row*len(v) + k))
		sum, compensation = sum+weight*levelOf(q, x), compensation+weight
	}
	scales := p.in[p.op.Operands()]
	scale := scales.Float((2*p.pass+int(w))*scales.Shape[2] + row)
	return float64(sum-int(q.Zero)*compensation)/(float64(q.Scale)*scale) + p.in[bias.Operand(p.pass)].Float(row)
}

// step returns the next h before it is rounded, and advances c.
func (p integerPass) step(x, h, c []float64) []float64 {
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	next := make([]float64, len(h))
	for j := range next {
		fromX := func(gate int) float64 { return p.product(ir.InputWeights, ir.InputBias, p.op.Input, gate*len(h)+j, x) }
		fromH := func(gate int) float64 {
			return p.product(ir.RecurrentWeights, ir.RecurrentBias, p.op.State, gate*len(h)+j, h)
		}
		gate := func(i int) float64 { return fromX(i) + fromH(i) }
		if p.op.Cell == ir.LSTM {
			c[j] = sigmoid(gate(1))*c[j] + sigmoid(gate(0))*math.Tanh(gate(2))
			next[j] = sigmoid(gate(3)) * math.Tanh(c[j])
			continue
		}
		z := sigmoid(gate(1))
		next[j] = z*h[j] + (1-z)*math.Tanh(fromX(2)+sigmoid(gate(0))*fromH(2))
	}
	return next
}

// check follows a row through the kernel's outputs. Each must be the level that
// the reference gives from the one before, or within rounding of a tie.
func (p integerPass) check(t *testing.T, out []ir.Array, row int) {
	x, q, n := p.in[ir.RNNInput], p.op.State, p.op.Hidden
	batch, state, length := x.Shape[1], (p.pass*x.Shape[1]+row)*n, int(p.in[ir.RNNLengths].Int(row))
	h, c := p.in[ir.RNNHidden].Floats()[state:][:n], make([]float64, n)
	for j := range h {
		h[j] = float64(float32(levelOf(q, h[j])-int(q.Zero)) / q.Scale)
	}
	if p.op.Cell == ir.LSTM {
		c = p.in[ir.RNNCell].Floats()[state:][:n]
	}
	xs, ys := x.Floats(), out[0].Floats()
	for step := range x.Shape[0] {
		if step < length && (p.pass == 1 || p.op.Direction == ir.Reverse) {
			step = length - 1 - step
		}
		y := ys[(step*batch+row)*out[0].Shape[2]+p.pass*n:][:n]
		if step >= length {
			require.Equal(t, make([]float64, n), y, "padding")
			continue
		}
		for j, exact := range p.step(xs[(step*batch+row)*x.Shape[2]:][:x.Shape[2]], h, c) {
			level := y[j] * float64(q.Scale)
			require.InDelta(t, math.Round(level), level, 1e-4, "an output is not a level")
			require.InDelta(t, min(max(exact*float64(q.Scale), -128), 127), level, 0.5+2e-4, "step %d, unit %d", step, j)
		}
		h = y
	}
	require.Equal(t, h, out[1].Floats()[state:][:n])
	if p.op.Cell == ir.LSTM {
		require.InDeltaSlice(t, c, out[2].Floats()[state:][:n], 1e-5)
	}
}

func TestInt8MatchesIntegerReference(t *testing.T) {
	for _, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			d, rng := openWith(t, level, 3), rand.New(rand.NewPCG(1, uint64(level)))
			for i := range 12 {
				task := int8Case(conformance.RNN{
					Recurrence: ir.Recurrence{Cell: []ir.Cell{ir.LSTM, ir.GRU}[i%2], Direction: ir.Direction(i % 3), Hidden: 1 + rng.IntN(18*i+9)},
					Steps:      5, Batch: 1 + rng.IntN(11), Input: 1 + rng.IntN(70),
					Lengths: true, State: true, Biases: 2, StableWeights: i%4 != 0,
				}).Task
				op, in := task[0].Op.(ir.Int8RNN), int8Operands(rng, task)
				out := runAll(t, d, task, in)
				for pass := range op.Passes() {
					for row := range in[ir.RNNInput].Shape[1] {
						integerPass{op, in, pass}.check(t, out, row)
					}
				}
			}
		})
	}
}

func TestInt8StackEqualsItsLayers(t *testing.T) {
	d := openBest(t, 4)
	for _, cell := range []ir.Cell{ir.LSTM, ir.GRU, ir.GRUResetBefore} {
		t.Run(fmt.Sprint(cell), func(t *testing.T) {
			r := conformance.RNN{Recurrence: ir.Recurrence{Cell: cell, Layers: 3, Hidden: 130}, Steps: 20, Batch: 5, Input: 9, Biases: 2}
			task := int8Case(r).Task
			op, in := task[0].Op.(ir.Int8RNN), int8Operands(rand.New(rand.NewPCG(1, 2)), task)
			y, scales := in[ir.RNNInput], in[op.Operands()].Data
			for layer := range op.Layers {
				r.Layers, r.Input = 1, y.Shape[2]
				single := int8Case(r).Task
				one := single[0].Op.(ir.Int8RNN)
				if layer > 0 {
					one.Input = op.State
				}
				single[0].Op = one
				own := ir.Array{Type: single[0].In[one.Operands()], Data: scales[layer*len(scales)/op.Layers:][:len(scales)/op.Layers]}
				weights := in[ir.Weight(0).Operand(layer):ir.Weight(0).Operand(layer+1)]
				y = runAll(t, d, single, slices.Concat([]ir.Array{y}, in[1:ir.Weight(0).Operand(0)], weights, []ir.Array{own}))[0]
			}
			require.Equal(t, y.Floats(), runAll(t, d, task, in)[0].Floats())
		})
	}
}
