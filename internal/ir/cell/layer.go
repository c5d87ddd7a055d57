package cell

import "github.com/volute-ml/volute/internal/ir"

// Layer is one layer of built-in cells, as far as its formulas go.
type Layer struct {
	ir.Recurrence
	DType ir.DType // of the arithmetic; Float32 if 0
	Train bool
	// Which of the optional operands are present.
	Peepholes, Masked, KeepHidden, KeepCell bool
}

// The buffers of a layer's formulas, for one row of one direction. Going backward, Hidden,
// CellState and Output hold gradients.
const (
	Hidden    = iota // the first h
	CellState        // the first c
	LastHidden
	LastCellState
	Sums // as [Layer.Sums] lists them, before the first step
	LastSums
	Records     // a [Record] for each step
	SavedStates // float32, for each step: Span numbers for each state that the gradient needs
	Output
	KeepHidden
	KeepCell
	Mask
	InputBias
	RecurrentBias
	Peepholes
	RecurrentWeights
	ProjectionWeights
	IsSecondDirection // a Bool
	LayerBuffers      // their number
)

// Span returns the larger of the widths of c and h.
func (l Layer) Span() int { return max(l.Hidden, l.Width()) }

// Factor is a matrix that a step multiplies by: Gates blocks of Rows × Columns,
// from block FirstGate of a weight on.
type Factor struct {
	Weight           ir.Weight
	FirstGate, Gates int
	Rows, Columns    int
}

// Offset returns the elements of the weight that come before the factor.
func (f Factor) Offset() int { return f.FirstGate * f.Rows * f.Columns }

// Factors returns the products of a step. Each needs the one before it.
func (l Layer) Factors() []Factor {
	if l.Cell == ir.GRUResetBefore {
		return []Factor{l.gates(0, 2), l.gates(2, 1)}
	}
	factors := []Factor{l.gates(0, l.Cell.Gates())}
	if l.Projection > 0 {
		factors = append(factors, Factor{ir.ProjectionWeights, 0, 1, l.Projection, l.Hidden})
	}
	return factors
}

func (l Layer) gates(first, count int) Factor {
	return Factor{ir.RecurrentWeights, first, count, l.Hidden, l.Width()}
}

// Record lays out, in elements, what a layer keeps for one step of one row of
// one direction.
//
// It starts with slots of Hidden elements, which hold three things in turn: the
// input product, what the gradient needs of the step, and the input product's gradient.
// What is saved is the gates' arguments rather than their values, which keeps a saturated
// gate's slope accurate in 16 bits. A GRU that resets after the product has a fourth slot,
// which ends with the gradient of R_n·h. Inference needs only the input product.
type Record struct {
	Slots int
	// Fed is where the masked h that R multiplied starts, Inner the operand of a
	// second product, and Projected the gradient of a projection's result.
	Fed, Inner, Projected int
	Pitch                 int
}

// Record returns the layout of the layer's records.
func (l Layer) Record() Record {
	r := Record{Slots: l.Cell.Gates()}
	if !l.Train {
		r.Pitch = r.Slots * l.Hidden
		return r
	}
	if l.Cell == ir.GRU {
		r.Slots++
	}
	r.Fed = r.Slots * l.Hidden
	r.Inner = r.Fed + l.Width()
	r.Projected = r.Inner + (len(l.Factors())-1)*l.Hidden
	r.Pitch = r.Projected + l.Projection
	return r
}

// Sums returns how many vectors of Hidden sums over the steps make up the gradients of the
// biases and peepholes: one for each slot, and then one for each peephole.
func (l Layer) Sums() int {
	if l.Peepholes {
		return l.Record().Slots + peepholes
	}
	return l.Record().Slots
}

const peepholes = 3

// Outer is a factor's gradient: the sum, over all records, of the outer product
// of the parts that start at Gradient and at Operand.
type Outer struct {
	Factor
	Gradient, Operand int
}

// Outers returns the gradients of the recurrent weights and the projection.
func (l Layer) Outers() []Outer {
	r, factors := l.Record(), l.Factors()
	switch {
	case l.Cell == ir.GRU:
		return []Outer{{l.gates(0, 2), 0, r.Fed}, {l.gates(2, 1), 3 * l.Hidden, r.Fed}}
	case l.Cell == ir.GRUResetBefore:
		return []Outer{{factors[0], 0, r.Fed}, {factors[1], 2 * l.Hidden, r.Inner}}
	case l.Projection > 0:
		return []Outer{{factors[0], 0, r.Fed}, {factors[1], r.Projected, r.Inner}}
	default:
		return []Outer{{factors[0], 0, r.Fed}}
	}
}
