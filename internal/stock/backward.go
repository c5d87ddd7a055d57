package stock

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// Backward is a call of gorgonia.Grad or gorgonia.Backpropagate, told from the
// marks that it left. Several of Gorgonia's gradient formulas are wrong, and all
// are slow, so the gradients are taken anew from Outputs.
type Backward struct {
	Outputs, Seeds gorgonia.Nodes
	// Nodes are those that it differentiated by.
	Nodes gorgonia.Nodes
	// forward holds all that Outputs and Seeds are computed from. Gorgonia may
	// have merged a gradient with one of them.
	forward map[*gorgonia.Node]bool
	// confused says that Gorgonia has merged the gradients of a Concat's parts.
	confused bool
}

// Derivatives holds the call that differentiated by each node.
type Derivatives map[*gorgonia.Node]*Backward

// IsGradient reports whether differentiation made n, or made use of it as a gradient.
func IsGradient(n *gorgonia.Node) bool {
	group := private[string](n, "group")
	return group == "gradients" || group == "undifferentiated nodes"
}

// IsCost reports whether gorgonia.Grad may have been asked about n.
func IsCost(n *gorgonia.Node) bool {
	return n.Op() != nil && n.Deriv() != nil && kind(n.Deriv().Op()) == "constantScalar"
}

// differentiated returns the operands that n has passed its gradient on to.
func differentiated(n *gorgonia.Node) (operands gorgonia.Nodes) {
	op, ok := n.Op().(gorgonia.SDOp)
	if children := Children(n); ok && n.Deriv() != nil && len(children) > 0 {
		wrt := op.DiffWRT(len(children))
		for i, child := range children {
			if wrt[i] && child.Deriv() != nil {
				operands = append(operands, child)
			}
		}
	}
	return operands
}

// FindDerivatives returns the differentiations in a graph. It fails through
// [ir.Failf] if two share a node.
func FindDerivatives(g *gorgonia.ExprGraph) Derivatives {
	inner := map[*gorgonia.Node]bool{}
	for _, n := range g.AllNodes() {
		for _, operand := range differentiated(n) {
			// A sum passes the seed on. Any other node that has it is a cost of its own.
			seeded := operand.Deriv().DerivOf()
			inner[operand] = inner[operand] || !IsCost(operand) || slices.Contains(seeded[:slices.Index(seeded, operand)], n)
		}
	}
	d, general := Derivatives{}, &Backward{}
	calls := []*Backward{general}
	for _, n := range g.AllNodes() {
		if inner[n] || len(differentiated(n)) == 0 {
			continue
		}
		b := general
		if IsCost(n) {
			b = &Backward{}
			calls = append(calls, b)
		}
		b.Outputs, b.Seeds = append(b.Outputs, n), append(b.Seeds, n.Deriv())
		d.claim(b, n)
	}
	for _, b := range calls {
		b.forward = Ancestors(slices.Concat(b.Outputs, b.Seeds))
	}
	return d
}

func (d Derivatives) claim(b *Backward, n *gorgonia.Node) {
	switch other := d[n]; other {
	case b:
	case nil:
		d[n], b.Nodes = b, append(b.Nodes, n)
		owners := map[*gorgonia.Node]*gorgonia.Node{}
		for _, operand := range differentiated(n) {
			if owner := owners[operand.Deriv()]; owner != nil && owner != operand && kind(n.Op()) == "concatOp" {
				b.confused = true
			}
			owners[operand.Deriv()] = operand
			d.claim(b, operand)
		}
	default:
		ir.Failf("gorgonia.Grad was called for both %s and %s, which share %s, and has given the second the first one's gradients; use graph.Grad",
			other.Outputs[0].Name(), b.Outputs[0].Name(), n.Name())
	}
}

// Subject returns the node that differentiation made n the gradient of, or nil.
func (d Derivatives) Subject(n *gorgonia.Node) *gorgonia.Node {
	for _, of := range n.DerivOf() {
		if b := d[of]; b != nil && !b.forward[n] && IsGradient(n) {
			if b.confused && len(n.DerivOf()) > 1 {
				ir.Failf("Gorgonia has merged the gradients of %s and %s, which are parts of a Concat; take them from Node.Grad, or use graph.Grad", n.DerivOf()[0].Name(), n.DerivOf()[1].Name())
			}
			return of
		}
	}
	return nil
}

// Ancestors returns nodes and all that they are computed from.
func Ancestors(nodes gorgonia.Nodes) map[*gorgonia.Node]bool {
	found := map[*gorgonia.Node]bool{}
	for nodes = slices.Clone(nodes); len(nodes) > 0; {
		n := nodes[len(nodes)-1]
		if nodes = nodes[:len(nodes)-1]; !found[n] {
			found[n], nodes = true, append(nodes, Children(n)...)
		}
	}
	return found
}
