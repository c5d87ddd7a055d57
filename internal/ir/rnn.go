package ir

import (
	"errors"
	"fmt"
	"slices"
)

// Cell is a recurrent cell's formula. Below, a stands for W·x + bW + R·h + bR,
// cut into gates, and F, G and H for the direction's [Activation] functions.
type Cell uint8

// The cells.
const (
	// LSTM has gates i, f, g, o:
	//	i = F(a_i + p_i⊙c)    f = F(a_f + p_f⊙c), or 1-i under CoupledGates
	//	c' = f⊙c + i⊙G(a_g), clamped to ±CellClip
	//	h' = F(a_o + p_o⊙c') ⊙ H(c'), times the projection
	LSTM Cell = iota
	// GRU has gates r, z, n, and resets after the recurrent product:
	//	r = F(a_r)    z = F(a_z)    n = G(W_n·x + bW_n + r⊙(R_n·h + bR_n))
	//	h' = z⊙h + (1-z)⊙n
	GRU
	// GRUResetBefore is a GRU with n = G(W_n·x + bW_n + R_n·(r⊙h) + bR_n).
	GRUResetBefore
	// Elman is h' = F(a).
	Elman
)

func (c Cell) String() string { return [...]string{"LSTM", "GRU", "GRUResetBefore", "Elman"}[c] }

// Gates returns the number of gates.
func (c Cell) Gates() int { return [...]int{4, 3, 3, 1}[c] }

// Direction is the order in which a layer reads each row.
type Direction uint8

// The directions. Reading backwards starts at the row's own last step.
const (
	Forward Direction = iota
	Reverse
	Bidirectional // forward then reverse, joined on the last axis after every layer
)

// Count returns how many passes a layer makes.
func (d Direction) Count() int { return [...]int{1, 1, 2}[d] }

// ActivationKind names a gate function.
type ActivationKind uint8

// ONNX's gate functions, with α and β for Alpha and Beta.
const (
	ActSigmoid         ActivationKind = iota + 1
	ActTanh                           // tanh(x)
	ActReLU                           // max(x, 0)
	ActAffine                         // αx + β
	ActLeakyReLU                      // x if x ≥ 0, else αx
	ActThresholdedReLU                // x if x > α, else 0
	ActScaledTanh                     // α·tanh(βx)
	ActHardSigmoid                    // αx + β, clamped to [0, 1]
	ActELU                            // x if x ≥ 0, else α(eˣ-1)
	ActSoftsign                       // x / (1+|x|)
	ActSoftplus                       // log(1+eˣ)
)

// Activation is a gate function with its constants.
type Activation struct {
	Kind        ActivationKind
	Alpha, Beta float64
}

// Activations returns the cell's usual F, G and H, with zeros for those that
// it does not use.
func (c Cell) Activations() [3]Activation {
	sigmoid, tanh := Activation{Kind: ActSigmoid}, Activation{Kind: ActTanh}
	return [...][3]Activation{{sigmoid, tanh, tanh}, {sigmoid, tanh}, {sigmoid, tanh}, {tanh}}[c]
}

// Recurrence configures a stack of recurrent layers. It is comparable.
type Recurrence struct {
	Cell       Cell
	Direction  Direction
	Layers     int
	Hidden     int
	Projection int // the width of an LSTM's h if it is projected, or 0
	// Activations holds F, G and H for each pass of a layer, with zeros for
	// those that are not used.
	Activations  [2][3]Activation
	Clip         float64 // bounds the arguments of F and G; 0 for none
	CellClip     float64 // 0 for none
	CoupledGates bool
}

// The leading operands of [RNN]. All but x may be absent. A pass is one
// direction of one layer, numbered layer*directions + direction.
const (
	RNNInput   = iota // x: [steps, batch, input]
	RNNLengths        // Int32 [batch]; absent if every row is full
	RNNHidden         // h: [passes, batch, Width]; absent for zeros
	RNNCell           // c: [passes, batch, Hidden]; absent for zeros
	// RNNRecurrentMask, [passes, batch, Width], is variational dropout: at
	// every step R multiplies mask⊙h in place of h. A GRU's z⊙h is not masked.
	RNNRecurrentMask
	// RNNKeepHidden, [passes, steps, batch, Width], is zoneout: a step's new
	// state, which is also its y, is keep⊙h + (1-keep)⊙h'.
	RNNKeepHidden
	// RNNKeepCell, [passes, steps, batch, Hidden], does the same for c, after h'
	// has been computed from c'.
	RNNKeepCell
	rnnWeights
)

