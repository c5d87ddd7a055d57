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

// BatchNormMasked is [BatchNorm] over the positions where a boolean mask holds, which has
// x's shape without the channels. Elsewhere x may hold anything, and the result is 0.
func BatchNormMasked(x, mask, scale, bias *gorgonia.Node, c NormConfig) (y, mean, variance *gorgonia.Node) {
	out := nodes.Op{Name: "BatchNormMasked", Results: 3, Optional: 2, Build: func(in []*ir.Value) []*ir.Value {
		axis, along := c.channels(in[0], in[2:])
		others := slices.Delete(ir.Axes(in[0].Rank()), axis, axis+1)
		kept := maskOf(in[0], in[1], axis)
		x := compose.Masked(in[0].Cast(in[0].DType.Compute()), kept)
		count := ir.Max.Of(compose.Total(kept.Cast(x.DType)), x.Like(1))
		mean := ir.Div.Of(compose.Sum(x, others...), count)
		centred := compose.Masked(ir.Sub.Of(x, mean), kept)
		squares := compose.Sum(compose.Square(centred), others...)
		y := compose.NormalizeWith(centred, along[0], along[1], x.Like(0), ir.Div.Of(squares, count), c.epsilon())
		unbiased := ir.Div.Of(squares, ir.Max.Of(compose.Shift(count, -1), x.Like(1)))
		vector := func(v *ir.Value) *ir.Value { return v.Reshape(v.Shape.Size()).Cast(in[0].DType) }
		return []*ir.Value{compose.Masked(y, kept).Cast(in[0].DType), vector(mean), vector(unbiased)}
	}}.On(x, mask, scale, bias)
	return out[0], out[1], out[2]
}

// maskOf returns a mask of positions with x's channel axis put in.
func maskOf(x, mask *ir.Value, axis int) *ir.Value {
	positions := ir.TypeOf(ir.Bool, slices.Delete(slices.Clone(x.Shape), axis, axis+1)...)
	if !mask.Equal(positions) {
		ir.Failf("the mask must be %v, the input without its channels", positions)
	}
	return compose.Unsqueeze(mask, axis)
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
