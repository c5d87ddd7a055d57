package ir

import (
	"fmt"
	"math"
)

// The ops in this file work along the middle axis of [outer, n, inner], on any
// element type unless they say otherwise. Indices are [outer or 1, m,
// inner or 1], of Int32 or Int64.

func checkIndices(indices Type, data Shape) error {
	if err := expectIndex("the index", indices, 3); err != nil {
		return err
	}
	s := indices.Shape
	if len(data) != 3 || s[0] != 1 && s[0] != data[0] || s[2] != 1 && s[2] != data[2] {
		return fmt.Errorf("indices %v do not fit %v", s, data)
	}
	return nil
}

func indexBounds(what string, n int) []Bound {
	if what == "" {
		return nil
	}
	return []Bound{{Operand: 1, Max: int64(n - 1), What: what}}
}

// Gather yields out[o,j,i] = data[o, indices[o,j,i], i], of data and indices.
// An index out of range yields zero.
type Gather struct {
	What string // what to call an index that is out of range; empty for no check
}

// Name implements [Op].
func (Gather) Name() string { return "Gather" }

// Bounds implements [Bounded].
func (op Gather) Bounds(in []Type) []Bound { return indexBounds(op.What, in[0].Shape[1]) }

// Infer implements [Op].
func (Gather) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 2, 2); err != nil {
		return nil, err
	}
	if err := checkIndices(in[1], in[0].Shape); err != nil {
		return nil, err
	}
	return one(in[0].DType, in[0].Shape.With(1, in[1].Shape[1])...), nil
}

// Scatter takes updates [outer, m, inner], indices and a base
// [outer, N, inner], which is zero if absent. It yields the base with each
// updates[o,j,i] combined into element [o, indices[o,j,i], i]. An index out of
// range is passed over. 16-bit floats accumulate in float32.
type Scatter struct {
	N       int
	Combine Fn     // Add, Mul, Max or Min; zero to replace, where the last j wins
	What    string // as in [Gather]
}

// Name implements [Op].
func (Scatter) Name() string { return "Scatter" }

// Bounds implements [Bounded].
func (op Scatter) Bounds([]Type) []Bound { return indexBounds(op.What, op.N) }

// Infer implements [Op].
func (op Scatter) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 2, 3); err != nil {
		return nil, err
	}
	updates, indices := in[0], in[1]
	if err := checkIndices(indices, updates.Shape); err != nil {
		return nil, err
	}
	if indices.Shape[1] != updates.Shape[1] {
		return nil, fmt.Errorf("%d indices for %d updates", indices.Shape[1], updates.Shape[1])
	}
	if op.Combine != 0 && !op.Combine.Accepts(updates.DType) {
		return nil, errNotNumeric
	}
	out := Type{updates.DType, updates.Shape.With(1, op.N)}
	return []Type{out}, expect("the base", in[2], out)
}

func checkSequence(in []Type) error {
	if err := arity(in, 1, 1); err != nil {
		return err
	}
	if in[0].Rank() != 3 || in[0].DType == Bool {
		return fmt.Errorf("takes numbers of rank 3, not %v", in[0])
	}
	return nil
}

// Cumulate yields the running sums or products of numbers, each including its
// own element. 16-bit floats accumulate in float32.
type Cumulate struct {
	Fn Fn // Add or Mul
}

// Name implements [Op].
func (op Cumulate) Name() string { return "Cumulate" + op.Fn.String() }

// Infer implements [Op].
func (Cumulate) Infer(in []Type) ([]Type, error) { return in, checkSequence(in) }

// ArgSort yields the Int64 indices that put numbers in order. Equal elements
// keep their order, and NaN counts as the largest.
type ArgSort struct {
	Descending bool
	Keep       int // how many of the first indices to yield; 0 for all
}

// Kept returns how many indices there are for n numbers.
func (op ArgSort) Kept(n int) int {
	if op.Keep <= 0 {
		return n
	}
	return min(op.Keep, n)
}

// Name implements [Op].
func (ArgSort) Name() string { return "ArgSort" }

// Infer implements [Op].
func (op ArgSort) Infer(in []Type) ([]Type, error) {
	if err := checkSequence(in); err != nil {
		return nil, err
	}
	return one(Int64, in[0].Shape.With(1, op.Kept(in[0].Shape[1]))...), nil
}

// Narrowing implements [Narrower].
func (Gather) Narrowing([]Type, int) Narrowing { return Follows }

// Narrowing implements [Narrower]. Updates must have the type of a base.
func (Scatter) Narrowing(in []Type, _ int) Narrowing {
	if in[2].Present() {
		return StaysWide
	}
	return Follows
}

// Narrowing implements [Narrower].
func (Cumulate) Narrowing([]Type, int) Narrowing { return StaysWide }

// Narrowing implements [Narrower].
func (ArgSort) Narrowing([]Type, int) Narrowing { return StaysWide }

// OnEmpty implements [Degenerate]: without updates the base stays as it is.
func (Scatter) OnEmpty([]Type) (Trivial, error) { return Trivial{Kept: map[int]int{0: 2}}, nil }

// FitSpans implements [Sampler].
func (Gather) FitSpans(in []Type, spans []Span) { spans[1] = indicesBelow(in[0].Shape[1]) }

// FitSpans implements [Sampler].
func (op Scatter) FitSpans(in []Type, spans []Span) {
	spans[1] = indicesBelow(op.N)
	fitFactors(op.Combine, in[0], &spans[0])
}

// FitSpans implements [Sampler].
func (op Cumulate) FitSpans(in []Type, spans []Span) { fitFactors(op.Fn, in[0], &spans[0]) }

// fitFactors keeps a product of floats along the middle axis near 1.
func fitFactors(fn Fn, t Type, span *Span) {
	if fn == Mul && t.DType.IsFloat() {
		reach := 0.9 / math.Sqrt(float64(t.Shape[1]))
		*span = Span{1 - reach, 1 + reach}
	}
}

func (Gather) kernel()   {}
func (Scatter) kernel()  {}
func (Cumulate) kernel() {}
func (ArgSort) kernel()  {}
