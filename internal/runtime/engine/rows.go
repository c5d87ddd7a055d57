package engine

import (
	"context"

	"github.com/volute-ml/volute/device/driver"
)

// Row is one request's part of each input and output of a batch.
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
			if err := c.readRows(rows, i, p.in(c.lane).region(ref)); err != nil {
				return err
			}
		}
		return nil
	})
}

// writeRows makes one copy to a device with a queue, where each is dear. On others it copies
// each byte once.
func (c Call) writeRows(rows []*Row) error {
	p, device := c.program, c.lane.inputs
	staged, err := c.lane.stage(p.sizes.inputs)
	if err != nil {
		return err
	}
	queued := p.engine.info.Queued
	for i, b := range p.schedule.Inputs {
		if b == nil {
			continue
		}
		at := p.blocks[b].Offset
		end := at + b.Type.Bytes()
		for _, row := range rows {
			if queued {
				copy(staged[at:], row.In[i])
			} else if err := device.Write(at, row.In[i]); err != nil {
				return err
			}
			at += len(row.In[i])
		}
		clear(staged[at:end])
		if !queued && at < end {
			if err := device.Write(at, staged[at:end]); err != nil {
				return err
			}
		}
	}
	if queued {
		return device.Write(0, staged)
	}
	return nil
}

func (c Call) readRows(rows []*Row, output int, r driver.Region) error {
	size := len(rows[0].Out[output])
	if size == 0 {
		return nil
	}
	if len(rows) == 1 || !c.program.engine.info.Queued {
		for i, row := range rows {
			if err := r.Buffer.Read(r.Offset+i*size, row.Out[output]); err != nil {
				return err
			}
		}
		return nil
	}
	staged, err := c.lane.stage(len(rows) * size)
	if err != nil {
		return err
	}
	if err := r.Buffer.Read(r.Offset, staged); err != nil {
		return err
	}
	for i, row := range rows {
		copy(row.Out[output], staged[i*size:])
	}
	return nil
}
