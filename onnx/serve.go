package onnx

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/serve"
)

// Apply is the model as a function of nodes, for [serve.New] or as a layer that is not trained.
// It takes the inputs and returns the outputs in the file's order. A model whose shapes depend
// on data must first be cut.
func (m *Model) Apply(inputs []*gorgonia.Node) []*gorgonia.Node {
	return (&Module{model: m}).Forward(inputs...)
}

// States looks up states by their names, for a [serve.Config].
func (m *Model) States(states ...State) ([]serve.State, error) {
	inputs, outputs := m.Inputs(), m.Outputs()
	placed := make([]serve.State, len(states))
	for i, state := range states {
		input, output := indexOf(inputs, state.Input), indexOf(outputs, state.Output)
		if input < 0 {
			return nil, fmt.Errorf("there is no input %q; the model takes %s", state.Input, listed(inputs))
		}
		if output < 0 {
			return nil, fmt.Errorf("there is no output %q; the model yields %s", state.Output, listed(outputs))
		}
		first, err := initial(inputs[input], state.Initial)
		if err != nil {
			return nil, err
		}
		placed[i] = serve.State{Input: input, Output: output, Initial: first}
	}
	return placed, nil
}
