package export

import (
	"cmp"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// The operands of a step. Those that a stack lacks are given neutral values.
const (
	stepHidden = iota
	stepCell
	stepGates // W·x + bW
	stepValid
	stepKeepHidden
	stepKeepCell
	stepMask
	stepRecurrent // R, transposed
	stepBias
	stepPeepholes
	stepProjection // transposed
	stepOperands
)

// scannedLayer is [stack.nativeLayer] as a Scan over the cell's formula.
func (s stack) scannedLayer(x *ir.Value, first int) []*ir.Value {
	parts := make([][]*ir.Value, 3)
	for direction := range s.Direction.Count() {
		in := s.stepOperands(x, first+direction)
		types := ir.Types(in)
		for i := stepGates; i < stepMask; i++ {
			types[i].Shape = types[i].Shape[1:]
		}
		out := ir.Apply(ir.Scan{
			Body:    ir.Trace(types, func(in []*ir.Value) []*ir.Value { return s.step(s.Activations[direction], in) }),
			Carried: stepGates, Sliced: stepMask - stepGates, Steps: x.Shape[0], Reverse: direction == 1 || s.Direction == ir.Reverse,
		}, in...)
		for i, v := range []*ir.Value{out[2], compose.Unsqueeze(out[0], 0), compose.Unsqueeze(out[1], 0)} {
			parts[i] = append(parts[i], v)
		}
	}
	return []*ir.Value{ir.Join(2, parts[0]...), ir.Join(0, parts[1]...), ir.Join(0, parts[2]...)}
}

func (s stack) stepOperands(x *ir.Value, pass int) []*ir.Value {
	steps, batch := x.Shape[0], x.Shape[1]
	given := func(operand int, neutral float64, shape ...int) *ir.Value {
		if s.in[operand] == nil {
			return x.Like(neutral).Broadcast(shape...)
		}
		return operator.Row(s.in[operand], 0, pass)
	}
	valid := ir.Int(ir.Bool, 1).Broadcast(steps, 1, 1)
	if lengths := s.in[ir.RNNLengths]; lengths != nil {
		valid = ir.Less.Of(compose.Positions(ir.Int32, x.Shape, 0), compose.Along(lengths, 1, 3))
	}
	projection := x.Like(1)
	if s.Projection > 0 {
		projection = s.weight(ir.ProjectionWeights, pass).Transpose(1, 0)
	}
	return (&[stepOperands]*ir.Value{
		stepHidden:     given(ir.RNNHidden, 0, batch, s.Width()),
		stepCell:       given(ir.RNNCell, 0, batch, s.Hidden),
		stepGates:      compose.Linear(x, s.inputWeights(pass), s.bias(ir.InputBias, pass)),
		stepValid:      valid,
		stepKeepHidden: given(ir.RNNKeepHidden, 0, steps, 1),
		stepKeepCell:   given(ir.RNNKeepCell, 0, steps, 1),
		stepMask:       given(ir.RNNRecurrentMask, 1),
		stepRecurrent:  s.weight(ir.RecurrentWeights, pass).Transpose(1, 0),
		stepBias:       s.bias(ir.RecurrentBias, pass),
		stepPeepholes:  cmp.Or(s.weight(ir.Peepholes, pass), x.Like(0).Broadcast(3*s.Hidden)),
		stepProjection: projection,
	})[:]
}

// step returns the next h and c, and y.
func (s stack) step(functions [3]ir.Activation, in []*ir.Value) []*ir.Value {
	block := func(v *ir.Value, gate int) *ir.Value { return v.Slice(v.Rank()-1, gate*s.Hidden, s.Hidden) }
	recur := func(h *ir.Value, gate int) *ir.Value {
		return ir.Add.Of(compose.MatMul(h, block(in[stepRecurrent], gate)), block(in[stepBias], gate))
	}
	gate := func(function, gate int, recurrent *ir.Value) *ir.Value {
		return activated(functions[function], bounded(ir.Add.Of(block(in[stepGates], gate), recurrent), s.Clip))
	}
	h, c, masked := in[stepHidden], in[stepCell], ir.Mul.Of(in[stepHidden], in[stepMask])
	switch s.Cell {
	case ir.Elman:
		h = gate(0, 0, recur(masked, 0))
	case ir.LSTM:
		peeping := func(g, peephole int) *ir.Value {
			return gate(0, g, ir.Add.Of(recur(masked, g), ir.Mul.Of(block(in[stepPeepholes], peephole), c)))
		}
		input, forget := peeping(0, 0), peeping(1, 1)
		if s.CoupledGates {
			forget = ir.Sub.Of(input.Like(1), input)
		}
		c = bounded(ir.Add.Of(ir.Mul.Of(forget, c), ir.Mul.Of(input, gate(1, 2, recur(masked, 2)))), s.CellClip)
		if h = ir.Mul.Of(peeping(3, 2), activated(functions[2], c)); s.Projection > 0 {
			h = compose.MatMul(h, in[stepProjection])
		}
	default:
		reset := gate(0, 0, recur(masked, 0))
		candidate := ir.Mul.Of(reset, recur(masked, 2))
		if s.Cell == ir.GRUResetBefore {
			candidate = recur(ir.Mul.Of(reset, masked), 2)
		}
		h = blend(gate(0, 1, recur(masked, 1)), h, gate(1, 2, candidate))
	}
	h, c = blend(in[stepKeepHidden], in[stepHidden], h), blend(in[stepKeepCell], in[stepCell], c)
	valid := in[stepValid]
	return []*ir.Value{ir.Select.Of(valid, h, in[stepHidden]), ir.Select.Of(valid, c, in[stepCell]), compose.Masked(h, valid)}
}

func blend(keep, old, next *ir.Value) *ir.Value {
	return ir.Add.Of(ir.Mul.Of(keep, old), ir.Mul.Of(ir.Sub.Of(keep.Like(1), keep), next))
}

// bounded clamps x to ±limit, unless that is 0.
func bounded(x *ir.Value, limit float64) *ir.Value {
	if limit == 0 {
		return x
	}
	return compose.Clamp(x, x.Like(-limit), x.Like(limit))
}

func activated(a ir.Activation, x *ir.Value) *ir.Value {
	affine := compose.Shift(compose.Scale(x, a.Alpha), a.Beta)
	return map[ir.ActivationKind]*ir.Value{
		ir.ActSigmoid: ir.Sigmoid.Of(x), ir.ActTanh: ir.Tanh.Of(x), ir.ActReLU: ir.ReLU.Of(x), ir.ActAffine: affine,
		ir.ActLeakyReLU:       compose.LeakyReLU(x, x.Like(a.Alpha)),
		ir.ActThresholdedReLU: compose.Masked(x, ir.Less.Of(x.Like(a.Alpha), x)),
		ir.ActScaledTanh:      compose.Scale(ir.Tanh.Of(compose.Scale(x, a.Beta)), a.Alpha),
		ir.ActHardSigmoid:     compose.Clamp(affine, x.Like(0), x.Like(1)),
		ir.ActELU:             compose.ELU(x, a.Alpha),
		ir.ActSoftsign:        ir.Div.Of(x, compose.Shift(ir.Abs.Of(x), 1)),
		ir.ActSoftplus:        compose.Softplus(x),
	}[a.Kind]
}
