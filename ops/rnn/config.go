// Package rnn builds recurrent layers. A whole stack over whole sequences is one
// op, whose kernel the autotuner picks.
//
// A pass is one direction of one layer. Passes are numbered
// layer·directions + direction, in states and in [Weights].
package rnn

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/volute-ml/volute/internal/ir"
)

// Cell is the formula of one time step.
type Cell uint8

// The cells.
const (
	// LSTM has the gates i, f, g, o.
	LSTM Cell = iota
	// GRU has the gates r, z, n, and applies r after the recurrent product, as
	// cuDNN and PyTorch do. ONNX and oneDNN call that linear-before-reset.
	GRU
	// GRUResetBefore applies r to the state before the product, which is the
	// default of ONNX and oneDNN.
	GRUResetBefore
	// Tanh is h' = tanh(W·x + R·h + b).
	Tanh
	// ReLU is h' = max(W·x + R·h + b, 0).
	ReLU
)

// Direction is the order in which a layer reads each row. Reading backwards
// starts at the row's own last step.
type Direction uint8

// The directions.
const (
	Forward Direction = iota
	Reverse
	// Bidirectional reads both ways and concatenates the outputs.
	Bidirectional
	// BidirectionalSum reads both ways and adds the outputs.
	BidirectionalSum
)

// Bias says how many bias vectors each gate has.
type Bias uint8

// The bias modes.
const (
	DoubleBias Bias = iota // one with each product, as in PyTorch
	SingleBias             // with the input's product only
	NoBias
)

// Activation is a gate's function. It has ONNX's definition, but no default
// constants: a function that has an α needs one that is not 0.
type Activation struct {
	Kind        ActivationKind
	Alpha, Beta float64
}

// ActivationKind names a gate's function.
type ActivationKind uint8

// The functions, with α and β for Alpha and Beta.
const (
	ActSigmoid         = ActivationKind(ir.ActSigmoid)
	ActTanh            = ActivationKind(ir.ActTanh)
	ActReLU            = ActivationKind(ir.ActReLU)
	ActAffine          = ActivationKind(ir.ActAffine)          // αx + β
	ActLeakyReLU       = ActivationKind(ir.ActLeakyReLU)       // x if x ≥ 0, else αx
	ActThresholdedReLU = ActivationKind(ir.ActThresholdedReLU) // x if x > α, else 0
	ActScaledTanh      = ActivationKind(ir.ActScaledTanh)      // α·tanh(βx)
	ActHardSigmoid     = ActivationKind(ir.ActHardSigmoid)     // αx + β, limited to [0, 1]
	ActELU             = ActivationKind(ir.ActELU)             // x if x ≥ 0, else α(eˣ-1)
	ActSoftsign        = ActivationKind(ir.ActSoftsign)        // x / (1+|x|)
	ActSoftplus        = ActivationKind(ir.ActSoftplus)        // log(1+eˣ)
)

// Config describes a stack of recurrent layers. With only the two sizes set it is
// PyTorch's default LSTM.
type Config struct {
	Cell          Cell
	Input, Hidden int
	Layers        int // 1 by default
	Direction     Direction
	// Independent runs the two directions as separate stacks that meet only at the
	// top, as oneDNN does. Otherwise they are joined after every layer.
	Independent bool
	Bias        Bias
	// SkipInput leaves out the first layer's input weights: every gate adds the
	// input as it is. Input must equal Hidden.
	SkipInput bool
	// BatchMajor makes sequences [batch, steps, features] instead of
	// [steps, batch, features]. States keep their shape.
	BatchMajor bool

	// Dropout is the rate between layers, in training.
	Dropout float64
	// RecurrentDropout is the rate of variational dropout, in training: each row
	// draws one mask for the state that enters the recurrent product at every step.
	RecurrentDropout float64
	// Zoneout is the probability that a unit keeps its hidden state through a
	// step, and CellZoneout the same for an LSTM's cell state. In evaluation the
	// old and the new state are mixed in that proportion.
	Zoneout, CellZoneout float64

	// Activations replaces the cell's functions, in ONNX's order: an LSTM's for the
	// gates, the candidate and the output; a GRU's for the gates and the
	// candidate; a plain cell's one. A second set, if given, is for the reverse pass.
	Activations []Activation
	// Clip, unless 0, limits the arguments of the gates and the candidate.
	Clip float64

	// The rest is for an LSTM alone.

	// Projection, unless 0, is the width that the hidden state is projected to.
	Projection int
	// Peepholes lets the gates see the cell state.
	Peepholes bool
	// CellClip, unless 0, limits the cell state.
	CellClip float64
	// CoupledGates makes the forget gate 1-i, as ONNX's input_forget does.
	CoupledGates bool

	int8 *Int8 // set by ApplyInt8
}

