// Package conv builds convolutions, and the pooling, normalization and resizing
// that go with them, over one, two or three spatial axes.
//
// An image is [batch, channels, spatial…], or [batch, spatial…, channels] under
// ChannelsLast. Kernels work channels-last either way, with no conversion from
// one op to the next.
//
// Each list in a configuration has an entry for every spatial axis, one entry
// for all of them, or none for the default.
package conv

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Config describes a convolution. The zero value has stride 1 and no padding.
type Config struct {
	Stride, Dilation []int
	Padding          Padding
	// Groups splits the channels into sets that are convolved apart. As many as
	// there are input channels make a depthwise convolution.
	Groups int
	// OutputPadding lengthens the result of [Transposed] at its end.
	OutputPadding []int
	ChannelsLast  bool
}

// Padding says how many zeros surround an image. The zero value is none.
type Padding struct {
	rule          rule
	before, after []int
}

type rule uint8

const (
	explicit rule = iota
	same
	causal
)

// Pad puts the same amount on both sides.
func Pad(amounts ...int) Padding { return Uneven(amounts, amounts) }

// Uneven puts different amounts before and after.
func Uneven(before, after []int) Padding { return Padding{before: before, after: after} }

// Same pads so that an extent n becomes ⌈n/stride⌉, or n·stride if transposed.
// An odd zero goes at the end, as in TensorFlow.
func Same() Padding { return Padding{rule: same} }

// Causal pads at the start alone, so that no output depends on a later input.
func Causal() Padding { return Padding{rule: causal} }

func (p Padding) window(image *ir.Value, kernel, stride, dilation []int) ir.Window {
	w := compose.Geometry{Stride: stride, Dilation: dilation, Before: p.before, After: p.after}.Window(image.Shape, kernel)
	for i := range w.Rank {
		if w.Before[i] < 0 || w.After[i] < 0 {
			ir.Failf("the padding is negative")
		}
		if p.rule == causal {
			w.Before[i] = w.Span(i) - 1
		}
	}
	if p.rule == same {
		return compose.Same(w, false)
	}
	return w
}

// imageOp adds an op whose first operand and result are images, which build gets
// and gives channels-last. Its last operands may be nil.
func imageOp(
	name string,
	channelsLast bool,
	optional int,
	build func(in []*ir.Value) *ir.Value,
	operands ...*gorgonia.Node,
) *gorgonia.Node {
	return nodes.Op{Name: name, Optional: optional, Build: nodes.Single(func(in []*ir.Value) *ir.Value {
		if in[0].Rank() < 3 || !in[0].DType.IsFloat() {
			ir.Failf("the input must be floats with a batch, a channel and a spatial axis")
		}
		if channelsLast {
			return build(in)
		}
		in[0] = compose.ChannelsLast(in[0])
		return compose.ChannelsFirst(build(in))
	})}.On(operands...)[0]
}

// Apply convolves x with a filter [out, in/groups, kernel…], as PyTorch does,
// and adds a bias [out], which may be nil.
func Apply(x, filter, bias *gorgonia.Node, c Config) *gorgonia.Node {
	return imageOp("Conv", c.ChannelsLast, 1, func(in []*ir.Value) *ir.Value {
		if len(c.OutputPadding) > 0 {
			ir.Failf("only a transposed convolution has output padding")
		}
		w := c.Padding.window(in[0], compose.KernelOf(in[0], in[1]), c.Stride, c.Dilation)
		return compose.Conv(in[0], in[1], in[2], w, cmp.Or(c.Groups, 1))
	}, x, filter, bias)
}

// Transposed applies the transpose of a convolution, with a filter
// [in, out/groups, kernel…], and adds a bias [out], which may be nil. The padding
// is cut from the result.
func Transposed(x, filter, bias *gorgonia.Node, c Config) *gorgonia.Node {
	return imageOp("ConvTranspose", c.ChannelsLast, 1, func(in []*ir.Value) *ir.Value {
		w := c.Padding.window(in[0], compose.KernelOf(in[0], in[1]), c.Stride, c.Dilation)
		extra := compose.PerAxis("output padding", c.OutputPadding, w.Rank, 0)
		for i := range w.Rank {
			if extra[i] < 0 || extra[i] >= max(w.Stride[i], w.Dilation[i]) {
				ir.Failf("the output padding must be at least 0, and less than the stride or the dilation")
			}
			switch excess := w.Span(i) - w.Stride[i]; c.Padding.rule {
			case same:
				w.Before[i] = max(excess, 0) / 2
				w.After[i] = excess - w.Before[i]
			case causal:
				w.Before[i], w.After[i] = 0, excess
			}
			w.After[i] -= extra[i]
		}
		return compose.ConvTranspose(in[0], in[1], in[2], w, cmp.Or(c.Groups, 1))
	}, x, filter, bias)
}
