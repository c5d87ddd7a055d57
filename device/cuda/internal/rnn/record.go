package rnn

import "github.com/volute-ml/volute/internal/ir"

// Record lays out, in elements, what a layer keeps for one step of one row of
// one direction.
//
// It starts with slots of Hidden elements, which hold three things in turn: the
// input product, the gates' arguments, and those arguments' gradients. Saving
// arguments rather than values keeps a saturated gate's slope accurate in 16
// bits. A GRU that resets after the product has a fourth slot, for R_n·h + bR_n.
// Inference needs only the input product.
type Record struct {
	Slots int
	// Fed is where the masked h that R multiplied starts, Inner the operand of a
	// second phase, and Projected the gradient of a projection's result.
	Fed, Inner, Projected int
	Pitch                 int
}

// Record returns the layout of the layer's records.
func (l Layer) Record() Record {
	if !l.Train {
		return Record{Slots: l.Cell.Gates(), Pitch: l.Cell.Gates() * l.Hidden}
	}
	r := Record{Slots: l.Cell.Gates() + count(l.Cell == ir.GRU)}
	r.Fed = r.Slots * l.Hidden
	r.Inner = r.Fed + l.Width()
	r.Projected = r.Inner + (len(l.Phases())-1)*l.Hidden
	r.Pitch = r.Projected + l.Projection
	return r
}

// SavesState reports whether a float32 state goes with each record.
func (l Layer) SavesState() bool { return l.Train && l.Cell != ir.Elman }

// Tallies returns how many vectors of Hidden sums make up the gradients of the
// biases and peepholes.
func (l Layer) Tallies() int { return l.Record().Slots + 3*count(l.Peepholes) }

// Outer is a factor's gradient: the sum, over all records, of the outer product
// of the parts that start at Gradient and at Operand.
type Outer struct {
	Factor
	Gradient, Operand int
}

// Outers returns the gradients of the recurrent weights and the projection.
func (l Layer) Outers() []Outer {
	r, phases := l.Record(), l.Phases()
	switch {
	case l.Cell == ir.GRU:
		return []Outer{{l.gates(0, 2), 0, r.Fed}, {l.gates(2, 1), 3 * l.Hidden, r.Fed}}
	case l.Cell == ir.GRUResetBefore:
		return []Outer{{phases[0], 0, r.Fed}, {phases[1], 2 * l.Hidden, r.Inner}}
	case l.Projection > 0:
		return []Outer{{phases[0], 0, r.Fed}, {phases[1], r.Projected, r.Inner}}
	default:
		return []Outer{{phases[0], 0, r.Fed}}
	}
}
