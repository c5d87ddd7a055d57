package engine

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/decompose"
)

// composedName is the candidate that runs an op's composed form.
const composedName = "composed"

// rivals returns the candidates that a task has besides the device's: for an
// [ir.Contested] op, its composed form.
func (e *Engine) rivals(task driver.Task) []driver.Candidate {
	call := task[0]
	if _, contested := call.Op.(ir.Contested); !contested {
		return nil
	}
	return []driver.Candidate{{Name: composedName, Trusted: true, Build: func() (plan driver.Plan, err error) {
		if failure := ir.Try(func() { plan, err = e.composed(call) }); failure != nil {
			return driver.Plan{}, failure
		}
		return plan, err
	}}}
}

// composed compiles a call's composed form into one kernel, whose own kernels are the
// likeliest of each. It fails through [ir.Failf].
func (e *Engine) composed(call driver.Call) (driver.Plan, error) {
	body := ir.Trace(call.In, func(in []*ir.Value) []*ir.Value {
		return pass.Optimize(decompose.Form(call.Op, in), pass.Options{Supports: e.device.Supports})
	})
	x := &executable{schedule: lower.Body(body, e.info)}
	for _, ref := range x.schedule.Outputs {
		ref.Buffer.IsInput = true // it lies outside the arena
	}
	if err := x.pick(e, e.guesser, tuner.Thorough); err != nil {
		return driver.Plan{}, err
	}
	x.layout = layOut(x, e.info.Queued)
	kernel := driver.Subprogram{Bytes: x.sizes.arena, Steps: func(s driver.Step) []driver.Step {
		p := placer{executable: x, arena: s.Workspace, given: map[*lower.Buffer]driver.Region{}}
		for i, b := range x.schedule.Inputs {
			p.given[b] = s.In[i]
		}
		for i, ref := range x.schedule.Outputs {
			p.given[ref.Buffer] = s.Out[i]
		}
		return p.steps(x.schedule.Steps)
	}}
	return driver.Plan{Kernels: []driver.Kernel{kernel}, Release: func() { e.noteFreed(x.free()) }}, nil
}