// Weight is one of a pass's tensors, which follow the leading operands pass by
// pass.
type Weight int

// The weights. Each kind is present in every pass or in none, except that the
// first layer may lack its input weights: then every gate adds x as it is.
const (
	InputWeights      Weight = iota // W: [gates*Hidden, the layer's input]
	RecurrentWeights                // R: [gates*Hidden, Width]; always present
	InputBias                       // bW: [gates*Hidden]
	RecurrentBias                   // bR: [gates*Hidden]
	Peepholes                       // p_i, p_f, p_o: [3*Hidden]
	ProjectionWeights               // [Projection, Hidden]
	WeightsPerPass
)

func (w Weight) String() string {
	return [...]string{"input weights", "recurrent weights", "input bias", "recurrent bias", "peepholes", "projection"}[w]
}

// Operand returns the place of a pass's weight among [RNN]'s operands.
func (w Weight) Operand(pass int) int { return rnnWeights + pass*int(WeightsPerPass) + int(w) }

// Passes returns the number of layers times the number of directions.
func (r Recurrence) Passes() int { return r.Layers * r.Direction.Count() }

// Operands returns the number of [RNN]'s operands, counting absent ones.
func (r Recurrence) Operands() int { return Weight(0).Operand(r.Passes()) }

// Width returns the extent of h.
func (r Recurrence) Width() int {
	if r.Projection > 0 {
		return r.Projection
	}
	return r.Hidden
}

// WeightShape returns the shape of a pass's weight, given x's last extent.
func (r Recurrence) WeightShape(w Weight, pass, input int) Shape {
	if pass >= r.Direction.Count() {
		input = r.Direction.Count() * r.Width()
	}
	gates := r.Cell.Gates() * r.Hidden
	return [...]Shape{{gates, input}, {gates, r.Width()}, {gates}, {gates}, {3 * r.Hidden}, {r.Projection, r.Hidden}}[w]
}

// results returns the types of y, the last h and, for an LSTM, the last c.
func (r Recurrence) results(in []Type) ([]Type, error) {
	if r.Layers < 1 || r.Hidden < 1 || r.Projection < 0 {
		return nil, fmt.Errorf("%d layers of %d units, projected to %d", r.Layers, r.Hidden, r.Projection)
	}
	if err := arity(in, 1, r.Operands()); err != nil {
		return nil, err
	}
	x := in[RNNInput]
	if err := expectFloat("the input", x, 3); err != nil {
		return nil, err
	}
	if r.Cell != LSTM && (r.Projection > 0 || r.CellClip > 0 || r.CoupledGates ||
		in[RNNCell].Present() || in[RNNKeepCell].Present() || in[Peepholes.Operand(0)].Present()) {
		return nil, errors.New("only an LSTM has a cell state, a projection, peepholes or coupled gates")
	}
	steps, batch := x.Shape[0], x.Shape[1]
	out := []Type{
		TypeOf(x.DType, steps, batch, r.Direction.Count()*r.Width()),
		TypeOf(x.DType, r.Passes(), batch, r.Width()),
		TypeOf(x.DType, r.Passes(), batch, r.Hidden),
	}
	err := first(
		expect("the lengths", in[RNNLengths], TypeOf(Int32, batch)),
		expect("the hidden state", in[RNNHidden], out[1]),
		expect("the cell state", in[RNNCell], out[2]),
		expect("the recurrent mask", in[RNNRecurrentMask], out[1]),
		expect("the hidden state's zoneout", in[RNNKeepHidden], TypeOf(x.DType, r.Passes(), steps, batch, r.Width())),
		expect("the cell state's zoneout", in[RNNKeepCell], TypeOf(x.DType, r.Passes(), steps, batch, r.Hidden)),
		r.checkWeights(in))
	if r.Cell != LSTM {
		out = out[:2]
	}
	return out, err
}

