package rnn

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/ir"
)

// Weights holds a stack's weights, pass by pass, as nodes, parameters or tensors.
type Weights[T any] []Pass[T]

// Pass holds the weights of one direction of one layer, in PyTorch's layout: the
// gates lie one after another, in the order that [Cell] gives. Those that the
// configuration leaves out have the zero value.
type Pass[T any] struct {
	Input         T // [gates·Hidden, the layer's input]
	Recurrent     T // [gates·Hidden, Width]
	InputBias     T // [gates·Hidden]
	RecurrentBias T // [gates·Hidden]
	Peepholes     T // [3·Hidden], for i, f and o
	Projection    T // [Projection, Hidden]
}

// all returns the fields in the order of [ir.Weight].
func (p *Pass[T]) all() [ir.WeightsPerPass]*T {
	return [...]*T{&p.Input, &p.Recurrent, &p.InputBias, &p.RecurrentBias, &p.Peepholes, &p.Projection}
}

// shape returns that of a pass's weight, or nil if it has none.
func (c Config) shape(w ir.Weight, pass int) ir.Shape {
	layer, gates := pass/c.Directions(), c.cell().Gates()*c.Hidden
	weights := [ir.WeightsPerPass]struct {
		present bool
		shape   ir.Shape
	}{
		{layer > 0 || !c.SkipInput, ir.Shape{gates, c.layerInput(layer)}},
		{true, ir.Shape{gates, c.Width()}},
		{c.Bias != NoBias, ir.Shape{gates}},
		{c.Bias == DoubleBias, ir.Shape{gates}},
		{c.Peepholes, ir.Shape{3 * c.Hidden}},
		{c.Projection > 0, ir.Shape{c.Projection, c.Hidden}},
	}
	if !weights[w].present {
		return nil
	}
	return weights[w].shape
}

// name returns PyTorch's name for a pass's weight.
func (c Config) name(w ir.Weight, pass int) string {
	return [...]string{"weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_peephole", "weight_hr"}[w] + c.suffix(pass)
}

func (c Config) suffix(pass int) string {
	return fmt.Sprintf("_l%d%s", pass/c.Directions(), [...]string{"", "_reverse"}[pass%c.Directions()])
}

// NewWeights returns what create makes for each weight that a configuration
// has, given its shape and its name in PyTorch.
func NewWeights[T any](c Config, create func(name string, shape tensor.Shape) T) (Weights[T], error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	weights := make(Weights[T], c.Passes())
	for pass := range weights {
		for w, field := range weights[pass].all() {
			if shape := c.shape(ir.Weight(w), pass); shape != nil {
				*field = create(c.name(ir.Weight(w), pass), tensor.Shape(shape))
			}
		}
	}
	return weights, nil
}

// Map converts each weight that is present.
func Map[T comparable, U any](weights Weights[T], convert func(T) U) Weights[U] {
	var absent T
	out := make(Weights[U], len(weights))
	for pass := range weights {
		for w, field := range weights[pass].all() {
			if *field != absent {
				*out[pass].all()[w] = convert(*field)
			}
		}
	}
	return out
}
