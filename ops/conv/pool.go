package conv

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// PoolConfig describes a pooling.
type PoolConfig struct {
	Kernel   []int
	Stride   []int // the kernel by default
	Dilation []int
	Padding  Padding
	// Ceil keeps a last window that hangs over the end.
	Ceil bool
	// ExcludePadding leaves the padding out of an average's divisor.
	ExcludePadding bool
	ChannelsLast   bool
}

// Tiles returns the configuration of windows that are size wide on every axis
// and do not overlap.
func Tiles(size int) PoolConfig { return PoolConfig{Kernel: []int{size}} }

func (c PoolConfig) window(image *ir.Value) ir.Window {
	if len(c.Stride) == 0 {
		c.Stride = c.Kernel
	}
	return c.Padding.window(image, c.Kernel, c.Stride, c.Dilation)
}

// MaxPool takes the largest element of each window. Padding takes no part.
func MaxPool(x *gorgonia.Node, c PoolConfig) *gorgonia.Node {
	return imageOp("MaxPool", c.ChannelsLast, 0, func(in []*ir.Value) *ir.Value {
		w := c.window(in[0])
		if c.Ceil {
			w = compose.Ceil(w)
		}
		return compose.MaxPool(in[0], w)
	}, x)
}

// AvgPool averages each window.
func AvgPool(x *gorgonia.Node, c PoolConfig) *gorgonia.Node {
	return imageOp("AvgPool", c.ChannelsLast, 0, func(in []*ir.Value) *ir.Value {
		average := compose.AvgPool
		if anySize(x) && (c.Ceil || c.ExcludePadding) {
			average = compose.CountingAvgPool
		}
		return average(in[0], c.window(in[0]), c.Ceil, !c.ExcludePadding)
	}, x)
}

// GlobalAvgPool averages each channel of a channels-first image, giving
// [batch, channels]. For other layouts there is ops.Mean.
func GlobalAvgPool(x *gorgonia.Node) *gorgonia.Node { return global("GlobalAvgPool", x, compose.Mean) }

// GlobalMaxPool is [GlobalAvgPool] with the largest element in place of the mean.
func GlobalMaxPool(x *gorgonia.Node) *gorgonia.Node {
	return global("GlobalMaxPool", x, func(x *ir.Value, axes ...int) *ir.Value { return compose.Reduce(ir.Max, x, axes...) })
}

func global(name string, x *gorgonia.Node, fold func(*ir.Value, ...int) *ir.Value) *gorgonia.Node {
	return nodes.One(name, func(in []*ir.Value) *ir.Value {
		if in[0].Rank() < 3 || !in[0].DType.IsFloat() {
			ir.Failf("the input must be floats [batch, channels, spatial…]")
		}
		return fold(in[0], ir.Axes(in[0].Rank())[2:]...).Reshape(in[0].Shape[:2]...)
	}, x)
}
