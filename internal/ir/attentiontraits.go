package ir

import (
	"math"
	"slices"
)

// This file tells the compiler and the tuner about attention.

func (Attention) kernel()     {}
func (AttentionGrad) kernel() {}

// Narrowing implements [Narrower]. In float16 a large penalty in the bias would become -Inf.
func (Attending) Narrowing(_ []Type, operand int) Narrowing {
	if operand == AttentionBias {
		return Follows
	}
	return Narrows
}

// Saving implements [Saver].
func (op Attention) Saving(save bool) Op {
	op.Train = save
	return op
}

// Forward implements [Adjoint].
func (op AttentionGrad) Forward() Saver { return Attention{Attending: op.Attending, Train: true} }

// Wiring implements [Adjoint].
func (AttentionGrad) Wiring() Wiring {
	return Wiring{
		Shared: AttentionOperands,
		Saved:  map[int]int{AttentionGradOutput: 0, AttentionGradReserve: 1},
		Seeds:  []int{AttentionGradDY},
	}
}

// Bounds implements [Bounded].
func (op Attention) Bounds(in []Type) []Bound {
	if !in[AttentionLengths].Present() {
		return nil
	}
	return []Bound{{Operand: AttentionLengths, Max: int64(op.Dims(in).Keys), What: "sequence length"}}
}

// ReadingAt implements [Strider].
func (op Attention) ReadingAt(operand int, place Place) Strider {
	if !op.moves(operand, place) {
		return nil
	}
	return op
}

// ReadingAt implements [Strider].
func (op AttentionGrad) ReadingAt(operand int, place Place) Strider {
	if !op.moves(operand, place) {
		return nil
	}
	return op
}

// moves takes a place for the query, the key or the value, if their vectors are dense there.
func (a *Attending) moves(operand int, place Place) bool {
	if operand < AttentionQuery || operand > AttentionValue || place.Shape[3] > 1 && place.Strides[3] != 1 {
		return false
	}
	a.Places[operand] = place
	return true
}

// Bucket implements [Bucketer].
func (op Attention) Bucket(in []Type) Kernel {
	op.bucket(in)
	return op
}

// Bucket implements [Bucketer].
func (op AttentionGrad) Bucket(in []Type) Kernel {
	op.bucket(in)
	return op
}

func (a *Attending) bucket(in []Type) {
	for operand := range in {
		switch operand {
		case AttentionQuery, AttentionKey, AttentionValue:
			in[operand].Shape = slices.Clone(a.Place(in, operand).Shape)
			a.Places[operand] = Place{}
			fallthrough
		case AttentionGradOutput, AttentionGradDY:
			roundUp(in[operand].Shape[:2])
		default:
			roundUp(in[operand].Shape)
		}
	}
}

// FitSpans implements [Sampler].
func (op Attention) FitSpans(in []Type, spans []Span) {
	if spread := math.Abs(op.Scale) * math.Sqrt(float64(op.Dims(in).Width)); spread > 1 {
		spans[AttentionQuery] = Span{-1 / spread, 1 / spread}
	}
	spans[AttentionLengths] = spans[AttentionLengths].upperHalf()
	spans[AttentionCounters] = Span{0, math.MaxUint32}
}

// Mend implements [Mender]: every query sees a key, where it would otherwise yield NaN.
func (op Attention) Mend(in []Array, _ func(int) int) {
	if mask := in[AttentionMask]; op.Bare && mask.Present() {
		for first := 0; first < mask.Shape.Size(); first += mask.Shape[3] {
			mask.SetInt(first, 1)
		}
	}
}
