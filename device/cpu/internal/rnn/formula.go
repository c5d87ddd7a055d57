package rnn

import (
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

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
	f.forward = adapted(derived.Forward, f.alternates).Stage(buffers, l.DType)
	if l.Train {
		f.backward = adapted(derived.Backward, false).Stage(buffers, l.DType)
	}
	knownFormulas.Add(l, f)
	return f
}

// adapted has a formula advance its states in place, which keeps those of rows that are
// not at work, and leaves the biases to the products.
func adapted(f *cell.Formula, alternates bool) *cell.Formula {
	for i, state := range f.States {
		if !alternates || state.Next.Buffer != cell.LastHidden {
			f.States[i].Next.Place = f.Leaves[state.Leaf].Place
		}
	}
	isBias := make([]bool, len(f.Body))
	for _, leaf := range f.Leaves {
		isBias[leaf.Register] = leaf.Role == ir.SharedInput && (leaf.Buffer == cell.InputBias || leaf.Buffer == cell.RecurrentBias)
	}
	for r, instr := range f.Body {
		for side := range 2 {
			if other := instr.Args[1-side]; instr.Fn == ir.Add && isBias[instr.Args[side]] {
				f.Body[r] = ir.Instr{Fn: ir.Cast, DType: instr.DType, Args: [3]int{other}}
				isBias[r] = isBias[other]
			}
		}
	}
	return f
}
