package engine

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/autotune"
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
