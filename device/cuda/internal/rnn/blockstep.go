package rnn

import (
	"slices"

	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// withoutCopiedVectors returns the scan with products that read their vectors where those were only
// rounded from, which spares a barrier. A block rounds a vector anyway as it sends it.
func (r *Rows) withoutCopiedVectors() *Rows {
	step := *r.Step
	step.Stages = slices.Clone(step.Stages)
	for i, stage := range step.Stages {
		if stage.Product == nil {
			continue
		}
		p := *stage.Product
		for _, earlier := range step.Stages[:i] {
			for _, loop := range earlier.Loops {
				if from, ok := copiedInto(loop, p.Vector, step.Buffers); ok {
					p.Vector = from.Operand
					p.Offset += from.Offset
				}
			}
		}
		step.Stages[i].Product = &p
	}
	read := fusion.Reads(&step)
	isNeeded := func(s ir.Store) bool { return read[s.Access.Operand] || step.Role(s.Access.Operand) != ir.Temporary }
	isIdle := func(l ir.Loop) bool { return !slices.ContainsFunc(l.Stores, isNeeded) }
	for i, stage := range step.Stages {
		step.Stages[i].Loops = slices.DeleteFunc(slices.Clone(stage.Loops), isIdle)
	}
	without := *r
	without.Step = &step
	return &without
}

// copiedInto returns what a loop reads, if it does nothing but copy that into all of a buffer.
func copiedInto(loop ir.Loop, buffer int, buffers []ir.Type) (from ir.Access, ok bool) {
	first := loop.Body[0]
	copies := len(loop.Body) == 1 && first.Fn == ir.Load && loop.Reduced == nil && slices.Equal(first.Access.Strides, []int{1})
	fills := func(s ir.Store) bool { return s.Access.Operand == buffer && s.Access.Strides[0] == 1 }
	return first.Access, copies && loop.Shape[0] == buffers[buffer].Shape.Size() && slices.ContainsFunc(loop.Stores, fills)
}

// splitEarly returns the step's stages without the loops that need no state, and those loops. A team
// does them a step ahead, while its product's results travel. By then the step must be done with
// their results and with its inputs, or there are none.
func (k Blocks) splitEarly() (rest, early []ir.Stage) {
	step := k.Step
	if k.Team == 1 || len(k.products) != 1 {
		return step.Stages, nil
	}
	isEarly := make([]bool, len(step.Buffers)) // whether a buffer holds the next step's values after the product
	for i := range isEarly {
		isEarly[i] = step.Role(i) == ir.StepInput && k.homes[i] == inTurns
	}
	readsEarly := func(instr ir.Instr) bool { return instr.Fn == ir.Load && isEarly[instr.Access.Operand] }
	waits := func(instr ir.Instr) bool {
		return instr.Fn == ir.Load && !readsEarly(instr) && step.Role(instr.Access.Operand) != ir.SharedInput
	}
	multiplied := false
	for _, stage := range step.Stages {
		multiplied = multiplied || stage.Product != nil
		var now, ahead []ir.Loop
		for _, loop := range stage.Loops {
			if multiplied && slices.ContainsFunc(loop.Body, readsEarly) {
				return step.Stages, nil
			}
			staysInTurn := func(s ir.Store) bool {
				buffer := s.Access.Operand
				return step.Role(buffer) != ir.Temporary || step.Buffers[buffer].Shape.Size() > fusion.FoldingOf(loop).Results
			}
			if multiplied || slices.ContainsFunc(loop.Body, waits) || slices.ContainsFunc(loop.Stores, staysInTurn) {
				now = append(now, loop)
				continue
			}
			ahead = append(ahead, loop)
			for _, store := range loop.Stores {
				isEarly[store.Access.Operand] = true
			}
		}
		rest = append(rest, ir.Stage{Loops: now, Product: stage.Product})
		if ahead != nil {
			early = append(early, ir.Stage{Loops: ahead})
		}
	}
	return rest, early
}
