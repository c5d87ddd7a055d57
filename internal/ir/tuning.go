package ir

import (
	"math"
	"math/bits"
	"slices"
)

// This file holds what the ops' Bucket and FitSpans methods share.

// Bucket returns the op and operands that stand for all calls of similar shapes. If
// op is no [Bucketer], every extent is rounded.
func Bucket(op Kernel, in []Type) (Kernel, []Type) {
	in = slices.Clone(in)
	for i := range in {
		in[i].Shape = slices.Clone(in[i].Shape)
	}
	if bucketer, ok := op.(Bucketer); ok {
		return bucketer.Bucket(in), in
	}
	for _, t := range in {
		roundUp(t.Shape)
	}
	return op, in
}

// roundUp rounds extents to powers of two.
func roundUp(extents []int) {
	for i, n := range extents {
		if n > 0 {
			extents[i] = 1 << bits.Len(uint(n-1))
		}
	}
}

// roundLeading rounds all but the last extent of each type.
func roundLeading(types ...Type) {
	for _, t := range types {
		roundUp(t.Shape[:max(t.Rank()-1, 0)])
	}
}

// roundWidth rounds the last extent of t, which may be a sequence's length too. It
// tells apart widths whose rows start at differently aligned addresses.
func roundWidth(t Type) {
	const vector = 8
	if t.Rank() == 0 || channels(t) <= 2*vector {
		return
	}
	last := t.Shape[t.Rank()-1:]
	alignment := min(last[0]&-last[0], vector)
	roundUp(last)
	last[0] += alignment
}

// over returns s, shrunk so that a sum of that many terms spreads as one did.
func (s Span) over(terms int) Span {
	root := math.Sqrt(float64(terms))
	return Span{s.Low / root, s.High / root}
}

// upperHalf returns the larger half of a span of lengths.
func (s Span) upperHalf() Span { return Span{math.Ceil(s.High / 2), s.High} }

// indicesBelow returns the span of 0 to n-1.
func indicesBelow(n int) Span { return Span{0, float64(n - 1)} }
