package nn

import (
	"sync"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/ops/rnn"
)

// RNN is a stack of recurrent layers.
type RNN struct {
	Config  rnn.Config
	Weights rnn.Weights[*graph.Parameter]
	// Int8, unless nil, makes the stack run on bytes in evaluation mode, which is
	// faster only on the CPU. [Calibrate] sets it, and checkpoints keep it.
	Int8 *rnn.Int8

	mu sync.Mutex // guards Int8 while a checkpoint is loaded, and fitted
	// fitted is the last Int8 that was made for the weights, and not set by hand.
	fitted   *rnn.Int8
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
	r := &RNN{Config: c, Weights: weights}
	(*variables.Parameter)(weights[0].Recurrent).Traits().Annex = calibration{r}
	return r
}

// Forward runs the stack over full sequences, from a state of zeros.
func (r *RNN) Forward(x *gorgonia.Node) rnn.Result { return r.ForwardWith(x, rnn.Options{}) }

// ForwardWith runs the stack with each row's length, or from a given state.
func (r *RNN) ForwardWith(x *gorgonia.Node, options rnn.Options) rnn.Result {
	return r.apply(x, rnn.Map(r.Weights, func(p *graph.Parameter) *gorgonia.Node { return beside(x, p) }), options)
}

// Export returns the stack's weights, as they are at one moment, in another
// framework's layout.
func (r *RNN) Export(layout rnn.Layout) (map[string]tensor.Tensor, error) {
	var parameters []*variables.Parameter
	weights := rnn.Map(r.Weights, func(p *graph.Parameter) *variables.Parameter {
		parameters = append(parameters, (*variables.Parameter)(p))
		return (*variables.Parameter)(p)
	})
	contents, err := variables.Snapshot(parameters)
	if err != nil {
		return nil, err
	}
	values := rnn.Map(weights, func(p *variables.Parameter) tensor.Tensor { return tensors.Tensor(contents[p].Array) })
	return rnn.Export(values, r.Config, layout)
}

// Import sets the stack's weights, all at one moment, from another framework's
// layout. If they do not fit, it changes nothing.
func (r *RNN) Import(named map[string]tensor.Tensor, layout rnn.Layout) error {
	values, err := rnn.Import(named, r.Config, layout)
	if err != nil {
		return err
	}
	contents := map[*variables.Parameter]variables.Content{}
	for pass, to := range r.Weights {
		from := values[pass]
		for p, value := range map[*graph.Parameter]tensor.Tensor{
			to.Input:         from.Input,
			to.Recurrent:     from.Recurrent,
			to.InputBias:     from.InputBias,
			to.RecurrentBias: from.RecurrentBias,
			to.Peepholes:     from.Peepholes,
			to.Projection:    from.Projection,
		} {
			if p == nil {
				continue
			}
			a, err := tensors.Array(value)
			if err != nil {
				return err
			}
			contents[(*variables.Parameter)(p)] = variables.Content{Array: a}
		}
	}
	return variables.Restore(contents)
}
