package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// absorbPadding returns an op that does its own padding, in place of one whose first
// operand was joined with zeros. Original is that operand as it was before this pass.
func (f folder) absorbPadding(op ir.Padder, original *ir.Value, in []*ir.Value) []*ir.Value {
	x := in[0]
	perm := ir.Axes(x.Rank())
	if t, ok := x.Node.Op.(ir.Transpose); ok {
		x = x.Node.In[0]
		perm = t.Perm
	}
	for !f.shared.Get(in[0]) && !f.shared.Get(x) {
		join, ok := x.Node.Op.(ir.Concat)
		if !ok {
			break
		}
		inner, before, after := zerosAround(x.Node.In, join.Axis)
		if inner == nil {
			break
		}
		padding := op.Padding(slices.Index(perm, join.Axis), before, after)
		if padding == nil {
			break
		}
		x = inner
		op = padding
		in = slices.Concat(one(x.Transpose(perm...)), in[1:])
	}
	return ir.Apply(op.Reading(original), in...)
}

// zerosAround returns the only part that is not zeros, or nil, and the extents on
// each side of it.
func zerosAround(parts []*ir.Value, axis int) (inner *ir.Value, before, after int) {
	for _, part := range parts {
		switch {
		case isZero(part) && inner == nil:
			before += part.Shape[axis]
		case isZero(part):
			after += part.Shape[axis]
		case inner != nil:
			return nil, 0, 0
		default:
			inner = part
		}
	}
	return inner, before, after
}
