package quantize

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/decompose"
)

// Int8RNN applies op to the operands of an [ir.RNN], whose weights it rounds. Under
// sharedScales a gate's input and recurrent weights have one scale.
func Int8RNN(op ir.Int8RNN, in []*ir.Value, sharedScales bool) []*ir.Value {
	in = slices.Clone(in)
	var scales []*ir.Value
	for pass := range op.Passes() {
		pair := in[ir.InputWeights.Operand(pass):][:2]
		largest := []*ir.Value{largestByChannel(pair[0], 0), largestByChannel(pair[1], 0)}
		if sharedScales {
			both := ir.Max.Of(largest...)
			largest = []*ir.Value{both, both}
		}
		for i, w := range pair {
			var scale *ir.Value
			pair[i], scale = weightLevels(w, largest[i])
			scales = append(scales, scale)
		}
	}
	return ir.Apply(op, append(in, ir.Join(0, scales...).Reshape(op.Passes(), 2, op.Cell.Gates()*op.Hidden))...)
}

// Spelled returns the results of an [ir.Int8RNN] as a scan that quantizes and dequantizes.
func Spelled(op ir.Int8RNN, in []*ir.Value) []*ir.Value {
	floats, scales := slices.Clone(in[:op.Operands()]), in[op.Operands()]
	for pass := range op.Passes() {
		for _, w := range []ir.Weight{ir.InputWeights, ir.RecurrentWeights} {
			levels := in[w.Operand(pass)]
			scale := scales.Slice(0, pass, 1).Slice(1, int(w), 1).Reshape(levels.Shape[0], 1)
			floats[w.Operand(pass)] = realWeights(levels, scale)
		}
	}
	return Calibration{Input: op.Input, State: op.State}.scan(op.Recurrence, floats)
}

// recurrent takes a scan for the stacks that [ir.Int8RNN] does not.
func (c Calibration) recurrent(r ir.Recurrence, in []*ir.Value) []*ir.Value {
	masked := in[ir.RNNRecurrentMask] != nil || in[ir.RNNKeepHidden] != nil || in[ir.RNNKeepCell] != nil
	if r.Projection == 0 && r.Cell != ir.Elman && !masked {
		return Int8RNN(ir.Int8RNN{Recurrence: r, Input: c.Input, State: c.State}, in, false)
	}
	for pass := range r.Passes() {
		for _, w := range []ir.Weight{ir.InputWeights, ir.RecurrentWeights, ir.ProjectionWeights} {
			if weights := in[w.Operand(pass)]; weights != nil {
				in[w.Operand(pass)] = roundedWeights(weights, 0)
			}
		}
	}
	return c.scan(r, in)
}

// gated covers what a projection reads under the usual activations, which is from -1 to 1.
var gated = ir.Quantization{Scale: math.MaxInt8, Zero: signBit}

// scan runs a stack whose weights are already rounded.
func (c Calibration) scan(r ir.Recurrence, in []*ir.Value) []*ir.Value {
	multiply := func(w ir.Weight, pass int, x *ir.Value) *ir.Value {
		switch {
		case w == ir.InputWeights && pass < r.Direction.Count():
			x = rounded(x, c.Input)
		case w != ir.ProjectionWeights:
			x = rounded(x, c.State)
		case r.Activations[pass%r.Direction.Count()] == r.Cell.Activations():
			x = rounded(x, gated)
		}
		return compose.Linear(x, in[w.Operand(pass)], nil)
	}
	store := func(h *ir.Value) *ir.Value { return rounded(h, c.State) }
	return decompose.RNNWith(r, in, decompose.Arithmetic{Multiply: multiply, Store: store})
}

// recurrentReads sees each layer as the top of a shorter stack, since a stack shows no other.
func recurrentReads(r ir.Recurrence, in []*ir.Value) (input *ir.Value, states []*ir.Value) {
	input = in[ir.RNNInput]
	if lengths := in[ir.RNNLengths]; lengths != nil {
		steps := compose.Positions(lengths.DType, input.Shape, 0)
		input = compose.Masked(input, ir.Less.Of(steps, compose.Along(lengths, 1, 3)))
	}
	if first := in[ir.RNNHidden]; first != nil {
		states = append(states, first)
	}
	for ; r.Layers > 0; r.Layers-- {
		in = slices.Clone(in[:r.Operands()])
		for _, i := range []int{ir.RNNHidden, ir.RNNCell, ir.RNNRecurrentMask, ir.RNNKeepHidden, ir.RNNKeepCell} {
			if in[i] != nil {
				in[i] = in[i].Slice(0, 0, r.Passes())
			}
		}
		states = append(states, ir.Apply(ir.RNN{Recurrence: r}, in...)[0])
	}
	return input, states
}
