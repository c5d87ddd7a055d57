package stockops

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

// Derivatives holds the calls that have differentiated a graph.
type Derivatives struct {
	calls  map[*gorgonia.Node]*Backward      // by the nodes that they differentiated by
	uses   map[*gorgonia.Node]gorgonia.Nodes // the nodes that passed each a gradient
	shared *gorgonia.Node                    // an input that two calls reached, if any
}

// IsGradient reports whether differentiation made n, or made use of it as a gradient.
func IsGradient(n *gorgonia.Node) bool {
	group := *nodeGroup(n)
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
// [ir.Failf] if two were by the same node.
func FindDerivatives(g *gorgonia.ExprGraph) *Derivatives {
	d := &Derivatives{calls: map[*gorgonia.Node]*Backward{}, uses: map[*gorgonia.Node]gorgonia.Nodes{}}
	for _, n := range g.AllNodes() {
		for _, operand := range differentiated(n) {
			d.uses[operand] = append(d.uses[operand], n)
		}
	}
	general := &Backward{}
	calls := []*Backward{general}
	for _, n := range g.AllNodes() {
		if !d.isOutput(n) {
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
	for _, n := range g.AllNodes() {
		if len(Children(n)) == 0 && len(d.uses[n]) > 0 {
			d.claimInput(n)
		}
	}
	for _, b := range calls {
		b.forward = Ancestors(slices.Concat(b.Outputs, b.Seeds))
		// Differentiation visits only what depends on the inputs that it is asked about.
		for _, n := range b.Nodes {
			operands := differentiated(n)
			if len(operands) > 0 && !slices.ContainsFunc(operands, func(operand *gorgonia.Node) bool { return d.calls[operand] == b }) {
				refuseSharing(operands[0])
			}
		}
	}
	return d
}

func refuseSharing(n *gorgonia.Node) {
	ir.Failf("gorgonia.Grad was called for two costs that share %s, and has given the second the first one's gradients; "+
		"use graph.Grad", n.Name())
}

// isOutput reports whether differentiation began at n.
func (d *Derivatives) isOutput(n *gorgonia.Node) bool {
	if len(differentiated(n)) == 0 {
		return false
	}
	if !IsCost(n) {
		return len(d.uses[n]) == 0
	}
	// A sum passes the seed on. Any other node that has it is a cost of its own.
	seeded := n.Deriv().DerivOf()
	isUse := func(earlier *gorgonia.Node) bool { return slices.Contains(d.uses[n], earlier) }
	return !slices.ContainsFunc(seeded[:slices.Index(seeded, n)], isUse)
}

// claim gives b an op and those before it.
func (d *Derivatives) claim(b *Backward, n *gorgonia.Node) {
	if len(Children(n)) == 0 || d.calls[n] == b {
		return
	}
	if d.calls[n] != nil {
		refuseSharing(n)
	}
	d.calls[n], b.Nodes = b, append(b.Nodes, n)
	owners := map[*gorgonia.Node]*gorgonia.Node{}
	for _, operand := range differentiated(n) {
		if owner := owners[operand.Deriv()]; owner != nil && owner != operand && kind(n.Op()) == "concatOp" {
			b.confused = true
		}
		owners[operand.Deriv()] = operand
		d.claim(b, operand)
	}
}

// claimInput gives an input to the call that made its gradient. Another may have
// passed by it, as a generator's does by the weights of a discriminator.
func (d *Derivatives) claimInput(n *gorgonia.Node) {
	uses := slices.Clone(d.uses[n])
	several := func() bool {
		return slices.ContainsFunc(uses, func(use *gorgonia.Node) bool { return d.calls[use] != d.calls[uses[0]] })
	}
	if several() {
		sources := Ancestors(gorgonia.Nodes{n.Deriv()})
		d.shared, uses = n, slices.DeleteFunc(uses, func(use *gorgonia.Node) bool { return !sources[use.Deriv()] })
		if len(uses) == 0 || several() {
			refuseSharing(n)
		}
	}
	b := d.calls[uses[0]]
	d.calls[n], b.Nodes = b, append(b.Nodes, n)
}

// By returns the call that differentiated by n, or nil.
func (d *Derivatives) By(n *gorgonia.Node) *Backward { return d.calls[n] }

// Subject returns the node that differentiation made n the gradient of, or nil.
func (d *Derivatives) Subject(n *gorgonia.Node) *gorgonia.Node {
	if len(n.DerivOf()) == 0 && d.shared != nil {
		// A second Grad by an input returns just one of the terms of its gradient.
		refuseSharing(d.shared)
	}
	for _, of := range n.DerivOf() {
		b := d.calls[of]
		if b == nil || b.forward[n] {
			continue
		}
		if b.confused && len(n.DerivOf()) > 1 {
			ir.Failf("Gorgonia has merged the gradients of %s and %s, which are parts of a Concat; take them from Node.Grad, or use graph.Grad",
				n.DerivOf()[0].Name(), n.DerivOf()[1].Name())
		}
		return of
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
