package ir

import (
	"errors"
	"slices"
)

// External is a kernel that a user has compiled for one kind of device. Its
// results depend on its operands alone, and it has no gradient.
type External struct {
	Label   string
	Results []Type
	Code    any // what the device needs to launch it
}

// Name implements [Op].
func (op External) Name() string { return op.Label }

// Infer implements [Op].
func (op External) Infer(in []Type) ([]Type, error) {
	if slices.ContainsFunc(slices.Concat(in, op.Results), func(t Type) bool { return t.Shape.Size() == 0 }) {
		return nil, errors.New("an operand or result is empty")
	}
	return op.Results, nil
}

// Narrowing implements [Narrower].
func (External) Narrowing([]Type, int) Narrowing { return StaysWide }

func (External) kernel() {}
