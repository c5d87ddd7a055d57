package bench

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
)

// forward is a network with one input and one output.
type forward = func(x *gorgonia.Node) *gorgonia.Node

func languageModel(m *nn.Module, vocabulary, width, hidden int, dropout float64) forward {
	embed := m.Embedding("embed", vocabulary, width)
	lstm := m.RNN("rnn", rnn.Config{Input: width, Hidden: hidden, Layers: 2, Dropout: dropout})
	head := m.Linear("head", hidden, vocabulary)
	return func(tokens *gorgonia.Node) *gorgonia.Node {
		return head.Forward(ops.Dropout(lstm.Forward(ops.Dropout(embed.Forward(tokens), dropout)).Output, dropout))
	}
}

// tagger gives each step of a sequence one of 32 classes. The lengths may be nil.
func tagger(m *nn.Module, c rnn.Config) func(x, lengths *gorgonia.Node) *gorgonia.Node {
	stack, head := m.RNN("rnn", c), m.Linear("head", c.Output(), 32)
	return func(x, lengths *gorgonia.Node) *gorgonia.Node {
		return head.Forward(stack.ForwardWith(x, rnn.Options{Lengths: lengths}).Output)
	}
}

func fashionCNN(m *nn.Module) forward {
	first := m.Conv("conv1", nn.ConvConfig{In: 1, Out: 32, Kernel: []int{3, 3}, Padding: conv.Pad(1)})
	second := m.Conv("conv2", nn.ConvConfig{In: 32, Out: 64, Kernel: []int{3, 3}, Padding: conv.Pad(1)})
	hidden, head := m.Linear("fc1", 3136, 128), m.Linear("fc2", 128, 10)
	return func(x *gorgonia.Node) *gorgonia.Node {
		x = conv.MaxPool(ops.ReLU(first.Forward(x)), conv.Tiles(2))
		x = conv.MaxPool(ops.ReLU(second.Forward(x)), conv.Tiles(2))
		return head.Forward(ops.ReLU(hidden.Forward(ops.Flatten(x))))
	}
}

// normalized is a convolution and its batch norm.
func normalized(m *nn.Module, convName, normName string, in, out, kernel, stride int) forward {
	layer := m.Conv(convName, nn.ConvConfig{
		In: in, Out: out, Kernel: []int{kernel, kernel}, Stride: []int{stride}, Padding: conv.Pad(kernel / 2), NoBias: true,
	})
	norm := m.BatchNorm(normName, out)
	return func(x *gorgonia.Node) *gorgonia.Node { return norm.Forward(layer.Forward(x)) }
}

func residualBlock(m *nn.Module, in, out int) forward {
	stride, shortcut := out/in, func(x *gorgonia.Node) *gorgonia.Node { return x }
	first, second := normalized(m, "conv1", "bn1", in, out, 3, stride), normalized(m, "conv2", "bn2", out, out, 3, 1)
	if stride > 1 {
		shortcut = normalized(m.Sub("downsample"), "0", "1", in, out, 1, stride)
	}
	return func(x *gorgonia.Node) *gorgonia.Node {
		return ops.ReLU(ops.Add(second(ops.ReLU(first(x))), shortcut(x)))
	}
}

// resNet18 has the layers of torchvision's, under the same names.
func resNet18(m *nn.Module) forward {
	stem := normalized(m, "conv1", "bn1", 3, 64, 7, 2)
	var blocks []forward
	in := 64
	for i, out := range []int{64, 64, 128, 128, 256, 256, 512, 512} {
		blocks, in = append(blocks, residualBlock(m.Sub(fmt.Sprintf("layer%d.%d", 1+i/2, i%2)), in, out)), out
	}
	head := m.Linear("fc", 512, 1000)
	return func(x *gorgonia.Node) *gorgonia.Node {
		x = conv.MaxPool(ops.ReLU(stem(x)), conv.PoolConfig{Kernel: []int{3}, Stride: []int{2}, Padding: conv.Pad(1)})
		for _, block := range blocks {
			x = block(x)
		}
		return head.Forward(conv.GlobalAvgPool(x))
	}
}
