package engine

import (
	"context"
	"slices"

	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/hostmem"
)

// Row is one request's part of each input and output of a batch. A run replaces an output that is
// nil with new memory.
type Row struct{ In, Out [][]byte }

// RunRows runs a program whose inputs and outputs have the requests on their first axis. It may
// have room for more, whose inputs are zeros. Context is as in [Call.Run].
func (p *Program) RunRows(ctx context.Context, rows []*Row) error {
	c, err := p.open(context.Background(), nil)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.writeRows(rows); err != nil {
		return err
	}
	return c.runUntil(ctx, func() error {
		for i, ref := range p.schedule.Outputs {
			if err := c.readRows(rows, i, ref); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c Call) writeRows(rows []*Row) error {
	p := c.program
	for i, b := range p.schedule.Inputs {
		if b == nil {
			continue
		}
		for at, row := range rows {
			c.lane.note(p.blocks[b].Offset+at*len(row.In[i]), row.In[i])
		}
	}
	return c.lane.writeParts(p.sizes.inputs)
}

func (c Call) readRows(rows []*Row, output int, ref lower.Ref) error {
	size := ref.Type.Bytes() / ref.Type.Shape[0]
	if rows[0].Out[output] == nil {
		if err := allocateRows(rows, output, size); err != nil {
			return err
		}
	}
	if size == 0 {
		return nil
	}
	r := c.program.in(c.lane).region(ref)
	for at, row := range rows {
		c.lane.note(r.Offset+at*size, row.Out[output])
	}
	return c.lane.readParts(r.Buffer)
}

// sharedBytes bounds the memory that several rows' outputs share, all of which one keeps alive.
const sharedBytes = 32 << 10

// allocateRows gives each row an output. One goroutine does that while a device works, and in few
// pieces, in far less time than a crowd that contends for the heap.
func allocateRows(rows []*Row, output, size int) error {
	for neighbours := range slices.Chunk(rows, max(sharedBytes/max(size, 1), 1)) {
		memory, err := hostmem.Make(len(neighbours) * size)
		if err != nil {
			return err
		}
		for i, row := range neighbours {
			row.Out[output] = slices.Clip(memory[i*size:][:size])
		}
	}
	return nil
}
