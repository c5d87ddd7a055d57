package cell_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// The devices' tests check what the formulas compute. This one holds what they save.
func TestABuiltInCellSavesItsGatesAndOneState(t *testing.T) {
	for kind, want := range map[ir.Cell]struct{ slots, states int }{
		ir.LSTM:           {4, 1},
		ir.GRU:            {4, 1},
		ir.GRUResetBefore: {3, 1},
		ir.Elman:          {1, 0},
	} {
		for options := range 1 << 3 {
			l := cell.Layer{Train: true, Masked: options&1 != 0, KeepHidden: options&2 != 0}
			l.Recurrence = ir.Recurrence{Cell: kind, Layers: 1, Hidden: 16, Activations: [2][3]ir.Activation{kind.Activations()}}
			if kind == ir.LSTM && options&4 != 0 {
				l.Peepholes, l.KeepCell, l.Projection = true, true, 8
			}
			t.Run(fmt.Sprint(kind, options), func(t *testing.T) {
				formulas := l.Formulas()
				slots := 0
				for _, leaf := range formulas.Backward.Leaves {
					if leaf.Role == ir.StepInput && leaf.Buffer == cell.Records {
						slots++
					}
				}
				assert.Equal(t, want.slots, slots)
				assert.Equal(t, want.states, formulas.SavedStates)
			})
		}
	}
}
