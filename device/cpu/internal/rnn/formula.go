package rnn

import (
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// formulas are a layer's, as loops.
type formulas struct {
	forward, backward cell.Staged
	savedStates       int
	// alternates says that the product reads h where it lies, so that the next h must go
	// elsewhere. Otherwise the product reads a copy, or a record.
	alternates bool
	// accumulates says that the first product adds itself to the input's, in the record. That
	// suits the cells whose gates take only the sum of the two.
	accumulates bool
}

// knownFormulas spares a model the derivation when only its batch or its steps change.
var knownFormulas, _ = lru.New[cell.Layer, *formulas](64)

func formulasOf(l cell.Layer) *formulas {
	if f, found := knownFormulas.Get(l); found {
		return f
	}
	buffers := slices.Repeat([]ir.Type{ir.TypeOf(l.DType)}, cell.LayerBuffers)
	buffers[cell.IsSecondDirection].DType = ir.Bool
	derived := l.Formulas()
	f := &formulas{savedStates: derived.SavedStates, alternates: !l.Train && !l.Masked}
	f.accumulates = l.Cell == ir.LSTM || l.Cell == ir.Elman
	f.forward = adapted(derived.Forward, f.alternates, f.accumulates).Stage(buffers, l.DType)
	if f.accumulates {
		moveResult(&f.forward, cell.Records)
	}
	if l.Train {
		f.backward = adapted(derived.Backward, false, false).Stage(buffers, l.DType)
	}
	knownFormulas.Add(l, f)
	return f
}

// adapted has a formula advance its states in place, which keeps those of rows that are
// not at work, and leaves out the terms that the products add.
func adapted(f *cell.Formula, alternates, accumulates bool) *cell.Formula {
	for i, state := range f.States {
		if !alternates || state.Next.Buffer != cell.LastHidden {
			f.States[i].Next.Place = f.Leaves[state.Leaf].Place
		}
	}
	isAdded := make([]bool, len(f.Body))
	for _, leaf := range f.Leaves {
		isBias := leaf.Role == ir.SharedInput && (leaf.Buffer == cell.InputBias || leaf.Buffer == cell.RecurrentBias)
		isAdded[leaf.Register] = isBias || accumulates && leaf.Role == ir.StepInput && leaf.Buffer == cell.Records
	}
	for r, instr := range f.Body {
		for side := range 2 {
			if other := instr.Args[1-side]; instr.Fn == ir.Add && isAdded[instr.Args[side]] {
				f.Body[r] = ir.Instr{Fn: ir.Cast, DType: instr.DType, Args: [3]int{other}}
				isAdded[r] = isAdded[other]
			}
		}
	}
	return f
}

// moveResult has the first product leave its result in another buffer.
func moveResult(s *cell.Staged, to int) {
	from := s.Results[0]
	s.Results[0] = to
	s.Buffers[from].Shape = ir.Shape{0}
	for i, l := range s.Loops[1] {
		s.Loops[1][i] = nest.Rewritten(l, func(a ir.Access, _ ir.Fn) ir.Access {
			if a.Operand == from {
				a.Operand = to
			}
			return a
		})
	}
}
