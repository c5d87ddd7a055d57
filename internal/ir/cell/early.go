package cell

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// This file chooses what a scan computes for all steps before its loop.

// maxEarlyGrowth is how many times larger than its operands a result may be, to be
// stored for all steps though no weights make it.
const maxEarlyGrowth = 4

// isEarly reports whether v is best computed for all steps before the loop.
func (t *trimmer) isEarly(v *ir.Value) bool {
	n := v.Node
	if t.paces[v] != ir.Sequential {
		return false
	}
	if t.joinsProduct(v) {
		return true
	}
	// Only a sequence that has an image's axes can be given the order that a convolution wants.
	if _, reshapes := n.Op.(ir.Reshape); reshapes && t.convolves {
		return true
	}
	if ir.IsLight(n.Op) || len(n.In) == 0 {
		states := t.state.Size()
		if t.bulk != noBulk {
			states = int(t.bulk)
		}
		return v.Shape.Size()*minStateInGates <= states && !ir.IsMovement(n.Op) && t.isCostly(v)
	}
	operands := 0
	for _, operand := range n.In {
		if operand != nil && !t.varies(operand) {
			return true
		}
		if operand != nil {
			operands += operand.Shape.Size()
		}
	}
	return v.Shape.Size() <= maxEarlyGrowth*operands
}

// joinsProduct reports whether v adds a bias to a product that is computed before the loop.
func (t *trimmer) joinsProduct(v *ir.Value) bool {
	if !isSum(v) {
		return false
	}
	product, bias := v.Node.In[0], v.Node.In[1]
	return !t.varies(bias) && bias.Rank() == 1 && len(t.users[product]) == 1 && !ir.IsLight(product.Node.Op) && t.isEarly(product)
}

// Gates that are so many times smaller than the state cost little to store, and would
// otherwise be computed by each of the many rows that share them.
const minStateInGates = 8

// isCostly reports whether a light value takes more than sums and products at each step.
func (t *trimmer) isCostly(v *ir.Value) bool {
	if _, known := t.costly[v]; !known {
		op, _ := v.Node.Op.(ir.Map)
		costly := slices.Contains([]ir.Fn{ir.Exp, ir.Log, ir.Log1p, ir.Sigmoid, ir.Tanh, ir.Erf, ir.Pow, ir.Sqrt, ir.Div}, op.Fn)
		t.costly[v] = t.varies(v) && ir.IsLight(v.Node.Op) && (costly || slices.ContainsFunc(v.Node.In, t.isCostly))
	}
	return t.costly[v]
}

// inFloat32 keeps a gate as exact before the loop as it would be inside, under mixed
// precision too: 16 bits cannot tell a slow decay from none.
func (t *trimmer) inFloat32(gate *ir.Value) *ir.Value {
	inside := map[*ir.Node]bool{}
	var mark func(v *ir.Value)
	mark = func(v *ir.Value) {
		if !inside[v.Node] && t.varies(v) && ir.IsLight(v.Node.Op) && !t.joinsProduct(v) {
			inside[v.Node] = true
			for _, operand := range v.Node.In {
				mark(operand)
			}
		}
	}
	mark(gate)
	return ir.Rewrite([]*ir.Value{gate}, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op, isMap := n.Op.(ir.Map)
		if !isMap || !inside[n] || n.Out[0].DType != ir.Float32 || op.Fn == ir.Uniform {
			return nil
		}
		op.To = ir.Float32
		return ir.Apply(op, in...)
	})[0]
}
