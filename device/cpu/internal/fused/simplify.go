package fused

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// node is an instruction of a simplified body. Its Fn may be one of package vec's.
type node struct {
	ir.Instr
	constant bool // the same at every point
	// lastUse is the last node that reads this one, or the number of nodes if a store
	// does.
	lastUse int
	uses    int
}

func (n *node) args() []int {
	if n.Fn >= vec.MulAdd {
		return n.Args[:]
	}
	return n.Args[:n.Fn.Arity()]
}

// zero is a node put before each body, for a ReLU that becomes a clamp.
const zero = 0

// simplify rewrites a body to make fewer passes over a tile, with the same
// results. It returns the stores too, since their registers may change.
func simplify(l ir.Loop) ([]node, []ir.Store) {
	nodes, same := make([]node, 1+len(l.Body)), make([]int, len(l.Body))
	nodes[zero] = node{Instr: ir.Instr{Fn: ir.Const, DType: ir.Float32}, constant: true}
	for i, instr := range l.Body {
		n := &nodes[1+i]
		n.Instr, same[i] = instr, 1+i
		n.constant = !slices.ContainsFunc(n.Access.Strides, func(s int) bool { return s != 0 })
		for j, arg := range n.args() {
			n.Args[j] = same[arg]
			n.constant = n.constant && nodes[same[arg]].constant
		}
		if n.Fn == ir.Cast && n.DType == nodes[n.Args[0]].DType {
			same[i] = n.Args[0]
		}
	}
	stores := slices.Clone(l.Stores)
	for i := range stores {
		stores[i].Register = same[stores[i].Register]
	}
	countUses(nodes, stores)
	for i := range nodes {
		if nodes[i].DType == ir.Float32 {
			join(nodes, &nodes[i])
		}
	}
	countUses(nodes, stores)
	return nodes, stores
}

func (n *node) isBound() bool {
	return n.Fn == ir.Const && !math.IsNaN(float64(math.Float32frombits(uint32(n.Bits))))
}

// join makes one step of a float32 node and an operand that nothing else reads.
func join(nodes []node, n *node) {
	become := func(fn ir.Fn, a, b, c int) { n.Fn, n.Args = fn, [3]int{a, b, c} }
	for side := range min(len(n.args()), 2) {
		inner, other := &nodes[n.Args[side]], n.Args[1-side]
		a, b := inner.Args[0], inner.Args[1]
		if inner.uses > 1 || inner.constant != n.constant {
			continue
		}
		switch {
		case n.Fn == ir.Add && inner.Fn == ir.Mul:
			become(vec.MulAdd, a, b, other)
		case n.Fn == ir.Min && nodes[other].isBound() && inner.Fn == ir.ReLU:
			become(vec.Clamp, a, zero, other)
		case n.Fn == ir.Min && nodes[other].isBound() && inner.Fn == ir.Max && nodes[b].isBound():
			become(vec.Clamp, a, b, other)
		case n.Fn == ir.Select && inner.Fn == ir.Less && nodes[a].DType.Compute() == ir.Float32 &&
			nodes[n.Args[2]].Fn == ir.Const && nodes[n.Args[2]].Bits == 0:
			become(vec.WhereLess, a, b, other)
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
