package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/padding"
)

// span is the least and the greatest extent of an axis.
type span struct{ least, most int }

const (
	// maxSwept bounds the shapes of one sweep.
	maxSwept = 1 << 14
	// A range of at most maxEveryShape shapes is swept whole, which also spares calls their trace.
	maxEveryShape = 1 << 10
	// Rounding to maxExtent sizes in an octave leaves every extent as it is.
	maxExtent = 1 << 30
)

// Sweep visits inputs of all shapes between those of from and to or, if those are too many, of
// enough to meet every padded program. They hold the elements of from, and zeros. The largest come first, so that working
// memory grows once. Only the two ends must be shapes that the model takes.
func (e *Engine) Sweep(ctx context.Context, from, to []ir.Array, visit func(inputs []ir.Array) error) error {
	spans, err := spansOf(from, to)
	if err != nil {
		return err
	}
	// The finest rounding that the model may get, whether or not it trains.
	perOctave := e.sizesPerOctave(true)
	shapes := 1
	for _, s := range spans {
		shapes = min(shapes*(s.most-s.least+1), maxEveryShape+1)
	}
	if shapes <= maxEveryShape {
		perOctave = maxExtent
	}
	points := []map[span]int{{}}
	for _, s := range spans {
		var crossed []map[span]int
		for _, point := range points {
			for _, extent := range s.samples(perOctave) {
				next := map[span]int{s: extent}
				for other, extent := range point {
					next[other] = extent
				}
				crossed = append(crossed, next)
			}
		}
		if points = crossed; len(points) > maxSwept {
			return fmt.Errorf("the range needs more than %d shapes to be warmed; vary fewer axes", maxSwept)
		}
	}

	for _, ends := range [][]ir.Array{to, from} {
		if err := visit(ends); err != nil {
			return err
		}
	}
	for _, point := range points {
		inputs, err := inputsAt(point, from, to)
		if err != nil {
			return err
		}
		if visit(inputs) != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// spansOf returns the different spans of the axes that vary.
func spansOf(from, to []ir.Array) ([]span, error) {
	if len(from) != len(to) {
		return nil, fmt.Errorf("there are %d smallest inputs and %d largest", len(from), len(to))
	}
	var spans []span
	for i, small := range from {
		large := to[i]
		ordered := small.DType == large.DType && small.Rank() == large.Rank()
		for axis := 0; ordered && axis < small.Rank(); axis++ {
			s := span{small.Shape[axis], large.Shape[axis]}
			ordered = s.least <= s.most
			if s.least < s.most && !slices.Contains(spans, s) {
				spans = append(spans, s)
			}
		}
		if !ordered {
			return nil, fmt.Errorf("input %d: %v is not a smaller %v", i, small.Type, large.Type)
		}
	}
	return spans, nil
}

// samples returns, from the top, two extents of each range that is padded alike: its last,
// which needs no padding, and one that does.
func (s span) samples(perOctave int) []int {
	var extents []int
	for first := s.least; first <= s.most; {
		last := min(padding.RoundUp(first, perOctave), s.most)
		extents = append(extents, first, last)
		first = last + 1
	}
	slices.Reverse(extents)
	return slices.Compact(extents)
}

func inputsAt(point map[span]int, from, to []ir.Array) ([]ir.Array, error) {
	inputs := make([]ir.Array, len(from))
	for i, small := range from {
		shape := slices.Clone(small.Shape)
		for axis, least := range shape {
			shape[axis] = max(least, point[span{least, to[i].Shape[axis]}])
		}
		var err error
		if inputs[i], err = ir.Allocate(ir.TypeOf(small.DType, shape...)); err != nil {
			return nil, err
		}
		padding.Embed(inputs[i], small)
	}
	return inputs, nil
}
