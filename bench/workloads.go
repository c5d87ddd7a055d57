// Package bench defines the workloads that Volute is compared with PyTorch on,
// and times them. The script torch_peer.py, beside it, is the other side.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

// Workload is a model with the size of its input.
type Workload struct {
	Name  string
	start func(s *setup) (*Session, error)
}

// Workloads lists those that run when none is named.
var Workloads = slices.Concat(networks, cells, serving)

// networks are made of built-in layers.
var networks = []Workload{
	{"char-lstm", func(s *setup) (*Session, error) {
		return s.classify(languageModel(s.module, 96, 128, 256, 0), train.Config{}, s.integers(96, 128, 64), s.integers(96, 128, 64))
	}},
	{"word-lstm", func(s *setup) (*Session, error) {
		config := train.Config{Optimizer: train.SGD{Rate: 0.01}, ClipNorm: 5}
		return s.classify(languageModel(s.module, 10000, 650, 650, 0.5), config, s.integers(10000, 35, 20), s.integers(10000, 35, 20))
	}},
	{"speech-bilstm", func(s *setup) (*Session, error) { return s.speech(false) }},
	{"speech-bilstm-ragged", func(s *setup) (*Session, error) { return s.speech(true) }},
	{"gru-infer", func(s *setup) (*Session, error) { return s.gru(100) }},
	{"gru-infer-int8", (*setup).int8GRU},
	{"fashion-cnn", func(s *setup) (*Session, error) { return s.fashion(128) }},
	{"resnet18-train", func(s *setup) (*Session, error) {
		config := train.Config{Optimizer: train.SGD{Rate: 0.01, Momentum: 0.9}}
		return s.classify(resNet18(s.module), config, s.normal(64, 3, 224, 224), s.integers(1000, 64))
	}},
	{"resnet18-infer", func(s *setup) (*Session, error) { return s.infer(resNet18(s.module), s.normal(1, 3, 224, 224)) }},
}

// Find returns the workload with a name.
func Find(name string) (Workload, error) {
	var names []string
	for _, w := range slices.Concat(Workloads, Literature, Architectures) {
		names = append(names, w.Name)
		if w.Name == name {
			return w, nil
		}
	}
	return Workload{}, fmt.Errorf("unknown workload %q: want %s", name, strings.Join(names, ", "))
}

// Session is a workload that is compiled, with random data on the device.
type Session struct {
	*graph.Prepared
	// Elements is how many floats the model's parameters hold.
	Elements int

	// run, unless nil, makes so many whole steps in place of Prepared's one.
	run     func() error
	repeats int

	check func() error // whether the runs so far did their work
	close func() error
}

// Start compiles the workload.
func (w Workload) Start(ctx context.Context, dev *device.Device, config graph.Config) (*Session, error) {
	return w.start(&setup{ctx, dev, config, nn.NewModule(0), rand.New(rand.NewPCG(0, 0))})
}

// Start begins a step. A workload of whole calls makes several, which [Median] allows for.
func (s *Session) Start() error {
	if s.run != nil {
		return s.run()
	}
	return s.Prepared.Start()
}

// Close frees the workload. It reports a training step that failed.
func (s *Session) Close() error {
	s.Prepared.Close()
	return errors.Join(s.check(), s.close())
}

// setup is what a workload is made from.
type setup struct {
	ctx    context.Context
	device *device.Device
	config graph.Config
	module *nn.Module
	random *rand.Rand
}

func (s *setup) elements() (n int) {
	for _, p := range s.module.Parameters() {
		if p.Dtype() == tensor.Float32 {
			n += p.Shape().TotalSize()
		}
	}
	return n
}

func filled[T any](shape []int, draw func(i int) T) tensor.Tensor {
	elements := make([]T, tensor.Shape(shape).TotalSize())
	for i := range elements {
		elements[i] = draw(i)
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(elements))
}

func (s *setup) normal(shape ...int) tensor.Tensor {
	return filled(shape, func(int) float32 { return float32(s.random.NormFloat64()) })
}

func (s *setup) integers(limit int32, shape ...int) tensor.Tensor {
	return filled(shape, func(int) int32 { return s.random.Int32N(limit) })
}

func (s *setup) infer(model forward, x tensor.Tensor) (*Session, error) { return call(s, model, x) }

func call[M graph.Model](s *setup, model M, inputs ...tensor.Tensor) (*Session, error) {
	f, err := graph.Compile(s.device, model, s.config)
	if err != nil {
		return nil, err
	}
	prepared, err := f.Prepare(s.ctx, inputs...)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &Session{Prepared: prepared, Elements: s.elements(), check: f.Wait, close: f.Close}, nil
}

func (s *setup) classify(model forward, config train.Config, x, labels tensor.Tensor) (*Session, error) {
	loss := func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{ops.CrossEntropy(model(in[0]), in[1])}
	}
	return s.fit(loss, config, x, labels)
}

func (s *setup) fit(loss func([]*gorgonia.Node) []*gorgonia.Node, config train.Config, batch ...tensor.Tensor) (*Session, error) {
	config.Config = s.config
	trainer, err := train.New(s.device, s.module.Parameters(), loss, config)
	if err != nil {
		return nil, err
	}
	prepared, err := trainer.Prepare(s.ctx, batch...)
	if err != nil {
		return nil, errors.Join(err, trainer.Close())
	}
	check := func() error {
		_, err := trainer.Metrics()
		return err
	}
	return &Session{Prepared: prepared, Elements: s.elements(), check: check, close: trainer.Close}, nil
}

func (s *setup) gru(steps int) (*Session, error) {
	model := tagger(s.module, rnn.Config{Cell: rnn.GRU, Input: 64, Hidden: 256, Layers: 2})
	return s.infer(func(x *gorgonia.Node) *gorgonia.Node { return model(x, nil) }, s.normal(steps, 1, 64))
}

func (s *setup) fashion(batch int) (*Session, error) {
	return s.classify(fashionCNN(s.module), train.Config{}, s.normal(batch, 1, 28, 28), s.integers(10, batch))
}

// speech has rows of 200 down to 100 steps or, if ragged, of lengths in that range
// that are drawn anew, on the device, at every step.
func (s *setup) speech(ragged bool) (*Session, error) {
	const steps, batch = 200, 32
	model := tagger(s.module, rnn.Config{Input: 80, Hidden: 512, Layers: 3, Direction: rnn.Bidirectional})
	loss := func(in []*gorgonia.Node) []*gorgonia.Node {
		x, labels, lengths := in[0], in[1], in[2]
		if ragged {
			lengths = ops.Cast(ops.Shift(ops.Scale(ops.Uniform(x.Graph(), batch), steps/2+1), steps/2), tensor.Int32)
			lengths = ops.Clamp(lengths, 0, steps)
		}
		labels = ops.Where(ops.LengthMask(lengths, steps), labels, ops.Full(labels, ops.Ignore))
		return []*gorgonia.Node{ops.CrossEntropy(model(x, lengths), labels)}
	}
	lengths := filled([]int{batch}, func(row int) int32 { return int32(steps - float64(row)*steps/2/(batch-1)) })
	return s.fit(loss, train.Config{}, s.normal(steps, batch, 80), s.integers(32, steps, batch), lengths)
}
