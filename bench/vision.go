package bench

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

// The classifiers here have the layers of torchvision's, without stochastic depth.

const (
	imageClasses = 1000
	segments     = 8 // the classes of a pixel
)

// square describes a convolution whose padding, if its kernel is odd, keeps the size.
func square(in, out, kernel, stride, groups int) nn.ConvConfig {
	c := nn.ConvConfig{In: in, Out: out, Kernel: []int{kernel, kernel}, Stride: []int{stride}, Groups: groups}
	if kernel%2 == 1 {
		c.Padding = conv.Pad(kernel / 2)
	}
	return c
}

func withNorm(m *nn.Module, c nn.ConvConfig) forward {
	c.NoBias = true
	return chain(m.Conv("conv", c).Forward, m.BatchNorm("norm", c.Out).Forward)
}

func resNet50(m *nn.Module) forward {
	const expansion = 4
	pool := func(x *gorgonia.Node) *gorgonia.Node {
		return conv.MaxPool(x, conv.PoolConfig{Kernel: []int{3}, Stride: []int{2}, Padding: conv.Pad(1)})
	}
	in := 64
	layers := []forward{withNorm(m, square(3, in, 7, 2, 1)), ops.ReLU, pool}
	for level, blocks := range []int{3, 4, 6, 3} {
		width, stride := 64<<level, min(level+1, 2)
		for i := range blocks {
			block, out := m.Sub(fmt.Sprint(level, ".", i)), expansion*width
			body := chain(
				withNorm(block.Sub("narrow"), square(in, width, 1, 1, 1)), ops.ReLU,
				withNorm(block.Sub("middle"), square(width, width, 3, stride, 1)), ops.ReLU,
				withNorm(block.Sub("widen"), square(width, out, 1, 1, 1)),
			)
			shortcut := chain()
			if i == 0 {
				shortcut = withNorm(block.Sub("shortcut"), square(in, out, 1, stride, 1))
			}
			layers = append(layers, func(x *gorgonia.Node) *gorgonia.Node { return ops.ReLU(ops.Add(body(x), shortcut(x))) })
			in = out
			stride = 1
		}
	}
	return chain(chain(layers...), conv.GlobalAvgPool, m.Linear("head", in, imageClasses).Forward)
}

// stage is some inverted residual blocks, of which the first has the stride.
type stage struct{ expansion, out, blocks, stride, kernel int }

func mobileNetV2(m *nn.Module) forward {
	relu6 := func(x *gorgonia.Node) *gorgonia.Node { return ops.Clamp(x, 0, 6) }
	return invertedResiduals(m, relu6, false, []stage{
		{1, 16, 1, 1, 3}, {6, 24, 2, 2, 3}, {6, 32, 3, 2, 3}, {6, 64, 4, 2, 3}, {6, 96, 3, 1, 3}, {6, 160, 3, 2, 3}, {6, 320, 1, 1, 3},
	})
}

func efficientNetB0(m *nn.Module) forward {
	return invertedResiduals(m, ops.SiLU, true, []stage{
		{1, 16, 1, 1, 3}, {6, 24, 2, 2, 3}, {6, 40, 2, 2, 5}, {6, 80, 3, 2, 3}, {6, 112, 3, 1, 5}, {6, 192, 4, 2, 5}, {6, 320, 1, 1, 3},
	})
}

func invertedResiduals(m *nn.Module, activation forward, excites bool, stages []stage) forward {
	const features, dropout = 1280, 0.2
	in := 32
	layers := []forward{withNorm(m, square(3, in, 3, 2, 1)), activation}
	for level, s := range stages {
		for i := range s.blocks {
			block, wide := m.Sub(fmt.Sprint(level, ".", i)), s.expansion*in
			var body []forward
			if wide > in {
				body = append(body, withNorm(block.Sub("widen"), square(in, wide, 1, 1, 1)), activation)
			}
			body = append(body, withNorm(block.Sub("depthwise"), square(wide, wide, s.kernel, s.stride, wide)), activation)
			if excites {
				body = append(body, squeezeAndExcite(block, wide, in/4))
			}
			body = append(body, withNorm(block.Sub("narrow"), square(wide, s.out, 1, 1, 1)))
			if i > 0 {
				body = []forward{residual(body...)}
			}
			layers = append(layers, body...)
			in = s.out
			s.stride = 1
		}
	}
	return chain(
		chain(layers...), withNorm(m.Sub("last"), square(in, features, 1, 1, 1)), activation,
		conv.GlobalAvgPool, dropping(dropout), m.Linear("head", features, imageClasses).Forward,
	)
}

func squeezeAndExcite(m *nn.Module, channels, squeezed int) forward {
	gates := chain(
		conv.GlobalAvgPool,
		m.Linear("squeeze", channels, squeezed).Forward, ops.SiLU,
		m.Linear("excite", squeezed, channels).Forward, ops.Sigmoid,
	)
	return func(x *gorgonia.Node) *gorgonia.Node { return ops.Mul(x, ops.Unsqueeze(gates(x), 2, 3)) }
}

func convNeXtTiny(m *nn.Module) forward {
	channelsLast := func(layers ...forward) forward {
		return chain(transposing(0, 2, 3, 1), chain(layers...), transposing(0, 3, 1, 2))
	}
	width := 96
	layers := []forward{m.Conv("stem", square(3, width, 4, 4, 1)).Forward, channelsLast(m.LayerNorm("first", width).Forward)}
	for level, blocks := range []int{3, 3, 9, 3} {
		if level > 0 {
			down := m.Sub(fmt.Sprint(level))
			layers = append(layers, channelsLast(down.LayerNorm("norm", width).Forward), down.Conv("down", square(width, 2*width, 2, 2, 1)).Forward)
			width *= 2
		}
		for i := range blocks {
			block := m.Sub(fmt.Sprint(level, ".", i))
			gain := block.Parameter("gain", nn.Constant(1e-6), width)
			scale := func(x *gorgonia.Node) *gorgonia.Node { return ops.Mul(x, gain.Node(x.Graph())) }
			depthwise := block.Conv("depthwise", square(width, width, 7, 1, width))
			layers = append(layers, residual(depthwise.Forward, channelsLast(feedForward(block, width, ops.GELU, 0), scale)))
		}
	}
	return chain(chain(layers...), conv.GlobalAvgPool, m.LayerNorm("last", width).Forward, m.Linear("head", width, imageClasses).Forward)
}

// uNet has four levels of 32 to 256 channels, and yields [batch, height, width, classes].
func uNet(m *nn.Module) forward {
	const first, deepest = 32, 256
	twoLayers := func(m *nn.Module, in, out int) forward {
		return chain(withNorm(m.Sub("0"), square(in, out, 3, 1, 1)), ops.ReLU, withNorm(m.Sub("1"), square(out, out, 3, 1, 1)), ops.ReLU)
	}
	var level func(m *nn.Module, in, width int) forward
	level = func(m *nn.Module, in, width int) forward {
		down := twoLayers(m.Sub("down"), in, width)
		if width == deepest {
			return down
		}
		inner, up := level(m.Sub("inner"), width, 2*width), twoLayers(m.Sub("up"), 3*width, width)
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = down(x)
			below := conv.Resize(inner(conv.MaxPool(x, conv.Tiles(2))), conv.ResizeConfig{Scale: []int{2}, Linear: true})
			return up(ops.Concat(1, x, below))
		}
	}
	return chain(level(m, 3, first), m.Conv("head", square(first, segments, 1, 1, 1)).Forward, transposing(0, 2, 3, 1))
}
