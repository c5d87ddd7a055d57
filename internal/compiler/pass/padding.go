package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// absorbPadding returns a convolution that does its own padding, in place of one
// whose image was joined with zeros, or nil.
func (f folder) absorbPadding(op ir.Conv, in []*ir.Value) []*ir.Value {
	x, perm := in[0], ir.Axes(in[0].Rank())
	if t, ok := x.Node.Op.(ir.Transpose); ok && !f.shared[x] {
		x, perm = x.Node.In[0], t.Perm
	}
	padded := x
	for !f.shared[x] {
		join, ok := x.Node.Op.(ir.Concat)
		axis := slices.Index(perm, join.Axis) - 1
		if !ok || axis < 0 || axis >= op.Rank {
			break
		}
		inner, before, after := zerosAround(x.Node.In, join.Axis)
		if inner == nil {
			break
		}
		x, op.Input[axis] = inner, inner.Shape[join.Axis]
		op.Before[axis] += before
		op.After[axis] += after
	}
	if x == padded {
		return nil
	}
	return ir.Apply(op, slices.Concat(one(x.Transpose(perm...)), in[1:])...)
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
