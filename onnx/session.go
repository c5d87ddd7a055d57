package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/onnx/internal/flow"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// Tensors holds a model's inputs or outputs by name.
type Tensors map[string]tensor.Tensor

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

func newVariant(m *Model, e *engine.Engine) *variant {
	return &variant{m.Inputs(), flow.NewRunner(m.flow, e)}
}

// Open prepares the model to run on a device. Compiling waits for the first
// input of each shape.
func (m *Model) Open(dev *device.Device, config graph.Config) (*Session, error) {
	e, err := engine.New(dev, engine.Config(config))
	if err != nil {
		return nil, err
	}
	e.TraceAhead()
	return &Session{model: m, engine: e, outputs: m.Outputs(), usual: newVariant(m, e), variants: map[string]*variant{}}, nil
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
// It returns soon after ctx ends, which also stops the run before its next stage, or the
// next iteration of a loop that could be endless.
func (s *Session) Run(ctx context.Context, inputs Tensors) (Tensors, error) {
	return s.run(ctx, inputs, executor(s.engine, engine.Adaptive, nil))
}

// executor runs stages on an engine. If look is not nil, it sees each first.
func executor(e *engine.Engine, mode engine.Mode, look func(engine.Call) error) flow.Executor {
	return func(ctx context.Context, name []byte, trace func([]ir.Type) ir.Graph, in []ir.Array) ([]ir.Array, error) {
		if look != nil {
			call, err := e.Bind(ctx, name, trace, mode, in)
			if err != nil {
				return nil, err
			}
			err = look(call)
			call.Close()
			if err != nil {
				return nil, err
			}
		}
		call, err := e.Bind(ctx, name, trace, mode, in)
		if err != nil {
			return nil, err
		}
		return call.Finish(ctx)
	}
}

// Warm compiles and tunes the model for all shapes between those of two sets of inputs, so
// that no later run waits for that. It runs the model on the smallest inputs, with zeros added
// to them. Axes with the same two extents are taken to grow together.
func (s *Session) Warm(ctx context.Context, smallest, largest Tensors) error {
	names := slices.Sorted(maps.Keys(smallest))
	if !slices.Equal(names, slices.Sorted(maps.Keys(largest))) {
		return errors.New("the smallest and the largest inputs have different names")
	}
	from := make([]ir.Array, len(names))
	to := make([]ir.Array, len(names))
	for i, name := range names {
		var small, large error
		from[i], small = tensors.Array(smallest[name])
		to[i], large = tensors.Array(largest[name])
		if err := cmp.Or(small, large); err != nil {
			return fmt.Errorf("input %q: %w", name, err)
		}
	}
	return s.engine.Sweep(ctx, from, to, func(arrays []ir.Array) error {
		inputs := Tensors{}
		for i, name := range names {
			inputs[name] = tensors.Tensor(arrays[i])
		}
		_, err := s.run(ctx, inputs, executor(s.engine, engine.Warming, nil))
		return err
	})
}

// Stats returns the session's counters. A model of several programs counts a call for each.
func (s *Session) Stats() graph.Stats { return graph.Stats(s.engine.Stats()) }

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
		if in[i], err = tensors.Array(t); err != nil {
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
		outputs[s.outputs[i].Name] = tensors.Tensor(a)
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
		s.variants[key] = newVariant(m, s.engine)
	}
	return s.variants[key], nil
}

// Profile runs the model and times each kernel by itself.
func (s *Session) Profile(ctx context.Context, inputs Tensors) (graph.Profile, error) {
	var profile graph.Profile
	_, err := s.run(ctx, inputs, executor(s.engine, engine.Exact, func(call engine.Call) error {
		timings, err := call.Profile(ctx)
		for _, t := range timings {
			profile = append(profile, graph.Timing(t))
		}
		return err
	}))
	return profile, err
}

// Reports runs the model and says how each of the programs that it went through
// was compiled. A model whose shapes do not depend on data has one.
func (s *Session) Reports(ctx context.Context, inputs Tensors) ([]graph.Report, error) {
	var reports []graph.Report
	met := map[*engine.Program]bool{}
	_, err := s.run(ctx, inputs, executor(s.engine, engine.Exact, func(call engine.Call) error {
		if program := call.Program(); !met[program] {
			met[program] = true
			reports = append(reports, graph.Report(program.Summary()))
		}
		return nil
	}))
	return reports, err
}