// Directions returns 1 or 2.
func (c Config) Directions() int {
	if c.Direction >= Bidirectional {
		return 2
	}
	return 1
}

func (c Config) layers() int { return cmp.Or(c.Layers, 1) }

// Passes returns the number of layers times the number of directions.
func (c Config) Passes() int { return c.layers() * c.Directions() }

// Width returns the last extent of the hidden state.
func (c Config) Width() int { return cmp.Or(c.Projection, c.Hidden) }

// Output returns the last extent of the output.
func (c Config) Output() int {
	if c.Direction == Bidirectional {
		return 2 * c.Width()
	}
	return c.Width()
}

// layerInput returns the width of what a layer reads.
func (c Config) layerInput(layer int) int {
	switch {
	case layer == 0:
		return c.Input
	case c.Independent:
		return c.Width()
	default:
		return c.Output()
	}
}

func (c Config) cell() ir.Cell { return min(ir.Cell(c.Cell), ir.Elman) }

// functions returns how many activations a pass has.
func (c Config) functions() int { return [...]int{3, 2, 2, 1}[c.cell()] }

// Check returns what is wrong with the configuration, or nil.
func (c Config) Check() error {
	switch {
	case c.Cell > ReLU || c.Direction > BidirectionalSum || c.Bias > NoBias:
		return errors.New("the cell, the direction or the bias mode is unknown")
	case c.Input < 1 || c.Hidden < 1 || c.Layers < 0 || c.Projection < 0:
		return fmt.Errorf("the sizes Input (%d) and Hidden (%d) must be positive, and Layers (%d) and Projection (%d) not negative",
			c.Input, c.Hidden, c.Layers, c.Projection)
	case c.Cell != LSTM && (c.Projection > 0 || c.Peepholes || c.CellClip != 0 || c.CoupledGates || c.CellZoneout != 0):
		return errors.New("only an LSTM has Projection, Peepholes, CellClip, CoupledGates and CellZoneout")
	case c.SkipInput && c.Input != c.Hidden:
		return fmt.Errorf("under SkipInput, Input (%d) must equal Hidden (%d)", c.Input, c.Hidden)
	case !(c.Clip >= 0 && c.CellClip >= 0):
		return errors.New("a clip must not be negative")
	case len(c.Activations) != 0 && len(c.Activations) != c.functions() && len(c.Activations) != c.functions()*c.Directions():
		return fmt.Errorf("there are %d activations, but each direction takes %d", len(c.Activations), c.functions())
	}
	for _, rate := range []float64{c.Dropout, c.RecurrentDropout, c.Zoneout, c.CellZoneout} {
		if !(rate >= 0 && rate <= 1) {
			return fmt.Errorf("a dropout or zoneout rate is %v, want 0 to 1", rate)
		}
	}
	for _, a := range c.Activations {
		if err := a.check(); err != nil {
			return err
		}
	}
	return nil
}

// check refuses a constant that was left out, which would turn the function into
// another without a word.
func (a Activation) check() error {
	switch a.Kind {
	case ActSigmoid, ActTanh, ActReLU, ActSoftsign, ActSoftplus:
		return nil
	case ActLeakyReLU, ActThresholdedReLU, ActELU:
		if a.Alpha == 0 {
			return errors.New("ActLeakyReLU, ActThresholdedReLU and ActELU need an Alpha, such as ONNX's 0.01, 1 and 1; with 0 they are ActReLU")
		}
	case ActAffine, ActHardSigmoid:
		if a.Alpha == 0 {
			return errors.New("ActAffine and ActHardSigmoid need an Alpha, or they are constant; ONNX's hard sigmoid has Alpha 0.2 and Beta 0.5")
		}
	case ActScaledTanh:
		if a.Alpha == 0 || a.Beta == 0 {
			return errors.New("ActScaledTanh needs an Alpha and a Beta, or it is constant")
		}
	default:
		return fmt.Errorf("activation kind %d is unknown", a.Kind)
	}
	return nil
}

// activations returns the functions of a layer's first or second pass.
func (c Config) activations(direction int) [3]ir.Activation {
	functions := c.cell().Activations()
	if c.Cell == ReLU {
		functions[0].Kind = ir.ActReLU
	}
	for i := range min(c.functions(), len(c.Activations)) {
		a := c.Activations[(direction*c.functions()+i)%len(c.Activations)]
		functions[i] = ir.Activation{Kind: ir.ActivationKind(a.Kind), Alpha: a.Alpha, Beta: a.Beta}
	}
	return functions
}
