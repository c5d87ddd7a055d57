package rnn

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/internal/ir"
)

// axisSet has a bit for each of some row axes.
type axisSet uint

func (s axisSet) has(axis int) bool { return s>>axis&1 != 0 }

// findVariation finds what many rows have in common, such as a head's gates where each row is
// a line of its matrix, so that they compute it once. A step with a product needs every row.
func (s *Scan) findVariation() {
	s.varies = make([]axisSet, len(s.buffers))
	if len(s.products) > 0 {
		s.varies = slices.Repeat([]axisSet{math.MaxUint}, len(s.buffers))
		return
	}
	for i, p := range s.ports {
		for axis, stride := range p.Rows {
			if stride != 0 {
				s.varies[i] |= 1 << axis
			}
		}
	}
	for before := []axisSet(nil); !slices.Equal(before, s.varies); {
		before = slices.Clone(s.varies)
		for _, l := range s.loops[0] {
			s.spread(l)
		}
		for state := range s.op.Step.States {
			next := s.op.Step.Inputs + state
			s.varies[state] |= s.varies[next]
			s.varies[next] = s.varies[state]
		}
	}
	var loops []ir.Loop
	for _, l := range s.loops[0] {
		loops = append(loops, s.apart(l)...)
	}
	s.loops[0] = loops
}

// spread has what a loop stores vary along the axes that it is computed from.
func (s *Scan) spread(l ir.Loop) {
	registers := make([]axisSet, len(l.Body))
	for r, instr := range l.Body {
		if instr.Fn == ir.Load {
			registers[r] = s.varies[instr.Access.Operand]
		}
		for _, arg := range instr.Args[:instr.Fn.Arity()] {
			registers[r] |= registers[arg]
		}
	}
	for _, store := range l.Stores {
		s.varies[store.Access.Operand] |= registers[store.Register]
	}
}

// apart divides a loop into loops whose stores all vary alike.
func (s *Scan) apart(l ir.Loop) (loops []ir.Loop) {
	for rest := slices.Clone(l.Stores); len(rest) > 0; {
		axes := s.varies[rest[0].Access.Operand]
		l.Stores = nil
		rest = slices.DeleteFunc(rest, func(store ir.Store) bool {
			isAlike := s.varies[store.Access.Operand] == axes
			if isAlike {
				l.Stores = append(l.Stores, store)
			}
			return isAlike
		})
		loops = append(loops, nest.Pruned(l))
	}
	return loops
}

// distinctRows returns how many rows have a buffer of their own.
func (s *Scan) distinctRows(buffer int) int {
	count := 1
	for axis, extent := range s.extents {
		if s.varies[buffer].has(axis) {
			count *= extent
		}
	}
	return count
}

// work returns a loop's instructions in a step of all rows.
func (s *Scan) work(l ir.Loop) int {
	return s.distinctRows(l.Stores[0].Access.Operand) * l.Shape.Size() * (len(l.Body) + len(l.Stores))
}

// widest returns the elements for each row of the largest buffer that changes from step to step.
func (s *Scan) widest() int {
	elements := 0
	for i, t := range s.op.Step.Buffers {
		if s.op.Step.Role(i) != ir.SharedInput {
			elements = max(elements, t.Shape.Size()*s.distinctRows(i))
		}
	}
	return max(elements/s.extents.Size(), 1)
}
