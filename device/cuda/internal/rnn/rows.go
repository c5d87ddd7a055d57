package rnn

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// Rows is a scan as rows.cuh sees it.
type Rows struct {
	ir.FusedScan
	Sources []Source
	// Axes lists the row axes, first those along which the weights differ. Groups counts the
	// rows along those, and Batch along the others.
	Axes          []int
	Groups, Batch int

	sourceOf []int // each port's
}

// NewRows returns a scan's rows, unless there are too many.
func NewRows(op ir.FusedScan) (*Rows, error) {
	const mostGroups = 65535
	groupAxes, batchAxes := splitRows(op)
	r := &Rows{
		FusedScan: op,
		Axes:      slices.Concat(groupAxes, batchAxes),
		Groups:    ir.Permute(op.Rows, groupAxes).Size(),
		Batch:     ir.Permute(op.Rows, batchAxes).Size(),
	}
	r.Sources, r.sourceOf = sourcesOf(op)
	if op.Rows.Size() > math.MaxInt32/2 || op.Scan.Steps > math.MaxInt32/2 || r.Groups > mostGroups {
		return nil, errors.New("it has too many rows or steps")
	}
	if len(r.Sources)*(2+len(r.Axes))*8 > mostArgumentBytes {
		return nil, errors.New("it has too many operands")
	}
	return r, nil
}

// LargestState returns the elements of a row's largest state.
func (r *Rows) LargestState() (elements int) {
	for _, t := range r.Step.Buffers[:r.Step.States] {
		elements = max(elements, t.Shape.Size())
	}
	return elements
}

// mostArgumentBytes leaves some of what every GPU takes for the rest of the arguments.
const mostArgumentBytes = 3900

func (r *Rows) defines() map[string]any {
	return map[string]any{"AXES": max(len(r.Axes), 1), "SOURCES": len(r.Sources), "DESCENDS": r.Scan.Reverse, "ACCURACY": accuracyOf(r.Step)}
}

// alignment returns the bytes, up to 16, that every row of a source starts on a multiple of.
func (s Source) alignment() int {
	strides := s.Step
	for _, stride := range s.Rows {
		strides |= stride
	}
	bytes := strides*s.DType.Size() | 16
	return bytes & -bytes
}

// part returns a pointer to a row's part of a buffer at a turn, given a Cursor at.
func (r *Rows) part(buffer int, turn string) string {
	source := r.Sources[r.sourceOf[buffer]]
	row := fmt.Sprintf("at.of<%s, %d>(%d, %s)", csource.Type(source.DType), source.alignment(), r.sourceOf[buffer], turn)
	return fmt.Sprintf("(%s + %d)", row, r.Ports[buffer].Offset)
}

func (r *Rows) storedType(buffer int) string { return csource.Type(r.Step.Buffers[buffer].DType) }

// repeatsOn returns a bit for each axis along which the rows compute the same output. Only the
// first of them writes it, since stores to one address take turns.
func (r *Rows) repeatsOn(buffer int) (axes uint32) {
	for i, axis := range r.Axes {
		if r.Ports[buffer].Rows[axis] == 0 {
			axes |= 1 << i
		}
	}
	return axes
}

// The least and the most bytes that an asynchronous copy moves.
const (
	wordBytes = 4
	packBytes = 16
)

// packable returns the most neighbours in a row's part of a buffer that are aligned to move as one.
func (r *Rows) packable(port ir.Port, buffer int) int {
	if !port.IsDense() {
		return 1
	}
	d := r.Step.Buffers[buffer].DType
	return csource.VectorWidth(d, port.Offset|port.Part.Size()|r.Sources[r.sourceOf[buffer]].alignment()/d.Size())
}