func (r Recurrence) checkWeights(in []Type) error {
	x, skip := in[RNNInput], !in[InputWeights.Operand(0)].Present()
	if skip && x.Shape[2] != r.Hidden {
		return fmt.Errorf("without input weights the input's width, %d, must be the hidden size, %d", x.Shape[2], r.Hidden)
	}
	for pass := range r.Passes() {
		for w := range WeightsPerPass {
			wanted := in[w.Operand(0)].Present()
			switch w {
			case InputWeights:
				wanted = !skip || pass >= r.Direction.Count()
			case RecurrentWeights:
				wanted = true
			case ProjectionWeights:
				wanted = r.Projection > 0
			}
			var want Type
			if wanted {
				want = Type{x.DType, r.WeightShape(w, pass, x.Shape[2])}
			}
			if got := in[w.Operand(pass)]; !got.Equal(want) {
				return fmt.Errorf("%v of layer %d: have %v, want %v", w, pass/r.Direction.Count(), got, want)
			}
		}
	}
	return nil
}

// RNN runs a stack over whole sequences. It yields y
// [steps, batch, directions*Width], the last h, for an LSTM the last c, and
// under Train an [Opaque] reserve for one [RNNGrad].
//
// Past a row's length x is not used, whatever it holds, y is zero and the state
// stays as it was, so a row of length 0 returns its initial state. A length
// out of range is clamped. 16-bit floats accumulate in float32.
type RNN struct {
	Recurrence
	Train bool
	// Wavefront asks for a composed form in which all layers, of one direction, share a loop.
	Wavefront bool
}

// Name implements [Op].
func (op RNN) Name() string { return op.Cell.String() }

// Infer implements [Op].
func (op RNN) Infer(in []Type) ([]Type, error) {
	out, err := op.results(in)
	if op.Train {
		out = append(out, TypeOf(Opaque))
	}
	return out, err
}

// The operands of [RNNGrad], counted from the end of the forward node's, which
// come first. The last two may be absent, for zeros.
const (
	RNNGradOutput  = iota // the forward node's y
	RNNGradReserve        // its reserve, which the kernel may overwrite
	RNNGradDY             // not used past a row's length, whatever it holds
	RNNGradDHidden
	RNNGradDCell
	rnnGradOperands
)

// RNNGrad yields the gradient of each of the forward node's operands, at that
// operand's place. The results for the lengths, the masks and absent operands
// have the zero Type. The gradient of x is zero past a row's length.
type RNNGrad struct {
	Recurrence
	SkipInput bool // x's gradient is not wanted, and has the zero Type too
}

// Name implements [Op].
func (op RNNGrad) Name() string { return op.Cell.String() + "Grad" }

// Infer implements [Op].
func (op RNNGrad) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, op.Operands()+rnnGradOperands); err != nil {
		return nil, err
	}
	forward, rest := in[:op.Operands()], in[op.Operands():]
	results, err := op.results(forward)
	if err = first(err, arity(rest, RNNGradDY+1, rnnGradOperands)); err != nil {
		return nil, err
	}
	results = append(results, Type{}) // a cell state that only an LSTM has
	out := slices.Clone(forward)
	out[RNNLengths] = Type{}
	clear(out[RNNRecurrentMask:rnnWeights])
	if op.SkipInput {
		out[RNNInput] = Type{}
	}
	return out, first(
		expect("the output", rest[RNNGradOutput], results[0]),
		expect("the reserve", rest[RNNGradReserve], TypeOf(Opaque)),
		expect("the output's gradient", rest[RNNGradDY], results[0]),
		expect("the hidden state's gradient", rest[RNNGradDHidden], results[1]),
		expect("the cell state's gradient", rest[RNNGradDCell], results[2]))
}

func (RNN) kernel()     {}
func (RNNGrad) kernel() {}
