package decompose

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// linear is a product by weights that are the same at every step, with any bias.
type linear func(x *ir.Value) *ir.Value

// cell is the definition of the built-in cells: one direction of one layer, with
// its weights. A field is nil where the stack lacks the option.
type cell struct {
	ir.Recurrence
	functions [3]ir.Activation // F, G and H
	// recurrent is R·h + bR. Under GRUResetBefore it yields r and z alone, and
	// candidate yields n.
	recurrent, candidate linear
	projection           linear
	peepholes            *ir.Value
	mask                 *ir.Value // of what R multiplies
}

// step returns the next h and c, given W·x + bW. Only an LSTM has a c.
func (k cell) step(h, c, input *ir.Value) (nextH, nextC *ir.Value) {
	masked := h
	if k.mask != nil {
		masked = mul(h, k.mask)
	}
	switch k.Cell {
	case ir.LSTM:
		return k.lstm(add(input, k.recurrent(masked)), c)
	case ir.Elman:
		return k.f(add(input, k.recurrent(masked))), nil
	default:
		return k.gru(input, h, masked), nil
	}
}

func (k cell) lstm(sums, c *ir.Value) (nextH, nextC *ir.Value) {
	const inputGate, forgetGate, candidateGate, outputGate = 0, 1, 2, 3
	const inputPeephole, forgetPeephole, outputPeephole = 0, 1, 2
	peeping := func(gate, peephole int, c *ir.Value) *ir.Value {
		sum := k.gate(sums, gate)
		if k.peepholes != nil {
			sum = add(sum, mul(k.gate(k.peepholes, peephole), c))
		}
		return k.f(sum)
	}
	input := peeping(inputGate, inputPeephole, c)
	forget := peeping(forgetGate, forgetPeephole, c)
	if k.CoupledGates {
		forget = sub(input.Like(1), input)
	}
	candidate := k.g(k.gate(sums, candidateGate))
	nextC = clipped(add(mul(forget, c), mul(input, candidate)), k.CellClip)
	output := peeping(outputGate, outputPeephole, nextC)
	nextH = mul(output, activate(k.functions[2], nextC))
	if k.projection != nil {
		nextH = k.projection(nextH)
	}
	return nextH, nextC
}

// The gates of a GRU.
const (
	resetGate = iota
	updateGate
	newGate
)

func (k cell) gru(input, h, masked *ir.Value) *ir.Value {
	recurrent := k.recurrent(masked)
	reset := k.f(add(k.gate(input, resetGate), k.gate(recurrent, resetGate)))
	update := k.f(add(k.gate(input, updateGate), k.gate(recurrent, updateGate)))
	var remembered *ir.Value
	if k.Cell == ir.GRUResetBefore {
		remembered = k.candidate(mul(reset, masked))
	} else {
		remembered = mul(reset, k.gate(recurrent, newGate))
	}
	return blend(update, h, k.g(add(k.gate(input, newGate), remembered)))
}

// gate returns one gate's part of the last axis.
func (k cell) gate(v *ir.Value, gate int) *ir.Value {
	return v.Slice(v.Rank()-1, gate*k.Hidden, k.Hidden)
}

func (k cell) f(x *ir.Value) *ir.Value { return activate(k.functions[0], clipped(x, k.Clip)) }
func (k cell) g(x *ir.Value) *ir.Value { return activate(k.functions[1], clipped(x, k.Clip)) }

// blend returns keep⊙old + (1-keep)⊙next, or next if keep is nil.
func blend(keep, old, next *ir.Value) *ir.Value {
	if keep == nil {
		return next
	}
	return add(mul(keep, old), mul(sub(keep.Like(1), keep), next))
}

// clipped clamps x to ±limit, unless that is 0.
func clipped(x *ir.Value, limit float64) *ir.Value {
	if limit == 0 {
		return x
	}
	return compose.Clamp(x, x.Like(-limit), x.Like(limit))
}

// activate applies a gate function. At a corner it has the slope that the kernels give it.
func activate(f ir.Activation, x *ir.Value) *ir.Value {
	negative := ir.Less.Of(x, x.Like(0))
	switch f.Kind {
	case ir.ActSigmoid:
		return ir.Sigmoid.Of(x)
	case ir.ActTanh:
		return ir.Tanh.Of(x)
	case ir.ActReLU:
		return ir.ReLU.Of(x)
	case ir.ActAffine:
		return compose.Shift(compose.Scale(x, f.Alpha), f.Beta)
	case ir.ActLeakyReLU:
		return ir.Select.Of(negative, compose.Scale(x, f.Alpha), x)
	case ir.ActThresholdedReLU:
		return compose.Masked(x, ir.Less.Of(x.Like(f.Alpha), x))
	case ir.ActScaledTanh:
		return compose.Scale(ir.Tanh.Of(compose.Scale(x, f.Beta)), f.Alpha)
	case ir.ActHardSigmoid:
		return hardSigmoid(x, f.Alpha, f.Beta)
	case ir.ActELU:
		return ir.Select.Of(negative, compose.Scale(ir.Expm1.Of(compose.Masked(x, negative)), f.Alpha), x)
	case ir.ActSoftsign:
		return ir.Div.Of(x, compose.Shift(ir.Abs.Of(x), 1))
	case ir.ActSoftplus:
		return compose.Softplus(x)
	}
	ir.Failf("a gate has no function")
	return nil
}

func hardSigmoid(x *ir.Value, slope, offset float64) *ir.Value {
	line := compose.Shift(compose.Scale(x, slope), offset)
	return ir.Select.Of(ir.LessEqual.Of(x.Like(1), line), x.Like(1), ir.ReLU.Of(line))
}

// StepOperands are what one step of a built-in cell takes. Those of options that are not in
// use are nil.
type StepOperands struct {
	Hidden, Cell *ir.Value
	Input        *ir.Value // W·x + bW

	Mask, KeepHidden, KeepCell, Peepholes *ir.Value
	// Products holds R·h + bR, and then the candidate's own under GRUResetBefore, or the projection.
	Products []func(*ir.Value) *ir.Value
}

// Step returns the next h and c of one direction of a layer.
func Step(r ir.Recurrence, direction int, in StepOperands) (h, c *ir.Value) {
	k := cell{Recurrence: r, functions: r.Activations[direction], recurrent: in.Products[0], peepholes: in.Peepholes, mask: in.Mask}
	if r.Cell == ir.GRUResetBefore {
		k.candidate = in.Products[1]
	} else if r.Projection > 0 {
		k.projection = in.Products[1]
	}
	h, c = k.step(in.Hidden, in.Cell, in.Input)
	return blend(in.KeepHidden, in.Hidden, h), blend(in.KeepCell, in.Cell, c)
}
