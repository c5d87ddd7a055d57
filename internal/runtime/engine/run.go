package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/ir"
)

// Run runs the program once and returns its outputs, which the caller owns but
// for their shapes.
func (p *Program) Run(ctx context.Context, inputs []ir.Array) ([]ir.Array, error) {
	call, err := p.Bind(ctx, inputs)
	if err != nil {
		return nil, err
	}
	defer call.Close()
	if loops, ok := call.linked.(driver.Interrupter); ok && len(p.written) == 0 && ctx.Done() != nil {
		return call.runUntil(ctx, loops)
	}
	return call.run()
}

func (c Call) run() ([]ir.Array, error) {
	if err := c.Start(); err != nil {
		return nil, err
	}
	return c.Outputs()
}

// runUntil is run for a program whose loops may never end.
func (c Call) runUntil(ctx context.Context, loops driver.Interrupter) ([]ir.Array, error) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		loops.Interrupt(true)
		close(interrupted)
	})
	outputs, err := c.run()
	if stop() {
		return outputs, err
	}
	<-interrupted
	loops.Interrupt(false)
	return nil, context.Cause(ctx)
}

// Call is a program with its inputs on the device. One goroutine uses it.
type Call struct {
	program *Program
	lane    *lane
	linked  driver.Program
	kept    bool
}

// Bind waits for working memory and copies the inputs to it. The call must be
// closed before the program is released.
func (p *Program) Bind(ctx context.Context, inputs []ir.Array) (Call, error) {
	if err := p.check(inputs); err != nil {
		return Call{}, err
	}
	l, err := p.engine.lanes.take(ctx)
	if err != nil {
		return Call{}, err
	}
	c := Call{program: p, lane: l}
	c.linked, err = l.link(p.engine.device, p.executable)
	for i, b := range p.schedule.Inputs {
		if b != nil && err == nil {
			err = l.inputs.Write(p.blocks[b].Offset, inputs[i].Data)
		}
	}
	if err != nil {
		c.Close()
		return Call{}, err
	}
	return c, nil
}

func (p *Program) check(inputs []ir.Array) error {
	for i, want := range p.inputs {
		if i >= len(inputs) || !inputs[i].Equal(want) || len(inputs[i].Data) != want.Bytes() {
			return fmt.Errorf("input %d is not the %v that the program was compiled for", i, want)
		}
	}
	for _, c := range p.checks {
		a := inputs[c.Input]
		for i := range a.Shape.Size() {
			if value := a.Int(i); !c.Allows(value) {
				return c.Refusal(value)
			}
		}
	}
	return nil
}

// Start queues one run. It allocates nothing and does not wait for the device.
func (c Call) Start() error {
	p := c.program
	defer p.claim.Drop(p.claim.Hold())
	if p.claim.RevisedSince(p.revisions) {
		return ErrOutdated
	}
	if err := p.ready(); err != nil {
		return err
	}
	if err := c.linked.Run(); err != nil {
		return err
	}
	var err error
	for _, m := range p.written {
		err = errors.Join(err, m.Wrote())
	}
	markCurrent(p.prologue.followers)
	return err
}

// ready brings all that the program reads up to date. The caller holds its claim.
func (p *Program) ready() error {
	if err := p.refresh(); err != nil {
		return err
	}
	return p.prologue.refresh(p.engine)
}

// Outputs waits for the last run and returns its outputs.
func (c Call) Outputs() ([]ir.Array, error) {
	p := c.program
	outputs := make([]ir.Array, len(p.schedule.Outputs))
	for i, ref := range p.schedule.Outputs {
		var err error
		if outputs[i], err = c.read(ref); err != nil {
			return nil, err
		}
	}
	var fault error
	if len(outputs) > p.outputs {
		fault = p.engine.faults.explain(outputs[p.outputs].Int(0))
	} else if p.sticky {
		fault = p.engine.faults.take()
	}
	if fault != nil {
		return nil, fault
	}
	return outputs[:p.outputs], nil
}

func (c Call) read(ref lower.Ref) (ir.Array, error) {
	a, err := ir.Allocate(ref.Type)
	if err != nil {
		return ir.Array{}, err
	}
	if r := c.program.in(c.lane).region(ref); r.Buffer != nil {
		return a, r.Buffer.Read(r.Offset, a.Data)
	}
	return a, nil
}

// Kept returns the call as one that may stay open for long: other calls do not
// wait for its memory, but get their own.
func (c Call) Kept() Call {
	c.program.engine.lanes.vacate()
	c.kept = true
	return c
}

// Close gives the working memory back.
func (c Call) Close() {
	lanes := &c.program.engine.lanes
	if lanes.put(c.lane); !c.kept {
		lanes.vacate()
	}
}
