package modeltest

import (
	"hash/fnv"
	"math/rand/v2"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Input describes a model's input. The zero value is a nil node.
type Input struct {
	typ    ir.Type
	span   kernelbench.Span
	values []float64
}

// Floats returns random float32 from -1 to 1.
func Floats(shape ...int) Input {
	return Input{typ: ir.TypeOf(ir.Float32, shape...), span: kernelbench.Span{Low: -1, High: 1}}
}

// Ints returns random int32 from 0 to n-1.
func Ints(n int, shape ...int) Input {
	return Input{typ: ir.TypeOf(ir.Int32, shape...), span: kernelbench.Span{High: float64(n - 1)}}
}

// Bools returns random booleans.
func Bools(shape ...int) Input { return Ints(2, shape...).As(ir.Bool) }

// Vector returns float32 with the given values.
func Vector(values ...float64) Input { return Floats(len(values)).Holding(values...) }

// Lengths returns int32 with the given values.
func Lengths(values ...float64) Input { return Vector(values...).As(ir.Int32) }

// Within changes the range that the input is drawn from.
func (in Input) Within(low, high float64) Input {
	in.span = kernelbench.Span{Low: low, High: high}
	return in
}

// Holding gives the input's values.
func (in Input) Holding(values ...float64) Input {
	in.values = values
	return in
}

// As changes the input's element type.
func (in Input) As(d ir.DType) Input {
	in.typ.DType = d
	return in
}

// If returns in, or a nil node if present is false.
func (in Input) If(present bool) Input {
	if present {
		return in
	}
	return Input{}
}

func (in Input) draw(rng *rand.Rand) ir.Array {
	if !in.typ.Present() {
		return ir.Array{}
	}
	a := ir.ArrayOf(in.typ, in.values...)
	if in.values == nil {
		in.span.Fill(rng, a)
	}
	return a
}

func seeded(name string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return rand.New(rand.NewPCG(hash.Sum64(), 0))
}

// Draw returns values for inputs, which follow from seed alone.
func Draw(seed string, inputs ...Input) []ir.Array {
	rng, arrays := seeded(seed), make([]ir.Array, len(inputs))
	for i, in := range inputs {
		arrays[i] = in.draw(rng)
	}
	return arrays
}

// Tensors returns the arrays that are present, as tensors.
func Tensors(arrays ...ir.Array) []tensor.Tensor {
	var present []tensor.Tensor
	for _, a := range arrays {
		if a.Present() {
			present = append(present, tensors.Tensor(tensors.Clone(a)))
		}
	}
	return present
}

// Converted returns arrays with their floats converted to d.
func Converted(d ir.DType, arrays ...ir.Array) []ir.Array {
	out := make([]ir.Array, len(arrays))
	for i, a := range arrays {
		if out[i] = a; a.DType.IsFloat() {
			out[i] = ir.ArrayOf(ir.Type{DType: d, Shape: a.Shape}, a.Floats()...)
		}
	}
	return out
}
