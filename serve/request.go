package serve

import (
	"cmp"
	"context"
	"time"

	"github.com/volute-ml/volute/internal/runtime/engine"
)

// request is one step of one stream. It holds none of its caller's memory.
type request struct {
	// Row has the bytes of the group's inputs and outputs.
	engine.Row
	arrived time.Time
	// ctx, unless nil, ends a run that may not end by itself, and stop ends ctx.
	ctx  context.Context
	stop context.CancelCauseFunc

	done chan struct{}
	err  error
}

func (r *request) cancel(cause error) {
	if r.stop != nil {
		r.stop(cause)
	}
}

func conclude(requests []*request, err error) {
	for _, r := range requests {
		r.err = err
	}
}

// run runs some requests as a batch, and gives each its outcome.
func (g *group) run(p *engine.Program, requests []*request) {
	if len(requests) == 0 {
		return
	}
	start := time.Now()
	g.server.counters.batched(requests, start)
	for _, r := range requests {
		g.rows = append(g.rows, &r.Row)
	}
	conclude(requests, p.RunRows(cmp.Or(requests[0].ctx, context.Background()), g.rows))
	clear(g.rows)
	g.rows = g.rows[:0]
	g.ended = time.Now()
	g.took = max(g.ended.Sub(start), 1)
	g.expected = len(requests) + int(g.length.Load())
}
