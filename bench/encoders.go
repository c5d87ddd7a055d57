package bench

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

// The encoders label each step of [batch, steps, features].
const (
	encoderBlocks = 4
	encoderWidth  = 256
	encoderHeads  = 4
	melBands      = 80
	symbols       = 96
)

func selfAttention(m *nn.Module, dropout float64) forward {
	config := nn.AttentionConfig{Width: encoderWidth, Heads: encoderHeads, Dropout: dropout, BatchMajor: true}
	return chain(m.LayerNorm("norm", encoderWidth).Forward, m.MultiheadAttention("attention", config).Forward, dropping(dropout))
}

// feedForward normalizes the last axis, makes it four times as wide, and narrows it again.
func feedForward(m *nn.Module, width int, activation forward, dropout float64) forward {
	return chain(
		m.LayerNorm("norm", width).Forward,
		m.Linear("up", width, 4*width).Forward, activation, dropping(dropout),
		m.Linear("down", 4*width, width).Forward, dropping(dropout),
	)
}

// transformer has its layer norms before the attention and the feed-forward layers.
func transformer(m *nn.Module) forward {
	var layers []forward
	for i := range encoderBlocks {
		block := m.Sub(fmt.Sprint(i))
		layers = append(layers, residual(selfAttention(block, 0)), residual(feedForward(block.Sub("feed"), encoderWidth, ops.GELU, 0)))
	}
	return chain(chain(layers...), m.Linear("head", encoderWidth, symbols).Forward)
}

// conformer follows Gulati and others, "Conformer: Convolution-augmented Transformer for Speech
// Recognition", 2020, without its relative positions.
func conformer(m *nn.Module) forward {
	const dropout = 0.1
	halve := func(x *gorgonia.Node) *gorgonia.Node { return ops.Scale(x, 0.5) }
	layers := []forward{m.Linear("input", melBands, encoderWidth).Forward}
	for i := range encoderBlocks {
		block := m.Sub(fmt.Sprint(i))
		layers = append(layers,
			residual(feedForward(block.Sub("before"), encoderWidth, ops.SiLU, dropout), halve),
			residual(selfAttention(block, dropout)),
			residual(convolutionModule(block.Sub("convolution")), dropping(dropout)),
			residual(feedForward(block.Sub("after"), encoderWidth, ops.SiLU, dropout), halve),
			block.LayerNorm("last", encoderWidth).Forward,
		)
	}
	return chain(chain(layers...), m.Linear("head", encoderWidth, symbols).Forward)
}

func convolutionModule(m *nn.Module) forward {
	const kernel = 31
	gate := func(x *gorgonia.Node) *gorgonia.Node {
		halves := ops.Split(x, -1, 2)
		return ops.Mul(halves[0], ops.Sigmoid(halves[1]))
	}
	depthwise := nn.ConvConfig{In: encoderWidth, Out: encoderWidth, Kernel: []int{kernel}, Padding: conv.Pad(kernel / 2), Groups: encoderWidth}
	return chain(
		m.LayerNorm("norm", encoderWidth).Forward, m.Linear("up", encoderWidth, 2*encoderWidth).Forward, gate,
		transposing(0, 2, 1), m.Conv("depthwise", depthwise).Forward, m.BatchNorm("bn", encoderWidth).Forward, transposing(0, 2, 1),
		ops.SiLU, m.Linear("down", encoderWidth, encoderWidth).Forward,
	)
}
