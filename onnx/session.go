package onnx

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/engine"
	"github.com/volute-ml/volute/internal/host"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/flow"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// Tensors holds a model's inputs or outputs by name.
type Tensors map[string]tensor.Tensor

// Config is graph.Config.
type Config = engine.Config

// Session is a model on a device. Any number of goroutines may use it at once,
// and they share the weights and the compiled programs.
type Session struct {
	model   *Model
	engine  *engine.Engine
	outputs []Value
	usual   *variant
	closed  atomic.Bool

	mu       sync.Mutex
	variants map[string]*variant // by the defaults that the caller overrides
}

// variant is a model with the inputs that it is given.
type variant struct {
	inputs []Value
	runner *flow.Runner
}

func newVariant(m *Model) *variant { return &variant{m.Inputs(), flow.NewRunner(m.flow)} }

// Open prepares the model to run on a device. Compiling waits for the first
// input of each shape.
func (m *Model) Open(dev *device.Device, config Config) (*Session, error) {
	e, err := engine.New(dev, config)
	if err != nil {
		return nil, err
	}
	return &Session{model: m, engine: e, outputs: m.Outputs(), usual: newVariant(m), variants: map[string]*variant{}}, nil
}

// Close waits for the programs that are running, and frees the session's device
// memory. After it, everything else returns an error.
func (s *Session) Close() error {
	s.closed.Store(true)
	return s.engine.Close()
}

// Run computes all outputs, which the caller owns. Besides [Model.Inputs] it
// takes any input for which the file holds a default.
//
// Cancelling ctx ends a wait for working memory, and stops the run before its
// next stage or its next iteration of a loop.
func (s *Session) Run(ctx context.Context, inputs Tensors) (Tensors, error) {
	return s.run(ctx, inputs, executor(s.engine))
}

// executor runs stages on an engine.
func executor(e *engine.Engine) flow.Executor {
	return func(ctx context.Context, key []byte, body *ir.Body, in []ir.Array) ([]ir.Array, error) {
		program, err := compiled(e, key, body)
		if err != nil {
			return nil, err
		}
		defer program.Release()
		return program.Run(ctx, in)
	}
}

func compiled(e *engine.Engine, key []byte, body *ir.Body) (*engine.Program, error) {
	return e.Program(key, func() engine.Graph { return engine.Graph{Outputs: body.Out} })
}

func (s *Session) run(ctx context.Context, inputs Tensors, execute flow.Executor) (Tensors, error) {
	if s.closed.Load() {
		return nil, engine.ErrClosed
	}
	v, err := s.variantFor(inputs)
	if err != nil {
		return nil, err
	}
	in := make([]ir.Array, len(v.inputs))
	for i, want := range v.inputs {
		t, given := inputs[want.Name]
		if !given {
			return nil, fmt.Errorf("input %q is missing; the model takes %s", want.Name, listed(v.inputs))
		}
		if in[i], err = host.Array(t); err != nil {
			return nil, fmt.Errorf("input %q: %w", want.Name, err)
		}
		if err := want.check(in[i].Type); err != nil {
			return nil, err
		}
	}
	out, err := v.runner.Run(ctx, execute, in)
	if err != nil {
		return nil, err
	}
	outputs := make(Tensors, len(out))
	for i, a := range out {
		outputs[s.outputs[i].Name] = host.Tensor(a)
	}
	return outputs, nil
}

func (s *Session) variantFor(inputs Tensors) (*variant, error) {
	var overridden []string
	for name := range inputs {
		if indexOf(s.usual.inputs, name) >= 0 {
			continue
		}
		if !slices.ContainsFunc(s.model.flow.Defaults, func(info *pb.ValueInfo) bool { return info.Name == name }) {
			return nil, fmt.Errorf("there is no input %q; the model takes %s", name, listed(s.usual.inputs))
		}
		overridden = append(overridden, name)
	}
	if overridden == nil {
		return s.usual, nil
	}
	slices.Sort(overridden)
	key := fmt.Sprintf("%q", overridden)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.variants[key] == nil {
		m, err := s.model.Cut(From(overridden...))
		if err != nil {
			return nil, err
		}
		s.variants[key] = newVariant(m)
	}
	return s.variants[key], nil
}

// Timing is how long one kernel takes by itself.
type Timing = engine.Timing

// Profile runs the model and times each of its kernels, in the order that they
// run.
func (s *Session) Profile(ctx context.Context, inputs Tensors) ([]Timing, error) {
	var timings []Timing
	_, err := s.run(ctx, inputs, func(ctx context.Context, key []byte, body *ir.Body, in []ir.Array) ([]ir.Array, error) {
		program, err := compiled(s.engine, key, body)
		if err != nil {
			return nil, err
		}
		defer program.Release()
		stage, err := profile(ctx, program, in)
		if err != nil {
			return nil, err
		}
		timings = append(timings, stage...)
		return program.Run(ctx, in)
	})
	return timings, err
}

func profile(ctx context.Context, program *engine.Program, in []ir.Array) ([]Timing, error) {
	call, err := program.Bind(ctx, in)
	if err != nil {
		return nil, err
	}
	defer call.Close()
	return call.Profile(ctx)
}
