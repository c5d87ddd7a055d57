package ir

import "errors"

// Pick yields some columns of its operands, which it numbers as if they were joined
// along their last axis.
type Pick struct{ Columns []int }

// Name implements [Op].
func (Pick) Name() string { return "Pick" }

// Infer implements [Op].
func (op Pick) Infer(in []Type) ([]Type, error) {
	if len(in) == 0 || in[0].Rank() == 0 {
		return nil, errors.New("takes tensors that are no scalars")
	}
	last := in[0].Rank() - 1
	joined, err := Concat{Axis: last}.Infer(in)
	if err != nil {
		return nil, err
	}
	for _, column := range op.Columns {
		if column < 0 || column >= channels(joined[0]) {
			return nil, errors.New("a column is out of range")
		}
	}
	return one(in[0].DType, in[0].Shape.With(last, len(op.Columns))...), nil
}

// Narrowing implements [Narrower].
func (Pick) Narrowing([]Type, int) Narrowing { return StaysWide }

func (Pick) kernel() {}
