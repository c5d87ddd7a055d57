package nn

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/ops/rnn"
)

// Memory carries a stack's state from one run to the next, on the device, for
// streaming or truncated backpropagation. No gradient goes back into an earlier
// call of [RNN.Continue].
//
// A checkpoint restores it if the batch is as large as it was, and otherwise sets
// it to zero. A model without it loads the same checkpoint.
type Memory struct {
	Hidden, Cell *graph.Parameter // as in [rnn.State]
}

// Memory makes the state of a stack for a batch of rows, at zero.
func (m *Module) Memory(name string, c rnn.Config, batch int) *Memory {
	m = m.Sub(name)
	memory := &Memory{Hidden: m.carried("hidden", c.Passes(), batch, c.Width())}
	if c.Cell == rnn.LSTM {
		memory.Cell = m.carried("cell", c.Passes(), batch, c.Hidden)
	}
	return memory
}

func (m *Module) carried(name string, shape ...int) *graph.Parameter {
	p := m.State(name, Constant(0), shape...)
	(*variables.Parameter)(p).Traits().Carried = true
	return p
}

// Continue runs the stack from the state in memory, and leaves its last state
// there for the next call, in this run or a later one. The lengths may be nil.
func (r *RNN) Continue(x, lengths *gorgonia.Node, memory *Memory) rnn.Result {
	state := rnn.State{Hidden: latest(x, memory.Hidden), Cell: latest(x, memory.Cell)}
	result := r.ForwardWith(x, rnn.Options{Lengths: lengths, State: state})
	memory.Hidden.Assign(result.State.Hidden)
	if memory.Cell != nil {
		memory.Cell.Assign(result.State.Cell)
	}
	return result
}

// latest is [beside] for what p has last been assigned.
func latest(x *gorgonia.Node, p *graph.Parameter) *gorgonia.Node {
	if p == nil || x == nil {
		return nil
	}
	return p.Latest(x.Graph())
}

// Reset sets the whole state to zero, between two runs.
func (m *Memory) Reset() error {
	zeros := map[*variables.Parameter]variables.Content{}
	for _, part := range []*graph.Parameter{m.Hidden, m.Cell} {
		if p := (*variables.Parameter)(part); p != nil {
			zeros[p] = variables.Content{Array: ir.NewArray(p.Type())}
		}
	}
	return variables.Restore(zeros)
}
