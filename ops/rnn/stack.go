package rnn

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// stack composes a configuration out of [ir.RNN], which has no dropout between
// layers, and which joins directions after every layer by concatenation.
type stack struct {
	Config
	in []*ir.Value
	// hidden and cell collect the last states, pass by pass.
	hidden, cell []*ir.Value
}

func newStack(c Config, in []*ir.Value) *stack {
	x := in[ir.RNNInput]
	steps, batch := c.extents(x.Shape)
	if c.BatchMajor {
		in[ir.RNNInput] = x.Transpose(1, 0, 2)
	}
	if lengths := in[ir.RNNLengths]; lengths != nil {
		in[ir.RNNLengths] = compose.Narrow(lengths)
	}
	if uniform := in[ir.RNNRecurrentMask]; uniform != nil {
		in[ir.RNNRecurrentMask] = compose.Dropout(x.Like(1), uniform, c.RecurrentDropout)
	}
	zoneout := func(operand int, rate float64, width int) {
		if uniform := in[operand]; uniform != nil {
			in[operand] = ir.Less.Of(uniform, uniform.Like(rate)).Cast(x.DType)
		} else if rate > 0 {
			in[operand] = x.Like(rate).Broadcast(c.Passes(), steps, batch, width)
		}
	}
	zoneout(ir.RNNKeepHidden, c.Zoneout, c.Width())
	zoneout(ir.RNNKeepCell, c.CellZoneout, c.Hidden)
	return &stack{c, in, make([]*ir.Value, c.Passes()), make([]*ir.Value, c.Passes())}
}

// build returns the output and the last states.
func (s *stack) build() []*ir.Value {
	x := s.in[ir.RNNInput]
	var y *ir.Value
	switch {
	case s.Directions() == 1:
		y = s.tower(x, ir.Direction(s.Direction), 0)
	case s.Independent && s.layers() > 1:
		y = s.join(ir.Join(2, s.tower(x, ir.Forward, 0), s.tower(x, ir.Reverse, 1)))
	default:
		y = s.tower(x, ir.Bidirectional, 0)
	}
	if s.BatchMajor {
		y = y.Transpose(1, 0, 2)
	}
	if s.Cell != LSTM {
		return []*ir.Value{y, joinPasses(s.hidden)}
	}
	return []*ir.Value{y, joinPasses(s.hidden), joinPasses(s.cell)}
}

// joinPasses undoes the slicing of states, without a copy if one op made them all.
func joinPasses(passes []*ir.Value) *ir.Value {
	if whole := passes[0].Node.In[0]; whole.Shape[0] == len(passes) {
		return whole
	}
	return ir.Join(0, passes...)
}

// join combines the directions of a concatenated output.
func (s *stack) join(y *ir.Value) *ir.Value {
	if s.Direction != BidirectionalSum || y.Shape[2] == s.Width() {
		return y
	}
	return ir.Add.Of(y.Slice(2, 0, s.Width()), y.Slice(2, s.Width(), s.Width()))
}

// tower runs all layers in one direction or both, from the first layer's given
// pass. It takes as many layers in one op as it can.
func (s *stack) tower(x *ir.Value, direction ir.Direction, first int) *ir.Value {
	uniform, depth := s.in[dropoutOperand], s.layers()
	if uniform != nil || direction == ir.Bidirectional && s.Direction == BidirectionalSum {
		depth = 1
	}
	for layer := 0; layer < s.layers(); layer += depth {
		if layer > 0 && uniform != nil {
			x = compose.Dropout(x, compose.Squeeze(uniform.Slice(0, layer-1, 1), 0).Slice(2, first*s.Width(), x.Shape[2]), s.Dropout)
		}
		passes := ir.Slice{Start: layer*s.Directions() + first, Count: depth * direction.Count(), Step: s.Directions() / direction.Count()}
		x = s.join(s.run(x, s.recurrence(direction, depth, first), passes))
	}
	return x
}

func (c Config) recurrence(direction ir.Direction, layers, first int) ir.Recurrence {
	r := ir.Recurrence{
		Cell: c.cell(), Direction: direction, Layers: layers, Hidden: c.Hidden, Projection: c.Projection,
		Clip: c.Clip, CellClip: c.CellClip, CoupledGates: c.CoupledGates,
	}
	for d := range direction.Count() {
		r.Activations[d] = c.activations(first + d)
	}
	return r
}

// run applies one op to some of the passes.
func (s *stack) run(x *ir.Value, r ir.Recurrence, passes ir.Slice) *ir.Value {
	operands := slices.Clone(s.in[:dropoutOperand])
	operands[ir.RNNInput] = x
	for i, v := range operands {
		if i >= ir.RNNHidden && v != nil {
			operands[i] = ir.Apply(passes, v)[0]
		}
	}
	for i := range passes.Count {
		at := firstWeight + (passes.Start+i*passes.Step)*int(ir.WeightsPerPass)
		operands = append(operands, s.in[at:at+int(ir.WeightsPerPass)]...)
	}
	var out []*ir.Value
	if s.int8 != nil {
		out = s.int8.apply(r, operands)
	} else {
		out = ir.Apply(ir.RNN{Recurrence: r}, operands...)
	}
	for i := range passes.Count {
		pass := passes.Start + i*passes.Step
		if s.hidden[pass] = out[1].Slice(0, i, 1); s.Cell == LSTM {
			s.cell[pass] = out[2].Slice(0, i, 1)
		}
	}
	return out[0]
}
