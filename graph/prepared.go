package graph

import (
	"context"
	"errors"
	"sync"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/runtime/engine"
)

// Prepared is a function with inputs on the device, to be run many times or
// looked into. It is safe for concurrent use.
type Prepared struct {
	function *Function
	detach   func() bool // from the function's Close

	mu      sync.Mutex
	call    *engine.Call // nil once closed
	started bool         // whether the working memory holds a run's outputs
}

// Prepare compiles the model for the inputs and copies them to the device. The
// result holds working memory until it or the function is closed.
func (f *Function) Prepare(ctx context.Context, inputs ...tensor.Tensor) (*Prepared, error) {
	call, err := f.bind(ctx, engine.Exact, inputs)
	if err != nil {
		return nil, err
	}
	call = call.Kept()
	p := &Prepared{function: f, call: &call}
	p.detach = context.AfterFunc(f.open, p.release)
	return p, nil
}

func (p *Prepared) with(use func(*engine.Call) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.call == nil {
		return ErrClosed
	}
	return use(p.call)
}

// Start queues one run.
func (p *Prepared) Start() error {
	return p.with(func(call *engine.Call) error {
		err := call.Start()
		p.started = err == nil
		return err
	})
}

// Wait is [Function.Wait].
func (p *Prepared) Wait() error { return p.function.Wait() }

// Outputs waits for the last run and returns its outputs.
func (p *Prepared) Outputs() (outputs []tensor.Tensor, err error) {
	err = p.with(func(call *engine.Call) (err error) {
		if !p.started {
			return errors.New("there are no outputs until Start has been called")
		}
		outputs, err = tensorsOf(call.Outputs())
		return err
	})
	return outputs, err
}

// Report says which kernels were chosen and how memory was laid out.
func (p *Prepared) Report() (report Report, err error) {
	err = p.with(func(call *engine.Call) error {
		report = Report(call.Program().Summary())
		return nil
	})
	return report, err
}

// Profile times each kernel by itself. It changes no parameter, but discards the
// last run's outputs.
func (p *Prepared) Profile(ctx context.Context) (profile Profile, err error) {
	err = p.with(func(call *engine.Call) error {
		p.started = false
		timings, err := call.Profile(ctx)
		for _, t := range timings {
			profile = append(profile, Timing(t))
		}
		return err
	})
	return profile, err
}

// Close gives the working memory back.
func (p *Prepared) Close() {
	p.detach()
	p.release()
}

func (p *Prepared) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.call != nil {
		p.call.Close()
		p.call = nil
	}
}
