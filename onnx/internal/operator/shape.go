package operator

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var shapeOperators = []Operator{
	op("Identity", 1, 1, 1, plainUnary(func(x *ir.Value) *ir.Value { return x })).exactTypes(),
	op("Shape", 1, 1, 1, shapeOf),
	op("Size", 1, 1, 1, plainUnary(func(x *ir.Value) *ir.Value { return ir.Int(ir.Int64, int64(x.Shape.Size())) })),
	op("Reshape", 5, 2, 2, reshape),
	op("Flatten", 1, 1, 1, flatten),
	op("Squeeze", 1, 1, 2, squeeze),
	op("Unsqueeze", 1, 1, 2, unsqueeze),
	op("Transpose", 1, 1, 1, transpose),
	op("Expand", 8, 2, 2, plain(expand)),
	op("Tile", 6, 2, 2, plain(tile)),
	op("Concat", 4, 1, many, concat),
	op("DepthToSpace", 1, 1, 1, depthToSpace),
	op("SpaceToDepth", 1, 1, 1, spaceToDepth),
}

// clampedIndex counts a negative index from the end and keeps it in bounds.
func clampedIndex(index, extent, low, high int) int {
	if index < 0 {
		index += extent
	}
	return min(max(index, low), high)
}

func shapeOf(n *Node) Bound {
	start, end := n.int("start", 0), n.int("end", math.MaxInt)
	return unary(func(x *ir.Value) *ir.Value {
		from := clampedIndex(start, x.Rank(), 0, x.Rank())
		return vector(ir.Int64, x.Shape[from:clampedIndex(end, x.Rank(), from, x.Rank())])
	})
}

func reshape(n *Node) Bound {
	zeroIsEmpty := n.flag("allowzero", false)
	return single(func(c *Call) *ir.Value {
		x, shape := c.in[0], c.ints(1)
		for i, extent := range shape {
			if extent == 0 && !zeroIsEmpty {
				check(i < x.Rank(), "the shape %v copies axis %d, which %v lacks", shape, i, x.Shape)
				shape[i] = x.Shape[i]
			}
		}
		return compose.Reshape(x, shape...)
	})
}

func flatten(n *Node) Bound {
	axis := n.int("axis", 1)
	return unary(func(x *ir.Value) *ir.Value {
		at := axis
		if at != x.Rank() {
			at = compose.Axis(at, x.Rank())
		}
		return x.Reshape(x.Shape[:at].Size(), x.Shape[at:].Size())
	})
}

func squeeze(n *Node) Bound {
	readAxes := n.movedInts("axes", 1, 13)
	return single(func(c *Call) *ir.Value {
		x := c.in[0]
		if axes := readAxes(c); len(axes) > 0 {
			return compose.Squeeze(x, axes...)
		}
		return x.Reshape(slices.DeleteFunc(slices.Clone(x.Shape), func(extent int) bool { return extent == 1 })...)
	})
}

func unsqueeze(n *Node) Bound {
	readAxes := n.requiredInts("axes", 1, 13)
	return single(func(c *Call) *ir.Value { return compose.Unsqueeze(c.in[0], readAxes(c)...) })
}

func transpose(n *Node) Bound {
	perm := n.ints("perm")
	return unary(func(x *ir.Value) *ir.Value {
		if perm != nil {
			return x.Transpose(perm...)
		}
		reversed := ir.Axes(x.Rank())
		slices.Reverse(reversed)
		return x.Transpose(reversed...)
	})
}

func expand(c *Call) *ir.Value {
	shape, err := ir.BroadcastShapes(c.in[0].Shape, c.ints(1))
	check(err == nil, "cannot expand to %v: %w", c.ints(1), err)
	return c.in[0].Broadcast(shape...)
}

func tile(c *Call) *ir.Value {
	x, repeats := c.in[0], c.ints(1)
	check(len(repeats) == x.Rank(), "%d repeats for rank %d", len(repeats), x.Rank())
	for axis, count := range repeats {
		if count != 1 {
			raised := compose.Unsqueeze(x, axis)
			x = raised.Broadcast(raised.Shape.With(axis, count)...).Reshape(x.Shape.With(axis, count*x.Shape[axis])...)
		}
	}
	return x
}

func concat(n *Node) Bound {
	axis := n.int(n.needs("axis"), 0)
	return single(func(c *Call) *ir.Value { return concatenated(axis, c.in) })
}

// concatenated passes over an empty part, whatever its shape, as PyTorch and ONNX
// Runtime do.
func concatenated(axis int, all []*ir.Value) *ir.Value {
	parts := slices.DeleteFunc(slices.Clone(all), func(v *ir.Value) bool { return v.Shape.Size() == 0 })
	if len(parts) == 0 {
		parts = all
	}
	return compose.Join(compose.Axis(axis, parts[0].Rank()), parts...)
}

func depthToSpace(n *Node) Bound {
	size, depthLast := n.positive("blocksize"), n.oneOf("mode", "DCR", "CRD") == "DCR"
	return unary(func(x *ir.Value) *ir.Value {
		checkRank("the input", x, 4)
		batch, depth, height, width := x.Shape[0], x.Shape[1]/(size*size), x.Shape[2], x.Shape[3]
		check(x.Shape[1]%(size*size) == 0, "%d channels do not fill blocks of %d by %d", x.Shape[1], size, size)
		blocks := x.Reshape(batch, depth, size, size, height, width).Transpose(0, 1, 4, 2, 5, 3)
		if depthLast {
			blocks = x.Reshape(batch, size, size, depth, height, width).Transpose(0, 3, 4, 1, 5, 2)
		}
		return blocks.Reshape(batch, depth, height*size, width*size)
	})
}

func spaceToDepth(n *Node) Bound {
	size := n.positive("blocksize")
	return unary(func(x *ir.Value) *ir.Value {
		checkRank("the input", x, 4)
		batch, depth, height, width := x.Shape[0], x.Shape[1], x.Shape[2]/size, x.Shape[3]/size
		check(x.Shape[2]%size == 0 && x.Shape[3]%size == 0, "the image %v does not split into blocks of %d", x.Shape[2:], size)
		blocks := x.Reshape(batch, depth, height, size, width, size).Transpose(0, 3, 5, 1, 2, 4)
		return blocks.Reshape(batch, depth*size*size, height, width)
	})
}
