package nn

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/ops"
)

// AttentionConfig describes a [MultiheadAttention].
type AttentionConfig struct {
	// Width is that of the queries and the output. Heads must divide it.
	Width, Heads int
	// KeyWidth and ValueWidth are those of the keys and the values. Zero means Width.
	KeyWidth, ValueWidth int
	// Dropout is the rate at which the weights are dropped in training, unless a call has its own.
	Dropout float64
	NoBias  bool
	// BatchMajor makes sequences [batch, steps, width] instead of [steps, batch, width].
	BatchMajor bool
}

// MultiheadAttention projects queries, keys and values, splits them into heads for
// [ops.Attention], and projects what those yield.
type MultiheadAttention struct {
	// InWeight, [3·width, width], holds the projections of the query, the key and the value.
	// Where their widths differ it is nil, and each has a weight of its own.
	InWeight                            *graph.Parameter
	QueryWeight, KeyWeight, ValueWeight *graph.Parameter
	InBias                              *graph.Parameter // [3·width], or nil
	Out                                 *Linear

	config AttentionConfig
}

// MultiheadAttention makes an attention layer.
func (m *Module) MultiheadAttention(name string, c AttentionConfig) *MultiheadAttention {
	m = m.Sub(name)
	c.KeyWidth = cmp.Or(c.KeyWidth, c.Width)
	c.ValueWidth = cmp.Or(c.ValueWidth, c.Width)
	l := &MultiheadAttention{config: c}
	xavier := func(name string, out, in int) *graph.Parameter {
		return m.Parameter(name, Uniform(math.Sqrt(6/float64(out+in))), out, in)
	}
	switch {
	case c.Heads < 1 || c.Width%c.Heads != 0:
		l.InWeight = m.fail(m.prefix+"in_proj_weight", fmt.Errorf("%d heads do not divide a width of %d", c.Heads, c.Width))
	case c.KeyWidth == c.Width && c.ValueWidth == c.Width:
		l.InWeight = xavier("in_proj_weight", 3*c.Width, c.Width)
	default:
		l.QueryWeight = xavier("q_proj_weight", c.Width, c.Width)
		l.KeyWeight = xavier("k_proj_weight", c.Width, c.KeyWidth)
		l.ValueWeight = xavier("v_proj_weight", c.Width, c.ValueWidth)
	}
	if !c.NoBias {
		l.InBias = m.Parameter("in_proj_bias", Constant(0), 3*c.Width)
	}
	l.Out = m.LinearWithoutBias("out_proj", c.Width, c.Width)
	if !c.NoBias {
		l.Out.Bias = m.Parameter("out_proj.bias", Constant(0), c.Width)
	}
	return l
}

// Forward lets each step of a sequence attend to all of them.
func (l *MultiheadAttention) Forward(x *gorgonia.Node) *gorgonia.Node {
	return l.ForwardWith(x, x, x, ops.AttentionOptions{})
}

// ForwardWith returns what the queries find, in their shape. The options' tensors broadcast to
// [batch, heads, queries, keys], whatever the order of the sequences' axes.
func (l *MultiheadAttention) ForwardWith(query, key, value *gorgonia.Node, options ops.AttentionOptions) *gorgonia.Node {
	options.Dropout = cmp.Or(options.Dropout, l.config.Dropout)
	headsFirst := []int{1, 2, 0, 3}
	if l.config.BatchMajor {
		headsFirst = []int{0, 2, 1, 3}
	}
	sequences := []*gorgonia.Node{query, key, value}
	return nodes.ComposeAtOneSite("MultiheadAttention", 1, sequences, func() []*gorgonia.Node {
		var heads [3]*gorgonia.Node
		for i, x := range sequences {
			shape := nodes.TypeOf(x).Shape
			if len(shape) != 3 {
				ir.Failf("a sequence has shape %v, want steps, a batch and a width", shape)
			}
			projected := l.project(x, i)
			if nodes.Err(projected) != nil {
				return []*gorgonia.Node{projected}
			}
			split := ops.Reshape(projected, shape[0], shape[1], l.config.Heads, l.config.Width/l.config.Heads)
			heads[i] = ops.Transpose(split, headsFirst...)
		}
		found := ops.Transpose(ops.Attention(heads[0], heads[1], heads[2], options), ir.Inverse(headsFirst)...)
		return []*gorgonia.Node{l.Out.Forward(ops.Reshape(found, nodes.TypeOf(query).Shape...))}
	})[0]
}

// project applies the projection of the query (0), the key (1) or the value (2).
func (l *MultiheadAttention) project(x *gorgonia.Node, which int) *gorgonia.Node {
	third := func(p *graph.Parameter) *gorgonia.Node {
		if p == nil {
			return nil
		}
		return ops.Slice(beside(x, p), 0, which*l.config.Width, (which+1)*l.config.Width)
	}
	weight := third(l.InWeight)
	if weight == nil {
		weight = beside(x, []*graph.Parameter{l.QueryWeight, l.KeyWeight, l.ValueWeight}[which])
	}
	return ops.Linear(x, weight, third(l.InBias))
}
