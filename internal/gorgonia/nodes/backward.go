package nodes

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/grad"
)

func (l *Lifter) findDerivatives(g *gorgonia.ExprGraph) *stockops.Derivatives {
	if l.derivatives == nil {
		l.derivatives = stockops.FindDerivatives(g)
	}
	return l.derivatives
}

// asGradient returns a node that gorgonia.Grad made, by Volute's own rules, and
// nil for any other.
func (l *Lifter) asGradient(n *gorgonia.Node) *ir.Value {
	if !stockops.IsGradient(n) || len(stockops.Children(n)) == 0 {
		return nil
	}
	of := l.findDerivatives(n.Graph()).Subject(n)
	if of == nil {
		return nil
	}
	// Some of Gorgonia's gradients are scalars that stand for a tensor full of them.
	if dx, t := l.rederive(of), TypeOf(n); dx != nil && dx.Shape.Size() == t.Shape.Size() {
		return dx.Reshape(t.Shape...)
	}
	return nil
}

// gradient returns the value of n.Deriv(), in n's shape.
func (l *Lifter) gradient(n *gorgonia.Node) *ir.Value {
	if l.findDerivatives(n.Graph()).By(n) != nil && stockops.IsGradient(n.Deriv()) {
		if dx := l.rederive(n); dx != nil {
			return dx
		}
	}
	return seed(l.Value(n.Deriv()), TypeOf(n).Shape)
}

// seed gives a gradient the shape of what it is the gradient of.
func seed(dy *ir.Value, shape ir.Shape) *ir.Value {
	if dy.Shape.Size() == shape.Size() {
		return dy.Reshape(shape...)
	}
	return dy.Broadcast(shape...)
}

// rederive returns the gradient by a node that Gorgonia has differentiated by. It
// is nil within a pattern that was lifted as one op.
func (l *Lifter) rederive(n *gorgonia.Node) *ir.Value {
	if dx, done := l.gradients[n]; done {
		return dx
	}
	b := l.derivatives.By(n)
	outputs, seeds := l.Values(b.Outputs), l.Values(b.Seeds)
	for i, y := range outputs {
		seeds[i] = seed(seeds[i], y.Shape).Cast(y.DType)
	}
	wrt := make([]*ir.Value, len(b.Nodes))
	for i, node := range b.Nodes {
		wrt[i] = l.values[node]
	}
	for i, dx := range grad.Of(outputs, seeds, wrt) {
		if b.Nodes[i].IsVar() {
			dx = grad.OrZeros(dx, l.Value(b.Nodes[i]))
		}
		if dx != nil {
			dx = ir.Apply(ir.Identity{Exact: true}, dx)[0]
		}
		l.gradients[b.Nodes[i]] = dx
	}
	return l.gradients[n]
}
