package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// executable is a schedule with its kernels chosen and its memory laid out. It
// runs in any lane that is large enough.
type executable struct {
	schedule *lower.Schedule
	plans    []driver.Plan
	choices  []autotune.Choice

	layout

	mirrors map[ir.Storage]*variables.Mirror
	// read and written leave out derived variables, which exist on the device alone.
	read, written []*variables.Mirror
}

// build compiles g.
func (e *Engine) build(g ir.Graph, haste tuner.Haste) (*executable, error) {
	x := &executable{mirrors: map[ir.Storage]*variables.Mirror{}}
	if err := ir.Try(func() { x.schedule = lower.Lower(g.Outputs, g.Updates, e.info) }); err != nil {
		return nil, err
	}
	if err := x.pick(e, e.tuner, haste); err != nil {
		return nil, err
	}
	if err := x.join(e, haste); err != nil {
		return nil, errors.Join(err, x.free())
	}
	x.layout = layOut(x, e.info.Queued)
	if err := x.mirror(e, x.schedule.Steps); err != nil {
		return nil, errors.Join(err, x.free())
	}
	return x, nil
}

// pick chooses the kernels.
func (x *executable) pick(e *Engine, t *tuner.Tuner, haste tuner.Haste) (err error) {
	requests := make([]tuner.Request, len(x.schedule.Tasks))
	sequels := sync.OnceValue(func() map[int]lower.Task { return x.firstJoints(e, haste) })
	for i, task := range x.schedule.Tasks {
		requests[i] = e.request(task, haste)
		requests[i].Sequel = func() (tuner.Request, bool) {
			joint, ok := sequels()[i]
			return e.request(joint, haste), ok
		}
		requests[i].Rivals = e.rivals(task.Calls)
	}
	x.plans, x.choices, err = t.Pick(requests)
	return err
}

func (e *Engine) request(task lower.Task, haste tuner.Haste) tuner.Request {
	return tuner.Request{
		Task:  task.Calls,
		Site:  task.Site,
		TF32:  e.config.Precision != device.F32,
		BF16:  e.config.Precision == device.BF16,
		Haste: haste,
	}
}

func (x *executable) kernel(s lower.Step) driver.Kernel { return x.plans[s.Task].Kernels[s.Call] }

// mirror puts the variables of some steps on the device.
func (x *executable) mirror(e *Engine, steps []lower.Step) error {
	for _, s := range steps {
		if s.Loop != nil {
			if err := x.mirror(e, s.Loop.Body); err != nil {
				return err
			}
		}
		for i, ref := range slices.Concat(s.In, s.Out) {
			if ref.Buffer == nil || ref.Buffer.Variable == nil {
				continue
			}
			if err := x.mirrorVariable(e, ref.Buffer.Variable, i >= len(s.In)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *executable) mirrorVariable(e *Engine, storage ir.Storage, written bool) error {
	v := variables.For(storage)
	m, known := x.mirrors[storage]
	if !known {
		var err error
		if m, err = v.Mirror(e.device); err != nil {
			return fmt.Errorf("placing a variable of type %v: %w", v.Type(), err)
		}
		x.mirrors[storage] = m
	}
	switch {
	case e.derived.has(v):
	case written:
		x.written = append(x.written, m)
	case !known:
		x.read = append(x.read, m)
	}
	return nil
}

// variables returns those that the schedule reads.
func (x *executable) variables() []*variables.Variable {
	variables := make([]*variables.Variable, len(x.read))
	for i, m := range x.read {
		variables[i] = m.Variable
	}
	return variables
}

// refresh brings the variables that the schedule reads up to date on the device.
func (x *executable) refresh() error {
	for _, m := range x.read {
		if err := m.Refresh(); err != nil {
			return err
		}
	}
	return nil
}

// free releases what x holds. Nothing may be linked from it any more.
func (x *executable) free() (err error) {
	for _, plan := range x.plans {
		plan.Close()
	}
	for _, m := range x.mirrors {
		err = errors.Join(err, m.Release())
	}
	return err
}
