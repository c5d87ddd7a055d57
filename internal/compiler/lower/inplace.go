package lower

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// minOverwritten is the fewest bytes that gain by being overwritten.
const minOverwritten = 16 << 10

// Overwritable returns, for temporaries that an elementwise kernel writes, an operand whose
// memory they may take over because nothing reads it afterwards. That memory is in the cache
// of the very core that is about to write.
func (s *Schedule) Overwritable() map[*Buffer]*Buffer {
	first, last := map[*Buffer]int{}, map[*Buffer]int{}
	for i := range s.Steps {
		for _, step := range withBodies(s.Steps[i : i+1]) {
			// A profile repeats each step, which would change the data on which such a loop ends.
			if step.Loop != nil && step.Loop.While.Buffer != nil {
				return nil
			}
			for _, ref := range slices.Concat(step.In, step.Out) {
				if _, met := first[ref.Buffer]; !met {
					first[ref.Buffer] = i
				}
				last[ref.Buffer] = i
			}
		}
	}
	for _, ref := range s.Outputs {
		last[ref.Buffer] = len(s.Steps)
	}
	operands := map[*Buffer]*Buffer{}
	for i, step := range s.Steps {
		loop, ok := s.soleLoop(step)
		if !ok || !step.Out[0].isLargeTemporary() || first[step.Out[0].Buffer] != i {
			continue
		}
		for _, in := range step.In {
			isAlike := in.isLargeTemporary() && in.Buffer.Type.Equal(step.Out[0].Buffer.Type)
			if isAlike && last[in.Buffer] == i && readsAsItWrites(loop, step.In, in) {
				operands[step.Out[0].Buffer] = in.Buffer
				break
			}
		}
	}
	return operands
}

func withBodies(steps []Step) []Step {
	all := slices.Clip(steps)
	for _, step := range steps {
		if step.Loop != nil {
			all = append(all, withBodies(step.Loop.Body)...)
		}
	}
	return all
}

// soleLoop returns the loop of a kernel that has only one, with one result and no reduction.
func (s *Schedule) soleLoop(step Step) (loop ir.Loop, ok bool) {
	if step.Loop != nil {
		return loop, false
	}
	op, _ := s.Tasks[step.Task].Calls[step.Call].Op.(ir.Fused)
	if len(op.Loops) != 1 {
		return loop, false
	}
	loop = op.Loops[0]
	return loop, len(loop.Stores) == 1 && loop.Reduced == nil
}

func (r Ref) isLargeTemporary() bool { return r.isTemporary() && r.Type.Bytes() >= minOverwritten }

// readsAsItWrites reports whether a loop reads, of an operand's buffer, only the element at
// the place that it is about to store.
func readsAsItWrites(loop ir.Loop, operands []Ref, operand Ref) bool {
	store := loop.Stores[0].Access
	for _, instr := range loop.Body {
		load := instr.Access
		if instr.Fn != ir.Load || operands[load.Operand].Buffer != operand.Buffer {
			continue
		}
		if load.Offset != store.Offset || !slices.Equal(load.Strides, store.Strides) {
			return false
		}
	}
	return true
}
