package conv_test

import (
	_ "embed"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

//go:embed testdata/pytorch.json
var pytorch modeltest.Record

type (
	node  = *gorgonia.Node
	nodes = []*gorgonia.Node
)

var floats = modeltest.Floats

// sweep draws the options of one case.
type sweep struct {
	*rand.Rand
	rank         int
	channelsLast bool
}

func sweepOf(t *testing.T, count int, draw func(s sweep, name string) modeltest.Case) {
	var cases []modeltest.Case
	for i := range count {
		s := sweep{rand.New(rand.NewPCG(uint64(i), 1)), []int{2, 1, 2, 3}[i%4], i%3 == 0}
		c := draw(s, fmt.Sprint(i))
		// PyTorch sees channels first, and so gives them.
		if s.channelsLast {
			c.Torch = "x = [x[0].movedim(-1, 1), *x[1:]]\n" + c.Torch + "\nreturn [y.movedim(1, -1), *rest]"
		} else {
			c.Torch += "\nreturn [y, *rest]"
		}
		c.Torch = "rest = []\n" + c.Torch
		cases = append(cases, c)
	}
	pytorch.Check(t, cases...)
}

// list returns a number from low to high for each spatial axis.
func (s sweep) list(low, high int) ir.Shape {
	list := make(ir.Shape, s.rank)
	for i := range list {
		list[i] = low + s.IntN(high-low+1)
	}
	return list
}

func (s sweep) image(channels int, extents []int) modeltest.Input {
	batch := []int{1 + s.IntN(3)}
	if s.channelsLast {
		return floats(slices.Concat(batch, extents, []int{channels})...)
	}
	return floats(slices.Concat(batch, []int{channels}, extents)...)
}

// padding returns one of each kind, and Python that gives the list pads its
// amounts for each axis, from the lists extent, span and stride.
func (s sweep) padding(transposed bool) (conv.Padding, string) {
	before, after := s.list(0, 2), s.list(0, 2)
	total := "max((-(-n // s) - 1) * s + k - n, 0)"
	causal := "(k - 1, 0)"
	if transposed {
		total, causal = "k - s", "(0, k - s)"
	}
	const eachAxis = " for n, k, s in zip(extent, span, stride)]"
	switch s.IntN(5) {
	case 0:
		return conv.Padding{}, "pads = [(0, 0)" + eachAxis
	case 1:
		return conv.Pad(before[0]), fmt.Sprintf("pads = [(%d, %[1]d)%s", before[0], eachAxis)
	case 2:
		return conv.Uneven(before, after), fmt.Sprintf("pads = list(zip(%v, %v))", before, after)
	case 3:
		return conv.Same(), "pads = [(max(t, 0) // 2, t - max(t, 0) // 2) for t in [" + total + eachAxis + "]"
	default:
		return conv.Causal(), "pads = [" + causal + eachAxis
	}
}

const torchGeometry = `stride, dilation, groups, rank = %v, %v, %d, x[0].dim() - 2
extent, span = x[0].shape[2:], [(k - 1) * d + 1 for k, d in zip(x[1].shape[2:], dilation)]
%s
`

func (s sweep) convolution(name string, transposed bool) modeltest.Case {
	groups, in, out := 1+s.IntN(3), 1+s.IntN(3), 1+s.IntN(3)
	stride, dilation, kernel := s.list(1, 3), s.list(1, 2), s.list(1, 3)
	padding, pads := s.padding(transposed)
	c := conv.Config{Stride: stride, Dilation: dilation, Padding: padding, Groups: groups, ChannelsLast: s.channelsLast}
	torch := fmt.Sprintf(torchGeometry, stride, dilation, groups, pads)
	op, filter := conv.Apply, ir.Shape{groups * out, in}
	if transposed {
		op, filter = conv.Transposed, ir.Shape{groups * in, out}
		for axis := range s.rank {
			c.OutputPadding = append(c.OutputPadding, s.IntN(max(stride[axis], dilation[axis])))
		}
		torch += fmt.Sprintf(`y = getattr(F, f"conv_transpose{rank}d")(x[0], x[1], None, stride, 0, 0, groups, dilation)
y = F.pad(y, [p for (a, b), extra in reversed(list(zip(pads, %v))) for p in (-a, extra - b)])
y = y if x[2] is None else y + x[2].reshape(-1, *[1] * rank)`, ir.Shape(c.OutputPadding))
	} else {
		torch += `y = getattr(F, f"conv{rank}d")(F.pad(x[0], [p for both in reversed(pads) for p in both]), x[1], x[2], stride, 0, dilation, groups)`
	}
	result := modeltest.New(name, func(x, filter, bias node) node { return op(x, filter, bias, c) }, torch,
		s.image(groups*in, s.list(5, 12-2*s.rank)), floats(append(filter, kernel...)...), floats(groups*out).If(s.IntN(3) > 0))
	if s.IntN(8) == 0 {
		return result.AlsoMixed()
	}
	return result
}

func TestConvolutions(t *testing.T) {
	sweepOf(t, 48, func(s sweep, name string) modeltest.Case { return s.convolution(name, false) })
}

func TestTransposedConvolutions(t *testing.T) {
	sweepOf(t, 48, func(s sweep, name string) modeltest.Case { return s.convolution(name, true) })
}

func TestPooling(t *testing.T) {
	sweepOf(t, 48, func(s sweep, name string) modeltest.Case {
		kernel, stride, pad, dilation := s.list(2, 3), s.list(1, 3), s.list(0, 1), s.list(1, 2)
		c := conv.PoolConfig{Kernel: kernel, Stride: stride, Padding: conv.Pad(pad...), Ceil: s.IntN(2) == 0, ChannelsLast: s.channelsLast}
		if s.IntN(4) == 0 {
			c.Stride, stride = nil, kernel
		}
		python := map[bool]string{false: "False", true: "True"}
		op, torch := conv.MaxPool, fmt.Sprintf(
			"y = F.max_pool%dd(x[0], %v, %v, %v, %v, %s)",
			s.rank,
			kernel,
			stride,
			pad,
			dilation,
			python[c.Ceil],
		)
		if s.IntN(2) == 0 {
			c.Dilation = dilation
		} else {
			c.ExcludePadding = s.IntN(2) == 0
			op, torch = conv.AvgPool, fmt.Sprintf(
				"y = F.avg_pool%dd(x[0], %v, %v, %v, %s, %s)",
				s.rank,
				kernel,
				stride,
				pad,
				python[c.Ceil],
				python[!c.ExcludePadding],
			)
		}
		return modeltest.New(name, func(x node) node { return op(x, c) }, torch, s.image(3, s.list(5, 13-2*s.rank)))
	})
}

func TestResizing(t *testing.T) {
	sweepOf(t, 24, func(s sweep, name string) modeltest.Case {
		c := conv.ResizeConfig{Size: s.list(1, 11), ChannelsLast: s.channelsLast}
		target, mode := fmt.Sprintf("size=%v", ir.Shape(c.Size)), "'nearest'"
		if s.IntN(2) == 0 {
			c.Size, c.Scale = nil, s.list(1, 3)
			target = fmt.Sprintf("scale_factor=%v", ir.Shape(c.Scale))
		}
		if c.Linear = s.IntN(3) > 0; c.Linear {
			c.AlignCorners = s.IntN(2) == 0
			mode = fmt.Sprintf("'%slinear', align_corners='%t' == 'true'", []string{"", "bi", "tri"}[s.rank-1], c.AlignCorners)
		}
		return modeltest.New(name, func(x node) node { return conv.Resize(x, c) },
			fmt.Sprintf("y = F.interpolate(x[0], %s, mode=%s)", target, mode), s.image(2, s.list(1, 6)))
	})
}

func TestNormalization(t *testing.T) {
	sweepOf(t, 24, func(s sweep, name string) modeltest.Case {
		const channels = 6
		c := conv.NormConfig{Epsilon: 1e-2, ChannelsLast: s.channelsLast}
		in := []modeltest.Input{
			s.image(channels, s.list(3, 4)).Within(0, 3),
			floats(channels).If(s.IntN(4) > 0),
			floats(channels).If(s.IntN(4) > 0),
		}
		// PyTorch's own gradient of a bias needs a scale.
		const scale = "scale = torch.ones(6) if x[1] is None else x[1]\n"
		switch groups := []int{1, 2, channels}[s.IntN(3)]; s.IntN(3) {
		case 0:
			return modeltest.New(name, func(x nodes) nodes {
				y, mean, variance := conv.BatchNorm(x[0], x[1], x[2], c)
				return nodes{y, ops.Detach(mean), ops.Detach(variance)}
			}, scale+"rest = [torch.zeros(6), torch.zeros(6)]\ny = F.batch_norm(x[0], *rest, scale, x[2], True, 1, 1e-2)", in...).AtCorners()
		case 1:
			return modeltest.New(name, func(x nodes) nodes {
				return nodes{conv.BatchNormWith(x[0], ops.Detach(x[3]), ops.Detach(x[4]), x[1], x[2], c)}
			},
				scale+"y = F.batch_norm(x[0], x[3].detach(), x[4].detach(), scale, x[2], False, 0, 1e-2)",
				append(in, floats(channels), floats(channels).Within(0.5, 2))...).AtCorners()
		default:
			return modeltest.New(name, func(x, scale, bias node) node { return conv.GroupNorm(x, scale, bias, groups, c) },
				fmt.Sprintf(scale+"y = F.group_norm(x[0].contiguous(), %d, scale, x[2], 1e-2)", groups), in...)
		}
	})
}

// TestBlocks covers the ops together, where the compiler merges them.
func TestBlocks(t *testing.T) {
	same := conv.Config{Padding: conv.Pad(1)}
	image, filter, vector := floats(3, 4, 6, 6), floats(4, 4, 3, 3).Within(-0.3, 0.3), floats(4)
	pytorch.Check(t,
		modeltest.New("GlobalAvgPool", conv.GlobalAvgPool, "x[0].mean((2, 3))", image),
		modeltest.New("GlobalMaxPool", conv.GlobalMaxPool, "x[0].amax((2, 3))", image),
		modeltest.New("no-images", func(x, w node) node { return conv.MaxPool(conv.Apply(x, w, nil, same), conv.Tiles(2)) },
			"F.max_pool2d(F.conv2d(*x, padding=1), 2)", floats(0, 4, 6, 6), filter),
		modeltest.New("pooled", func(x, w, b node) node {
			return ops.Flatten(conv.MaxPool(ops.ReLU(conv.Apply(x, w, b, same)), conv.Tiles(2)))
		},
			"F.max_pool2d(F.conv2d(*x, padding=1).relu(), 2).flatten(1)", image, filter, vector),
		modeltest.New("residual", func(x, w, scale, bias node) node {
			y, _, _ := conv.BatchNorm(conv.Apply(x, w, nil, same), scale, bias, conv.NormConfig{})
			return ops.ReLU(ops.Add(conv.Apply(ops.ReLU(y), w, bias, same), x))
		}, "(F.conv2d(F.batch_norm(F.conv2d(*x[:2], padding=1), None, None, x[2], x[3], True).relu(), x[1], x[3], padding=1) + x[0]).relu()",
			image, filter, vector, vector),
		modeltest.New("normalized", func(x, w, scale, bias node) node {
			y, _, _ := conv.BatchNorm(conv.Apply(x, w, nil, same), scale, bias, conv.NormConfig{})
			return conv.GlobalAvgPool(ops.SiLU(y))
		}, "F.silu(F.batch_norm(F.conv2d(*x[:2], padding=1), None, None, x[2], x[3], True)).mean((2, 3))", image, filter, vector, vector).AlsoMixed(),
		modeltest.New("skip", func(x, w node) node {
			up := conv.Resize(conv.Apply(conv.AvgPool(x, conv.Tiles(2)), w, nil, same), conv.ResizeConfig{Scale: []int{2}})
			return conv.Apply(ops.Concat(1, up, x), ops.Concat(1, w, w), nil, same)
		}, "F.conv2d(torch.cat([F.interpolate(F.conv2d(F.avg_pool2d(x[0], 2), x[1], padding=1), scale_factor=2), x[0]], 1), torch.cat([x[1], x[1]], 1), padding=1)",
			image, filter).AlsoMixed(),
	)
}
