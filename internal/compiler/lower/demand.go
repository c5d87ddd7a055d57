package lower

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// demand is how a value is used.
type demand struct {
	users int
	// loops names the loops that would evaluate the value if it were not stored.
	loops []any
	// needed says that a kernel or the caller reads the value from memory, and
	// order, unless it is nil, how they want it laid out.
	needed bool
	order  []int
}

// manyLoops is more loops than any expression is worth evaluating in.
const manyLoops = 16

type demands map[*ir.Value]*demand

func (all demands) use(v *ir.Value, loop any) *demand {
	d := all[v]
	if d == nil {
		d = &demand{}
		all[v] = d
	}
	if d.users++; len(d.loops) < manyLoops && !slices.Contains(d.loops, loop) {
		d.loops = append(d.loops, loop)
	}
	return d
}

func (d *demand) need(order []int) {
	if d.needed = true; d.order == nil {
		d.order = order
	}
}

// demandsOf works out the demands from the last node to the first.
func demandsOf(nodes []*ir.Node, outputs []*ir.Value, updates []ir.Update) demands {
	all := make(demands, len(nodes))
	for _, v := range outputs {
		all.use(v, v).need(ir.Axes(v.Rank()))
	}
	for _, u := range updates {
		all.use(u.Value, fmt.Sprint("update", u.Value.Shape)) // those of a parameter are merged
	}
	for _, n := range slices.Backward(nodes) {
		for _, v := range n.In {
			if v != nil {
				all.pass(n, v)
			}
		}
	}
	return all
}

// pass notes what n asks of its operand v.
func (all demands) pass(n *ir.Node, v *ir.Value) {
	switch op := n.Op.(type) {
	case ir.Kernel, ir.Nested:
		all.use(v, v).need(ir.Axes(v.Rank()))
		return
	case ir.Reduce:
		all.use(v, fmt.Sprint("reduce", v.Shape, op.Axes)) // siblings are merged
		return
	case ir.Concat:
		all.use(v, n)
		return
	}
	result := all[n.Out[0]]
	loop := result.loops[0]
	if v.Shape.Size() < n.Out[0].Shape.Size() {
		loop = v // it is stored before it is stretched
	} else if len(result.loops) > 1 {
		loop = n.Out[0]
	}
	d := all.use(v, loop)
	if !result.needed {
		return
	}
	switch op := n.Op.(type) {
	case ir.Transpose:
		if result.order == nil {
			d.need(nil)
		} else {
			d.need(ir.Permute(op.Perm, result.order))
		}
	case ir.Reshape:
		if result.order != nil && slices.IsSorted(result.order) {
			d.need(ir.Axes(v.Rank()))
		} else {
			d.need(nil)
		}
	}
}

// Limits on expressions. A single element is allowed more, since its loop costs
// nothing but its launch.
const (
	maxSteps           = 112
	maxScalarSteps     = 512
	maxRecomputedSteps = 32
	maxRepeated        = 8 // of cost.work
)

// wantsStored reports whether storing t beats evaluating it wherever it is used.
func (d *demand) wantsStored(t tensor) bool {
	if t.stored() || t.isLeaf() && !d.needed {
		return false
	}
	c := t.cost()
	switch loops := len(d.loops); {
	case c.steps > maxScalarSteps, c.steps > maxSteps && t.Shape.Size() > 1:
		return true
	case loops == 1, t.Shape.Size() == 1 && !d.needed:
		return false
	case d.needed || c.work > maxRepeated:
		return true
	default:
		return loops*c.bytes > c.bytes+(1+loops)*t.Bytes()
	}
}
