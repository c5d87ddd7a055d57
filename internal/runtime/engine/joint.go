package engine

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/compiler/tuner"
)

// join lets a GPU's kernels do the work beside them, where the tuner finds that faster than
// the steps that it has chosen so far.
func (x *executable) join(e *Engine, haste tuner.Haste) error {
	if !e.info.Queued {
		return nil
	}
	for side := range lower.Sides {
		if err := x.joinSide(e, side, haste); err != nil {
			return err
		}
	}
	return nil
}

// firstJoints returns those that join will measure first, by the tasks of their kernels.
func (x *executable) firstJoints(e *Engine, haste tuner.Haste) map[int]lower.Task {
	joints := map[int]lower.Task{}
	if e.info.Queued && haste == tuner.Thorough {
		for _, j := range x.schedule.Junctions(lower.After, e.device.Supports) {
			joints[j.Apart[0].Task] = j.Task
		}
	}
	return joints
}

func (x *executable) joinSide(e *Engine, side lower.Side, haste tuner.Haste) error {
	junctions := x.schedule.Junctions(side, e.device.Supports)
	if len(junctions) == 0 {
		return nil
	}
	requests := make([]tuner.Request, len(junctions))
	for i, j := range junctions {
		requests[i] = e.request(j.Task, haste)
		requests[i].Incumbent = x.apart(j, side)
	}
	plans, choices, err := e.tuner.PickMore(x.choices, requests)
	if err != nil {
		return err
	}
	var joined []lower.Junction
	for i, j := range junctions {
		if choices[i].Winner != requests[i].Incumbent.Name {
			j.Step.Task = len(x.schedule.Tasks)
			joined = append(joined, j)
		}
		x.schedule.Tasks = append(x.schedule.Tasks, j.Task)
	}
	x.plans = append(x.plans, plans...)
	x.choices = append(x.choices, choices...)
	x.schedule.Join(joined)
	return nil
}

// apart returns a junction's two steps as a candidate for its task. It has the name of the
// kernel's own winner, so that one that is forced stays.
func (x *executable) apart(j lower.Junction, side lower.Side) *driver.Candidate {
	kernel := j.Apart[0]
	if side == lower.Before {
		kernel = j.Apart[1]
	}
	// The workspace holds the tensor between the steps if the joint has none, and then their own.
	refs := slices.Concat(j.Step.In, j.Step.Out)
	own := 0
	if !slices.ContainsFunc(refs, j.Between.Coincides) {
		own = driver.Aligned(j.Between.Type.Bytes())
	}
	subprogram := driver.Subprogram{Bytes: own + max(x.kernel(j.Apart[0]).Workspace(), x.kernel(j.Apart[1]).Workspace())}
	subprogram.Steps = func(whole driver.Step) (steps []driver.Step) {
		regions := slices.Concat(whole.In, whole.Out)
		place := func(part []lower.Ref) []driver.Region {
			placed := make([]driver.Region, len(part))
			for i, ref := range part {
				if at := slices.IndexFunc(refs, ref.Coincides); at >= 0 {
					placed[i] = regions[at]
				} else if ref.Buffer != nil {
					placed[i] = within(whole.Workspace, 0, ref.Type.Bytes())
				}
			}
			return placed
		}
		for _, s := range j.Apart {
			step := driver.Step{Kernel: x.kernel(s), In: place(s.In), Out: place(s.Out)}
			if bytes := step.Kernel.Workspace(); bytes > 0 {
				step.Workspace = within(whole.Workspace, own, bytes)
			}
			steps = append(steps, step)
		}
		return steps
	}
	build := func() (driver.Plan, error) { return driver.Plan{Kernels: []driver.Kernel{subprogram}}, nil }
	return &driver.Candidate{Name: x.choices[kernel.Task].Winner, Trusted: true, Build: build}
}
