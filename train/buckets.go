package train

import (
	"slices"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// The numbers in a step's tally, which the learners' uses and the outputs' tallies follow.
const (
	tallyLoss   = iota // the sum of the loss's terms
	tallyTerms         // their count
	tallyInputs        // the sum of the inputs
	tallyHead
)

// A bucket is sent once it has an eighth of all gradients, within these bounds.
// Smaller ones start sooner, and larger ones pay less for each call.
const (
	minBucketBytes = 1 << 20
	maxBucketBytes = 25 << 20
)

// buckets says how a tensor for each of some parameters, and a tally, are packed into
// the vectors that ranks add up. It depends on the parameters alone, and so is the
// same for every rank and every shape of batch.
type buckets [][]part

type part struct {
	index int     // among the parameters, with the tally last
	typ   ir.Type // as it is stored
	order []int   // what transposes it to that
}

// newBuckets takes the parameters from the last, since layers are mostly made in the
// order that they run, and so get their gradients in reverse.
func newBuckets(parameters []*graph.Parameter, tally int) buckets {
	parts := []part{{len(parameters), ir.TypeOf(ir.Float32, tally), []int{0}}}
	total := 0
	for i, parameter := range slices.Backward(parameters) {
		inner := (*variables.Parameter)(parameter)
		p := part{i, inner.Variable().Type(), inner.Order()}
		if p.order == nil {
			p.order = ir.Axes(p.typ.Rank())
		}
		parts = append(parts, p)
		total += p.typ.Bytes()
	}
	var b buckets
	enough := min(max(total/8, minBucketBytes), maxBucketBytes)
	filled := 0
	for i, p := range parts {
		if i == 0 || filled >= enough || p.typ.DType != parts[i-1].typ.DType {
			b = append(b, nil)
			filled = 0
		}
		b[len(b)-1] = append(b[len(b)-1], p)
		filled += p.typ.Bytes()
	}
	return b
}

func (b buckets) types() []ir.Type {
	types := make([]ir.Type, len(b))
	for i, parts := range b {
		size := 0
		for _, p := range parts {
			size += p.typ.Shape.Size()
		}
		types[i] = ir.TypeOf(parts[0].typ.DType, size)
	}
	return types
}

func (b buckets) pack(values []*ir.Value) []*ir.Value {
	vectors := make([]*ir.Value, len(b))
	for i, parts := range b {
		flat := make([]*ir.Value, len(parts))
		for k, p := range parts {
			flat[k] = values[p.index].Transpose(p.order...).Reshape(p.typ.Shape.Size())
		}
		vectors[i] = ir.Apply(ir.Concat{}, flat...)[0]
	}
	return vectors
}

func (b buckets) unpack(vectors []*ir.Value) []*ir.Value {
	values := make([]*ir.Value, len(slices.Concat(b...)))
	for i, parts := range b {
		start := 0
		for _, p := range parts {
			size := p.typ.Shape.Size()
			values[p.index] = vectors[i].Slice(0, start, size).Reshape(p.typ.Shape...).Transpose(ir.Inverse(p.order)...)
			start += size
		}
	}
	return values
}
