package rnn

import (
	"errors"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/quantize"
)

// Quantization maps float32 to the 256 levels of a byte: x has the level
// round(Scale·x) + Zero. Numbers beyond the levels take the nearest one, and NaN
// takes the lowest.
type Quantization struct {
	Scale float32
	Zero  uint8
}

// QuantizationOf returns the finest quantization that covers 0 and the numbers
// from low to high.
func QuantizationOf(low, high float64) (Quantization, error) {
	if !(low <= high) || math.IsInf(high-low, 0) {
		return Quantization{}, fmt.Errorf("%g to %g is not a range of finite numbers", low, high)
	}
	const narrowest = 1e-6
	low, high = min(low, 0), max(high, 0)
	scale := math.MaxUint8 / max(high-low, narrowest)
	return Quantization{float32(scale), uint8(math.Round(-low * scale))}, nil
}

func (q Quantization) check(what string, x *ir.Value, want ir.DType) {
	if !(q.Scale > 0 && q.Scale <= math.MaxFloat32) {
		ir.Failf("the scale %g is not a positive number", q.Scale)
	}
	if x.DType != want {
		ir.Failf("%s are %v, want %v", what, x.DType, want)
	}
}

// Quantize returns the levels of float32 numbers, as uint8.
func (q Quantization) Quantize(x *gorgonia.Node) *gorgonia.Node {
	return nodes.One("Quantize", func(in []*ir.Value) *ir.Value {
		x := in[0]
		q.check("the numbers", x, ir.Float32)
		return compose.Levels(x, ir.Quantization(q)).Cast(ir.Uint8)
	}, x)
}

// Dequantize returns the numbers that levels stand for.
func (q Quantization) Dequantize(levels *gorgonia.Node) *gorgonia.Node {
	return nodes.One("Dequantize", func(in []*ir.Value) *ir.Value {
		q.check("the levels", in[0], ir.Uint8)
		x := in[0].Cast(ir.Float32)
		return ir.Div.Of(ir.Sub.Of(x, x.Like(float64(q.Zero))), x.Like(float64(q.Scale)))
	}, levels)
}

// Int8 says how to run an LSTM or a GRU on bytes. The input and the hidden state
// are rounded to levels, and each row of a weight to int8 with a scale of its own.
// Their products are summed exactly. Biases, gates and the cell state stay float32.
//
// Equal quantizations with SharedScales are oneDNN's scheme, and ByteStates and
// ByteOutput choose among its configurations: both for u8u8u8u8, the first for
// u8u8u8f32, the second for f32u8f32u8 and neither for f32u8f32f32.
type Int8 struct {
	Input, State Quantization
	// SharedScales gives a gate's input and recurrent weights one scale, which
	// leaves the smaller of them fewer levels.
	SharedScales bool
	// ByteStates and ByteOutput give the last hidden state and the output as the
	// uint8 levels of State.
	ByteStates, ByteOutput bool
}

// ApplyInt8 is [Apply] with products made in integers, for inference. Only the
// CPU has kernels that gain speed by it.
// The input and the initial hidden state may each be float32 or uint8 levels. The
// weights are float32: they are quantized at the first run, and again if they
// change.
func ApplyInt8(x *gorgonia.Node, weights Weights[*gorgonia.Node], c Config, q Int8, options Options) Result {
	out := nodes.Compose("Int8"+c.cell().String(), 3, []*gorgonia.Node{x, options.State.Hidden}, func() []*gorgonia.Node {
		x = q.Input.floats(x)
		switch err := c.CheckInt8(); {
		case err != nil:
			panic(err)
		case nodes.TypeOf(x).DType != ir.Float32:
			ir.Failf("the input is %v, want float32 or uint8", nodes.TypeOf(x))
		case graph.Training(x.Graph()):
			ir.Failf("int8 is for inference, but the graph is in training mode")
		}
		if options.State.Hidden != nil {
			options.State.Hidden = q.State.floats(options.State.Hidden)
		}
		c.int8 = &q
		r := Apply(x, weights, c, options)
		if q.ByteOutput {
			r.Output = q.State.Quantize(r.Output)
		}
		if q.ByteStates {
			r.State.Hidden = q.State.Quantize(r.State.Hidden)
		}
		return []*gorgonia.Node{r.Output, r.State.Hidden, r.State.Cell}
	})
	return Result{out[0], State{out[1], out[2]}}
}

// floats dequantizes x if it holds levels. The kernel finds the same levels again.
func (q Quantization) floats(x *gorgonia.Node) *gorgonia.Node {
	if nodes.TypeOf(x).DType == ir.Uint8 {
		return q.Dequantize(x)
	}
	return x
}

// CheckInt8 returns why the configuration cannot run in int8, or nil.
func (c Config) CheckInt8() error {
	switch {
	case c.cell() == ir.Elman:
		return errors.New("int8 takes an LSTM or a GRU")
	case c.Projection > 0 || c.SkipInput || c.Zoneout > 0 || c.CellZoneout > 0:
		return errors.New("int8 takes no Projection, SkipInput or zoneout")
	case c.Direction == BidirectionalSum && c.layers() > 1 && !c.Independent:
		return errors.New("int8 sums directions only at the top, so it needs Independent")
	}
	return nil
}

// apply is [ir.RNN] on a whole tower, with its weights quantized.
func (q *Int8) apply(r ir.Recurrence, operands []*ir.Value) []*ir.Value {
	op := ir.Int8RNN{Recurrence: r, Input: ir.Quantization(q.Input), State: ir.Quantization(q.State)}
	return quantize.Int8RNN(op, operands, q.SharedScales)
}
