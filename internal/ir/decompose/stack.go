package decompose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// arithmetic is how a stack multiplies by its weights and stores its hidden state.
type arithmetic interface {
	// product returns the product by some rows of one of a pass's matrices.
	product(w ir.Weight, pass int, rows ir.Slice) linear
	// stored returns h as the next step finds it.
	stored(h *ir.Value) *ir.Value
}

// floats is the arithmetic of [ir.RNN], on its operands.
type floats []*ir.Value

func (in floats) product(w ir.Weight, pass int, rows ir.Slice) linear {
	weights := ir.Apply(rows, in[w.Operand(pass)])[0]
	return func(x *ir.Value) *ir.Value { return compose.Linear(x, weights, nil) }
}

func (floats) stored(h *ir.Value) *ir.Value { return h }

// stack runs recurrent layers as a scan over a [cell] for each pass.
type stack struct {
	ir.Recurrence
	arithmetic
	in []*ir.Value
}

func rnn(op ir.RNN, in []*ir.Value) []*ir.Value {
	s := stack{op.Recurrence, floats(in), in}
	if op.Wavefront {
		return s.run(stack.wavefront)
	}
	return s.run(stack.oneByOne)
}

// schedule runs a stack's layers on x. It returns y, and each pass's last states. Active is
// nil if every row is full.
type schedule func(s stack, x, active *ir.Value) (y *ir.Value, hidden, cells []*ir.Value)

// run returns y, the last h and, for an LSTM, the last c.
func (s stack) run(layers schedule) []*ir.Value {
	x := s.in[ir.RNNInput]
	var active *ir.Value
	if lengths := s.in[ir.RNNLengths]; lengths != nil {
		active = activeSteps(x.Shape[0], lengths)
		x = compose.Masked(x, active) // padding may hold NaN, which a zero gradient does not cancel
	}
	y, hidden, cells := layers(s, x, active)
	if s.Cell != ir.LSTM {
		return values(y, compose.Stack(0, hidden...))
	}
	return values(y, compose.Stack(0, hidden...), compose.Stack(0, cells...))
}

// oneByOne is the [schedule] with a scan for each pass.
func (s stack) oneByOne(x, active *ir.Value) (y *ir.Value, hidden, cells []*ir.Value) {
	directions := s.Direction.Count()
	hidden = make([]*ir.Value, s.Passes())
	cells = make([]*ir.Value, s.Passes())
	for layer := range s.Layers {
		outputs := make([]*ir.Value, directions)
		for direction := range directions {
			pass := layer*directions + direction
			outputs[direction], hidden[pass], cells[pass] = s.pass(pass, x, active)
		}
		x = ir.Join(2, outputs...)
	}
	return x, hidden, cells
}

// pass runs one direction of one layer.
func (s stack) pass(pass int, x, active *ir.Value) (y, h, c *ir.Value) {
	reverse := s.Direction == ir.Reverse || pass%s.Direction.Count() == 1
	last, outputs := compose.Scan(s.initialStates(pass), s.sequences(pass, s.inputSums(pass)(x), active), reverse, s.step(pass))
	return outputs[0], last[0], last[1]
}

// initialStates returns a pass's first h and c.
func (s stack) initialStates(pass int) []*ir.Value {
	h := s.stored(s.initial(ir.RNNHidden, pass, s.Width()))
	if s.Cell != ir.LSTM {
		return values(h, nil)
	}
	return values(h, s.initial(ir.RNNCell, pass, s.Hidden))
}

// sequences returns those whose elements a pass's step takes.
func (s stack) sequences(pass int, inputSums, active *ir.Value) []*ir.Value {
	return values(inputSums, active, s.ofPass(ir.RNNKeepHidden, pass), s.ofPass(ir.RNNKeepCell, pass))
}

func (s stack) step(pass int) compose.Step {
	k := s.cell(pass)
	return func(states, slices []*ir.Value) (next, outputs []*ir.Value) {
		h, c := states[0], states[1]
		input, active, keepH, keepC := slices[0], slices[1], slices[2], slices[3]
		nextH, nextC := k.step(h, c, input)
		nextH = s.stored(blend(keepH, h, nextH))
		nextC = blend(keepC, c, nextC)
		if active == nil {
			return values(nextH, nextC), values(nextH)
		}
		if c != nil {
			nextC = ir.Select.Of(active, nextC, c)
		}
		return values(ir.Select.Of(active, nextH, h), nextC), values(compose.Masked(nextH, active))
	}
}

func (s stack) cell(pass int) cell {
	k := cell{
		Recurrence: s.Recurrence,
		functions:  s.Activations[pass%s.Direction.Count()],
		peepholes:  s.in[ir.Peepholes.Operand(pass)],
		mask:       s.ofPass(ir.RNNRecurrentMask, pass),
	}
	gates := s.Cell.Gates()
	if s.Cell == ir.GRUResetBefore {
		gates = newGate
		k.candidate = s.affine(ir.RecurrentWeights, ir.RecurrentBias, pass, newGate, 1)
	}
	k.recurrent = s.affine(ir.RecurrentWeights, ir.RecurrentBias, pass, 0, gates)
	if s.in[ir.ProjectionWeights.Operand(pass)] != nil {
		k.projection = s.product(ir.ProjectionWeights, pass, ir.Slice{Count: s.Projection, Step: 1})
	}
	return k
}

// inputSums returns the function W·x + bW, for one step or for all at once.
func (s stack) inputSums(pass int) linear {
	if s.in[ir.InputWeights.Operand(pass)] != nil {
		return s.affine(ir.InputWeights, ir.InputBias, pass, 0, s.Cell.Gates())
	}
	return func(x *ir.Value) *ir.Value {
		return plus(ir.Join(x.Rank()-1, slices.Repeat(values(x), s.Cell.Gates())...), s.in[ir.InputBias.Operand(pass)])
	}
}

// affine returns the product by some gates' weights, plus their bias.
func (s stack) affine(weights, bias ir.Weight, pass, firstGate, gates int) linear {
	rows := ir.Slice{Start: firstGate * s.Hidden, Count: gates * s.Hidden, Step: 1}
	product := s.product(weights, pass, rows)
	offsets := s.in[bias.Operand(pass)]
	if offsets == nil {
		return product
	}
	offsets = ir.Apply(rows, offsets)[0]
	return func(x *ir.Value) *ir.Value { return add(product(x), offsets) }
}

// ofPass returns a pass's part of an operand, or nil if that is absent.
func (s stack) ofPass(operand, pass int) *ir.Value {
	if s.in[operand] == nil {
		return nil
	}
	return compose.Squeeze(s.in[operand].Slice(0, pass, 1), 0)
}

// initial returns a pass's first state.
func (s stack) initial(operand, pass, width int) *ir.Value {
	if given := s.ofPass(operand, pass); given != nil {
		return given
	}
	x := s.in[ir.RNNInput]
	return ir.Zeros(ir.TypeOf(x.DType, x.Shape[1], width))
}
