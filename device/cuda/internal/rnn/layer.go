package rnn

import (
	"maps"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Multiple divides every width of a built-in layer that the kernels see, so that rows are
// aligned to 16 bytes. Other widths are padded first.
const Multiple = 8

// Layer is a layer of built-in cells in an arithmetic. Each of its formulas' buffers is the
// stream of that number.
type Layer struct {
	cell.Layer
	DType   ir.DType
	TF32    bool
	Lengths bool
}

// Sweeps are a layer's forward sweep and, in training, its backward one.
type Sweeps struct {
	All []*Sweep
	// SavedStates is how many float32 states go with each record.
	SavedStates int
}

const maxKnownLayers = 256

var knownLayers, _ = lru.New[Layer, Sweeps](maxKnownLayers) // it fails only on the size

// Sweeps returns the layer's sweeps.
func (l Layer) Sweeps() Sweeps {
	if known, ok := knownLayers.Get(l); ok {
		return known
	}
	formulas := l.Formulas()
	s := Sweeps{All: []*Sweep{l.sweep(formulas, false)}, SavedStates: formulas.SavedStates}
	if l.Train {
		s.All = append(s.All, l.sweep(formulas, true))
	}
	knownLayers.Add(l, s)
	return s
}

func (l Layer) sweep(formulas cell.Formulas, backward bool) *Sweep {
	s := &Sweep{
		Formula:  formulas.Forward,
		Streams:  cell.LayerBuffers,
		DType:    l.DType,
		TF32:     l.TF32,
		Accuracy: Exact,
		Lengths:  l.Lengths,
		Descends: backward != (l.Direction == ir.Reverse),
		Opposed:  l.Direction == ir.Bidirectional,
		Scatters: backward,
		Groups:   l.Direction.Count(),
		Layers:   l.Layers,
	}
	if backward {
		s.Formula = formulas.Backward
	}
	if l.DType.IsHalf() {
		s.Accuracy = approximateGates
	}
	pitches := l.Pitches(formulas.SavedStates)
	for buffer, pitch := range pitches {
		s.Bindings = append(s.Bindings, Binding{Stream: buffer, Pitch: pitch, DType: l.DType})
	}
	s.Bindings[cell.Sums].DType = ir.Float32
	s.Bindings[cell.LastSums].DType = ir.Float32
	s.Bindings[cell.SavedStates].DType = ir.Float32
	s.Bindings[cell.IsSecondDirection].Stream = secondGroup
	return s.init()
}

// Pitches returns the elements from one row of each buffer to the next. The records, the
// saved states and the outputs have the directions within a row, and the rest outside the batch.
func (l Layer) Pitches(savedStates int) [cell.LayerBuffers]int {
	directions := l.Direction.Count()
	return [cell.LayerBuffers]int{
		cell.Hidden:        l.Width(),
		cell.LastHidden:    l.Width(),
		cell.CellState:     l.Hidden,
		cell.LastCellState: l.Hidden,
		cell.Sums:          l.Sums() * l.Hidden,
		cell.LastSums:      l.Sums() * l.Hidden,
		cell.Records:       directions * l.Record().Pitch,
		cell.SavedStates:   directions * savedStates * l.Span(),
		cell.Output:        directions * l.Width(),
		cell.KeepHidden:    l.Width(),
		cell.KeepCell:      l.Hidden,
		cell.Mask:          l.Width(),
	}
}

// VectorDefines returns the macros of vectors.cu.
func (l Layer) VectorDefines() map[string]any {
	defines := map[string]any{"ACCURACY": Exact, "HIDDEN": l.Hidden, "GATES": l.Cell.Gates(), "SLOTS": l.Record().Slots, "SUMS": l.Sums()}
	maps.Copy(defines, elementDefines(l.DType, false))
	return defines
}
