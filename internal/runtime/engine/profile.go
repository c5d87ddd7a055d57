package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/ir"
)

// Summary says how a program was compiled.
type Summary struct {
	Choices []autotune.Choice // one for each task
	Steps   int               // the kernels; those of a loop count once
	// Unfused says why, for each scan that is not one kernel.
	Unfused []string
	// The bytes of inputs, of temporaries if each had its own memory and as they
	// are laid out, and of variables.
	Inputs, Unplanned, Arena, Variables int
}

// Summary describes the program.
func (p *Program) Summary() Summary {
	s := Summary{Choices: slices.Clone(p.choices), Inputs: p.sizes.inputs, Arena: p.sizes.arena}
	for range p.schedule.Kernels() {
		s.Steps++
	}
	s.Unfused = p.unfused(p.schedule.Steps)
	for b, block := range p.blocks {
		if !b.IsInput {
			s.Unplanned += block.Size
		}
	}
	for _, block := range p.workspaces {
		s.Unplanned += block.Size
	}
	for v := range p.mirrors {
		s.Variables += v.Type().Bytes()
	}
	return s
}

// unfused explains each scan that the compiler could not fuse, or that the tuner chose to
// run step by step.
func (p *Program) unfused(steps []lower.Step) (reasons []string) {
	explain := func(site string, steps int, reason string) {
		reasons = append(reasons, fmt.Sprintf("%s: a scan of %d steps is not fused: %s", site, steps, reason))
	}
	for _, s := range steps {
		if s.Loop != nil {
			if s.Loop.Unfused != "" {
				explain(s.Loop.Site, s.Loop.Times, s.Loop.Unfused)
			}
			reasons = append(reasons, p.unfused(s.Loop.Body)...)
			continue
		}
		task := p.schedule.Tasks[s.Task]
		op, isScan := task.Calls[s.Call].Op.(ir.Looper)
		if isScan && p.choices[s.Task].Winner == composedName {
			explain(task.Site, op.Iterations(), whyComposed(p.choices[s.Task]))
		}
	}
	return reasons
}

func whyComposed(choice autotune.Choice) string {
	reason := "the device has no kernel for such a step"
	for _, trial := range choice.Trials {
		switch {
		case trial.Name == composedName:
		case trial.Refusal == "" || trial.Time > 0:
			return "the tuner chose its kernels one by one"
		default:
			reason = trial.Name + " was refused: " + trial.Refusal
		}
	}
	return reason
}

// Timing is how long one step takes by itself. A loop is one step.
type Timing struct {
	Op, Kernel, Site string
	Duration         time.Duration
}

const (
	profileRounds = 7
	// queuedRepeats spreads the cost of a launch and a wait over several runs.
	queuedRepeats = 16
)

// Profile times each step of the call, in order. It changes no variable.
func (c Call) Profile(ctx context.Context) ([]Timing, error) {
	p, device := c.program, c.program.engine.device
	defer p.claim.Drop(p.claim.Hold())
	if err := p.ready(); err != nil {
		return nil, err
	}
	steps := p.in(c.lane).steps(p.schedule.Steps)
	var programs []driver.Program
	for _, step := range steps {
		for i, r := range step.Out {
			if r.Buffer == nil || r.Buffer == c.lane.arena {
				continue
			}
			scratch, err := device.Alloc(r.Size)
			if err != nil {
				return nil, err
			}
			defer scratch.Free()
			step.Out[i] = driver.Region{Buffer: scratch, Size: r.Size}
		}
		linked, err := device.Link(slices.Repeat([]driver.Step{step}, p.repeats(step)))
		if err != nil {
			return nil, err
		}
		defer linked.Close()
		programs = append(programs, linked)
	}
	durations, err := medians(ctx, device, programs)
	timings := make([]Timing, len(durations))
	for i, d := range durations {
		timings[i] = p.label(p.schedule.Steps[i])
		timings[i].Duration = d / time.Duration(p.repeats(steps[i]))
	}
	return timings, err
}

// repeats returns how often a step runs in one timing. A loop runs once, since it
// changes the states that it starts from.
func (p *Program) repeats(step driver.Step) int {
	if p.engine.info.Queued && step.Loop == nil {
		return queuedRepeats
	}
	return 1
}

// label returns a step's timing without its duration.
func (p *Program) label(s lower.Step) Timing {
	if s.Loop == nil {
		task := p.schedule.Tasks[s.Task]
		return Timing{Op: describe(task.Calls[s.Call]), Kernel: p.choices[s.Task].Winner, Site: task.Site}
	}
	t := Timing{Kernel: "loop", Site: s.Loop.Site}
	switch kernels := len(s.Loop.Body); {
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

// medians runs the programs in turn, so that each finds the caches as it does
// in a real run.
func medians(ctx context.Context, device driver.Device, programs []driver.Program) ([]time.Duration, error) {
	samples := make([][profileRounds]time.Duration, len(programs))
	for round := range profileRounds {
		for i, program := range programs {
			start := time.Now()
			err := context.Cause(ctx)
			if err == nil {
				err = program.Run()
			}
			if err == nil {
				err = device.Sync()
			}
			if err != nil {
				return nil, err
			}
			samples[i][round] = time.Since(start)
		}
	}
	out := make([]time.Duration, len(programs))
	for i := range samples {
		slices.Sort(samples[i][:])
		out[i] = samples[i][profileRounds/2]
	}
	return out, nil
}

// describe names a call. Of a fused one it shows the largest loop.
func describe(call driver.Call) string {
	op, ok := call.Op.(ir.Fused)
	if !ok {
		return ir.Describe(call.Op, call.In[:min(len(call.In), 4)])
	}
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
	verb := "stored"
	if loop.Reduced != nil {
		verb = "reduced"
	}
	text := fmt.Sprintf("Fused%v(%d loaded, %d %s) %s", loop.Shape, loads, len(loop.Stores), verb, strings.Join(fns, " "))
	if len(op.Loops) > 1 {
		text += fmt.Sprintf(" + %d loops", len(op.Loops)-1)
	}
	return text
}
