package ir

import (
	"math"
	"slices"
)

// StridedMatMul is a batched [MatMul] that reads a factor's matrices where they lie: interleaved,
// as some columns of wider ones, or one for the whole batch. Only lowering makes it, for a device
// that asks for it.
type StridedMatMul struct {
	Product MatMul
	// Places is zero for a dense factor. The rows of any other are dense, and are whole
	// multiples of [StridedUnit] elements in length and in their places.
	Places [2]Place
}

// StridedUnit makes 16 bytes of the narrowest float, which is what fast kernels read at once.
const StridedUnit = 8

// Dense returns the operands' types as [StridedMatMul.Product] would take them.
func (op StridedMatMul) Dense(in []Type) []Type {
	in = slices.Clone(in)
	for i, place := range op.Places {
		if place.Shape != nil {
			in[i].Shape = slices.Clone(place.Shape)
		}
	}
	return in
}

// Name implements [Op].
func (op StridedMatMul) Name() string { return op.Product.Name() }

// Infer implements [Op].
func (op StridedMatMul) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 2, 4); err != nil {
		return nil, err
	}
	return op.Product.Infer(op.Dense(in))
}

// Narrowing implements [Narrower].
func (op StridedMatMul) Narrowing(in []Type, operand int) Narrowing {
	return op.Product.Narrowing(in, operand)
}

// ReadingAt implements [Strider].
func (op MatMul) ReadingAt(operand int, place Place) Strider {
	return StridedMatMul{Product: op}.ReadingAt(operand, place)
}

// ReadingAt implements [Strider].
func (op StridedMatMul) ReadingAt(operand int, place Place) Strider {
	const batch, rows, columns = 0, 1, 2
	// A single product has faster kernels for dense factors.
	if operand >= len(op.Places) || len(place.Shape) != 3 || place.Shape[batch] == 1 {
		return nil
	}
	order := []int{batch, rows, columns}
	if place.Strides[columns] != 1 {
		order = []int{batch, columns, rows}
		op.Product = op.Product.ReadingTransposed(operand).(MatMul)
	}
	place.Shape = Permute(place.Shape, order)
	place.Strides = Permute(place.Strides, order)
	width := place.Shape[columns]
	if place.Shape[rows] == 1 {
		place.Strides[rows] = width
	}
	aligned := (place.Offset|width|place.Strides[batch]|place.Strides[rows])%StridedUnit == 0
	if !aligned || place.Strides[columns] != 1 || place.Strides[rows] < width || place.Span() > math.MaxInt32 {
		return nil
	}
	op.Places[operand] = place
	return op
}

// Bucket implements [Bucketer].
func (op StridedMatMul) Bucket(in []Type) Kernel {
	copy(in, op.Dense(in))
	op.Product.Bucket(in)
	return StridedMatMul{Product: op.Product}
}

// FitSpans implements [Sampler].
func (op StridedMatMul) FitSpans(in []Type, spans []Span) { op.Product.FitSpans(op.Dense(in), spans) }

func (StridedMatMul) kernel() {}
