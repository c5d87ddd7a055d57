package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/ir"
)

// Timing is how long one step takes by itself. A loop's steps follow it, one deeper and with
// the time of all their iterations, and the loop has only the time that they leave.
type Timing struct {
	Op, Kernel, Site string
	Duration         time.Duration
	Depth            int
	Flops, Bytes     float64
}

const (
	profileRounds = 7
	// repeats spreads over several runs the cost of a launch and a wait, or of packing a
	// loop's weights.
	repeats = 16
)

// probe is a step that is linked by itself.
type probe struct {
	lower.Step
	program driver.Program
	runs    int // of the step, in one of the program
	samples []time.Duration
	body    []*probe
}

// profiler holds the probes of one call.
type profiler struct {
	Call
	all     []*probe // each loop comes before its body
	scratch []driver.Buffer
}

// Profile times each step of the call, in order. It changes no variable.
func (c Call) Profile(ctx context.Context) ([]Timing, error) {
	p := c.program
	defer p.claim.Drop(p.claim.Hold())
	if err := p.ready(); err != nil {
		return nil, err
	}
	pr := &profiler{Call: c}
	defer pr.close()
	probes, err := pr.link(p.schedule.Steps, p.in(c.lane).steps(p.schedule.Steps), nil)
	if err != nil {
		return nil, err
	}
	if err := pr.sample(ctx); err != nil {
		return nil, err
	}
	return p.timings(probes, 0, 1), nil
}

// link makes probes of the steps of a program, or of the body of the loop around them.
func (pr *profiler) link(steps []lower.Step, placed []driver.Step, around *driver.Step) ([]*probe, error) {
	probes := make([]*probe, len(steps))
	for i, step := range placed {
		if err := pr.spareVariables(step.Out); err != nil {
			return nil, err
		}
		repeated, runs := pr.repeated(step, around)
		program, err := pr.program.engine.device.Link(repeated)
		if err != nil {
			return nil, err
		}
		probes[i] = &probe{Step: steps[i], program: program, runs: runs}
		pr.all = append(pr.all, probes[i])
		// A body runs here on what its loop has left, on which an inner one might not end.
		if step.Loop == nil || slices.ContainsFunc(step.Loop.Body, mayNotEnd) {
			continue
		}
		if probes[i].body, err = pr.link(steps[i].Loop.Body, step.Loop.Body, &step); err != nil {
			return nil, err
		}
	}
	return probes, nil
}

func mayNotEnd(s driver.Step) bool {
	return s.Loop != nil && (s.Loop.Times == driver.Unbounded || slices.ContainsFunc(s.Loop.Body, mayNotEnd))
}

// spareVariables replaces the results that lie outside the arena.
func (pr *profiler) spareVariables(out []driver.Region) error {
	for i, r := range out {
		if r.Buffer == nil || r.Buffer == pr.lane.arena {
			continue
		}
		scratch, err := pr.program.engine.device.Alloc(r.Size)
		if err != nil {
			return err
		}
		pr.scratch = append(pr.scratch, scratch)
		out[i] = driver.Region{Buffer: scratch, Size: r.Size}
	}
	return nil
}

// repeated returns what one timing of a step runs, and how often that runs the step. A loop
// runs once, since it changes the states that it starts from.
func (pr *profiler) repeated(step driver.Step, around *driver.Step) ([]driver.Step, int) {
	alone := []driver.Step{step}
	switch {
	case step.Loop != nil:
		return alone, 1
	case pr.program.engine.info.Queued:
		return slices.Repeat(alone, repeats), repeats
	case around != nil:
		loop := &driver.Loop{Body: alone, Times: min(repeats, around.Loop.Times)}
		return []driver.Step{{Loop: loop, In: step.In, Out: step.Out, Workspace: around.Workspace}}, loop.Times
	}
	return alone, 1
}

// sample runs the probes in turn, so that each finds the caches as it does in a real run.
func (pr *profiler) sample(ctx context.Context) error {
	for range profileRounds {
		for _, probe := range pr.all {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			start := time.Now()
			if err := errors.Join(probe.program.Run(), pr.program.engine.device.Sync()); err != nil {
				return err
			}
			probe.samples = append(probe.samples, time.Since(start)/time.Duration(probe.runs))
		}
	}
	return nil
}

