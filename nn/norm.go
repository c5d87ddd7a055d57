package nn

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

// BatchNorm normalizes each channel: in training by the batch's statistics, of
// which it keeps running averages, and in evaluation by those averages. Its
// settings may be changed before it is used.
type BatchNorm struct {
	Weight, Bias, RunningMean, RunningVariance *graph.Parameter // [channels]
	Batches                                    *graph.Parameter // how many it has seen

	conv.NormConfig
	// Momentum is the weight of a new batch in the averages. It starts at 0.1.
	Momentum float64
	// KeepStatistics uses the averages in training too, and leaves them alone.
	KeepStatistics bool
}

// BatchNorm makes a batch normalization layer.
func (m *Module) BatchNorm(name string, channels int) *BatchNorm {
	m = m.Sub(name)
	b := &BatchNorm{
		Weight:          m.Parameter("weight", Constant(1), channels),
		Bias:            m.Parameter("bias", Constant(0), channels),
		RunningMean:     m.statistic("running_mean", 0, channels),
		RunningVariance: m.statistic("running_var", 1, channels),
		Batches:         m.WithDtype(tensor.Int64).State("num_batches_tracked", Constant(0)),
		Momentum:        0.1,
	}
	m.norms = append(m.norms, b)
	return b
}

func (m *Module) statistic(name string, initial float64, channels int) *graph.Parameter {
	p := m.State(name, Constant(initial), channels)
	(*variables.Parameter)(p).Traits().Statistic = true
	return p
}

// Forward normalizes an image, or [batch, channels].
func (b *BatchNorm) Forward(x *gorgonia.Node) *gorgonia.Node {
	scale, bias := beside(x, b.Weight), beside(x, b.Bias)
	if x == nil || b.KeepStatistics || !graph.Training(x.Graph()) {
		return conv.BatchNormWith(x, beside(x, b.RunningMean), beside(x, b.RunningVariance), scale, bias, b.NormConfig)
	}
	y, mean, variance := conv.BatchNorm(x, scale, bias, b.NormConfig)
	b.track(x.Graph(), mean, variance)
	return y
}

// ForwardMasked is Forward for padded rows. The mask is booleans of x's shape without the
// channels, and where it is false x has no effect and the result is 0.
func (b *BatchNorm) ForwardMasked(x, mask *gorgonia.Node) *gorgonia.Node {
	// In any mode this checks the mask.
	y, mean, variance := conv.BatchNormMasked(x, mask, beside(x, b.Weight), beside(x, b.Bias), b.NormConfig)
	if nodes.Err(y) != nil {
		return y
	}
	g := x.Graph()
	if b.KeepStatistics || !graph.Training(g) {
		axis := 1
		if b.ChannelsLast {
			axis = -1
		}
		kept := ops.Unsqueeze(mask, axis)
		zero := ops.Full(x, 0)
		return ops.Where(kept, b.Forward(ops.Where(kept, x, zero)), zero)
	}
	count := ops.Sum(ops.Cast(mask, tensor.Int32))
	telling := ops.Less(ops.Full(count, 1), count) // fewer positions have no variance
	b.track(g, ops.Where(telling, mean, b.RunningMean.Latest(g)), ops.Where(telling, variance, b.RunningVariance.Latest(g)))
	return y
}

// track moves the running averages towards a batch's statistics.
func (b *BatchNorm) track(g *gorgonia.ExprGraph, mean, variance *gorgonia.Node) {
	move := func(average *graph.Parameter, batch *gorgonia.Node) {
		average.Assign(ops.Add(ops.Scale(average.Latest(g), 1-b.Momentum), ops.Scale(batch, b.Momentum)))
	}
	nodes.AtOneSite(g, func() {
		move(b.RunningMean, mean)
		move(b.RunningVariance, variance)
		b.Batches.Assign(ops.Shift(b.Batches.Latest(g), 1))
	})
}

// GroupNorm normalizes each group of channels of each sample.
type GroupNorm struct {
	Weight, Bias *graph.Parameter // [channels]
	Groups       int
	conv.NormConfig
}

// GroupNorm makes a group normalization layer.
func (m *Module) GroupNorm(name string, groups, channels int) *GroupNorm {
	m = m.Sub(name)
	return &GroupNorm{Weight: m.Parameter("weight", Constant(1), channels), Bias: m.Parameter("bias", Constant(0), channels), Groups: groups}
}

// Forward normalizes an image.
func (g *GroupNorm) Forward(x *gorgonia.Node) *gorgonia.Node {
	return conv.GroupNorm(x, beside(x, g.Weight), beside(x, g.Bias), g.Groups, g.NormConfig)
}

// LayerNorm normalizes over the last axes.
type LayerNorm struct {
	Weight, Bias *graph.Parameter
	Epsilon      float64 // added to the variance; it starts at 1e-5
}

// LayerNorm makes a layer that normalizes over last axes of the given shape.
func (m *Module) LayerNorm(name string, shape ...int) *LayerNorm {
	m = m.Sub(name)
	return &LayerNorm{m.Parameter("weight", Constant(1), shape...), m.Parameter("bias", Constant(0), shape...), 1e-5}
}

// Forward normalizes x.
func (l *LayerNorm) Forward(x *gorgonia.Node) *gorgonia.Node {
	return ops.LayerNorm(x, beside(x, l.Weight), beside(x, l.Bias), l.Epsilon)
}
