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
	// variance, a recurrent operator's initial state, a quantizer's scale, and what
	// the file calls a buffer.
	Statistic bool
	// MergedWith, unless empty, names an equal weight that the file has in its place.
	MergedWith string

	slot slot
}

// role is how an operator uses an input. Of several, the highest counts.
type role uint8

const (
	operand role = iota
	statistic
	weight
)

// layerInputs holds the roles of an operator's inputs after the first.
var layerInputs = map[string][]role{
	"Conv":               {weight, weight},
	"ConvTranspose":      {weight, weight},
	"Gemm":               {weight, weight},
	"PRelu":              {weight},
	"BatchNormalization": {weight, weight, statistic, statistic},
	"LSTM":               {weight, weight, weight, operand, statistic, statistic, weight},
	"GRU":                {weight, weight, weight, operand, statistic},
	"RNN":                {weight, weight, weight, operand, statistic},
	"QuantizeLinear":     {statistic},
	"DequantizeLinear":   {statistic},
}

func roleOf(op string, input int) role {
	if layer := layerInputs[op]; 0 < input && input <= len(layer) {
		return layer[input-1]
	}
	return operand
}

// Weights returns the floating-point initializers that the outputs depend on,
// or in a model without any, the values of its Constant nodes. A single number
// counts only as a layer's weight, as a known parameter or if it is called a bias.
func (m *Model) Weights() []Weight {
	roles := map[slot]role{}
	m.findRoles(m.main, roles)
	var initializers, others []Weight
	for _, s := range slices.Sorted(maps.Keys(roles)) {
		d := m.values[s]
		if d.constant == nil || !d.constant.array.DType.IsFloat() {
			continue
		}
		size := d.constant.array.Shape.Size()
		literal := size == 1 && roles[s] == operand && d.kind != parameterKind && !strings.HasSuffix(d.name, "bias")
		if size == 0 || literal {
			continue
		}
		w := Weight{
			Name:       d.name,
			Value:      d.constant.array,
			Statistic:  roles[s] == statistic || d.kind == bufferKind,
			MergedWith: d.mergedWith,
			slot:       s,
		}
		if d.initializer {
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

// findRoles notes every slot that g reads, with its role.
func (m *Model) findRoles(g *graph, roles map[slot]role) {
	var read func(s slot, as role)
	visit := func(n *node) {
		for i, s := range n.in {
			read(s, roleOf(n.op, i))
		}
		for _, body := range n.bodies {
			m.findRoles(body, roles)
		}
	}
	read = func(s slot, as role) {
		if s == absent {
			return
		}
		before, met := roles[s]
		roles[s] = max(before, as)
		if n := m.values[s].derived; n != nil && n.op == "Identity" {
			read(n.in[0], as)
		} else if n != nil && !met {
			visit(n)
		}
	}
	for _, n := range g.nodes {
		visit(n)
	}
	for _, s := range g.outputs {
		read(s, operand)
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
		t.values[s] = in[i]
	}
	for i, w := range weights {
		t.originals[values[i].Node] = m.values[w.slot].constant
		t.values[w.slot] = values[i].Cast(w.Value.DType)
	}
	for _, n := range m.main.nodes {
		if t.attempt(n) != nil {
			ir.Failf("%s: a shape depends on the data, or changes between branches or iterations, so the model is not one graph; "+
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
			return []*ir.Value{c.value.Cast(n.Out[0].DType)}
		}
		return nil
	})[0]
	if t.isData(v) {
		return nil
	}
	return v
}
