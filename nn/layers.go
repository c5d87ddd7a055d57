package nn

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
)

// Linear is a fully connected layer.
type Linear struct {
	Weight *graph.Parameter // [out, in]
	Bias   *graph.Parameter // [out], or nil
	// Gain, [out, 1], is nil but under weight norm, which makes Weight a direction.
	Gain *graph.Parameter
}

// Linear makes a fully connected layer with a bias.
func (m *Module) Linear(name string, in, out int) *Linear {
	l := m.LinearWithoutBias(name, in, out)
	l.Bias = m.Sub(name).Parameter("bias", byFanIn(in), out)
	return l
}

// LinearWithoutBias makes a fully connected layer that has no bias.
func (m *Module) LinearWithoutBias(name string, in, out int) *Linear {
	return &Linear{Weight: m.Sub(name).Parameter("weight", byFanIn(in), out, in)}
}

// LinearWithWeightNorm makes a fully connected layer with a bias, whose weight is trained
// as a direction and a gain: see [ops.WeightNorm].
func (m *Module) LinearWithWeightNorm(name string, in, out int) *Linear {
	m = m.Sub(name)
	direction, gain := m.normalizedWeight(byFanIn(in), []int{out, in}, nil)
	return &Linear{Weight: direction, Gain: gain, Bias: m.Parameter("bias", byFanIn(in), out)}
}

// Forward maps x […, in] to […, out].
func (l *Linear) Forward(x *gorgonia.Node) *gorgonia.Node {
	return ops.Linear(x, weightBeside(x, l.Weight, l.Gain), beside(x, l.Bias))
}

// Embedding is a table of vectors, one for each token.
type Embedding struct {
	Weight *graph.Parameter // [tokens, width]
}

// Embedding makes a table of vectors.
func (m *Module) Embedding(name string, tokens, width int) *Embedding {
	return &Embedding{m.Sub(name).Parameter("weight", Normal(1), tokens, width)}
}

// Forward maps integer tokens […] to […, width].
func (e *Embedding) Forward(tokens *gorgonia.Node) *gorgonia.Node {
	return ops.Embedding(beside(tokens, e.Weight), tokens)
}
