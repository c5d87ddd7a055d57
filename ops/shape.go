package ops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Reshape gives x's elements, in row-major order, another shape. One extent may
// be -1, for what is left.
func Reshape(x *gorgonia.Node, shape ...int) *gorgonia.Node {
	return unary("Reshape", x, func(x *ir.Value) *ir.Value { return compose.Reshape(x, shape...) })
}

// Flatten merges all axes but the first.
func Flatten(x *gorgonia.Node) *gorgonia.Node {
	return unary("Flatten", x, func(x *ir.Value) *ir.Value {
		return x.Reshape(x.Shape[compose.Axis(0, x.Rank())], x.Shape[1:].Size())
	})
}

// Transpose makes axis i of the result from axis order[i] of x. With no order it
// reverses the axes.
func Transpose(x *gorgonia.Node, order ...int) *gorgonia.Node {
	return unary("Transpose", x, func(x *ir.Value) *ir.Value {
		perm := ir.Axes(x.Rank())
		slices.Reverse(perm)
		if len(order) > 0 {
			perm = nil
		}
		for _, axis := range order {
			perm = append(perm, compose.Axis(axis, x.Rank()))
		}
		return x.Transpose(perm...)
	})
}

// Squeeze drops the given axes, which must have extent 1.
func Squeeze(x *gorgonia.Node, axes ...int) *gorgonia.Node {
	return unary("Squeeze", x, func(x *ir.Value) *ir.Value { return compose.Squeeze(x, axes...) })
}

// Unsqueeze adds axes of extent 1, at the given places in the result.
func Unsqueeze(x *gorgonia.Node, axes ...int) *gorgonia.Node {
	return unary("Unsqueeze", x, func(x *ir.Value) *ir.Value { return compose.Unsqueeze(x, axes...) })
}

// Broadcast stretches x to a shape.
func Broadcast(x *gorgonia.Node, shape ...int) *gorgonia.Node {
	return unary("Broadcast", x, func(x *ir.Value) *ir.Value { return x.Broadcast(slices.Clone(shape)...) })
}

// Slice returns x[start:end] along an axis. A negative bound counts from the end.
func Slice(x *gorgonia.Node, axis, start, end int) *gorgonia.Node {
	return unary("Slice", x, func(x *ir.Value) *ir.Value {
		at := compose.Axis(axis, x.Rank())
		from, to := fromEnd(start, x.Shape[at]), fromEnd(end, x.Shape[at])
		if from < 0 || from > to || to > x.Shape[at] {
			ir.Failf("[%d:%d] is outside axis %d, of extent %d", start, end, axis, x.Shape[at])
		}
		return x.Slice(at, from, to-from)
	})
}

// Index returns x[i] along an axis, which it drops. A negative i counts from the
// end.
func Index(x *gorgonia.Node, axis, i int) *gorgonia.Node {
	return unary("Index", x, func(x *ir.Value) *ir.Value {
		at := compose.Axis(axis, x.Rank())
		return compose.Squeeze(x.Slice(at, fromEnd(i, x.Shape[at]), 1), at)
	})
}

func fromEnd(i, extent int) int {
	if i < 0 {
		return i + extent
	}
	return i
}

// Split cuts x into equal parts along an axis.
func Split(x *gorgonia.Node, axis, parts int) []*gorgonia.Node {
	return nodes.Op{Name: "Split", Results: parts, Build: func(in []*ir.Value) []*ir.Value {
		at := compose.Axis(axis, in[0].Rank())
		extent := in[0].Shape[at]
		if parts < 1 || extent%parts != 0 {
			ir.Failf("an extent of %d does not split into %d equal parts", extent, parts)
		}
		out := make([]*ir.Value, parts)
		for i := range out {
			out[i] = in[0].Slice(at, i*extent/parts, extent/parts)
		}
		return out
	}}.On(x)
}

// Concat joins tensors along an axis.
func Concat(axis int, parts ...*gorgonia.Node) *gorgonia.Node {
	return nodes.One("Concat", func(in []*ir.Value) *ir.Value { return ir.Join(compose.Axis(axis, in[0].Rank()), in...) }, parts...)
}

// Stack joins tensors of one shape along a new axis.
func Stack(axis int, parts ...*gorgonia.Node) *gorgonia.Node {
	return nodes.One("Stack", func(in []*ir.Value) *ir.Value { return compose.Stack(axis, in...) }, parts...)
}

