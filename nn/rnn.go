package nn

import (
	"errors"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops/rnn"
)

// RNN is a stack of recurrent layers.
type RNN struct {
	Config  rnn.Config
	Weights rnn.Weights[*graph.Parameter]
	// Int8, unless nil, makes the stack run on bytes in evaluation mode, which only
	// the CPU can. [Calibrate] sets it.
	Int8 *rnn.Int8

	observer *observer // during calibration
}

// RNN makes a stack of recurrent layers.
func (m *Module) RNN(name string, c rnn.Config) *RNN {
	weights, err := rnn.NewWeights(c, func(weight string, shape tensor.Shape) *graph.Parameter {
		return m.Sub(name).Parameter(weight, byFanIn(c.Hidden), shape...)
	})
	if err != nil {
		weights = rnn.Weights[*graph.Parameter]{{Recurrent: m.fail(m.prefix+name, err)}}
	}
	return &RNN{Config: c, Weights: weights}
}

// Forward runs the stack over full sequences, from a state of zeros.
func (r *RNN) Forward(x *gorgonia.Node) rnn.Result { return r.ForwardWith(x, rnn.Options{}) }

// ForwardWith runs the stack with each row's length, or from a given state.
func (r *RNN) ForwardWith(x *gorgonia.Node, options rnn.Options) rnn.Result {
	return r.apply(x, rnn.Map(r.Weights, func(p *graph.Parameter) *gorgonia.Node { return beside(x, p) }), options)
}

// Memory carries a stack's state from one run to the next, on the device, for
// streaming or truncated backpropagation. No gradient goes back into an earlier
// run.
type Memory struct {
	Hidden, Cell *graph.Parameter // as in [rnn.State]
}

// Memory makes the state of a stack for a batch of rows, at zero.
func (m *Module) Memory(name string, c rnn.Config, batch int) *Memory {
	m = m.Sub(name)
	memory := &Memory{Hidden: m.State("hidden", Constant(0), c.Passes(), batch, c.Width())}
	if c.Cell == rnn.LSTM {
		memory.Cell = m.State("cell", Constant(0), c.Passes(), batch, c.Hidden)
	}
	return memory
}

// Continue runs the stack from the state in memory, and leaves its last state
// there. The lengths may be nil.
func (r *RNN) Continue(x, lengths *gorgonia.Node, memory *Memory) rnn.Result {
	result := r.ForwardWith(x, rnn.Options{Lengths: lengths, State: rnn.State{Hidden: beside(x, memory.Hidden), Cell: beside(x, memory.Cell)}})
	if memory.Hidden.Assign(result.State.Hidden); memory.Cell != nil {
		memory.Cell.Assign(result.State.Cell)
	}
	return result
}

// Reset sets the state to zero.
func (m *Memory) Reset() error {
	for _, p := range []*graph.Parameter{m.Hidden, m.Cell} {
		if p == nil {
			continue
		}
		if err := p.Set(tensor.New(tensor.Of(p.Dtype()), tensor.WithShape(p.Shape()...))); err != nil {
			return err
		}
	}
	return nil
}

// Export returns the stack's weights in another framework's layout.
func (r *RNN) Export(layout rnn.Layout) (map[string]tensor.Tensor, error) {
	var err error
	values := rnn.Map(r.Weights, func(p *graph.Parameter) tensor.Tensor {
		value, failure := p.Value()
		err = errors.Join(err, failure)
		return value
	})
	if err != nil {
		return nil, err
	}
	return rnn.Export(values, r.Config, layout)
}

// Import sets the stack's weights from another framework's layout. If they do not
// fit, it changes nothing.
func (r *RNN) Import(named map[string]tensor.Tensor, layout rnn.Layout) error {
	values, err := rnn.Import(named, r.Config, layout)
	if err != nil {
		return err
	}
	// All have one type, so only the first can be refused.
	for pass, to := range r.Weights {
		from := values[pass]
		for p, value := range map[*graph.Parameter]tensor.Tensor{
			to.Input: from.Input, to.Recurrent: from.Recurrent, to.InputBias: from.InputBias,
			to.RecurrentBias: from.RecurrentBias, to.Peepholes: from.Peepholes, to.Projection: from.Projection,
		} {
			if p == nil {
				continue
			}
			if err := p.Set(value); err != nil {
				return err
			}
		}
	}
	return nil
}
