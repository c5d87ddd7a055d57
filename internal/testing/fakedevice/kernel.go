package fakedevice

import (
	"errors"
	"time"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/reference"
)

// Spec describes a candidate.
type Spec struct {
	Name      string
	Notes     driver.Notes
	Trusted   bool
	Compiles  bool
	Workspace int
	// Time is how long each kernel sleeps, and BuildTime how long Build does.
	// Under testing/synctest they are all the time that passes.
	Time, BuildTime time.Duration
	// Fail, if not nil, gives the error of each stage of a call.
	Fail func(Stage, driver.Call) error
	// Tamper, if not nil, runs after each kernel. The arrays are the step's
	// memory, and the capacity of their data reaches past their ends.
	Tamper func(in, out []ir.Array)
}

// Stage is a point at which a candidate may fail.
type Stage int

// The stages.
const (
	Build Stage = iota
	Link
	Run
)

// FailAt returns a [Spec.Fail] that gives err at one stage.
func FailAt(stage Stage, err error) func(Stage, driver.Call) error {
	return func(s Stage, _ driver.Call) error {
		if s == stage {
			return err
		}
		return nil
	}
}

type kernel struct {
	spec Spec
	call driver.Call
}

func (k kernel) Workspace() int { return k.spec.Workspace }

func (k kernel) fail(stage Stage) error {
	if k.spec.Fail == nil {
		return nil
	}
	return k.spec.Fail(stage, k.call)
}

// Candidates implements driver.Device.
func (d *Device) Candidates(task driver.Task) ([]driver.Candidate, error) {
	candidates := make([]driver.Candidate, len(d.Specs))
	for i, s := range d.Specs {
		if op, ok := task[0].Op.(ir.Joint); ok {
			s.Name += op.Suffix()
			s.Trusted = false
		}
		candidates[i] = driver.Candidate{
			Name: s.Name, Notes: s.Notes, Trusted: s.Trusted, Compiles: s.Compiles,
			Build: func() (driver.Plan, error) { return d.build(s, task) },
		}
	}
	return candidates, nil
}

func (d *Device) build(s Spec, task driver.Task) (driver.Plan, error) {
	time.Sleep(s.BuildTime)
	plan := driver.Plan{Release: func() { d.count(-1, Plans) }}
	for _, call := range task {
		k := kernel{s, call}
		if err := k.fail(Build); err != nil {
			return driver.Plan{}, err
		}
		plan.Kernels = append(plan.Kernels, k)
	}
	d.count(1, Plans, Builds, Builds+"/"+s.Name)
	return plan, nil
}

type program struct {
	device *Device
	steps  []driver.Step
}

// Link implements driver.Device.
func (d *Device) Link(steps []driver.Step) (driver.Program, error) {
	return driver.HostLoops{Kernels: d.linkKernels, Copy: copyRegion}.Link(steps)
}

func copyRegion(dst, src driver.Region) error {
	return dst.Buffer.Write(dst.Offset, src.Buffer.(*buffer).data[src.Offset:][:src.Size])
}

func (d *Device) linkKernels(steps []driver.Step) (driver.Program, error) {
	for _, s := range steps {
		if err := errors.Join(checkStep(s), s.Kernel.(kernel).fail(Link)); err != nil {
			return nil, err
		}
	}
	d.count(1, Programs)
	return program{d, steps}, nil
}

func (p program) Close() { p.device.count(-1, Programs) }

func (p program) Run() error {
	if p.device.Hollow {
		return nil
	}
	for _, s := range p.steps {
		k := s.Kernel.(kernel)
		p.device.count(1, Runs, Runs+"/"+k.spec.Name)
		if err := k.run(view(k.call.In, s.In), view(k.call.Out, s.Out)); err != nil {
			return err
		}
	}
	return nil
}

func (k kernel) run(in, out []ir.Array) error {
	if err := k.fail(Run); err != nil {
		return err
	}
	time.Sleep(k.spec.Time)
	results, err := reference.Eval(k.call.Op, in...)
	if err != nil {
		return err
	}
	for i, r := range results {
		copy(out[i].Data, r.Data)
	}
	if k.spec.Tamper != nil {
		k.spec.Tamper(in, out)
	}
	return nil
}

func view(types []ir.Type, regions []driver.Region) []ir.Array {
	arrays := make([]ir.Array, len(types))
	for i, t := range types {
		if arrays[i].Type = t; t.Bytes() > 0 {
			arrays[i].Data = regions[i].Buffer.(*buffer).data[regions[i].Offset:][:t.Bytes()]
		}
	}
	return arrays
}
