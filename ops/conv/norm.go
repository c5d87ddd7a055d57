package conv

import (
	"cmp"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// NormConfig describes a normalization by channel, of an image or of
// [batch, channels]. Scales, biases and statistics are vectors with one number a
// channel, and scales and biases may be nil.
type NormConfig struct {
	Epsilon      float64 // added to the variance; 1e-5 by default
	ChannelsLast bool
}

func (c NormConfig) epsilon() float64 { return cmp.Or(c.Epsilon, 1e-5) }

// channels returns x's channel axis, and the vectors laid along it.
func (c NormConfig) channels(x *ir.Value, vectors []*ir.Value) (axis int, along []*ir.Value) {
	if axis = 1; c.ChannelsLast {
		axis = x.Rank() - 1
	}
	if x.Rank() < 2 || !x.DType.IsFloat() {
		ir.Failf("the input must be floats with a batch and a channel axis")
	}
	along = make([]*ir.Value, len(vectors))
	for i, v := range vectors {
		if v == nil {
			continue
		}
		if !v.Shape.Equal(x.Shape[axis : axis+1]) {
			ir.Failf("the input has %d channels, which %v does not fit", x.Shape[axis], v.Shape)
		}
		along[i] = compose.Along(v, axis, x.Rank())
	}
	return axis, along
}

// BatchNorm normalizes each channel by the batch's own statistics. It also
// returns their mean and unbiased variance, for running averages.
func BatchNorm(x, scale, bias *gorgonia.Node, c NormConfig) (y, mean, variance *gorgonia.Node) {
	out := nodes.Op{Name: "BatchNorm", Results: 3, Optional: 2, Build: func(in []*ir.Value) []*ir.Value {
		axis, along := c.channels(in[0], in[1:])
		others := slices.Delete(ir.Axes(in[0].Rank()), axis, axis+1)
		samples := float64(ir.Permute(in[0].Shape, others).Size())
		if samples < 2 {
			ir.Failf("a batch needs more than one value for each channel")
		}
		y, mean, variance := compose.Normalize(in[0], along[0], along[1], c.epsilon(), others...)
		vector := func(v *ir.Value) *ir.Value { return v.Reshape(v.Shape.Size()).Cast(y.DType) }
		return []*ir.Value{y, vector(mean), vector(compose.Scale(variance, samples/(samples-1)))}
	}}.On(x, scale, bias)
	return out[0], out[1], out[2]
}

// BatchNormWith normalizes each channel by given statistics, as in inference.
// After a convolution it is folded into the filter.
func BatchNormWith(x, mean, variance, scale, bias *gorgonia.Node, c NormConfig) *gorgonia.Node {
	return nodes.Op{Name: "BatchNormWith", Optional: 2, Build: nodes.Single(func(in []*ir.Value) *ir.Value {
		_, along := c.channels(in[0], in[1:])
		return compose.NormalizeWith(in[0], along[2], along[3], along[0], along[1], c.epsilon())
	})}.On(x, mean, variance, scale, bias)[0]
}

// GroupNorm normalizes each group of channels of each sample. With as many
// groups as channels it is instance norm.
func GroupNorm(x, scale, bias *gorgonia.Node, groups int, c NormConfig) *gorgonia.Node {
	return nodes.Op{Name: "GroupNorm", Optional: 2, Build: nodes.Single(func(in []*ir.Value) *ir.Value {
		axis, _ := c.channels(in[0], in[1:])
		return compose.GroupNorm(in[0], in[1], in[2], axis, groups, c.epsilon())
	})}.On(x, scale, bias)[0]
}
