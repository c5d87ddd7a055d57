package ir

import (
	"errors"
	"fmt"
	"slices"
)

// This file holds the ops of quantized graphs. A quantized tensor is integers, its
// levels, with a scale and a zero point: level l stands for (l - zero)·scale.

// The operands of [Quantize] and [Dequantize] after the first, to which they broadcast.
const (
	ScaleOperand = 1 // Float32
	ZeroOperand  = 2 // of the levels' type
)

// Quantize yields round(x/scale) + zero, clamped to the type of zero. Ties go to even.
type Quantize struct{}

// Name implements [Op].
func (Quantize) Name() string { return "Quantize" }

// Infer implements [Op].
func (Quantize) Infer(in []Type) ([]Type, error) {
	if err := checkQuantization(in); err != nil {
		return nil, err
	}
	return one(in[ZeroOperand].DType, in[0].Shape...), expect("the input", in[0], Type{Float32, in[0].Shape})
}

// Narrowing implements [Narrower].
func (Quantize) Narrowing([]Type, int) Narrowing { return StaysWide }

// Dequantize yields (x - zero)·scale, as Float32.
type Dequantize struct{}

// Name implements [Op].
func (Dequantize) Name() string { return "Dequantize" }

// Infer implements [Op].
func (Dequantize) Infer(in []Type) ([]Type, error) {
	if err := checkQuantization(in); err != nil {
		return nil, err
	}
	return one(Float32, in[0].Shape...), expect("the input", in[0], Type{in[ZeroOperand].DType, in[0].Shape})
}

// Narrowing implements [Narrower].
func (Dequantize) Narrowing([]Type, int) Narrowing { return StaysWide }

func checkQuantization(in []Type) error {
	if err := arity(in, 3, 3); err != nil {
		return err
	}
	x, scale, zero := in[0], in[ScaleOperand], in[ZeroOperand]
	if scale.DType != Float32 || !zero.DType.IsInt() {
		return errors.New("takes a float32 scale and an integer zero point")
	}
	if shape, err := BroadcastShapes(x.Shape, scale.Shape, zero.Shape); err != nil || !shape.Equal(x.Shape) {
		return errors.New("the scale and the zero point must broadcast to the input")
	}
	return nil
}

// The operands of [IntConv] after those of any [Product]. K counts the filters.
const (
	IntConvInputZero     = ResidualOperand + 1 + iota // a Uint8 scalar
	IntConvFilterZero                                 // Int8 [K], or absent for zeros
	IntConvStart                                      // Int32 [K], or absent for zeros
	IntConvScale                                      // Float32 [K], or absent
	IntConvResidualScale                              // a Float32 scalar, or absent for 1
	IntConvOutputZero                                 // a Uint8 scalar, or absent
	IntConvOperands
)

// IntConv is a [Conv] of Uint8 levels with an Int8 filter, and so also their product
// of matrices. Padding holds the input's zero point. It goes as far as its operands say:
//
//	sum   = start + Σ (x - inputZero)·(filter - filterZero)     exact, in Int32
//	y     = relu(sum·scale + bias + residual·residualScale)     given a scale, in Float32
//	level = round(y) + outputZero                               given that too, clamped to Uint8
//
// The residual is Float32 or Uint8.
type IntConv struct {
	Convolution
	ReLU      bool
	Rectifier Rectifier
	// To is the result's type, which must agree with the operands.
	To DType
}

// Name implements [Op].
func (IntConv) Name() string { return "IntConv" }