// Pad puts zeros before and after x along an axis. A negative amount cuts.
func Pad(x *gorgonia.Node, axis, before, after int) *gorgonia.Node {
	return unary("Pad", x, func(x *ir.Value) *ir.Value { return compose.Pad(x, axis, before, after, x.Like(0)) })
}

// Border says what [PadWith] puts beyond the ends of an axis.
type Border int

// The borders. Around a b c, with two more on each side, they give:
const (
	Zeros   = Border(compose.Zeros)   // 0 0 a b c 0 0
	Edge    = Border(compose.Edge)    // a a a b c c c
	Reflect = Border(compose.Reflect) // c b a b c b a
	Wrap    = Border(compose.Wrap)    // b c a b c a b
)

// PadWith is [Pad] with another border than zeros.
func PadWith(x *gorgonia.Node, axis, before, after int, border Border) *gorgonia.Node {
	anySize := nodes.ScopeOf(nodes.GraphOf(x)).AnySize
	return unary("PadWith", x, func(x *ir.Value) *ir.Value { return compose.Border(border).Pad(x, axis, before, after, anySize) })
}

// Flip reverses an axis.
func Flip(x *gorgonia.Node, axis int) *gorgonia.Node {
	return unary("Flip", x, func(x *ir.Value) *ir.Value { return compose.Flip(x, axis) })
}

// Take picks slices of x along an axis, which the axes of the indices replace.
// An index out of range is an error.
func Take(x, indices *gorgonia.Node, axis int) *gorgonia.Node {
	return binary("Take", x, indices, func(x, indices *ir.Value) *ir.Value { return compose.Take(x, indices, axis, "index") })
}

// TakeAlong picks elements of x along an axis. The indices have x's rank, and
// broadcast to it on the other axes. An index out of range is an error.
func TakeAlong(x, indices *gorgonia.Node, axis int) *gorgonia.Node {
	return binary("TakeAlong", x, indices, func(x, indices *ir.Value) *ir.Value { return compose.TakeAlong(x, indices, axis, "index") })
}

// Scatter is the reverse of [TakeAlong]: it returns x with each update in the place
// that its index names along an axis. The indices have the updates' shape, which is x's
// on the other axes. Of several updates to one place the last wins, and an index out of
// range is an error.
func Scatter(x, indices, updates *gorgonia.Node, axis int) *gorgonia.Node {
	const replace = 0
	return scatter("Scatter", replace, x, indices, updates, axis)
}

// ScatterAdd is like [Scatter], but adds all updates to what is there.
func ScatterAdd(x, indices, updates *gorgonia.Node, axis int) *gorgonia.Node {
	return scatter("ScatterAdd", ir.Add, x, indices, updates, axis)
}

func scatter(name string, combine ir.Fn, x, indices, updates *gorgonia.Node, axis int) *gorgonia.Node {
	return nodes.One(name, func(in []*ir.Value) *ir.Value {
		x, indices, updates := in[0], in[1], in[2]
		at := compose.Axis(axis, x.Rank())
		if updates.Rank() != x.Rank() || !updates.Shape.With(at, x.Shape[at]).Equal(x.Shape) {
			ir.Failf("the updates must have the shape of x on all axes but %d", axis)
		}
		return compose.ScatterAlong(x, indices, updates, at, combine)
	}, x, indices, updates)
}

// OneHot adds a last axis of float32, which is 1 at each index. [Ignore] gives
// zeros, and any other index that is no class is an error.
func OneHot(indices *gorgonia.Node, classes int) *gorgonia.Node {
	return unary("OneHot", indices, func(v *ir.Value) *ir.Value {
		v = compose.Indices(v)
		ignored := ir.Equal.Of(v, v.Like(Ignore))
		// Taking each index from the list of classes is what checks it.
		all := compose.Positions(v.DType, ir.Shape{classes}, 0)
		checked := compose.Take(all, ir.Select.Of(ignored, v.Like(0), v), 0, "class")
		return compose.OneHot(ir.Select.Of(ignored, v, checked), classes).Cast(ir.Float32)
	})
}

// LengthMask returns booleans [steps, batch] that are true within each row's
// length.
func LengthMask(lengths *gorgonia.Node, steps int) *gorgonia.Node {
	return unary("LengthMask", lengths, func(v *ir.Value) *ir.Value {
		if v = compose.Indices(v); v.Rank() != 1 {
			ir.Failf("the lengths must be a vector")
		}
		return ir.Less.Of(compose.Positions(v.DType, ir.Shape{steps, 1}, 0), v)
	})
}
