package conv

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// ResizeConfig describes a resizing, as PyTorch's interpolate does it.
type ResizeConfig struct {
	// Either Size gives the new spatial extents, or Scale multiplies the old.
	Size, Scale []int
	// Linear interpolates between neighbours instead of taking the nearest.
	Linear bool
	// AlignCorners, under Linear, keeps the centres of the outermost elements in
	// place instead of their edges.
	AlignCorners bool
	ChannelsLast bool
}

// Resize gives an image other spatial extents.
func Resize(x *gorgonia.Node, c ResizeConfig) *gorgonia.Node {
	return imageOp("Resize", c.ChannelsLast, 0, func(in []*ir.Value) *ir.Value {
		image := in[0]
		if (len(c.Size) == 0) == (len(c.Scale) == 0) || c.AlignCorners && !c.Linear {
			ir.Failf("give either Size or Scale, and AlignCorners only with Linear")
		}
		rank := image.Rank() - 2
		sizes, scales := compose.PerAxis("size", c.Size, rank, 0), compose.PerAxis("scale", c.Scale, rank, 0)
		for i := range rank {
			from := image.Shape[1+i]
			to := sizes[i] + scales[i]*from
			if from < 1 || to < 1 {
				ir.Failf("cannot resize an extent of %d to %d", from, to)
			}
			switch {
			case len(c.Scale) > 0 && !c.Linear && anySize(x):
				image = compose.Repeat(image, 1+i, scales[i])
			case anySize(x):
				image = c.computed(image, 1+i, to)
			case to != from:
				image = compose.Interpolate(image, 1+i, to, func(position int) []compose.Tap { return c.taps(position, from, to) })
			}
		}
		return image
	}, x)
}

// anySize reports whether x's graph is being exported.
func anySize(x *gorgonia.Node) bool { return nodes.ScopeOf(nodes.GraphOf(x)).AnySize }

// source returns where a position of the result lies in the input, as the fraction
// max(step·position + start, 0)/unit.
func (c ResizeConfig) source(from, to int) (step, start, unit int) {
	switch {
	case !c.Linear:
		return from, 0, to
	case c.AlignCorners:
		return from - 1, 0, max(to-1, 1)
	default:
		return 2 * from, from - to, 2 * to
	}
}

func (c ResizeConfig) taps(position, from, to int) []compose.Tap {
	step, start, unit := c.source(from, to)
	at := max(step*position+start, 0)
	left := at / unit
	if !c.Linear {
		return []compose.Tap{{Index: left, Weight: 1}}
	}
	share := float64(at%unit) / float64(unit)
	return []compose.Tap{{Index: left, Weight: 1 - share}, {Index: min(left+1, from-1), Weight: share}}
}

// computed resizes an axis by taps that the graph works out itself. ONNX's Resize
// would do that in float32, and pick other elements of a long axis.
func (c ResizeConfig) computed(image *ir.Value, axis, to int) *ir.Value {
	integer := func(n int) *ir.Value { return ir.Int(ir.Int64, int64(n)) }
	from := image.Shape[axis]
	step, start, unit := c.source(from, to)
	positions := compose.Positions(ir.Int64, ir.Shape{to}, 0)
	at := ir.Add.Of(ir.Mul.Of(positions, integer(step)), integer(start))
	at = compose.Masked(at, ir.Less.Of(integer(0), at))
	left := ir.Div.Of(at, integer(unit))
	nearest := compose.Take(image, left, axis, "")
	if !c.Linear {
		return nearest
	}
	right := ir.Min.Of(ir.Add.Of(left, integer(1)), integer(from-1))
	wide := image.DType.Compute()
	past := ir.Sub.Of(at, ir.Mul.Of(left, integer(unit)))
	share := compose.Along(ir.Div.Of(past.Cast(wide), integer(unit).Cast(wide)).Cast(image.DType), axis, image.Rank())
	return ir.Add.Of(
		ir.Mul.Of(nearest, ir.Sub.Of(share.Like(1), share)),
		ir.Mul.Of(compose.Take(image, right, axis, ""), share))
}
