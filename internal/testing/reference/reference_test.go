package reference_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/reference"
)

func TestIntegerEdges(t *testing.T) {
	for _, c := range []struct {
		fn         ir.Fn
		d          ir.DType
		a, b, want int64
	}{
		{ir.Add, ir.Int8, 127, 1, -128},
		{ir.Sub, ir.Uint16, 0, 1, 65535},
		{ir.Add, ir.Int64, 1 << 60, 1, 1<<60 + 1},
		{ir.Abs, ir.Int32, math.MinInt32, 0, math.MinInt32},
		{ir.Div, ir.Int32, -7, 2, -3},
		{ir.Div, ir.Int32, 7, 0, 0},
		{ir.Div, ir.Uint64, -2, 2, math.MaxInt64},
		{ir.Rem, ir.Int16, -7, 2, -1},
		{ir.Pow, ir.Int32, -1, -3, -1},
		{ir.Pow, ir.Int32, 2, -1, 0},
		{ir.Pow, ir.Uint8, 3, 7, 2187 % 256},
		{ir.Shl, ir.Int32, 1, 32, 0},
		{ir.Shl, ir.Int32, 1, -1, 0},
		{ir.Shr, ir.Int8, -100, 8, -1},
		{ir.Shr, ir.Uint64, -1, 63, 1},
		{ir.Less, ir.Uint64, 1, -1, 1},
		{ir.Not, ir.Bool, 1, 0, 0},
		{ir.Not, ir.Uint8, 1, 0, 254},
	} {
		in := []ir.Array{ir.NewArray(ir.TypeOf(c.d)), ir.NewArray(ir.TypeOf(c.d))}
		in[0].SetInt(0, c.a)
		in[1].SetInt(0, c.b)
		assert.Equal(t, c.want, eval(t, ir.Map{Fn: c.fn}, in[:c.fn.Arity()]...)[0].Int(0), "%+v", c)
	}
}

func TestReducingNothing(t *testing.T) {
	for d, want := range map[ir.DType]float64{ir.Float32: math.Inf(-1), ir.Int8: -128, ir.Uint8: 0} {
		got := eval(t, ir.Reduce{Fn: ir.Max, Axes: []int{0}}, ir.NewArray(ir.TypeOf(d, 0)))[0]
		assert.Equal(t, []float64{want}, got.Floats())
	}
}

// The expected values are the formulas of ir.Cell, written out for one unit.
func TestOptionsThatPyTorchLacks(t *testing.T) {
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	of := func(shape ir.Shape, values ...float64) ir.Array {
		return ir.ArrayOf(ir.Type{DType: ir.Float64, Shape: shape}, values...)
	}
	const x, h, c, mask, keep = 0.7, -0.4, 0.9, 1.25, 0.3
	run := func(r ir.Recurrence, recurrent []float64, more map[int]ir.Array) []ir.Array {
		r.Layers, r.Hidden, r.Activations[0] = 1, 1, r.Cell.Activations()
		in, unit := make([]ir.Array, r.Operands()), ir.Shape{1, 1, 1}
		in[ir.RNNInput], in[ir.RNNHidden], in[ir.RNNRecurrentMask] = of(unit, x), of(unit, h), of(unit, mask)
		in[ir.RecurrentWeights.Operand(0)] = of(ir.Shape{len(recurrent), 1}, recurrent...)
		for operand, a := range more {
			in[operand] = a
		}
		return eval(t, ir.RNN{Recurrence: r}, in...)
	}

	gru := run(ir.Recurrence{Cell: ir.GRUResetBefore}, []float64{1, 2, 3}, map[int]ir.Array{
		ir.RecurrentBias.Operand(0): of(ir.Shape{3}, 0, 0, 0.5), ir.RNNKeepHidden: of(ir.Shape{1, 1, 1, 1}, keep),
	})
	r, z := sigmoid(x+mask*h), sigmoid(x+2*mask*h)
	assert.InDelta(t, keep*h+(1-keep)*(z*h+(1-z)*math.Tanh(x+3*r*mask*h+0.5)), gru[0].Float(0), 1e-15)

	lstm := run(ir.Recurrence{Cell: ir.LSTM, CoupledGates: true, Clip: 1, CellClip: 0.05}, []float64{1, 2, 4, -1}, map[int]ir.Array{
		ir.RNNCell: of(ir.Shape{1, 1, 1}, c), ir.Peepholes.Operand(0): of(ir.Shape{3}, 0.1, 0.2, 6),
		ir.RNNKeepCell: of(ir.Shape{1, 1, 1, 1}, keep),
	})
	i := sigmoid(x + mask*h + 0.1*c)
	cell := max((1-i)*c+i*math.Tanh(max(x+4*mask*h, -1)), -0.05) // both bounds bite
	assert.InDelta(t, keep*c+(1-keep)*cell, lstm[2].Float(0), 1e-15)
	assert.InDelta(t, sigmoid(x-mask*h+6*cell)*math.Tanh(cell), lstm[0].Float(0), 1e-15)
}

func TestGraph(t *testing.T) {
	input := ir.ArrayOf(ir.TypeOf(ir.Float32, 2, 2), 1, 2, 3, 4)
	x := ir.Apply(ir.Input{Type: input.Type})[0]
	roots := []*ir.Value{ir.Add.Over(ir.Mul.Of(x, x.Transpose(1, 0)), 1)}
	out, err := reference.Graph(roots, reference.Inputs(input))
	require.NoError(t, err)
	assert.Equal(t, []float64{7, 22}, out[0].Floats())

	_, err = reference.Graph(roots, reference.Inputs())
	assert.ErrorContains(t, err, "Input has no value")
}
