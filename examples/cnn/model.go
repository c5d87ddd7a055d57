package main

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

const (
	side    = 28 // of an image, in pixels
	classes = 10
)

type model struct {
	*nn.Module
	conv1, conv2 *nn.Conv
	fc1, fc2     *nn.Linear
}

func newModel(seed uint64) *model {
	m := nn.NewModule(seed)
	return &model{
		Module: m,
		conv1:  m.Conv("conv1", nn.ConvConfig{In: 1, Out: 32, Kernel: []int{3, 3}, Padding: conv.Pad(1)}),
		conv2:  m.Conv("conv2", nn.ConvConfig{In: 32, Out: 64, Kernel: []int{3, 3}, Padding: conv.Pad(1)}),
		fc1:    m.Linear("fc1", 64*(side/4)*(side/4), 128),
		fc2:    m.Linear("fc2", 128, classes),
	}
}

// logits scores the classes of images [batch, side, side]. Those stay bytes until
// they are on the device, which is a quarter as much to copy.
func (m *model) logits(images *gorgonia.Node) *gorgonia.Node {
	x := ops.Unsqueeze(ops.Scale(ops.Cast(images, tensor.Float32), 1.0/255), 1)
	x = conv.MaxPool(ops.ReLU(m.conv1.Forward(x)), conv.Tiles(2))
	x = conv.MaxPool(ops.ReLU(m.conv2.Forward(x)), conv.Tiles(2))
	return m.fc2.Forward(ops.ReLU(m.fc1.Forward(ops.Flatten(x))))
}

func (m *model) loss(images, labels *gorgonia.Node) *gorgonia.Node {
	return ops.CrossEntropy(m.logits(images), labels)
}

// score returns the loss, and whether each image's label has the highest logit.
func (m *model) score(batch []*gorgonia.Node) []*gorgonia.Node {
	logits, labels := m.logits(batch[0]), batch[1]
	guesses := ops.ArgMax(logits, -1)
	return []*gorgonia.Node{ops.CrossEntropy(logits, labels), ops.Equal(guesses, ops.Cast(labels, guesses.Dtype()))}
}
