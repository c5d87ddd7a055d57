package decompose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// wavefront is the [schedule] with a single scan, for layers of one direction.
// Each layer lags a step behind the one below, and so finds its input in that one's state.
// No product of a step then waits for another layer's.
func (s stack) wavefront(x, active *ir.Value) (y *ir.Value, hidden, cells []*ir.Value) {
	const statesOfLayer, sequencesOfLayer = 2, 4
	steps := x.Shape[0]
	top := s.Layers - 1
	if active == nil {
		active = ir.Float(ir.Bool, 1).Broadcast(steps, 1, 1)
	}
	var states, sequences []*ir.Value
	layers := make([]compose.Step, s.Layers)
	inputSums := make([]linear, s.Layers)
	for layer := range layers {
		layers[layer] = s.step(layer)
		inputSums[layer] = s.inputSums(layer)
		states = append(states, s.initialStates(layer)...)
		for _, sequence := range s.sequences(layer, nil, active) {
			sequences = append(sequences, s.lagging(sequence, layer))
		}
	}
	sequences[0] = inputSums[0](s.lagging(x, 0))

	step := func(states, elements []*ir.Value) (next, outputs []*ir.Value) {
		for layer, step := range layers {
			own := slices.Clone(elements[layer*sequencesOfLayer:][:sequencesOfLayer])
			if layer > 0 {
				own[0] = inputSums[layer](states[(layer-1)*statesOfLayer])
			}
			var nextOfLayer []*ir.Value
			nextOfLayer, outputs = step(states[layer*statesOfLayer:], own)
			next = append(next, nextOfLayer...)
		}
		return next, outputs
	}
	last, outputs := compose.Scan(states, sequences, s.Direction == ir.Reverse, step)
	for ofLayer := range slices.Chunk(last, statesOfLayer) {
		hidden = append(hidden, ofLayer[0])
		cells = append(cells, ofLayer[1])
	}
	return outputs[0].Slice(0, s.start(top), steps), hidden, cells
}

// start returns where a layer's steps begin among the wavefront's.
func (s stack) start(layer int) int {
	if s.Direction == ir.Reverse {
		return s.Layers - 1 - layer
	}
	return layer
}

// lagging puts zeros around a layer's sequence, which may be nil, for the steps that it idles.
func (s stack) lagging(sequence *ir.Value, layer int) *ir.Value {
	if sequence == nil {
		return nil
	}
	return compose.Pad(sequence, 0, s.start(layer), s.Layers-1-s.start(layer), sequence.Like(0))
}
