package fused

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// node is an instruction of a simplified body.
type node struct {
	ir.Instr
	mulAdd   bool // an Add that is really Args[0]*Args[1] + Args[2]
	constant bool // the same at every point
	// lastUse is the last node that reads this one, the number of nodes if a store
	// does, or 0 if it is dead.
	lastUse int
	uses    int
}

func (n *node) args() []int {
	if n.mulAdd {
		return n.Args[:]
	}
	return n.Args[:n.Fn.Arity()]
}

func (n *node) function() ir.Fn {
	if n.mulAdd {
		return vec.MulAdd
	}
	return n.Fn
}

// simplify rewrites a body to make fewer passes over a tile, with the same
// results. It returns the stores too, since their registers may change.
func simplify(l ir.Loop) ([]node, []ir.Store) {
	nodes, same := make([]node, len(l.Body)), make([]int, len(l.Body))
	for i, instr := range l.Body {
		n := &nodes[i]
		n.Instr, same[i] = instr, i
		n.constant = !slices.ContainsFunc(n.Access.Strides, func(s int) bool { return s != 0 })
		for j, arg := range n.args() {
			n.Args[j] = same[arg]
			n.constant = n.constant && nodes[arg].constant
		}
		switch {
		case n.Fn == ir.Cast && n.DType == nodes[n.Args[0]].DType:
			same[i] = n.Args[0]
		case n.Fn == ir.Pow && nodes[n.Args[1]].equals(2):
			n.Fn, n.Args[1] = ir.Mul, n.Args[0]
		}
	}
	stores := slices.Clone(l.Stores)
	for i := range stores {
		stores[i].Register = same[stores[i].Register]
	}
	countUses(nodes, stores)
	for i := range nodes {
		joinProduct(nodes, &nodes[i])
	}
	countUses(nodes, stores)
	return nodes, stores
}

func (n *node) equals(v float64) bool {
	return n.Fn == ir.Const && ir.Scalar{DType: n.DType, Bits: n.Bits}.Array().Float(0) == v
}

// joinProduct makes one step of a sum and a product that nothing else reads.
func joinProduct(nodes []node, sum *node) {
	if sum.Fn != ir.Add || !sum.DType.IsFloat() {
		return
	}
	for side := range 2 {
		if p := nodes[sum.Args[side]]; p.Fn == ir.Mul && p.uses == 1 && p.constant == sum.constant {
			sum.mulAdd, sum.Args = true, [3]int{p.Args[0], p.Args[1], sum.Args[1-side]}
			return
		}
	}
}

func countUses(nodes []node, stores []ir.Store) {
	for i := range nodes {
		nodes[i].uses, nodes[i].lastUse = 0, 0
	}
	use := func(register, by int) {
		nodes[register].uses++
		nodes[register].lastUse = max(nodes[register].lastUse, by)
	}
	for _, s := range stores {
		use(s.Register, len(nodes))
	}
	for i := len(nodes) - 1; i >= 0; i-- {
		if nodes[i].uses > 0 {
			for _, arg := range nodes[i].args() {
				use(arg, i)
			}
		}
	}
}
