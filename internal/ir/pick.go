package ir

import "errors"

// Pick yields some columns of its operands, which it numbers as if they were joined
// along their last axis.
type Pick struct {
	Columns []int
	// Scaled says that the last two operands are a factor and an offset for each column of
	// the result, which is then Float32. ReLU follows them.
	Scaled, ReLU bool
}

// Name implements [Op].
func (Pick) Name() string { return "Pick" }

// Sources returns how many of so many operands the columns come from.
func (op Pick) Sources(operands int) int {
	if op.Scaled {
		return operands - 2
	}
	return operands
}

// Infer implements [Op].
func (op Pick) Infer(in []Type) ([]Type, error) {
	sources := op.Sources(len(in))
	if sources <= 0 || in[0].Rank() == 0 {
		return nil, errors.New("takes tensors that are no scalars")
	}
	last := in[0].Rank() - 1
	joined, err := Concat{Axis: last}.Infer(in[:sources])
	if err != nil {
		return nil, err
	}
	for _, column := range op.Columns {
		if column < 0 || column >= channels(joined[0]) {
			return nil, errors.New("a column is out of range")
		}
	}
	if op.Scaled && in[0].DType != Float32 || op.ReLU && !op.Scaled {
		return nil, errors.New("scales only float32, and rectifies only what it scales")
	}
	for _, vector := range in[sources:] {
		if err := expect("a factor or an offset", vector, TypeOf(Float32, len(op.Columns))); err != nil {
			return nil, err
		}
	}
	return one(in[0].DType, in[0].Shape.With(last, len(op.Columns))...), nil
}

// Narrowing implements [Narrower].
func (Pick) Narrowing([]Type, int) Narrowing { return StaysWide }

func (Pick) kernel() {}