// Infer implements [Op].
func (op IntConv) Infer(in []Type) ([]Type, error) {
	if err := first(arity(in, 2, IntConvOperands), op.Check()); err != nil {
		return nil, err
	}
	if in[0].Rank() != op.Rank+2 || in[1].Rank() != op.Rank+2 || !in[IntConvInputZero].Present() {
		return nil, fmt.Errorf("takes an input and a filter of rank %d, and the input's zero point", op.Rank+2)
	}
	filters := in[1].Shape[0]
	x, filter, y, err := op.types(Uint8, in[0].Shape[0], channels(in[0]), filters)
	if err != nil {
		return nil, err
	}
	residual := Type{Float32, y.Shape}
	if in[ResidualOperand].DType == Uint8 {
		residual.DType = Uint8
	}
	return one(op.To, y.Shape...), first(
		expect("the input", in[0], x),
		expect("the filter", in[1], Type{Int8, filter.Shape}),
		expect("the bias", in[BiasOperand], TypeOf(Float32, filters)),
		expect("the residual", in[ResidualOperand], residual),
		expect("the input's zero point", in[IntConvInputZero], TypeOf(Uint8)),
		expect("the filter's zero points", in[IntConvFilterZero], TypeOf(Int8, filters)),
		expect("the integer bias", in[IntConvStart], TypeOf(Int32, filters)),
		expect("the scales", in[IntConvScale], TypeOf(Float32, filters)),
		expect("the residual's scale", in[IntConvResidualScale], TypeOf(Float32)),
		expect("the result's zero point", in[IntConvOutputZero], TypeOf(Uint8)),
		op.checkStages(in))
}

func (op IntConv) checkStages(in []Type) error {
	scaled := in[IntConvScale].Present()
	rounded := in[IntConvOutputZero].Present()
	finished := op.ReLU || in[BiasOperand].Present() || in[ResidualOperand].Present()
	switch {
	case op.To == Int32 && !scaled && !rounded && !finished:
	case op.To == Float32 && scaled && !rounded:
	case op.To == Uint8 && scaled && rounded:
	default:
		return fmt.Errorf("these operands do not yield %v", op.To)
	}
	return nil
}

// Narrowing implements [Narrower].
func (IntConv) Narrowing([]Type, int) Narrowing { return StaysWide }

// Ending implements [Product]. Integers take no more work.
func (op IntConv) Ending() (bool, Rectifier) { return op.ReLU || op.To != Float32, op.Rectifier }

// Rectified implements [Product].
func (op IntConv) Rectified(r Rectifier) Product {
	op.ReLU = true
	op.Rectifier = r
	return op
}

// ChannelAxis implements [Product].
func (IntConv) ChannelAxis(Type) int { return 0 }

// FitSpans implements [Sampler].
func (IntConv) FitSpans(_ []Type, spans []Span) {
	spans[0] = Span{0, 255}
	spans[1] = Span{-128, 127}
}

// MaxLevels yields the largest of each window of a Uint8 image, whose padding holds 0.
type MaxLevels struct{ Window }

// Name implements [Op].
func (MaxLevels) Name() string { return "MaxLevels" }

// Infer implements [Op].
func (op MaxLevels) Infer(in []Type) ([]Type, error) {
	if err := first(arity(in, 1, 1), op.Check()); err != nil {
		return nil, err
	}
	x := in[0]
	if x.Rank() != op.Rank+2 {
		return nil, fmt.Errorf("takes an input of rank %d", op.Rank+2)
	}
	y := op.image(Uint8, x.Shape[0], op.Output(), channels(x))
	return []Type{y}, expect("the input", x, op.image(Uint8, x.Shape[0], op.Input, channels(x)))
}

// Narrowing implements [Narrower].
func (MaxLevels) Narrowing([]Type, int) Narrowing { return StaysWide }

// TableSize is the number of entries in a table of [Lookup].
const TableSize = 256

// Lookup takes pairs of a Uint8 tensor and a Uint8 table. It replaces each element
// by its entry in the table, and joins the tensors along their last axis.
type Lookup struct{}

// Name implements [Op].
func (Lookup) Name() string { return "Lookup" }

// Infer implements [Op].
func (Lookup) Infer(in []Type) ([]Type, error) {
	if len(in) == 0 || len(in)%2 != 0 || in[0].Rank() == 0 {
		return nil, errors.New("takes pairs of a tensor that is no scalar and a table")
	}
	var parts []Type
	for pair := range slices.Chunk(in, 2) {
		if pair[0].DType != Uint8 || !pair[1].Equal(TypeOf(Uint8, TableSize)) {
			return nil, fmt.Errorf("takes uint8 tensors, and tables of %d such", TableSize)
		}
		parts = append(parts, pair[0])
	}
	return Concat{Axis: in[0].Rank() - 1}.Infer(parts)
}

// Narrowing implements [Narrower].
func (Lookup) Narrowing([]Type, int) Narrowing { return StaysWide }

func (IntConv) kernel()   {}
func (MaxLevels) kernel() {}
func (Lookup) kernel()    {}
