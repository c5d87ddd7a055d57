package serve

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/padding"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// Stream runs a model step by step, and keeps its states on the device. One goroutine uses
// a stream at a time, but a server may have any number of them.
type Stream struct {
	server *Server
	// passing says that it makes one step, whose states are not kept.
	passing bool
	closed  bool

	// The states lie in a row of a table or, if the server has none, here.
	slot   slot
	row    int32
	states []ir.Array // nil for the initial ones
	spare  []ir.Array // where a step leaves the next ones

	request   request
	abandoned bool // whether a batch may still hold the request

	// What follows spares a step work that the last has done.
	inputs          []ir.Array
	signature, next []byte
	version         *version
	form            *engine.Form
	group           *group
}

// NewStream returns a stream in the initial states. It must be closed.
func (s *Server) NewStream() *Stream {
	stream := &Stream{server: s}
	if s.tables != nil {
		stream.slot = s.tables.take()
	}
	s.counters.streams.Add(1)
	return stream
}

// Step runs the model on the stream's next inputs, and returns its outputs but for the states.
// The caller owns them. A step that returns an error leaves the states as they were.
func (s *Stream) Step(ctx context.Context, inputs ...tensor.Tensor) ([]tensor.Tensor, error) {
	for {
		if err := s.settle(ctx); err != nil {
			return nil, err
		}
		if err := s.prepare(ctx, inputs); err != nil {
			return nil, err
		}
		outputs, err := s.run(ctx)
		if !errors.Is(err, engine.ErrOutdated) {
			return outputs, err
		}
		s.version.retire()
	}
}

