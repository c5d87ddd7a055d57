package nn

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/ops/conv"
)

// ConvConfig describes a convolution layer. The fields that it shares with
// [conv.Config] mean the same.
type ConvConfig struct {
	In, Out int // channels
	// Kernel has an extent for each spatial axis: {3, 3} for a 3×3 filter.
	Kernel           []int
	Stride, Dilation []int
	Padding          conv.Padding
	Groups           int
	NoBias           bool
	Transposed       bool
	OutputPadding    []int
	ChannelsLast     bool
	// WeightNorm trains the weight as a direction and a gain: see ops.WeightNorm.
	WeightNorm bool
}

// Conv is a convolution layer.
type Conv struct {
	// Weight is [out, in/groups, kernel…], or transposed [in, out/groups, kernel…].
	Weight *graph.Parameter
	Bias   *graph.Parameter // [out], or nil
	// Gain is nil but under weight norm, which makes Weight a direction.
	Gain *graph.Parameter

	config     conv.Config
	transposed bool
}

// Conv makes a convolution layer.
func (m *Module) Conv(name string, c ConvConfig) *Conv {
	m, groups := m.Sub(name), cmp.Or(c.Groups, 1)
	layer := &Conv{transposed: c.Transposed, config: conv.Config{
		Stride: c.Stride, Dilation: c.Dilation, Padding: c.Padding, Groups: groups,
		OutputPadding: c.OutputPadding, ChannelsLast: c.ChannelsLast,
	}}
	if groups < 1 || c.In%groups != 0 || c.Out%groups != 0 || len(c.Kernel) < 1 || len(c.Kernel) > ir.MaxSpatial {
		layer.Weight = m.fail(m.prefix+"weight", fmt.Errorf(
			"%d groups must divide %d and %d channels, and the kernel %v must have 1 to 3 extents", groups, c.In, c.Out, c.Kernel))
		return layer
	}
	shape := ir.Shape(slices.Concat([]int{c.Out, c.In / groups}, c.Kernel))
	if c.Transposed {
		shape[0], shape[1] = c.In, c.Out/groups
	}
	init := byFanIn(shape[1:].Size())
	// The filter is stored channels-last, as kernels read it and write its gradient.
	order := append(slices.Delete(ir.Axes(len(shape)), 1, 2), 1)
	if c.WeightNorm {
		layer.Weight, layer.Gain = m.normalizedWeight(init, shape, order)
	} else {
		layer.Weight = m.parameter("weight", init, shape, order)
	}
	if !c.NoBias {
		layer.Bias = m.Parameter("bias", init, c.Out)
	}
	return layer
}

// Forward convolves an image.
func (c *Conv) Forward(x *gorgonia.Node) *gorgonia.Node {
	if c.transposed {
		return conv.Transposed(x, weightBeside(x, c.Weight, c.Gain), beside(x, c.Bias), c.config)
	}
	return conv.Apply(x, weightBeside(x, c.Weight, c.Gain), beside(x, c.Bias), c.config)
}
