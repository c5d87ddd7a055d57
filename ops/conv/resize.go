package conv

import (
	"gorgonia.org/gorgonia"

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
			if to != from {
				image = compose.Interpolate(image, 1+i, to, func(position int) []compose.Tap { return c.taps(position, from, to) })
			}
		}
		return image
	}, x)
}

func (c ResizeConfig) taps(position, from, to int) []compose.Tap {
	if !c.Linear {
		return []compose.Tap{{Index: position * from / to, Weight: 1}}
	}
	at := max((float64(position)+0.5)*float64(from)/float64(to)-0.5, 0)
	if c.AlignCorners {
		at = float64(position) * float64(from-1) / float64(max(to-1, 1))
	}
	left := int(at)
	return []compose.Tap{{Index: left, Weight: 1 - (at - float64(left))}, {Index: min(left+1, from-1), Weight: at - float64(left)}}
}
