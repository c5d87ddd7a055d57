package ir

import (
	"errors"
	"fmt"
	"slices"
)

// Reshape gives the same row-major elements another shape.
type Reshape struct{ Shape Shape }

// Name implements [Op].
func (Reshape) Name() string { return "Reshape" }

// Infer implements [Op].
func (op Reshape) Infer(in []Type) ([]Type, error) {
	if err := first(arity(in, 1, 1), op.Shape.Check()); err != nil {
		return nil, err
	}
	if have, want := in[0].Shape.Size(), op.Shape.Size(); have != want {
		return nil, fmt.Errorf("%d elements do not fill shape %v, which holds %d", have, op.Shape, want)
	}
	return one(in[0].DType, op.Shape...), nil
}

// Transpose makes axis i of the result from axis Perm[i] of the operand.
type Transpose struct{ Perm []int }

// Name implements [Op].
func (Transpose) Name() string { return "Transpose" }

// Infer implements [Op].
func (op Transpose) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, 1); err != nil {
		return nil, err
	}
	if !isOrder(op.Perm, in[0].Rank()) {
		return nil, fmt.Errorf("%v is not an order of %d axes", op.Perm, in[0].Rank())
	}
	return one(in[0].DType, Permute(in[0].Shape, op.Perm)...), nil
}

// isOrder reports whether perm lists each of so many axes once.
func isOrder(perm []int, rank int) bool {
	for axis := range rank {
		if !slices.Contains(perm, axis) {
			return false
		}
	}
	return len(perm) == rank
}

// Axes returns 0, 1, …, rank-1.
func Axes(rank int) []int {
	axes := make([]int, rank)
	for i := range axes {
		axes[i] = i
	}
	return axes
}

// Permute returns the elements of s at the places that perm lists.
func Permute[S ~[]E, E any](s S, perm []int) S {
	out := make(S, len(perm))
	for i, p := range perm {
		out[i] = s[p]
	}
	return out
}

// Inverse returns the permutation that undoes perm.
func Inverse(perm []int) []int {
	out := make([]int, len(perm))
	for i, p := range perm {
		out[p] = i
	}
	return out
}

// Broadcast stretches its operand to Shape.
type Broadcast struct{ Shape Shape }

// Name implements [Op].
func (Broadcast) Name() string { return "Broadcast" }

// Infer implements [Op].
func (op Broadcast) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, 1); err != nil {
		return nil, err
	}
	if shape, err := BroadcastShapes(in[0].Shape, op.Shape); err != nil || !shape.Equal(op.Shape) {
		return nil, fmt.Errorf("cannot stretch to %v", op.Shape)
	}
	return one(in[0].DType, op.Shape...), nil
}

// Slice takes Count elements along Axis: those at Start, Start+Step and so on.
// Step may be negative.
type Slice struct{ Axis, Start, Count, Step int }

// Name implements [Op].
func (Slice) Name() string { return "Slice" }

// Infer implements [Op].
func (op Slice) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, 1); err != nil {
		return nil, err
	}
	if err := checkAxis(op.Axis, in[0].Rank()); err != nil {
		return nil, err
	}
	extent, last := in[0].Shape[op.Axis], op.Start+(op.Count-1)*op.Step
	if op.Step == 0 {
		return nil, errors.New("the step is zero")
	}
	if op.Count > 0 && (min(op.Start, last) < 0 || max(op.Start, last) >= extent) {
		return nil, fmt.Errorf("elements %d to %d are outside axis %d, of extent %d", op.Start, last, op.Axis, extent)
	}
	return one(in[0].DType, in[0].Shape.With(op.Axis, op.Count)...), nil
}

// Concat joins its operands along Axis.
type Concat struct{ Axis int }

// Name implements [Op].
func (Concat) Name() string { return "Concat" }

// Infer implements [Op].
func (op Concat) Infer(in []Type) ([]Type, error) {
	if len(in) == 0 {
		return nil, errors.New("has nothing to join")
	}
	if err := first(arity(in, len(in), len(in)), checkAxis(op.Axis, in[0].Rank())); err != nil {
		return nil, err
	}
	rest, extent := in[0].Shape.With(op.Axis, 0), 0
	for i, t := range in {
		if t.DType != in[0].DType || t.Rank() != len(rest) || !t.Shape.With(op.Axis, 0).Equal(rest) {
			return nil, fmt.Errorf("operand %d differs from the first elsewhere than on axis %d", i, op.Axis)
		}
		extent += t.Shape[op.Axis]
	}
	return one(in[0].DType, rest.With(op.Axis, extent)...), nil
}
