package rnn

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// The stages of a step, as in site.cuh. What is the same at every step has none.
const (
	once = iota - 1
	lead
	slack
	afterProduct
)

// stages says when each register of a formula is computed, and until when it is needed.
//
// What waits for a state or a product is computed as soon as it can be. What only needs the
// step's inputs belongs to the first stage that uses it.
type stages struct {
	paces        []ir.Pace
	first, last  []int
	isState      []bool
	stateUpdates []int // the stage that replaces each state
}

func stagesOf(f *cell.Formula) stages {
	s := stages{paces: f.Paces(), first: make([]int, len(f.Body)), last: make([]int, len(f.Body)), isState: make([]bool, len(f.Body))}
	s.placeRecurrent(f)
	final := afterProduct + len(f.Phases) - 1
	for r, pace := range s.paces {
		if pace == ir.Sequential {
			s.first[r] = final
		}
	}
	use := func(r, stage int) {
		s.last[r] = max(s.last[r], stage)
		if s.paces[r] == ir.Sequential {
			s.first[r] = min(s.first[r], stage)
		}
	}
	for i, p := range f.Phases {
		for _, operand := range p.Operands {
			use(operand.Register, operandStage(i))
		}
	}
	for _, store := range f.Stores {
		use(store.Register, s.ofStore(store))
		// A layer's records are overwritten in place.
		for _, leaf := range f.Leaves {
			if leaf.Role == ir.StepInput && leaf.Place == store.Place {
				use(leaf.Register, s.ofStore(store))
			}
		}
	}
	for _, state := range f.States {
		use(state.Next.Register, s.ofStore(state.Next))
	}
	for r := len(f.Body) - 1; r >= 0; r-- {
		for _, arg := range argsOf(f.Body[r]) {
			use(arg, s.first[r])
		}
	}
	s.placeUpdates(f)
	return s
}

// operandStage returns the stage that ends with a phase's operands.
func operandStage(phase int) int {
	if phase == 0 {
		return lead
	}
	return afterProduct + phase - 1
}

func (s stages) placeRecurrent(f *cell.Formula) {
	var firstOperands []int
	for _, operand := range f.Phases[0].Operands {
		firstOperands = append(firstOperands, operand.Register)
	}
	leads := f.Cone(firstOperands...)
	for i, p := range f.Phases {
		for _, result := range p.Results {
			s.first[f.Leaves[result].Register] = afterProduct + i
		}
	}
	for _, state := range f.States {
		s.isState[f.Leaves[state.Leaf].Register] = true
	}
	for r, instr := range f.Body {
		switch {
		case s.paces[r] == ir.Invariant:
			s.first[r] = once
		case s.paces[r] == ir.Recurrent && !leads[r] && instr.Fn != ir.Load:
			s.first[r] = slack
			for _, arg := range argsOf(instr) {
				s.first[r] = max(s.first[r], s.first[arg])
			}
		}
	}
}

// ofStore returns the stage after which a register can be stored.
func (s stages) ofStore(store cell.Store) int {
	if s.paces[store.Register] != ir.Recurrent {
		return slack
	}
	return s.first[store.Register]
}

// placeUpdates lets each state stay until its last use, which may be as another's next value.
// The lead replaces none, since it also runs after the last step.
func (s *stages) placeUpdates(f *cell.Formula) {
	s.stateUpdates = make([]int, len(f.States))
	for changed := true; changed; {
		changed = false
		for i, state := range f.States {
			current, next := f.Leaves[state.Leaf].Register, state.Next.Register
			stage := max(slack, s.ofStore(state.Next), s.last[current])
			changed = changed || stage != s.stateUpdates[i]
			s.stateUpdates[i] = stage
			s.last[next] = max(s.last[next], stage)
		}
	}
}

// crosses reports whether a register must be kept from before a stage into it or beyond.
func (s stages) crosses(r, stage int) bool {
	return s.first[r] != once && !s.isState[r] && s.first[r] < stage && s.last[r] >= stage
}

// isLive reports whether a register is kept while any product is under way.
func (s stages) isLive(r int) bool { return s.crosses(r, max(s.first[r]+1, afterProduct)) }
