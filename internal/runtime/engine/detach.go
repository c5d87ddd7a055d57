package engine

import (
	"context"
	"time"

	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
)

// maxDetached bounds the work that callers have left behind, and that they wait for.
const maxDetached = 64

// detach returns the result of slow work, or the context's error as soon as it has one. The
// work then goes on, for later callers, and discard gets its result. The caller has entered
// the engine. Work may fail through [ir.Failf].
func detach[T any](ctx context.Context, e *Engine, work func() T, discard func(T)) (T, error) {
	e.counters.waiting.Add(1)
	defer e.counters.waiting.Add(-1)
	type outcome struct {
		value T
		err   error
	}
	try := func() (o outcome) {
		o.err = ir.Try(func() { o.value = work() })
		return o
	}
	var none T
	if ctx.Done() == nil {
		o := try()
		return o.value, o.err
	}
	if err := context.Cause(ctx); err != nil {
		return none, err
	}
	select {
	case e.detached <- struct{}{}:
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
	done := make(chan outcome)
	e.users.Go(func() {
		defer func() { <-e.detached }()
		o := try()
		select {
		case done <- o:
		case <-ctx.Done():
			if o.err == nil {
				discard(o.value)
			}
		}
	})
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// shortRun is what a caller may have to wait past the end of its context.
const shortRun = 10 * time.Millisecond

// IsPrompt reports whether a run is sure to be short, so that it needs no goroutine for its
// caller to be able to leave. Measurements would be ahead of it in a device's queue.
func (p *Program) IsPrompt() bool {
	took := time.Duration(p.took.Load())
	return took > 0 && took < shortRun && !tuner.Measuring()
}

// Finish runs the call, closes it and returns its outputs. If the context ends, it returns at
// once and leaves a long run to itself, unless that assigns to a variable.
func (c Call) Finish(ctx context.Context) ([]ir.Array, error) {
	if p := c.program; ctx.Done() == nil || p.assigns || p.IsPrompt() {
		defer c.Close()
		return c.Run(ctx)
	}
	return c.finishAside(ctx)
}

func (c Call) finishAside(ctx context.Context) ([]ir.Array, error) {
	type outcome struct {
		outputs []ir.Array
		err     error
	}
	done := make(chan outcome, 1)
	go func() {
		outputs, err := c.Run(ctx)
		c.Close()
		done <- outcome{outputs, err}
	}()
	select {
	case o := <-done:
		return o.outputs, o.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
