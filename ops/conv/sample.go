package conv

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/ops"
)

// Interpolation says how [GridSample] reads between pixels.
type Interpolation int

// The interpolations.
const (
	Linear  = Interpolation(compose.Bilinear)
	Nearest = Interpolation(compose.Nearest)
	Cubic   = Interpolation(compose.Bicubic)
)

// SampleConfig describes a sampling, as PyTorch's grid_sample does it.
type SampleConfig struct {
	Interpolation Interpolation
	// Border is what lies outside the image: ops.Zeros, ops.Edge or ops.Reflect.
	Border ops.Border
	// AlignCorners puts -1 and 1 at the centres of the outermost pixels instead of
	// their edges.
	AlignCorners bool
	ChannelsLast bool
}

// GridSample reads an image at the points of a grid [batch, height, width, 2], and
// returns an image of the grid's size. A point is x and then y, from -1 to 1 across
// the image. Other numbers of spatial axes work alike.
func GridSample(x, grid *gorgonia.Node, c SampleConfig) *gorgonia.Node {
	return imageOp("GridSample", c.ChannelsLast, 0, func(in []*ir.Value) *ir.Value {
		return compose.GridSampler{
			Interpolation: compose.Interpolation(c.Interpolation),
			Border:        compose.Border(c.Border),
			AlignCorners:  c.AlignCorners,
		}.Sample(in[0], in[1])
	}, x, grid)
}

// AffineGrid returns the grid for [GridSample], with the same config, that matrices
// [batch, 2, 3] make of the pixels of an image of the given spatial size.
func AffineGrid(matrices *gorgonia.Node, size []int, c SampleConfig) *gorgonia.Node {
	return nodes.One("AffineGrid", func(in []*ir.Value) *ir.Value {
		return compose.AffineGrid(in[0], slices.Clone(size), c.AlignCorners)
	}, matrices)
}
