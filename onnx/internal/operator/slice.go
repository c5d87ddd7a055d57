package operator

import (
	"cmp"
	"math"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var sliceOperators = []Operator{
	op("Slice", 1, 1, 5, slice).picking(),
	op("Split", 2, 1, 2, split).yields(many),
	op("Pad", 2, 1, 4, pad),
	op("CenterCropPad", 18, 2, 2, centerCropPad),
	op("Trilu", 14, 1, 2, trilu),
}

// someAxes resolves the axes that count lists apply to: by default the first.
func someAxes(axes []int, count, rank int) []int {
	if axes == nil {
		axes = ir.Axes(count)
	}
	check(len(axes) == count, "%d axes for %d entries", len(axes), count)
	return axesOf(axes, rank)
}

func slice(n *Node) Bound {
	readStarts, readEnds := n.requiredInts("starts", 1, 10), n.requiredInts("ends", 2, 10)
	readAxes := n.movedInts("axes", 3, 10)
	boundsAreInputs := n.opset >= 10
	return single(func(c *Call) *ir.Value {
		if boundsAreInputs && c.Loop() != nil {
			if window := c.steppedSlice(readAxes(c), c.ints(4)); window != nil {
				return window
			}
		}
		x, starts, ends, steps := c.in[0], readStarts(c), readEnds(c), c.ints(4)
		if steps == nil {
			steps = ones(len(starts))
		}
		check(len(ends) == len(starts) && len(steps) == len(starts), "%d starts, %d ends and %d steps", len(starts), len(ends), len(steps))
		for i, axis := range someAxes(readAxes(c), len(starts), x.Rank()) {
			x = sliceAxis(x, axis, starts[i], ends[i], steps[i])
		}
		return x
	})
}

func sliceAxis(x *ir.Value, axis, start, end, step int) *ir.Value {
	check(step != 0, "the step on axis %d is zero", axis)
	extent, count := x.Shape[axis], 0
	step = min(max(step, -extent-1), extent+1) // keeps the arithmetic from overflowing
	if step > 0 {
		start, end = clampedIndex(start, extent, 0, extent), clampedIndex(end, extent, 0, extent)
		count = intmath.CeilDiv(max(end-start, 0), step)
	} else {
		if end == math.MaxInt32 || end == math.MaxInt64 { // exporters mean "to the end" in either direction
			end = math.MinInt64
		}
		start, end = clampedIndex(start, extent, 0, extent-1), clampedIndex(end, extent, -1, extent-1)
		count = intmath.CeilDiv(max(start-end, 0), -step)
	}
	if count == extent && step == 1 {
		return x
	}
	return ir.Apply(ir.Slice{Axis: axis, Start: start, Count: count, Step: step}, x)[0]
}

func split(n *Node) Bound {
	axis, readSizes, outputs := n.int("axis", 0), n.movedInts("split", 1, 13), len(n.proto.Outputs)
	if parts := n.int("num_outputs", outputs); parts != outputs || parts == 0 {
		n.failf("has %d outputs for %d parts", outputs, parts)
	}
	mayBeUneven := n.opset >= 18
	return several(func(c *Call) []*ir.Value {
		x, sizes := c.in[0], readSizes(c)
		axis := compose.Axis(axis, x.Rank())
		if extent := x.Shape[axis]; len(sizes) == 0 {
			check(mayBeUneven || extent%outputs == 0, "%d elements do not split evenly into %d", extent, outputs)
			sizes = make([]int, outputs)
			copy(sizes, chunks(extent, max(intmath.CeilDiv(extent, outputs), 1)))
		}
		check(len(sizes) == outputs, "%d sizes for %d outputs", len(sizes), outputs)
		return splitInto(x, axis, sizes)
	})
}

// chunks cuts extent into pieces of a size, and a last that may be smaller.
func chunks(extent, size int) []int {
	check(size > 0, "cannot split into pieces of %d", size)
	compose.CheckTable("the number of pieces", extent/size)
	var sizes []int
	for ; extent > 0; extent -= size {
		sizes = append(sizes, min(size, extent))
	}
	return sizes
}

func splitInto(x *ir.Value, axis int, sizes []int) []*ir.Value {
	parts, start := make([]*ir.Value, len(sizes)), 0
	for i, size := range sizes {
		parts[i] = x.Slice(axis, start, size)
		start += size
	}
	check(start == x.Shape[axis], "the sizes %v do not add up to %d", sizes, x.Shape[axis])
	return parts
}

var borders = map[string]compose.Border{
	"constant": compose.Zeros,
	"edge":     compose.Edge,
	"wrap":     compose.Wrap,
	"reflect":  compose.Reflect,
}

func pad(n *Node) Bound {
	readPads, border, value := n.requiredInts("pads", 1, 11), choose(n, "mode", "constant", borders), 0.0
	if n.opset < 11 {
		value = n.float("value", 0)
	}
	return single(func(c *Call) *ir.Value {
		x, pads, axes := c.in[0], readPads(c), c.ints(3)
		if axes == nil {
			axes = ir.Axes(x.Rank())
		}
		check(len(pads) == 2*len(axes), "%d pads for %d axes", len(pads), len(axes))
		fill := x.Like(value)
		if given := c.optional(2); given != nil && given.Shape.Size() > 0 {
			fill = c.scalar(2)
		}
		for i, axis := range axesOf(axes, x.Rank()) {
			before, after := pads[i], pads[len(axes)+i]
			if border == compose.Zeros {
				x = compose.Pad(x, axis, before, after, fill)
			} else {
				x = border.Pad(x, axis, before, after, c.AnySize())
			}
		}
		return x
	})
}

func centerCropPad(n *Node) Bound {
	axes := n.ints("axes")
	return single(func(c *Call) *ir.Value {
		x, extents := c.in[0], c.ints(1)
		for i, axis := range someAxes(axes, len(extents), x.Rank()) {
			change := extents[i] - x.Shape[axis]
			x = compose.Pad(x, axis, change/2, change-change/2, x.Like(0))
		}
		return x
	})
}

// diagonals numbers the diagonals of the last two axes: 0 is the main one, and
// those above it are positive.
func diagonals(shape ir.Shape) *ir.Value {
	return ir.Sub.Of(compose.Positions(ir.Int64, shape, -1), compose.Positions(ir.Int64, shape, -2))
}

func trilu(n *Node) Bound {
	upper := n.flag("upper", true)
	return single(func(c *Call) *ir.Value {
		x, k := c.in[0], cmp.Or(c.scalar(1), ir.Int(ir.Int64, 0))
		checkMinRank("the input", x, 2)
		if upper {
			return compose.Masked(x, ir.LessEqual.Of(k, diagonals(x.Shape)))
		}
		return compose.Masked(x, ir.LessEqual.Of(diagonals(x.Shape), k))
	})
}
