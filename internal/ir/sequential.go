package ir

import "slices"

// Sequential reports whether the window may be sliding along time: it has one
// axis, or its padding is causal or differs from side to side. There a later
// step, or a padded one, may hold anything, so a kernel must keep each result
// apart from all that lies outside its window. Only the others, which are
// plain images, may be computed by transforms whose tiles mix neighbouring
// windows and then cancel.
func (w Window) Sequential() bool {
	var paddings []int
	for axis := range w.Rank {
		if w.Kernel[axis] == 1 || w.Input[axis] == 1 {
			continue
		}
		if w.Before[axis] != w.After[axis] || w.Before[axis] >= w.Span(axis)-1 {
			return true
		}
		paddings = append(paddings, w.Before[axis])
	}
	return len(paddings) < 2 || slices.Min(paddings) != slices.Max(paddings)
}

// Sequential is [Window.Sequential], counting any padding that came before the convolution.
func (c Convolution) Sequential() bool { return c.Extended || c.Window.Sequential() }

// Reading implements [Padder].
func (op Conv) Reading(x *Value) Padder {
	op.Convolution = op.Over(x)
	return op
}

// Over returns the convolution with Extended set as its input calls for.
func (c Convolution) Over(x *Value) Convolution {
	c.Extended = c.Extended || !c.Sequential() && c.followsJoin(x)
	return c
}

// followsJoin looks for a causal padding in the ops that have made x and kept its axes.
func (c Convolution) followsJoin(x *Value) bool {
	const farthest = 64    // ops
	axes := Axes(x.Rank()) // of the input, as they lie in x
	for range farthest {
		next := x.Node.In
		switch op := x.Node.Op.(type) {
		case Transpose:
			axes = Permute(axes, Inverse(op.Perm))
		case Concat:
			if c.padsCausally(x.Node.In, op.Axis, axes[op.Axis]-1) {
				return true
			}
		case Conv:
			// A stack of convolutions without padding may share one.
			if !c.unpadded() || !op.unpadded() {
				return false
			}
			next = next[:1]
		case Identity, Map, Slice, Normalize:
		default:
			return false
		}
		x = largest(next)
		if x.Rank() != len(axes) {
			return false
		}
	}
	return false
}

func (w Window) unpadded() bool { return w.Before == [MaxSpatial]int{} && w.After == [MaxSpatial]int{} }

// largest returns the first operand with the most elements.
func largest(operands []*Value) *Value {
	best := operands[0]
	for _, v := range operands {
		if v != nil && v.Shape.Size() > best.Shape.Size() {
			best = v
		}
	}
	return best
}

// padsCausally reports whether parts, joined along what becomes a spatial axis, add more at one
// end than at the other, or a whole window's past at both.
func (w Window) padsCausally(parts []*Value, axis, spatial int) bool {
	if spatial < 0 || spatial >= w.Rank {
		return false
	}
	before := parts[0].Shape[axis]
	after := parts[len(parts)-1].Shape[axis]
	return len(parts) == 2 || before != after || w.Kernel[spatial] > 1 && before >= w.Span(spatial)-1
}
