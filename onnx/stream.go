package onnx

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
)

// State ties an output of one step to an input of the next.
type State struct {
	Input, Output string
	// Initial is the input's first value. If it is nil, that is zeros with size 1
	// on each dynamic axis.
	Initial tensor.Tensor
}

// Stream runs a model step by step and carries its state along. It holds no
// device memory, so it costs little and needs no closing. One goroutine uses a
// stream at a time, but a session may have any number of them.
type Stream struct {
	session *Session
	states  []State
	current []tensor.Tensor
}

// NewStream returns a stream in its initial state.
func (s *Session) NewStream(states ...State) (*Stream, error) {
	stream := &Stream{session: s, states: slices.Clone(states)}
	inputs := slices.Concat(s.usual.inputs, describe(s.model.flow.Defaults))
	for i, state := range states {
		at := indexOf(inputs, state.Input)
		if at < 0 {
			return nil, fmt.Errorf("there is no input %q; the model takes %s", state.Input, listed(s.usual.inputs))
		}
		if indexOf(s.outputs, state.Output) < 0 {
			return nil, fmt.Errorf("there is no output %q; the model yields %s", state.Output, listed(s.outputs))
		}
		var err error
		if stream.states[i].Initial, err = initial(inputs[at], state.Initial); err != nil {
			return nil, err
		}
	}
	stream.Reset()
	return stream, nil
}

func initial(input Value, given tensor.Tensor) (tensor.Tensor, error) {
	if given == nil {
		return input.Zeros()
	}
	a, err := tensors.Array(given)
	if err != nil {
		return nil, fmt.Errorf("input %q: %w", input.Name, err)
	}
	return tensors.Tensor(tensors.Clone(a)), input.check(a.Type)
}

// Reset returns the stream to its initial state.
func (s *Stream) Reset() {
	s.current = s.current[:0]
	for _, state := range s.states {
		s.current = append(s.current, state.Initial)
	}
}

// Step is [Session.Run] with the state added to the inputs. The outputs that
// are state are among those returned. A step that fails leaves the state as it was.
func (s *Stream) Step(ctx context.Context, inputs Tensors) (Tensors, error) {
	all := make(Tensors, len(inputs)+len(s.states))
	maps.Copy(all, inputs)
	for i, state := range s.states {
		if _, given := all[state.Input]; given {
			return nil, fmt.Errorf("input %q is the stream's state, and cannot be given too", state.Input)
		}
		all[state.Input] = s.current[i]
	}
	outputs, err := s.session.Run(ctx, all)
	if err != nil {
		return nil, err
	}
	for i, state := range s.states {
		if err := s.keep(i, outputs[state.Output]); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// keep copies an output, which is the caller's to change, into a state.
func (s *Stream) keep(state int, output tensor.Tensor) error {
	next, err := tensors.Array(output)
	if err != nil {
		return err
	}
	if s.current[state] != s.states[state].Initial {
		own, err := tensors.Array(s.current[state])
		if err == nil && own.Equal(next.Type) {
			copy(own.Data, next.Data)
			return nil
		}
	}
	s.current[state] = tensors.Tensor(tensors.Clone(next))
	return nil
}
