package graph

import (
	"context"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/engine"
	"github.com/volute-ml/volute/internal/host"
)

// Prepared is a function with inputs on the device, to be run many times or
// looked into. One goroutine uses it at a time.
type Prepared struct {
	engine  *engine.Engine
	program *engine.Program
	call    engine.Call
}

// Prepare compiles the model for the inputs and copies them to the device. The
// result holds working memory, and must be closed before the function is.
func (f *Function) Prepare(ctx context.Context, inputs ...tensor.Tensor) (*Prepared, error) {
	p, err := f.bind(ctx, inputs)
	if err != nil {
		return nil, err
	}
	return &p, nil
}

// Start queues one run.
func (p *Prepared) Start() error {
	if p.program == nil {
		return ErrClosed
	}
	return p.call.Start()
}

// Wait is [Function.Wait].
func (p *Prepared) Wait() error { return p.engine.Sync() }

// Outputs waits for the last run and returns its outputs.
func (p *Prepared) Outputs() ([]tensor.Tensor, error) {
	if p.program == nil {
		return nil, ErrClosed
	}
	arrays, err := p.call.Outputs()
	var outputs []tensor.Tensor
	for _, a := range arrays {
		outputs = append(outputs, host.Tensor(a))
	}
	return outputs, err
}

// Report says which kernels were chosen and how memory was laid out.
func (p *Prepared) Report() (Report, error) {
	if p.program == nil {
		return Report{}, ErrClosed
	}
	return Report(p.program.Summary()), nil
}

// Profile times each kernel by itself. It changes no parameter.
func (p *Prepared) Profile(ctx context.Context) (Profile, error) {
	if p.program == nil {
		return nil, ErrClosed
	}
	timings, err := p.call.Profile(ctx)
	var profile Profile
	for _, t := range timings {
		profile = append(profile, Timing(t))
	}
	return profile, err
}

// Close gives the working memory back.
func (p *Prepared) Close() {
	if p.program != nil {
		p.call.Close()
		p.program.Release()
		p.program = nil
	}
}
