// Package rnn lays out the GPU's own recurrent kernels: what a layer saves for
// its gradient, and how a persistent kernel spreads over the chip. It needs no
// GPU. The kernels are in ../../kernels/rnn.
package rnn

import (
	"fmt"
	"math"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

// Multiple divides every width that the kernels see, so that rows are aligned
// to 16 bytes. Other widths are padded first.
const Multiple = 8

// Layer is all that a kernel is compiled for. The number of layers, steps and
// rows is not part of it.
type Layer struct {
	ir.Recurrence
	DType ir.DType
	TF32  bool
	Train bool
	// Which of the optional operands are present.
	Peepholes, Masked, KeepHidden, KeepCell bool
}

// Span returns the larger of the widths of c and h.
func (l Layer) Span() int { return max(l.Hidden, l.Width()) }

// Entry returns the name of a sweep's kernel.
func Entry(backward bool) string {
	if backward {
		return "backward"
	}
	return "forward"
}

// Factor is a matrix that a step multiplies by: Gates blocks of Rows × Columns,
// from block FirstGate of a weight on.
type Factor struct {
	Weight           ir.Weight
	FirstGate, Gates int
	Rows, Columns    int
}

// Offset returns the elements of the weight that come before the factor.
func (f Factor) Offset() int { return f.FirstGate * f.Rows * f.Columns }

// Phases returns the products of a step. Each needs the one before it.
func (l Layer) Phases() []Factor {
	if l.Cell == ir.GRUResetBefore {
		return []Factor{l.gates(0, 2), l.gates(2, 1)}
	}
	phases := []Factor{l.gates(0, l.Cell.Gates())}
	if l.Projection > 0 {
		phases = append(phases, Factor{ir.ProjectionWeights, 0, 1, l.Projection, l.Hidden})
	}
	return phases
}

func (l Layer) gates(first, count int) Factor {
	return Factor{ir.RecurrentWeights, first, count, l.Hidden, l.Width()}
}

// RowBytes returns the general kernels' scratch memory for one row of one
// direction, and where its operand starts. The phases' products come first.
func (l Layer) RowBytes() (total, operand int) {
	operand = len(l.Phases())*l.ProductBytes() + 2*4*l.Span()
	return operand + l.Cell.Gates()*l.Span()*l.DType.Size(), operand
}

// ProductBytes returns the room for one phase's product within [Layer.RowBytes].
func (l Layer) ProductBytes() int { return 4 * l.Cell.Gates() * l.Span() }

// Defines returns the macros that every kernel needs.
func (l Layer) Defines() map[string]any {
	r := l.Record()
	return map[string]any{
		"Element": l.DType, "TYPE": strings.ToUpper(l.DType.String()), "TF32": l.TF32,
		"CELL": fmt.Sprintf("Cell(%d)", l.Cell), "HIDDEN": l.Hidden, "WIDTH": l.Width(),
		"DIRECTIONS": l.Direction.Count(), "REVERSE": l.Direction == ir.Reverse,
		"TRAIN": l.Train, "PROJECTED": l.Projection > 0, "PEEPHOLES": l.Peepholes, "COUPLED": l.CoupledGates,
		"MASKED": l.Masked, "KEEP_HIDDEN": l.KeepHidden, "KEEP_CELL": l.KeepCell,
		"ACTIVATIONS": l.activations(), "CLIP": literal(l.Clip), "CELL_CLIP": literal(l.CellClip),
		"SLOTS": r.Slots, "PITCH": r.Pitch, "FED_AT": r.Fed, "INNER_AT": r.Inner, "PROJECTED_AT": r.Projected,
	}
}

func (l Layer) activations() string {
	var list []string
	for direction := range 2 {
		for _, f := range l.Activations[direction%l.Direction.Count()] {
			list = append(list, fmt.Sprintf("%d, %s, %s", f.Kind, literal(f.Alpha), literal(f.Beta)))
		}
	}
	return "{" + strings.Join(list, ", ") + "}"
}

// literal spells a float32 constant in C.
func literal(v float64) string {
	return fmt.Sprintf("%xf", float32(max(min(v, math.MaxFloat32), -math.MaxFloat32)))
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
