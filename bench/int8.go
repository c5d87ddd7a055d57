package bench

import (
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops/rnn"
)

// CPUOnly reports whether a GPU cannot run the workload.
func (w Workload) CPUOnly() bool { return strings.HasSuffix(w.Name, "-int8") }

// int8GRU is gru-infer, calibrated on its own input.
func (s *setup) int8GRU() (*Session, error) {
	stack, head := s.module.RNN("rnn", rnn.Config{Cell: rnn.GRU, Input: 64, Hidden: 256, Layers: 2}), s.module.Linear("head", 256, 32)
	model := func(x *gorgonia.Node) *gorgonia.Node { return head.Forward(stack.Forward(x).Output) }
	x := s.normal(100, 1, 64)
	sample := func(yield func([]tensor.Tensor, error) bool) { yield([]tensor.Tensor{x}, nil) }
	if err := nn.Calibrate(s.ctx, s.device, model, sample, stack); err != nil {
		return nil, err
	}
	return s.infer(model, x)
}