func (pr *profiler) close() {
	for _, probe := range pr.all {
		probe.program.Close()
	}
	for _, b := range pr.scratch {
		b.Free()
	}
}

func (p *probe) median() float64 {
	slices.Sort(p.samples)
	return float64(p.samples[len(p.samples)/2])
}

// timings lists steps that run so many times.
func (p *Program) timings(probes []*probe, depth int, times float64) (timings []Timing) {
	for _, probe := range probes {
		var iteration, iterations float64
		for _, inner := range probe.body {
			iteration += inner.median()
		}
		if iteration > 0 { // a loop may have ended early
			iterations = min(float64(probe.Loop.Times*max(probe.Loop.Groups.Count, 1)), probe.median()/iteration)
		}
		t := p.label(probe.Step)
		t.Duration = time.Duration(times * (probe.median() - iterations*iteration))
		t.Depth = depth
		t.Flops *= times
		t.Bytes *= times
		timings = append(timings, t)
		timings = append(timings, p.timings(probe.body, depth+1, times*iterations)...)
	}
	return timings
}

// label returns the timing of one run of a step, without its duration.
func (p *Program) label(s lower.Step) Timing {
	if s.Loop == nil {
		task := p.schedule.Tasks[s.Task]
		call := task.Calls[s.Call]
		t := Timing{Op: describe(call), Kernel: p.choices[s.Task].Winner, Site: task.Site, Flops: ir.Flops(call.Op, call.In, call.Out)}
		for _, ref := range slices.Concat(s.In, s.Out) {
			if ref.Type.DType == ir.Opaque {
				t.Bytes += float64(p.plans[s.Task].Reserve)
			} else if ref.Buffer != nil {
				t.Bytes += float64(ref.Type.Bytes())
			}
		}
		return t
	}
	t := Timing{Kernel: "loop", Site: s.Loop.Site}
	switch kernels := len(s.Loop.Body); {
	case s.Loop.Groups.Count > 0:
		t.Op = fmt.Sprintf("Scan(%d steps × %d kernels, %d groups of rows)", s.Loop.Times, kernels, s.Loop.Groups.Count)
	case s.Loop.While.Buffer == nil:
		t.Op = fmt.Sprintf("Scan(%d steps × %d kernels)", s.Loop.Times, kernels)
	case s.Loop.Times == 1:
		t.Op = fmt.Sprintf("If(%d kernels)", kernels)
	case s.Loop.Times == driver.Unbounded:
		t.Op = fmt.Sprintf("While(%d kernels)", kernels)
	default:
		t.Op = fmt.Sprintf("Scan(up to %d steps × %d kernels)", s.Loop.Times, kernels)
	}
	return t
}

// describe names a call.
func describe(call driver.Call) string {
	switch op := call.Op.(type) {
	case ir.Fused:
		return describeLoops(op)
	case ir.Joint:
		var parts []string
		for _, p := range []ir.Part{op.Before, op.Core, op.After, op.Twin} {
			if p.Present() {
				parts = append(parts, describe(driver.Call{Op: p.Op, In: p.In}))
			}
		}
		return strings.Join(parts, ", then ")
	default:
		return ir.Describe(call.Op, call.In[:min(len(call.In), 4)])
	}
}

// describeLoops shows the largest.
func describeLoops(op ir.Fused) string {
	loop := slices.MaxFunc(op.Loops, func(a, b ir.Loop) int { return a.Shape.Size() - b.Shape.Size() })
	var fns []string
	loads := 0
	for _, instr := range loop.Body {
		if instr.Fn == ir.Load {
			loads++
		} else if name := instr.Fn.String(); instr.Fn != ir.Const && !slices.Contains(fns, name) {
			fns = append(fns, name)
		}
	}
	reduced := 0
	for _, s := range loop.Stores {
		if s.Reduce != 0 {
			reduced++
		}
	}
	counts := fmt.Sprint(loads, " loaded")
	if stored := len(loop.Stores) - reduced; stored > 0 {
		counts += fmt.Sprintf(", %d stored", stored)
	}
	if reduced > 0 {
		counts += fmt.Sprintf(", %d reduced", reduced)
	}
	text := fmt.Sprintf("Fused%v(%s) %s", loop.Shape, counts, strings.Join(fns, " "))
	if len(op.Loops) > 1 {
		text += fmt.Sprintf(" + %d loops", len(op.Loops)-1)
	}
	return text
}
