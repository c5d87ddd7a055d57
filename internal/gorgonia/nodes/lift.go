package nodes

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Lifter translates a graph's nodes to IR. It fails through [ir.Failf].
type Lifter struct {
	scope  *Scope
	given  func(*gorgonia.Node) *ir.Value
	values map[*gorgonia.Node]*ir.Value
	calls  map[*call]lifted

	recognizes  bool // see [Scope.mayRecognize]
	session     *stockops.Session
	derivatives *stockops.Derivatives        // found when first needed
	gradients   map[*gorgonia.Node]*ir.Value // by the nodes that they are gradients of
}

// lifted is a call in IR. Each operand is a value of its own, even if the call
// was given one node twice, so that each has its own gradient.
type lifted struct{ in, out []*ir.Value }

// NewLifter returns a lifter for g. Given is asked once about each node, and
// returns nil or what stands for it. An input that it does not know is its
// parameter, or else a constant.
func NewLifter(g *gorgonia.ExprGraph, given func(*gorgonia.Node) *ir.Value) *Lifter {
	scope := ScopeOf(g)
	var builtInTraining func(*gorgonia.Node) bool
	if scope.traced {
		builtInTraining = scope.builtInTraining
	}
	return &Lifter{
		scope:     scope,
		given:     given,
		values:    map[*gorgonia.Node]*ir.Value{},
		calls:     map[*call]lifted{},
		session:   stockops.Once(builtInTraining, scope.separator),
		gradients: map[*gorgonia.Node]*ir.Value{},
	}
}

// Value returns n in IR, and nil for nil.
func (l *Lifter) Value(n *gorgonia.Node) *ir.Value {
	v := l.values[n]
	if v == nil && n != nil {
		v = l.lift(n)
		l.values[n] = v
	}
	return v
}

// Values returns the [Lifter.Value] of each node.
func (l *Lifter) Values(nodes []*gorgonia.Node) []*ir.Value {
	values := make([]*ir.Value, len(nodes))
	for i, n := range nodes {
		values[i] = l.Value(n)
	}
	return values
}

func (l *Lifter) lift(n *gorgonia.Node) *ir.Value {
	if v := l.given(n); v != nil {
		return v
	}
	if v := l.asGradient(n); v != nil {
		return v
	}
	if op := opOf(n); op != nil {
		if op.err != nil {
			panic(op.err)
		}
		return l.call(op.call).out[op.result]
	}
	if n.Op() != nil {
		return l.scope.labelStock(n, stockops.Lift(n, l.Value, l.session))
	}
	if p := l.scope.ParameterOf(n); p != nil {
		return ir.Read(p.Storage())
	}
	return ir.Constant(tensors.Clone(boundValue(n)))
}

func (l *Lifter) call(c *call) lifted {
	done, ok := l.calls[c]
	if ok {
		return done
	}
	if in := l.Values(c.operands); c.lift != nil {
		done = lifted{in, c.lift(l, in)}
		ir.Stamp(c.site, done.out...)
	} else {
		done = c.paste(in)
		l.scope.label(c, done)
	}
	l.calls[c] = done
	return done
}

func (c *call) paste(operands []*ir.Value) lifted {
	in := slices.Clone(operands)
	for i, v := range in {
		if v != nil {
			in[i] = ir.Apply(ir.Identity{}, v)[0]
		}
	}
	return lifted{in, c.body.Copy(in...)}
}

func (l *Lifter) updates(assignments []*use) []ir.Update {
	var updates []ir.Update
	for _, u := range assignments {
		value := l.Value(u.assigned.Value())
		if order := u.parameter.Order(); order != nil {
			value = value.Transpose(order...)
		}
		updates = append(updates, ir.Update{Variable: u.parameter.Storage(), Value: value})
	}
	return updates
}
