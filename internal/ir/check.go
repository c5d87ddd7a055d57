package ir

import (
	"errors"
	"fmt"
)

// This file holds the checks that several ops' Infer methods share.

func one(d DType, shape ...int) []Type { return []Type{TypeOf(d, shape...)} }

// arity checks that there are total operands, of which the first required are
// present.
func arity(in []Type, required, total int) error {
	if len(in) != total {
		return fmt.Errorf("takes %d operands, not %d", total, len(in))
	}
	for i, t := range in[:required] {
		if !t.Present() {
			return fmt.Errorf("operand %d is missing", i)
		}
	}
	return nil
}

// expect checks that got is want, unless it is absent.
func expect(what string, got, want Type) error {
	if got.Present() && !got.Equal(want) {
		return fmt.Errorf("%s must be %v, not %v", what, want, got)
	}
	return nil
}

func expectFloat(what string, t Type, rank int) error {
	if !t.DType.IsFloat() || t.Rank() != rank {
		return fmt.Errorf("%s is %v, want floats of rank %d", what, t, rank)
	}
	return nil
}

func expectIndex(what string, t Type, rank int) error {
	if t.DType != Int32 && t.DType != Int64 || t.Rank() != rank {
		return fmt.Errorf("%s is %v, want int32 or int64 of rank %d", what, t, rank)
	}
	return nil
}

func checkAxis(axis, rank int) error {
	if axis < 0 || axis >= rank {
		return fmt.Errorf("axis %d is out of range for rank %d", axis, rank)
	}
	return nil
}

// first returns the first error that is not nil; later ones tend to follow
// from it.
func first(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

var errNotNumeric = errors.New("takes numbers, not bool")
