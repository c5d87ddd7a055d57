package flow

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

// Weight is a constant of a model that training may change.
type Weight struct {
	Name  string // unique in the model
	Value ir.Array
	// Statistic marks what is not learnt by gradient: batch norm's mean and
	// variance, and a recurrent operator's initial state.
	Statistic bool

	slot slot
}

// layerInputs says of an operator's inputs after the first whether each is a
// weight, a statistic or neither.
var layerInputs = map[string]string{
	"Conv": "ww", "ConvTranspose": "ww", "Gemm": "ww", "PRelu": "w", "BatchNormalization": "wwss",
	"LSTM": "www-ssw", "GRU": "www-s", "RNN": "www-s",
}

// Weights returns the floating-point initializers that the outputs depend on,
// or in a model without any, the values of its Constant nodes. A single number
// counts only as a layer's weight or if it is called a bias.
func (m *Model) Weights() []Weight {
	roles := map[slot]byte{}
	m.findRoles(m.main, roles)
	var initializers, others []Weight
	for _, s := range slices.Sorted(maps.Keys(roles)) {
		d := m.values[s]
		if d.constant == nil || !d.constant.array.DType.IsFloat() {
			continue
		}
		size := d.constant.array.Shape.Size()
		if size == 0 || size == 1 && roles[s] == '-' && !strings.HasSuffix(d.name, "bias") {
			continue
		}
		if w := (Weight{d.name, d.constant.array, roles[s] == 's', s}); d.initializer {
			initializers = append(initializers, w)
		} else {
			others = append(others, w)
		}
	}
	if initializers == nil {
		return uniquelyNamed(others)
	}
	return uniquelyNamed(initializers)
}

// findRoles notes every slot that g reads, with its letter in [layerInputs].
func (m *Model) findRoles(g *graph, roles map[slot]byte) {
	var read func(s slot, role byte)
	visit := func(n *node) {
		for i, s := range n.in {
			if layer := layerInputs[n.op]; 0 < i && i <= len(layer) {
				read(s, layer[i-1])
			} else {
				read(s, '-')
			}
		}
		for _, body := range n.bodies {
			m.findRoles(body, roles)
		}
	}
	read = func(s slot, role byte) {
		if s == absent {
			return
		}
		before, met := roles[s]
		roles[s] = max(before, role)
		if n := m.values[s].derived; n != nil && n.op == "Identity" {
			read(n.in[0], role)
		} else if n != nil && !met {
			visit(n)
		}
	}
	for _, n := range g.nodes {
		visit(n)
	}
	for _, s := range g.outputs {
		read(s, '-')
	}
}

// uniquelyNamed numbers the names that subgraphs and functions have reused.
func uniquelyNamed(weights []Weight) []Weight {
	taken := map[string]bool{}
	for i, w := range weights {
		for taken[weights[i].Name] {
			weights[i].Name += fmt.Sprint("#", w.slot)
		}
		taken[weights[i].Name] = true
	}
	return weights
}

// Inlining is the operands of [Model.Inline].
type Inlining struct {
	Inputs  []*ir.Value
	Weights []Weight
	Values  []*ir.Value // in place of the weights
	AnySize bool        // as in [operator.Env]
}

// Inline traces the whole model as one graph. A weight that decides a shape, as a
// Resize's scales do, keeps the file's value. Inline fails through [ir.Failf].
func (m *Model) Inline(ctx context.Context, execute Executor, with Inlining) []*ir.Value {
	in, weights, values := with.Inputs, with.Weights, with.Values
	t := newTracer(ctx, m, execute)
	t.anySize = with.AnySize
	t.budget, t.originals = MaxNodes, map[*ir.Node]*constant{}
	for i, s := range m.main.inputs {
		t.values[s] = t.data(in[i])
	}
	for i, w := range weights {
		t.originals[values[i].Node] = m.values[w.slot].constant
		t.values[w.slot] = t.data(values[i]).Cast(w.Value.DType)
	}
	for _, n := range m.main.nodes {
		if t.attempt(n) != nil {
			ir.Failf("%s: a shape, a condition or the number of iterations depends on the data, so the model is not one graph; "+
				"cut it before this node, or give that input a fixed value", n.label)
		}
	}
	return t.all(m.main.outputs)
}

// original returns v as it is with the file's weights, or nil if it depends on
// other data.
func (t *tracer) original(v *ir.Value) *ir.Value {
	if t.originals == nil {
		return nil
	}
	v = ir.Rewrite([]*ir.Value{v}, func(n *ir.Node, _ []*ir.Value) []*ir.Value {
		if c := t.originals[n]; c != nil {
			return []*ir.Value{c.value().Cast(n.Out[0].DType)}
		}
		return nil
	})[0]
	if t.isData(v) {
		return nil
	}
	return v
}
