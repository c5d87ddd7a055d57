// Package serve runs concurrent requests, or the next frames of many streams, as batches.
//
// The model is written for one request. The server derives the batched form itself, so a
// result never depends on what else was in its batch, whatever the model does: it may
// normalize over its input, or have no batch axis at all. Requests of unequal length share a
// batch wherever padding cannot change their results.
//
// A lone caller runs at once. Those who come while a batch runs make up the next.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// ErrOverloaded is returned, at once, for a request that finds the queue full.
var ErrOverloaded = errors.New("the server is overloaded")

// Config steers a server. The zero value suits a model without state.
type Config struct {
	graph.Config
	// States lists what a [Stream] carries from step to step.
	States []State
	// MaxBatch is the most requests in a batch. The default is 256. Large requests
	// come in smaller batches.
	MaxBatch int
	// MaxQueue is the most requests that may wait or run at once. The default is 16,384.
	MaxQueue int
}

const (
	defaultMaxBatch = 256
	defaultMaxQueue = 1 << 14
)

// State ties an output of one step to an input of the next. Callers neither give that input
// nor get that output.
type State struct {
	// Input and Output are places among all the model's inputs and outputs.
	Input, Output int
	// Initial is one stream's first value.
	Initial tensor.Tensor
}

// Server is a model on a device that gathers its callers into batches. It is safe for
// concurrent use.
type Server struct {
	config  Config
	engine  *engine.Engine
	initial []ir.Array // of each state
	// tables holds the states, unless the device works in the host's memory.
	tables *tables
	queued bool // as in driver.Info

	current  atomic.Pointer[version]
	versions atomic.Uint64
	closed   atomic.Bool
	counters counters
}

// New returns a server of a model of one request. The model must assign to no parameter.
func New[M graph.Model](dev *device.Device, model M, config Config) (*Server, error) {
	if model == nil {
		return nil, errors.New("the model is nil")
	}
	if config.MaxBatch < 0 || config.MaxQueue < 0 {
		return nil, fmt.Errorf("MaxBatch, %d, and MaxQueue, %d, must not be negative", config.MaxBatch, config.MaxQueue)
	}
	config.MaxBatch = cmp.Or(config.MaxBatch, defaultMaxBatch)
	if config.Tuning.Deterministic { // a batch's size turns on timing, and rounding on that size
		config.MaxBatch = 1
	}
	config.MaxQueue = cmp.Or(config.MaxQueue, defaultMaxQueue)
	config.States = slices.Clone(config.States)
	initial, err := initialValues(config.States)
	if err != nil {
		return nil, err
	}
	e, err := engine.New(dev, engine.Config(config.Config))
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, engine: e, initial: initial}
	s.queued = (*devices.Shared)(dev).Driver().Info().Queued
	if s.queued && len(initial) > 0 {
		s.tables = &tables{engine: e, initial: initial}
	}
	s.current.Store(s.newVersion(tracerOf(model)))
	return s, nil
}

func initialValues(states []State) ([]ir.Array, error) {
	values := make([]ir.Array, len(states))
	for i, state := range states {
		clashes := func(other State) bool { return other.Input == state.Input || other.Output == state.Output }
		if state.Input < 0 || state.Output < 0 || slices.ContainsFunc(states[:i], clashes) {
			return nil, fmt.Errorf("state %d: input %d or output %d is negative, or another state's too", i, state.Input, state.Output)
		}
		a, err := tensors.Array(state.Initial)
		if err == nil {
			err = ir.Try(func() { values[i] = tensors.Clone(a) })
		}
		if err != nil {
			return nil, fmt.Errorf("the initial value of state %d: %w", i, err)
		}
	}
	return values, nil
}

// Call runs the model on one request's inputs, from the initial states if there are any. The
// caller owns the outputs. A context that is done ends the wait, and affects no other request.
func (s *Server) Call(ctx context.Context, inputs ...tensor.Tensor) ([]tensor.Tensor, error) {
	once := &Stream{server: s, passing: true}
	return once.Step(ctx, inputs...)
}

// Warm compiles and tunes the model for batches of every size, of requests with all shapes
// between those of two sets of inputs, which may be the same. Axes with the same two extents
// are taken to grow together.
func (s *Server) Warm(ctx context.Context, smallest, largest []tensor.Tensor) error {
	from, err := s.withStates(nil, smallest, s.initial)
	if err != nil {
		return err
	}
	to, err := s.withStates(nil, largest, s.initial)
	if err != nil {
		return err
	}
	v := s.current.Load()
	warmed := map[*group]bool{}
	programs := 0
	return s.engine.Sweep(ctx, from, to, func(inputs []ir.Array) error {
		_, g, err := v.trace(ctx, engine.Warming, inputs, s.tables.first())
		if err != nil || warmed[g] {
			return err
		}
		warmed[g] = true
		for _, rows := range g.sizes() {
			programs++
			s.engine.Reserve(programs)
			if err := g.warm(ctx, rows); err != nil {
				return err
			}
		}
		return nil
	})
}

// Replace has a server run another model, such as the same one with new weights, from now
// on. Streams keep their states. If the model fails on the shapes that the server met last,
// the old one stays.
//
// A model's own parameters can also be set, or loaded from a checkpoint, while it is served.
func Replace[M graph.Model](ctx context.Context, s *Server, model M) error {
	if model == nil {
		return errors.New("the model is nil")
	}
	next := s.newVersion(tracerOf(model))
	if types := s.current.Load().recent.Load(); types != nil {
		inputs := make([]ir.Array, len(*types))
		for i, t := range *types {
			inputs[i].Type = t
		}
		if _, _, err := next.trace(ctx, engine.Adaptive, inputs, s.tables.first()); err != nil {
			return err
		}
	}
	s.current.Store(next)
	s.engine.Retire(s.engine.Generation())
	return nil
}

// withStates appends to dst all the model's inputs: the given ones, and the states in their places.
func (s *Server) withStates(dst []ir.Array, given []tensor.Tensor, states []ir.Array) ([]ir.Array, error) {
	count := len(given) + len(states)
	dst = slices.Grow(dst, count)[:count]
	clear(dst)
	for i, state := range s.config.States {
		if state.Input >= count {
			return nil, fmt.Errorf("there are %d inputs besides the states, too few for a state to be input %d", len(given), state.Input)
		}
		dst[state.Input] = states[i]
	}
	next := 0
	for i := range dst {
		if dst[i].Present() {
			continue
		}
		var err error
		if dst[i], err = tensors.Array(given[next]); err != nil {
			return nil, fmt.Errorf("input %d: %w", next, err)
		}
		next++
	}
	return dst, nil
}

// stateAt returns which state an input is, or -1.
func (s *Server) stateAt(input int) int {
	return slices.IndexFunc(s.config.States, func(state State) bool { return state.Input == input })
}

// stateFrom returns which state an output is, or -1.
func (s *Server) stateFrom(output int) int {
	return slices.IndexFunc(s.config.States, func(state State) bool { return state.Output == output })
}

// Close waits for the batches that are running, and frees the server's device memory. Waiting
// and later requests return [graph.ErrClosed].
func (s *Server) Close() error {
	s.closed.Store(true)
	return s.engine.Close()
}
