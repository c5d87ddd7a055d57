package cell

import (
	"cmp"
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/batch"
)

// This file chooses what a scan computes for all steps after its loop.

// A loop keeps a reduction whose operand it would otherwise store at every step, unless
// that leaves it too few independent rows: fewer by more than the first factor, or by more
// than the second and not many. A GPU needs few if each is a matrix, which has work for a block.
const (
	maxRowLoss    = 256
	slightRowLoss = 32
	manyRows      = 512
	manyMatrices  = 32
)

// markLate finds the heavy work that no state needs, and what follows from it.
func (t *trimmer) markLate() {
	nodes := ir.Sorted(t.Body.Out...)
	isHeavy := func(n *ir.Node) bool { return t.paces[n.Out[0]] == ir.Recurrent && !ir.IsLight(n.Op) && len(n.In) > 0 }
	isIdle := func(n *ir.Node) bool { return isHeavy(n) && !t.feeds[n.Out[0]] }
	kept := map[*ir.Node]bool{}
	if !slices.ContainsFunc(nodes, func(n *ir.Node) bool { return isHeavy(n) && t.feeds[n.Out[0]] && t.weighs(n) }) {
		kept = t.keptReductions(slices.DeleteFunc(slices.Clone(nodes), func(n *ir.Node) bool { return !isIdle(n) }))
	}
	if !t.onCores {
		t.keepReadings(kept)
	}
	t.late = map[*ir.Value]bool{}
	for _, n := range nodes {
		late := slices.ContainsFunc(n.In, func(v *ir.Value) bool { return t.late[v] })
		if isIdle(n) && !kept[n] && batch.Speeds(n, t.varies) {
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
	countRows := func(kept map[*ir.Node]bool, more ...*ir.Node) int {
		return t.countRows(func(v *ir.Value) bool { return t.paces[v] != ir.Recurrent }, kept, more...)
	}
	kept := map[*ir.Node]bool{}
	all := countRows(kept)
	if all == 0 {
		return kept
	}
	rows := all
	idle = slices.Clone(idle)
	slices.SortStableFunc(idle, func(a, b *ir.Node) int { return cmp.Compare(b.Out[0].Shape.Size(), a.Out[0].Shape.Size()) })
	for _, n := range idle {
		shrinks := slices.ContainsFunc(n.In, func(v *ir.Value) bool {
			return t.paces[v] == ir.Recurrent && v.Shape.Size() > n.Out[0].Shape.Size()
		})
		if !shrinks || t.weighs(n) || !t.shown[n] {
			continue
		}
		left := countRows(kept, n)
		costsLittle := left == rows || left*slightRowLoss >= all || left*maxRowLoss >= all && left >= manyRows
		leavesMatrices := n.Out[0].Shape.Size() > left && t.fitsBlocks(left) && (left*maxRowLoss >= all || left >= manyMatrices)
		storesState := slices.ContainsFunc(n.In, func(v *ir.Value) bool { return v != nil && v.Shape.Size() >= t.state.Size() })
		if costsLittle || leavesMatrices {
			kept[n] = true
			rows = left
		} else if storesState && !t.onCores {
			return nil // so much is stored for this one that the rest are not worth any of a GPU's rows
		}
	}
	return kept
}

// fitsBlocks reports whether a GPU's blocks can keep so many rows in their registers.
func (t *trimmer) fitsBlocks(rows int) bool {
	const mostElements = 40 << 10
	if t.onCores || rows == 0 {
		return false
	}
	matrix, elements := t.state.Size()/rows, 0
	for _, v := range t.Body.In {
		if size := v.Shape.Size(); size == matrix || size == t.state.Size() {
			elements += matrix
		}
	}
	return elements <= mostElements
}

// countRows returns the rows of a loop that computes some nodes besides its states, or 0.
func (t *trimmer) countRows(given func(*ir.Value) bool, kept map[*ir.Node]bool, more ...*ir.Node) int {
	var current, roots []*ir.Value
	for _, s := range t.states {
		current = append(current, s.current)
		roots = append(roots, s.next)
	}
	for _, n := range slices.AppendSeq(more, maps.Keys(kept)) {
		roots = append(roots, n.Out[0])
	}
	r, err := search{given: given}.rows(current, roots)
	if err != nil {
		return 0
	}
	return r.extents.Size()
}

// keepReadings adds to the kept reductions those of a matrix that the loop reads at each step, as
// a gradient reads the saved states, if they cost no rows. Outside they would read it all again.
func (t *trimmer) keepReadings(kept map[*ir.Node]bool) {
	var inLoop []*ir.Value
	for _, s := range t.states {
		inLoop = append(inLoop, s.next)
	}
	for n := range kept {
		inLoop = append(inLoop, n.Out[0])
	}
	matrices := slices.DeleteFunc(t.sequences(inLoop), func(v *ir.Value) bool { return v.Shape.Size() != t.state.Size() })
	readsMatrix := func(n *ir.Node) bool {
		return slices.ContainsFunc(t.sequences(n.In), func(v *ir.Value) bool { return slices.Contains(matrices, v) })
	}
	for _, n := range ir.Sorted(t.Body.Out...) {
		result := n.Out[0]
		if _, reduces := n.Op.(ir.Reduce); !reduces || t.paces[result] != ir.Sequential || t.feeds[result] || !readsMatrix(n) {
			continue
		}
		given := func(v *ir.Value) bool { return v != result && (!t.varies(v) || t.isEarly(v)) }
		rows := t.countRows(given, kept)
		if rows > 0 && result.Shape.Size() > rows && t.countRows(given, kept, n) == rows {
			kept[n] = true
			t.paces[result] = ir.Recurrent
			t.holdBack()
		}
	}
}
