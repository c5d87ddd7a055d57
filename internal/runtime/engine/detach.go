package engine

import (
	"context"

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

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
