package kernelbench

import (
	"errors"
	"slices"
	"time"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Program is a plan linked on a rig, with scratch memory: a reserve and workspaces.
type Program struct {
	driver.Program
	rig     *Rig
	scratch *arena
	steps   []driver.Step
	repeats int // how often one run goes through the steps
}

// scratchFor allocates a reserve and workspaces that will do for any of the plans.
func (r *Rig) scratchFor(plans ...driver.Plan) (*arena, error) {
	sizes := make([]int, 1+len(r.task))
	for _, plan := range plans {
		sizes[0] = max(sizes[0], plan.Reserve)
		for i, k := range plan.Kernels {
			sizes[1+i] = max(sizes[1+i], k.Workspace())
		}
	}
	return newArena(r.device, fence, guardBytes, sizes...)
}

// Share gives the plans one scratch memory between them. From then on no others
// may be linked, and its guard zones fit only the largest.
func (r *Rig) Share(plans ...driver.Plan) (err error) {
	r.shared, err = r.scratchFor(plans...)
	return err
}

// Link links a plan's kernels over the rig's memory.
func (r *Rig) Link(plan driver.Plan) (_ *Program, err error) {
	p := &Program{rig: r, scratch: r.shared, repeats: 1}
	if p.scratch == nil {
		if p.scratch, err = r.scratchFor(plan); err != nil {
			return nil, err
		}
	}
	p.steps = r.steps(plan, p.scratch.regions[0], p.scratch.regions[1:])
	if p.Program, err = r.device.Link(p.steps); err != nil {
		p.freeScratch()
		return nil, err
	}
	return p, nil
}

func (r *Rig) steps(plan driver.Plan, reserve driver.Region, workspaces []driver.Region) []driver.Step {
	in, out := slices.Clone(r.in), slices.Clone(r.out)
	for i, t := range Results(r.task) {
		if t.DType == ir.Opaque {
			out[i] = reserve
		}
	}
	for operand, result := range handovers(r.task) {
		in[operand] = out[result]
	}
	steps := make([]driver.Step, len(r.task))
	for i, call := range r.task {
		steps[i] = driver.Step{Kernel: plan.Kernels[i], In: in[:len(call.In)], Out: out[:len(call.Out)], Workspace: workspaces[i]}
		out = out[len(call.Out):]
	}
	return steps
}

// Close frees the program, and its scratch memory unless that is shared.
func (p *Program) Close() {
	p.Program.Close()
	p.freeScratch()
}

func (p *Program) freeScratch() {
	if p.scratch != p.rig.shared {
		p.scratch.buffer.Free()
	}
}

// PoisonScratch fills the workspace and the reserve with NaN.
func (p *Program) PoisonScratch() error { return fill(poison, p.scratch.regions...) }

// CheckGuards returns an error that wraps [ErrWrong] if anything has been
// written beside an operand, a result or the scratch memory.
func (p *Program) CheckGuards() error {
	err := errors.Join(p.scratch.checkGuards("its workspace or reserve"), p.rig.arenas[0].checkGuards("its results"))
	for _, a := range p.rig.arenas[1:] {
		if err == nil {
			err = a.checkGuards("its results, beside an operand")
		}
	}
	return err
}

// Time queues that many runs at once, as a training loop does, and returns the
// time that the task took in each.
func (p *Program) Time(runs int) (time.Duration, error) {
	if err := p.rig.device.Sync(); err != nil {
		return 0, err
	}
	start := time.Now()
	for range runs {
		if err := p.Run(); err != nil {
			return 0, err
		}
	}
	err := p.rig.device.Sync()
	return max(time.Since(start)/time.Duration(runs*p.repeats), 1), err
}

// Burst returns how many runs fill span, for a task that takes about each. It
// links a very short task several times over, since in a real program it would
// not pay for a launch of its own.
func (p *Program) Burst(each, span time.Duration) (runs int, err error) {
	const short, repeats = 30 * time.Microsecond, 8
	if each < short && p.repeats == 1 {
		longer, err := p.rig.device.Link(slices.Repeat(p.steps, repeats))
		if err != nil {
			return 0, err
		}
		p.Program.Close()
		p.Program, p.repeats = longer, repeats
		if err := p.Run(); err != nil {
			return 0, err
		}
	}
	return int(max(span/(each*time.Duration(p.repeats)), 1)), nil
}
