package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/compiler/pass"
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
	return call.Run(ctx)
}

// Run starts the call and returns its outputs. A context that is done ends a loop that could
// be endless.
func (c Call) Run(ctx context.Context) (outputs []ir.Array, err error) {
	err = c.runUntil(ctx, func() (err error) {
		outputs, err = c.Outputs()
		return err
	})
	if err != nil {
		return nil, err
	}
	return outputs, nil
}

// runUntil starts the call and has its outputs read, unless the context interrupts its loops.
func (c Call) runUntil(ctx context.Context, read func() error) error {
	run := func() error {
		start := time.Now()
		if err := c.Start(); err != nil {
			return err
		}
		err := read()
		c.program.took.Store(int64(max(time.Since(start), 1)))
		return err
	}
	loops, ok := c.linked.(driver.Interrupter)
	if !ok || len(c.program.written) > 0 || ctx.Done() == nil {
		return run()
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		loops.Interrupt(true)
		close(interrupted)
	})
	err := run()
	if stop() {
		return err
	}
	<-interrupted
	loops.Interrupt(false)
	return context.Cause(ctx)
}

// Call is a program with its inputs on the device. One goroutine uses it.
type Call struct {
	program *Program
	form    *Form // nil unless the inputs are padded
	lane    *lane
	linked  driver.Program
	kept    bool
	owner   bool // whether Close releases the program
	started bool // whether its one run was started when it was bound
}

// Program returns what the call runs.
func (c Call) Program() *Program { return c.program }

// Bind waits for working memory and copies the inputs to it. The call must be
// closed before the program is released.
func (p *Program) Bind(ctx context.Context, inputs []ir.Array) (Call, error) {
	if err := p.check(inputs); err != nil {
		return Call{}, err
	}
	return p.bind(ctx, nil, inputs)
}

func (p *Program) bind(ctx context.Context, form *Form, inputs []ir.Array) (Call, error) {
	c, err := p.open(ctx, form)
	if err != nil {
		return Call{}, err
	}
	if err := c.write(inputs); err != nil {
		c.Close()
		return Call{}, err
	}
	return c, nil
}

// open returns a call whose inputs are yet to be written.
func (p *Program) open(ctx context.Context, form *Form) (Call, error) {
	l, err := p.engine.lanes.take(ctx)
	if err != nil {
		return Call{}, err
	}
	c := Call{program: p, form: form, lane: l}
	c.linked, err = l.link(p.engine.device, p.executable)
	if err != nil {
		c.Close()
		return Call{}, err
	}
	return c, nil
}

func (c Call) write(inputs []ir.Array) error {
	p := c.program
	for i, b := range p.schedule.Inputs {
		if b != nil {
			c.lane.notePadded(p.blocks[b].Offset, c.form.input(i, inputs), p.inputs[i].Shape)
		}
	}
	return c.lane.writeParts(p.sizes.inputs)
}

func (p *Program) check(inputs []ir.Array) error {
	for i, want := range p.inputs {
		if i >= len(inputs) || !inputs[i].Equal(want) || len(inputs[i].Data) != want.Bytes() {
			return fmt.Errorf("input %d is not the %v that the program was compiled for", i, want)
		}
	}
	return checkIndices(p.checks, inputs)
}

func checkIndices(checks []pass.InputCheck, inputs []ir.Array) error {
	for _, c := range checks {
		if err := c.Verify(inputs[c.Input]); err != nil {
			return err
		}
	}
	return nil
}

// Start queues one run. It allocates nothing and does not wait for the device.
func (c Call) Start() error {
	if c.started {
		return nil
	}
	p := c.program
	defer p.claim.Drop(p.claim.Hold())
	if p.claim.RevisedSince(p.revisions) || c.form != nil && p.claim.RevisedSince(c.form.revisions) {
		return ErrOutdated
	}
	if err := p.ready(); err != nil {
		return err
	}
	if err := c.linked.Run(); err != nil {
		return err
	}
	p.engine.counters.ran(c.form != nil)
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
		want := ref.Type
		if c.form != nil {
			want = c.form.Outputs[i]
		}
		var err error
		if outputs[i], err = c.read(ref, want); err != nil {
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

// read returns the first elements, on each axis, of an output.
func (c Call) read(ref lower.Ref, want ir.Type) (ir.Array, error) {
	a, err := ir.Allocate(want)
	if err != nil {
		return ir.Array{}, err
	}
	r := c.program.in(c.lane).region(ref)
	if r.Buffer == nil {
		return a, nil
	}
	c.lane.notePadded(r.Offset, a, ref.Type.Shape)
	return a, c.lane.readParts(r.Buffer)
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
	lanes.put(c.lane, c.program.sizes)
	if !c.kept {
		lanes.vacate()
	}
	if c.owner {
		c.program.Release()
	}
}
