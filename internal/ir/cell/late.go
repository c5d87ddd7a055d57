package cell

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/batch"
)

// This file chooses what a scan computes for all steps after its loop.

// A loop keeps a reduction whose operand it would otherwise store at every step, unless
// that leaves it too few independent rows: fewer by more than the first factor, or by more
// than the second and not many.
const (
	maxRowLoss    = 256
	slightRowLoss = 32
	manyRows      = 512
)

// markLate finds the heavy work that no state needs, and what follows from it.
func (t *trimmer) markLate() {
	nodes := ir.Sorted(t.Body.Out...)
	var idle []*ir.Node
	weighs := false
	for _, n := range nodes {
		switch v := n.Out[0]; {
		case t.paces[v] != ir.Recurrent || ir.IsLight(n.Op) || len(n.In) == 0:
		case t.feeds[v]:
			weighs = weighs || t.weighs(n)
		default:
			idle = append(idle, n)
		}
	}
	kept := map[*ir.Node]bool{}
	if !weighs {
		kept = t.keptReductions(idle)
	}
	t.late = map[*ir.Value]bool{}
	for _, n := range nodes {
		late := slices.ContainsFunc(n.In, func(v *ir.Value) bool { return t.late[v] })
		if slices.Contains(idle, n) && !kept[n] && batch.Speeds(n, t.varies) {
			late = true
		}
		for _, v := range n.Out {
			t.late[v] = late
		}
	}
	// What reads a reserve or has an absent result cannot be stacked, so it stays, with all before it.
	for _, n := range slices.Backward(nodes) {
		unstackable := func(v *ir.Value) bool { return v != nil && (v.DType == ir.Opaque || !v.Present()) }
		if slices.ContainsFunc(slices.Concat(n.In, n.Out), unstackable) || t.bulk.touches(n) || !t.late[n.Out[0]] {
			for _, v := range slices.Concat(n.In, n.Out) {
				t.keep(v)
			}
		}
	}
}

// weighs reports whether n is a product by something that does not change.
func (t *trimmer) weighs(n *ir.Node) bool {
	_, isProduct := n.Op.(ir.Product)
	return isProduct && (!t.varies(n.In[0]) || !t.varies(n.In[1]))
}

func (t *trimmer) keep(v *ir.Value) {
	if v != nil {
		for _, sibling := range v.Node.Out {
			t.late[sibling] = false
		}
	}
}

// keptReductions returns those of the idle nodes that cost the loop few of its rows.
func (t *trimmer) keptReductions(idle []*ir.Node) map[*ir.Node]bool {
	var current, roots []*ir.Value
	for _, s := range t.states {
		current = append(current, s.current)
		roots = append(roots, s.next)
	}
	countRows := func(roots []*ir.Value) int {
		r, err := search{given: func(v *ir.Value) bool { return t.paces[v] != ir.Recurrent }}.rows(current, roots)
		if err != nil {
			return 0
		}
		return r.extents.Size()
	}
	kept := map[*ir.Node]bool{}
	all := countRows(roots)
	if all == 0 {
		return kept
	}
	idle = slices.Clone(idle)
	slices.SortStableFunc(idle, func(a, b *ir.Node) int { return cmp.Compare(b.Out[0].Shape.Size(), a.Out[0].Shape.Size()) })
	for _, n := range idle {
		shrinks := slices.ContainsFunc(n.In, func(v *ir.Value) bool {
			return t.paces[v] == ir.Recurrent && v.Shape.Size() > n.Out[0].Shape.Size()
		})
		if !shrinks || t.weighs(n) || !t.shown[n] {
			continue
		}
		with := append(slices.Clip(roots), n.Out[0])
		left := countRows(with)
		if left*slightRowLoss >= all || left*maxRowLoss >= all && left >= manyRows {
			kept[n] = true
			roots = with
		} else if slices.ContainsFunc(n.In, func(v *ir.Value) bool { return v != nil && v.Shape.Size() >= t.state.Size() }) {
			return nil // so much is stored for this one that the rest are not worth any rows
		}
	}
	return kept
}
