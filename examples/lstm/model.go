package main

import (
	"context"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
)

const (
	byteValues  = 256
	temperature = 0.7 // of sampling; below 1 favours the likelier bytes
)

type model struct {
	*nn.Module
	embed *nn.Embedding
	lstm  *nn.RNN
	head  *nn.Linear
}

func newModel(seed uint64) *model {
	m := nn.NewModule(seed)
	return &model{
		Module: m,
		embed:  m.Embedding("embed", byteValues, 128),
		lstm:   m.RNN("lstm", rnn.Config{Cell: rnn.LSTM, Input: 128, Hidden: 256, Layers: 2}),
		head:   m.Linear("head", 256, byteValues),
	}
}

// expect makes the model start out predicting each byte as often as a text has it.
// Otherwise the LSTM spends its first steps saturating to do just that.
func (m *model) expect(text passages) error {
	var counts [byteValues]float64
	for _, passage := range text {
		for _, b := range passage {
			counts[b]++
		}
	}
	bias := make([]float32, byteValues)
	for b, count := range counts {
		bias[b] = float32(math.Log((count + 1) / float64(len(text))))
	}
	return m.head.Bias.Set(tensor.New(tensor.WithBacking(bias)))
}

// logits scores what may follow each byte of text [steps, batch].
func (m *model) logits(text *gorgonia.Node) *gorgonia.Node {
	return m.head.Forward(m.lstm.Forward(m.embed.Forward(text)).Output)
}

func (m *model) loss(text, next *gorgonia.Node) *gorgonia.Node {
	return ops.CrossEntropy(m.logits(text), next)
}

// sample writes text a byte at a time, as if after a line break. The LSTM's state
// stays on the device from call to call.
func (m *model) sample(ctx context.Context, dev *device.Device, seed uint64, length int) ([]byte, error) {
	memory := nn.NewModule(0).Memory("memory", m.lstm.Config, 1)
	draw, err := graph.Compile(dev, func(last *gorgonia.Node) *gorgonia.Node {
		logits := m.head.Forward(m.lstm.Continue(m.embed.Forward(last), nil, memory).Output)
		// The largest logit after adding Gumbel noise is a draw from their softmax.
		noise := ops.Neg(ops.Log(ops.Neg(ops.Log(ops.Uniform(last.Graph(), byteValues)))))
		return ops.Cast(ops.ArgMax(ops.Add(ops.Scale(logits, 1/temperature), noise), -1), tensor.Int32)
	}, graph.Config{Seed: seed})
	if err != nil {
		return nil, err
	}
	defer draw.Close()

	text := make([]byte, length)
	last := []tensor.Tensor{tensor.New(tensor.WithShape(1, 1), tensor.WithBacking([]int32{'\n'}))}
	for i := range text {
		if last, err = draw.Call(ctx, last...); err != nil {
			return nil, err
		}
		drawn, err := graph.Values[int32](last[0])
		if err != nil {
			return nil, err
		}
		text[i] = byte(drawn[0])
	}
	return text, nil
}
