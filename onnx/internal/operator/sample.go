package operator

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var sampleOperators = []Operator{
	op("GridSample", 16, 2, 2, gridSample),
	op("AffineGrid", 20, 2, 2, affineGrid),
	op("RoiAlign", 10, 3, 3, roiAlign).limited(onHost),
}

func gridSample(n *Node) Bound {
	sampler := compose.GridSampler{
		Interpolation: choose(n, "mode", "linear", map[string]compose.Interpolation{
			"nearest": compose.Nearest,
			"linear":  compose.Bilinear, "bilinear": compose.Bilinear,
			"cubic": compose.Bicubic, "bicubic": compose.Bicubic,
		}),
		Border: choose(n, "padding_mode", "zeros", map[string]compose.Border{
			"zeros": compose.Zeros, "border": compose.Edge, "reflection": compose.Reflect,
		}),
		AlignCorners: n.flag("align_corners", false),
	}
	return single(func(c *Call) *ir.Value {
		return compose.ChannelsFirst(sampler.Sample(channelsLast(c.in[0]), c.in[1]))
	})
}

func affineGrid(n *Node) Bound {
	alignCorners := n.flag("align_corners", false)
	return single(func(c *Call) *ir.Value {
		theta, size := c.in[0], c.ints(1)
		check(len(size) == 4 || len(size) == 5, "the size is %v, want 4 or 5 extents", size)
		checkShape("theta", theta, size[0], len(size)-2, len(size)-1)
		return compose.AffineGrid(theta, size[2:], alignCorners)
	})
}
