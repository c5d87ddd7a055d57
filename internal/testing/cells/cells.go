// Package cells holds recurrent cells written in ordinary ops, from the literature and at
// random, for tests of the compiler and of the devices' recurrent kernels.
package cells

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
)

// Size is the size of a model.
type Size struct {
	Steps, Batch, Input, Hidden int
	Reverse                     bool
	Ragged                      bool // whether the rows have random lengths
}

// Cell builds a step over a model's weights, and returns it with its first states.
type Cell struct {
	Name  string
	Build func(m *Model) (step Step, first []*ir.Value)
}

// Step returns the next states and the output.
type Step func(states []*ir.Value, x *ir.Value) (next []*ir.Value, y *ir.Value)

// Model is a cell at a size. All its weights are inputs.
type Model struct {
	Size
	// Inputs are the values of the graph's inputs.
	Inputs []ir.Array
	// Roots are the outputs, the last states, and the gradient of a random sum of those by
	// each input that is a float.
	Roots []*ir.Value
	// Results is how many roots come before the gradients.
	Results int

	rand   *rand.Rand
	dtype  ir.DType
	floats []*ir.Value
}

// Scanned returns the model in float32, as a scan.
func (c Cell) Scanned(size Size, seed uint64) *Model { return c.ScannedIn(ir.Float32, size, seed) }

// ScannedIn returns the model as a scan, in float32 or float64.
func (c Cell) ScannedIn(d ir.DType, size Size, seed uint64) *Model {
	return c.model(size, seed, d, scan)
}

// Unrolled returns the same model in float64, with no scan.
func (c Cell) Unrolled(size Size, seed uint64) *Model { return c.model(size, seed, ir.Float64, unroll) }

type looper func(states, sequences []*ir.Value, reverse bool, step compose.Step) (last, outputs []*ir.Value)

// scan is a scan whose body holds all of the step, as a user's does.
func scan(shared []*ir.Value) looper {
	return func(states, sequences []*ir.Value, reverse bool, step compose.Step) (last, outputs []*ir.Value) {
		types := ir.Types(slices.Concat(states, sequences))
		for i := range sequences {
			types[len(states)+i].Shape = sequences[i].Shape[1:]
		}
		own := ir.Placeholders(types)
		next, ys := step(slices.Clone(own[:len(states)]), own[len(states):])
		op := ir.Scan{
			Body:    ir.Enclose(slices.Concat(own, shared), slices.Concat(next, ys)),
			Carried: len(states),
			Sliced:  len(sequences),
			Steps:   sequences[0].Shape[0],
			Reverse: reverse,
		}
		out := ir.Apply(op, slices.Concat(states, sequences, shared)...)
		return out[:len(states)], out[len(states):]
	}
}

func unroll([]*ir.Value) looper {
	return func(states, sequences []*ir.Value, reverse bool, step compose.Step) (last, outputs []*ir.Value) {
		times := ir.Axes(sequences[0].Shape[0])
		if reverse {
			slices.Reverse(times)
		}
		ys := make([]*ir.Value, len(times))
		for _, t := range times {
			var elements []*ir.Value
			for _, sequence := range sequences {
				elements = append(elements, compose.Squeeze(sequence.Slice(0, t, 1), 0))
			}
			states, outputs = step(states, elements)
			ys[t] = outputs[0]
		}
		return states, []*ir.Value{compose.Stack(0, ys...)}
	}
}

func (c Cell) model(size Size, seed uint64, dtype ir.DType, loopOver func(shared []*ir.Value) looper) *Model {
	m := &Model{Size: size, rand: rand.New(rand.NewPCG(seed, 0)), dtype: dtype}
	step, first := c.Build(m)
	loop := loopOver(slices.Clone(m.floats))
	sequences := []*ir.Value{m.Noise(1, size.Steps, size.Batch, size.Input)}
	if size.Ragged {
		sequences = append(sequences, m.running())
	}
	last, outputs := loop(first, sequences, size.Reverse, func(states, in []*ir.Value) (next, outputs []*ir.Value) {
		next, y := step(slices.Clone(states), in[0])
		if !size.Ragged {
			return next, []*ir.Value{y}
		}
		for i, state := range states {
			next[i] = ir.Select.Of(compose.Along(in[1], 0, state.Rank()), next[i], state)
		}
		return next, []*ir.Value{compose.Masked(y, compose.Along(in[1], 0, y.Rank()))}
	})
	m.Roots = slices.Concat(outputs, last)
	m.Results = len(m.Roots)

	wrt := slices.Clone(m.floats)
	var seeds []*ir.Value
	for _, v := range m.Roots {
		seeds = append(seeds, m.Noise(1, v.Shape...))
	}
	for i, dx := range grad.Of(m.Roots, seeds, wrt) {
		m.Roots = append(m.Roots, grad.OrZeros(dx, wrt[i]))
	}
	return m
}

func (m *Model) input(a ir.Array) *ir.Value {
	m.Inputs = append(m.Inputs, a)
	return ir.Apply(ir.Input{Index: len(m.Inputs) - 1, Type: a.Type})[0]
}

// running returns, for each step and row, whether the row is that long.
func (m *Model) running() *ir.Value {
	a := ir.NewArray(ir.TypeOf(ir.Bool, m.Steps, m.Batch))
	for row := range m.Batch {
		for t := range m.rand.IntN(m.Steps + 1) {
			a.SetInt(t*m.Batch+row, 1)
		}
	}
	return m.input(a)
}

// Noise returns a new input of float32 numbers within ±bound.
func (m *Model) Noise(bound float64, shape ...int) *ir.Value {
	a := ir.NewArray(ir.TypeOf(m.dtype, shape...))
	for i := range a.Shape.Size() {
		a.SetFloat(i, float64(float32(bound*(2*m.rand.Float64()-1))))
	}
	m.floats = append(m.floats, m.input(a))
	return m.floats[len(m.floats)-1]
}

// State returns a first state with so many elements in a row.
func (m *Model) State(shape ...int) *ir.Value {
	return m.Noise(0.5, slices.Concat([]int{m.Batch}, shape)...)
}

// layer is a function with weights.
type layer func(x *ir.Value) *ir.Value

func (m *Model) matrix(in, out int) layer {
	weights := m.Noise(1/math.Sqrt(float64(in)), out, in)
	return func(x *ir.Value) *ir.Value { return compose.Linear(x, weights, nil) }
}

func (m *Model) linear(in, out int) layer {
	product, bias := m.matrix(in, out), m.Noise(0.5, out)
	return func(x *ir.Value) *ir.Value { return ir.Add.Of(product(x), bias) }
}

func (m *Model) norm(width int) layer {
	gain, bias := m.Noise(1, width), m.Noise(0.5, width)
	return func(x *ir.Value) *ir.Value {
		return ir.Apply(ir.Normalize{Axes: []int{1}, Epsilon: 1e-2}, x, gain, bias)[0]
	}
}
