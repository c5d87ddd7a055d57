package bench

import (
	"cmp"
	"errors"
	"sync"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/serve"
)

// serving times whole calls, from the host to the host.
var serving = []Workload{
	{"tagger-fixed", func(s *setup) (*Session, error) { return s.tag(meanSteps) }},
	{"tagger-varied", func(s *setup) (*Session, error) { return s.tag(fewestSteps) }},
	{"gru-batch", (*setup).gruBatch},
	{"gru-streams", (*setup).gruStreams},
}

const (
	taggerFeatures = 40
	fewestSteps    = 20
	meanSteps      = 300
	// taggerPairs is how many pairs of calls make one run. Each pair's lengths have the mean.
	taggerPairs = 50

	streams       = 256
	frameFeatures = 64
	streamWidth   = 512
	streamLayers  = 2
	// framesPerRun is how many steps each stream makes without waiting for the others.
	framesPerRun = 8
)

// speechTagger gives each step of [batch, steps, 40] the probabilities of 30 classes.
func speechTagger(m *nn.Module) forward {
	front := m.Conv("conv", nn.ConvConfig{In: taggerFeatures, Out: 96, Kernel: []int{5}, Padding: conv.Pad(2), ChannelsLast: true})
	stack := m.RNN("rnn", rnn.Config{Input: 96, Hidden: 96, Layers: 2, Direction: rnn.Bidirectional, BatchMajor: true})
	head := m.Linear("head", 192, 30)
	return func(x *gorgonia.Node) *gorgonia.Node {
		return ops.Softmax(head.Forward(stack.Forward(ops.ReLU(front.Forward(x))).Output), -1)
	}
}

// called returns the session of a function that run calls, several times. Its profile is that
// of one call with the inputs.
func (s *setup) called(f *graph.Function, repeats int, run func() error, inputs ...tensor.Tensor) (*Session, error) {
	prepared, err := f.Prepare(s.ctx, inputs...)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &Session{Prepared: prepared, Elements: s.elements(), run: run, repeats: repeats, check: f.Wait, close: f.Close}, nil
}

// tag calls the tagger at random lengths, from fewest on, that average the mean. Nothing is
// warmed, so that many lengths are new when they are timed.
func (s *setup) tag(fewest int) (*Session, error) {
	f, err := graph.Compile(s.device, speechTagger(s.module), s.config)
	if err != nil {
		return nil, err
	}
	features := s.normal(2*meanSteps, taggerFeatures).Data().([]float32)
	inputs := make([]tensor.Tensor, 2*meanSteps)
	for steps := fewest; steps <= 2*meanSteps-fewest; steps++ {
		inputs[steps] = tensor.New(tensor.WithShape(1, steps, taggerFeatures), tensor.WithBacking(features[:steps*taggerFeatures]))
	}
	run := func() error {
		for range taggerPairs {
			steps := fewest + s.random.IntN(2*(meanSteps-fewest)+1)
			for _, x := range []tensor.Tensor{inputs[steps], inputs[2*meanSteps-steps]} {
				if _, err := f.Call(s.ctx, x); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return s.called(f, 2*taggerPairs, run, inputs[meanSteps])
}

// gruStep takes a frame [1, batch, 64] and a state, and returns the output and the next state.
func gruStep(m *nn.Module) func([]*gorgonia.Node) []*gorgonia.Node {
	stack := m.RNN("rnn", rnn.Config{Cell: rnn.GRU, Input: frameFeatures, Hidden: streamWidth, Layers: streamLayers})
	return func(in []*gorgonia.Node) []*gorgonia.Node {
		result := stack.ForwardWith(in[0], rnn.Options{State: rnn.State{Hidden: in[1]}})
		return []*gorgonia.Node{result.Output, result.State.Hidden}
	}
}

// gruBatch steps all streams as one batch, which its caller has put together.
func (s *setup) gruBatch() (*Session, error) {
	f, err := graph.Compile(s.device, gruStep(s.module), s.config)
	if err != nil {
		return nil, err
	}
	frames, state := s.normal(1, streams, frameFeatures), s.normal(streamLayers, streams, streamWidth)
	run := func() error {
		for range framesPerRun {
			outputs, err := f.Call(s.ctx, frames, state)
			if err != nil {
				return err
			}
			state = outputs[1]
		}
		return nil
	}
	return s.called(f, framesPerRun, run, frames, state)
}

// gruStreams has a goroutine step each stream. Its profile is that of [setup.gruBatch].
func (s *setup) gruStreams() (*Session, error) {
	session, err := s.gruBatch()
	if err != nil {
		return nil, err
	}
	state := serve.State{Input: 1, Output: 1, Initial: s.normal(streamLayers, 1, streamWidth)}
	server, err := serve.New(s.device, gruStep(nn.NewModule(0)), serve.Config{Config: s.config, States: []serve.State{state}})
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	closeFunction := session.close
	session.close = func() error { return errors.Join(server.Close(), closeFunction()) }
	frame := []tensor.Tensor{s.normal(1, 1, frameFeatures)}
	if err := server.Warm(s.ctx, frame, frame); err != nil {
		return nil, errors.Join(err, session.Close())
	}

	all := make([]*serve.Stream, streams)
	for i := range all {
		all[i] = server.NewStream()
	}
	session.run = func() error {
		errs := make([]error, len(all))
		var group sync.WaitGroup
		for i, stream := range all {
			group.Go(func() {
				for step := 0; step < framesPerRun && errs[i] == nil; step++ {
					_, errs[i] = stream.Step(s.ctx, frame...)
				}
			})
		}
		group.Wait()
		return cmp.Or(errs...)
	}
	return session, nil
}
