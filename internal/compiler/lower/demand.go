package lower

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// demand is how a value is used.
type demand struct {
	// loops names the loops that would evaluate the value if it were not stored.
	loops []any
	// needed says that a kernel or the caller reads the value from memory, and
	// order, unless it is nil, how they want it laid out.
	needed bool
	order  []int
}

// manyLoops is more loops than any expression is worth evaluating in.
const manyLoops = 16

type demands struct {
	ir.Table[demand]
	forms map[*ir.Node]*form // of the kernels that may become part of a loop
}

func (all *demands) use(v *ir.Value, loop any) *demand {
	d := all.At(v)
	if len(d.loops) < manyLoops && !slices.Contains(d.loops, loop) {
		d.loops = append(d.loops, loop)
	}
	return d
}

func (d *demand) need(order []int) {
	d.needed = true
	if d.order == nil {
		d.order = order
	}
}

// sharedLoop names the loop that the reductions of one shape over the same axes share, or
// with no axes, the updates of one shape.
type sharedLoop struct{ shape, axes string }

func spelled(numbers []int) string { return string(ir.AsBytes(numbers)) }

// demandsOf works out the demands from the last node to the first.
func (p *program) demandsOf(nodes []*ir.Node, outputs []*ir.Value, updates []ir.Update) *demands {
	all := &demands{forms: map[*ir.Node]*form{}}
	for _, v := range outputs {
		all.use(v, v).need(ir.Axes(v.Rank()))
	}
	for _, u := range updates {
		all.use(u.Value, sharedLoop{shape: spelled(u.Value.Shape)})
	}
	for _, n := range slices.Backward(nodes) {
		f := p.formOf(n)
		if f != nil {
			all.forms[n] = f
		}
		for _, v := range n.In {
			switch {
			case v == nil:
			case f != nil:
				all.use(v, n)
			default:
				all.pass(n, v)
			}
		}
	}
	return all
}

// pass notes what n asks of its operand v.
func (all *demands) pass(n *ir.Node, v *ir.Value) {
	switch op := n.Op.(type) {
	case ir.Kernel, ir.Nested:
		all.use(v, v).need(ir.Axes(v.Rank()))
		return
	case ir.Reduce:
		all.use(v, sharedLoop{shape: spelled(v.Shape), axes: spelled(op.Axes)})
		return
	case ir.Concat:
		all.use(v, n)
		return
	}
	result := all.At(n.Out[0])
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
)

// large is the fewest points of a loop whose traffic takes a GPU longer than its launch.
const large = 1 << 19

// recomputingPays reports whether so many loops should each compute t. A GPU hides a few slow
// functions behind the traffic of a large tensor, and one of its loops may be the one that stores.
func (p *program) recomputingPays(t tensor, loops int) bool {
	const mostWork, mostHiddenWork = 8, 32
	c := t.cost()
	repeated := loops * c.bytes
	stored := c.bytes + (1+loops)*t.Bytes()
	if p.richLoops && t.Shape.Size() >= large {
		return c.work <= mostHiddenWork && repeated < stored
	}
	return c.work <= mostWork && repeated <= stored
}

// wantsStored reports whether storing t beats evaluating it wherever it is used.
func (p *program) wantsStored(t tensor, d *demand) bool {
	if t.stored() || t.isLeaf() && !d.needed {
		return false
	}
	loops := len(d.loops)
	switch steps := t.steps(); {
	case steps > maxScalarSteps, steps > maxSteps && t.Shape.Size() > 1:
		return true
	case loops == 1, t.Shape.Size() == 1 && !d.needed:
		return false
	case d.needed:
		return true
	}
	return !p.recomputingPays(t, loops)
}
