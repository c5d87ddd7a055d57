package flow

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Tie is a matrix and the transposed copy that an exporter has folded it into, as it does
// with an embedding that is also a model's last layer. Both are places among the weights.
type Tie struct{ Original, Copy int }

// Ties finds those among the model's weights.
func (m *Model) Ties(weights []Weight) (ties []Tie) {
	for at, folded := range weights {
		sources := m.values[folded.slot].foldedFrom
		if sources == nil || folded.Statistic {
			continue
		}
		original := slices.IndexFunc(weights, func(w Weight) bool {
			d := m.values[w.slot]
			named := slices.Contains(sources, d.name) || sources[0] == anyParameter
			return named && d.kind == parameterKind && isTranspose(folded.Value, w.Value)
		})
		if original >= 0 {
			ties = append(ties, Tie{Original: original, Copy: at})
		}
	}
	return ties
}

// isTranspose reports whether a is b transposed, and not merely as a matrix of zeros or
// the identity is.
func isTranspose(a, b ir.Array) bool {
	if a.Rank() != 2 || !b.Equal(ir.TypeOf(a.DType, a.Shape[1], a.Shape[0])) {
		return false
	}
	rows, columns := a.Shape[0], a.Shape[1]
	varied := false
	for i := range rows * columns {
		x := a.Float(i)
		if x != b.Float(i%columns*rows+i/columns) {
			return false
		}
		varied = varied || x != 0 && x != a.Float(0)
	}
	return varied
}

// Share returns the weights' values such that all tied ones get the sum of their gradients,
// and so stay equal as they are trained.
func Share(values []*ir.Value, ties []Tie) []*ir.Value {
	zeroWithGradient := func(v *ir.Value) *ir.Value { return ir.Sub.Of(v, compose.Detach(v)) }
	joint := map[int]*ir.Value{} // by the originals
	for _, tie := range ties {
		if joint[tie.Original] == nil {
			joint[tie.Original] = zeroWithGradient(values[tie.Original])
		}
		joint[tie.Original] = ir.Add.Of(joint[tie.Original], zeroWithGradient(values[tie.Copy]).Transpose(1, 0))
	}
	shared := slices.Clone(values)
	for _, tie := range ties {
		zero := joint[tie.Original]
		shared[tie.Original] = ir.Add.Of(compose.Detach(values[tie.Original]), zero)
		shared[tie.Copy] = ir.Add.Of(compose.Detach(values[tie.Copy]), zero.Transpose(1, 0))
	}
	return shared
}
