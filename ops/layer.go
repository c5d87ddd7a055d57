package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// MatMul multiplies matrices. Leading axes broadcast, and a vector is a row on
// the left or a column on the right.
func MatMul(a, b *gorgonia.Node) *gorgonia.Node { return binary("MatMul", a, b, compose.MatMul) }

// Linear returns x·weightᵀ + bias, for x […, in], a weight [out, in] and a bias
// [out] that may be nil.
func Linear(x, weight, bias *gorgonia.Node) *gorgonia.Node {
	build := nodes.Single(func(in []*ir.Value) *ir.Value { return compose.Linear(in[0], in[1], in[2]) })
	return nodes.Op{Name: "Linear", Optional: 1, Build: build}.On(x, weight, bias)[0]
}

// Embedding returns the rows of a table [tokens, width] that integer tokens name.
// A token out of range is an error.
func Embedding(table, tokens *gorgonia.Node) *gorgonia.Node {
	return binary("Embedding", table, tokens, func(table, tokens *ir.Value) *ir.Value {
		if table.Rank() != 2 {
			ir.Failf("the table must be a matrix")
		}
		return compose.Take(table, tokens, 0, "token")
	})
}

// Dropout zeroes each element with probability rate and scales the others to
// keep the mean, in training mode. Otherwise it returns x.
func Dropout(x *gorgonia.Node, rate float64) *gorgonia.Node {
	return nodes.Compose("Dropout", 1, []*gorgonia.Node{x}, func() []*gorgonia.Node {
		shape := nodes.TypeOf(x).Shape
		if compose.CheckRate("dropout", rate); rate == 0 || !graph.Training(x.Graph()) {
			return []*gorgonia.Node{x}
		}
		// The mask is a node of its own so that Gorgonia's machines, which run the
		// gradient apart from the op, use the same one for both.
		return []*gorgonia.Node{binary("Dropout", x, Uniform(x.Graph(), shape...), func(x, uniform *ir.Value) *ir.Value {
			return compose.Dropout(floats(x), uniform, rate)
		})}
	})[0]
}

// LayerNorm normalizes x to mean 0 and variance 1 over its last axes, as many as
// scale has, then scales and shifts it. Scale and bias may be nil; without a
// scale it is the last axis alone.
func LayerNorm(x, scale, bias *gorgonia.Node, epsilon float64) *gorgonia.Node {
	return nodes.Op{Name: "LayerNorm", Optional: 2, Build: nodes.Single(func(in []*ir.Value) *ir.Value {
		axes := []int{-1}
		for in[1] != nil && len(axes) < in[1].Rank() {
			axes = append(axes, -1-len(axes))
		}
		y, _, _ := compose.Normalize(in[0], in[1], in[2], epsilon, axes...)
		return y
	})}.On(x, scale, bias)[0]
}
