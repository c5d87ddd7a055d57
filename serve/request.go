package serve

import (
	"context"
	"sync"
	"time"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// request is one step of one stream. It holds none of its caller's memory.
type request struct {
	// inputs has the bytes of each of the group's.
	inputs [][]byte
	// read and write are rows of the group's table. A negative one is not written.
	read, write int32
	arrived     time.Time
	// ctx, unless nil, ends a run that may not end by itself, and stop ends ctx.
	ctx  context.Context
	stop context.CancelCauseFunc

	done chan struct{}
	// The outcome: the whole batch's outputs, and the request's row in them.
	outputs []ir.Array
	row     int
	err     error
}

func (r *request) cancel(cause error) {
	if r.stop != nil {
		r.stop(cause)
	}
}

func fail(requests []*request, err error) {
	for _, r := range requests {
		r.err = err
	}
}

// run runs some requests as a batch of so many rows, and gives each its outcome.
func (g *group) run(p *engine.Program, rows int, requests []*request) {
	if len(requests) == 0 {
		return
	}
	start := time.Now()
	g.server.counters.batched(requests, start)
	outputs, err := g.outputsOf(p, rows, requests)
	for row, r := range requests {
		r.outputs = outputs
		r.row = row
		r.err = err
	}
	g.ended = time.Now()
	g.took = max(g.ended.Sub(start), 1)
	g.expected = len(requests) + int(g.length.Load())
}

// stagings holds the memory in which batches are put together.
var stagings = sync.Pool{New: func() any { return new(staging) }}

type staging struct {
	inputs []ir.Array
	shapes []ir.Shape
}

// input returns an input of a batch, with undefined elements.
func (s *staging) input(index, rows int, t ir.Type) (ir.Array, error) {
	for len(s.inputs) <= index {
		s.inputs = append(s.inputs, ir.Array{})
		s.shapes = append(s.shapes, nil)
	}
	s.shapes[index] = append(append(s.shapes[index][:0], rows), t.Shape...)
	a := ir.Array{Type: ir.Type{DType: t.DType, Shape: s.shapes[index]}, Data: s.inputs[index].Data}
	size := a.Bytes()
	// Memory that a far larger batch has left is not kept.
	const slack = 1 << 20
	if cap(a.Data) < size || cap(a.Data) > 4*size+slack {
		var err error
		if a, err = ir.Allocate(a.Type); err != nil {
			return ir.Array{}, err
		}
	}
	a.Data = a.Data[:size]
	s.inputs[index] = a
	return a, nil
}

func (g *group) outputsOf(p *engine.Program, rows int, requests []*request) ([]ir.Array, error) {
	staged := stagings.Get().(*staging)
	defer stagings.Put(staged)
	if err := g.stage(staged, rows, requests); err != nil {
		return nil, err
	}
	call, err := p.Bind(context.Background(), staged.inputs)
	if err != nil {
		return nil, err
	}
	defer call.Close()
	if ctx := requests[0].ctx; ctx != nil {
		return call.Run(ctx)
	}
	return call.Run(context.Background())
}

func (g *group) stage(staged *staging, rows int, requests []*request) error {
	for i, t := range g.inputs {
		if !t.Present() {
			continue
		}
		a, err := staged.input(i, rows, t)
		if err != nil {
			return err
		}
		rest := a.Data
		for _, r := range requests {
			rest = rest[copy(rest, r.inputs[i]):]
		}
		clear(rest)
	}
	if g.table == nil {
		return nil
	}
	a, err := staged.input(len(g.inputs), 2, ir.TypeOf(ir.Int32, rows))
	if err != nil {
		return err
	}
	read, write := ir.As[int32](a.Data)[:rows], ir.As[int32](a.Data)[rows:]
	for row := range rows {
		read[row] = initialRow
		write[row] = noRow
		if row < len(requests) {
			read[row] = requests[row].read
			write[row] = requests[row].write
		}
	}
	return nil
}