// settle waits until no batch holds the stream's memory.
func (s *Stream) settle(ctx context.Context) error {
	if s.closed || s.server.closed.Load() {
		return graph.ErrClosed
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !s.abandoned {
		return nil
	}
	select {
	case <-s.request.done:
		s.abandoned = false
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Stream) current() []ir.Array {
	if s.states == nil {
		return s.server.initial
	}
	return s.states
}

// prepare finds the inputs' group, and copies them to the request.
func (s *Stream) prepare(ctx context.Context, given []tensor.Tensor) error {
	inputs, err := s.server.withStates(s.inputs[:0], given, s.current())
	if err != nil {
		return err
	}
	s.inputs = inputs
	defer clear(inputs)
	if err := s.join(ctx, inputs); err != nil {
		return err
	}
	if err := s.form.Check(inputs); err != nil {
		return err
	}

	return ir.Try(func() {
		s.fillInputs(inputs)
		s.makeOutputs()
	})
}

// fillInputs fails through [ir.Failf], for want of memory.
func (s *Stream) fillInputs(inputs []ir.Array) {
	r := &s.request
	if len(r.In) != len(s.form.Inputs)+1 {
		r.In = make([][]byte, len(s.form.Inputs)+1)
	}
	room := func(i int, t ir.Type) []byte {
		if len(r.In[i]) != t.Bytes() {
			r.In[i] = ir.NewArray(t).Data
		}
		return r.In[i]
	}
	for i, t := range s.form.Inputs {
		if s.server.stateAt(i) >= 0 {
			r.In[i] = inputs[i].Data
		} else {
			s.form.Fill(room(i, t), i, inputs)
		}
	}
	if s.group.table != nil {
		written := int32(noRow)
		if !s.passing {
			written = s.slot.after(s.row)
		}
		setRows(room(len(s.form.Inputs), rowNumbers), s.row, written)
	}
}

// makeOutputs fails through [ir.Failf], for want of memory.
func (s *Stream) makeOutputs() {
	r := &s.request
	r.Out = r.Out[:0]
	for i := range s.group.outputs {
		switch state := s.server.stateFrom(i); {
		case state < 0:
			r.Out = append(r.Out, nil) // which the batch allocates
		case s.group.table == nil:
			if s.spare == nil {
				s.spare = clones(s.server.initial)
			}
			r.Out = append(r.Out, s.spare[state].Data)
		}
	}
}

func (s *Stream) join(ctx context.Context, inputs []ir.Array) error {
	v := s.server.current.Load()
	s.next = engine.Signature(s.next[:0], inputs)
	if v == s.version && bytes.Equal(s.next, s.signature) {
		return nil
	}
	t := s.slot.table
	if t == nil {
		t = s.server.tables.first()
	}
	form, g, err := v.find(ctx, s.next, inputs, t)
	if err != nil {
		return err
	}
	s.version = v
	s.form = form
	s.group = g
	s.signature, s.next = s.next, s.signature
	return nil
}

func (s *Stream) run(ctx context.Context) ([]tensor.Tensor, error) {
	server, r := s.server, &s.request
	if err := server.counters.admit(server.config.MaxQueue); err != nil {
		return nil, err
	}
	if r.done == nil {
		r.done = make(chan struct{}, 1)
	}
	r.ctx = nil
	r.stop = nil
	if s.group.endless {
		r.ctx, r.stop = context.WithCancelCause(ctx)
		defer r.stop(nil)
	}
	if !s.group.submit(ctx, r) {
		s.abandoned = true
		server.counters.abandoned.Add(1)
		return nil, context.Cause(ctx)
	}
	defer clear(r.Out)
	if r.err != nil {
		return nil, r.err
	}
	if len(s.form.Outputs) > s.group.single.Results {
		fault := ir.As[int64](r.Out[len(r.Out)-1])[0]
		if err := server.engine.Explain(fault); err != nil {
			return nil, err
		}
	}
	outputs, err := s.outputs()
	if err == nil {
		s.advance()
	}
	return outputs, err
}

// outputs returns those of the last step but for the states, without their padding.
func (s *Stream) outputs() ([]tensor.Tensor, error) {
	g := s.group
	outputs := make([]tensor.Tensor, 0, g.single.Results)
	rest := s.request.Out
	for i, want := range s.form.Outputs[:g.single.Results] {
		isState := s.server.stateFrom(i) >= 0
		if isState && g.table != nil {
			continue
		}
		padded := ir.Array{Type: g.outputs[i], Data: rest[0]}
		rest = rest[1:]
		if isState {
			continue
		}
		exact := ir.Array{Type: want, Data: padded.Data[:want.Bytes()]}
		if !padding.IsPrefix(want.Shape, padded.Shape) {
			var err error
			if exact, err = ir.Allocate(want); err != nil {
				return nil, err
			}
			padding.Crop(exact, padded)
		}
		outputs = append(outputs, tensors.Tensor(exact))
	}
	return outputs, nil
}

// advance makes the states that the last step has left the stream's.
func (s *Stream) advance() {
	if s.slot.table != nil {
		s.row = s.slot.after(s.row)
	} else {
		s.states, s.spare = s.spare, s.states
	}
}

func clones(arrays []ir.Array) []ir.Array {
	copies := make([]ir.Array, len(arrays))
	for i, a := range arrays {
		copies[i] = tensors.Clone(a)
	}
	return copies
}

// Reset returns the stream to the initial states.
func (s *Stream) Reset() {
	s.row = initialRow
	s.states = nil
}

// State returns a copy of the states, in the order of [Config.States]. Any stream of the same
// model, on any device, can go on from them.
func (s *Stream) State(ctx context.Context) ([]tensor.Tensor, error) {
	if err := s.settle(ctx); err != nil {
		return nil, err
	}
	var arrays []ir.Array
	var err error
	if s.slot.table != nil {
		arrays, err = s.server.tables.load(ctx, s.slot.table, s.row)
	} else {
		err = ir.Try(func() { arrays = clones(s.current()) })
	}
	var states []tensor.Tensor
	for _, a := range arrays {
		states = append(states, tensors.Tensor(a))
	}
	return states, err
}

// SetState has the stream go on from a copy of what [Stream.State] returned.
func (s *Stream) SetState(ctx context.Context, states ...tensor.Tensor) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	arrays, err := tensors.Arrays(nil, states)
	if err != nil {
		return err
	}
	if len(arrays) != len(s.server.initial) {
		return fmt.Errorf("given %d states, but the model has %d", len(arrays), len(s.server.initial))
	}
	for i, a := range arrays {
		if want := s.server.initial[i].Type; !a.Equal(want) {
			return fmt.Errorf("state %d is %v, want %v", i, a.Type, want)
		}
	}
	if s.slot.table == nil {
		return ir.Try(func() { s.states = clones(arrays) })
	}
	row := s.slot.after(s.row)
	if err := s.server.tables.store(ctx, s.slot.table, row, arrays); err != nil {
		return err
	}
	s.row = row
	return nil
}

// Close frees the stream's states. It waits for nothing.
func (s *Stream) Close() {
	if s.closed {
		return
	}
	s.closed = true
	s.server.counters.streams.Add(-1)
	switch {
	case s.slot.table == nil:
		s.states = nil
		s.spare = nil
	case s.abandoned: // its batch may yet write to the slot
		go func() {
			<-s.request.done
			s.server.tables.give(s.slot)
		}()
	default:
		s.server.tables.give(s.slot)
	}
}
