package ir

import (
	"fmt"
	"math"
	"slices"
)

// Fn is a function of scalars. Floats follow IEEE 754, and integers wrap.
type Fn uint8

// The functions of one operand.
const (
	// Cast converts. A float goes to an integer by truncation (the result is
	// unspecified out of range), and anything to Bool as x != 0.
	Cast Fn = iota + 1
	Neg
	Abs
	Sign // -1, 0 or 1; NaN stays
	ReLU // NaN stays
	Not  // logical on Bool, bitwise on integers
	Floor
	Ceil
	Round // ties to even
	Sqrt
	Exp
	Expm1
	Log
	Log1p
	Sigmoid
	Tanh
	Erf
	Sin
	Cos
	Tan
	Asin
	Acos
	Atan
	Sinh
	Cosh
	Asinh
	Acosh
	Atanh

	// The functions of two operands.

	Add
	Sub
	Mul
	Div // integers truncate, and give 0 for a zero divisor
	Rem // has the dividend's sign; integers give 0 for a zero divisor
	Pow // integers give 0 for a negative exponent, unless the base is ±1
	Max // NaN if either is
	Min // NaN if either is
	And
	Or
	Xor
	Shl // a count outside the type's width shifts everything out
	Shr // arithmetic on signed types
	Equal
	Less
	LessEqual
	// Uniform is [UniformAt] of a Uint64 key and a Uint32 counter.
	Uniform

	// Select takes a Bool and the values for true and for false.
	Select

	// Load, Index and Const are the leaves of a [Loop]; [Map] does not take them.
	Load
	Index
	Const
	// Fold, which only a [Loop] takes, gives each point the total of a register over its row.
	Fold
)

// domain is a set of kinds of element.
type domain uint8

const (
	floats domain = 1 << iota
	ints
	bools
	numbers = floats | ints
	every   = numbers | bools
)

func (s domain) has(d DType) bool {
	return d.IsFloat() && s&floats != 0 || d.IsInt() && s&ints != 0 || d == Bool && s&bools != 0
}

var fns = [...]struct {
	name   string
	domain domain
}{
	Cast: {"Cast", every}, Neg: {"Neg", numbers}, Abs: {"Abs", numbers}, Sign: {"Sign", numbers},
	ReLU: {"ReLU", numbers}, Not: {"Not", ints | bools},
	Floor: {"Floor", floats}, Ceil: {"Ceil", floats}, Round: {"Round", floats}, Sqrt: {"Sqrt", floats},
	Exp: {"Exp", floats}, Expm1: {"Expm1", floats}, Log: {"Log", floats}, Log1p: {"Log1p", floats},
	Sigmoid: {"Sigmoid", floats}, Tanh: {"Tanh", floats}, Erf: {"Erf", floats},
	Sin: {"Sin", floats}, Cos: {"Cos", floats}, Tan: {"Tan", floats},
	Asin: {"Asin", floats}, Acos: {"Acos", floats}, Atan: {"Atan", floats},
	Sinh: {"Sinh", floats}, Cosh: {"Cosh", floats},
	Asinh: {"Asinh", floats}, Acosh: {"Acosh", floats}, Atanh: {"Atanh", floats},
	Add: {"Add", numbers}, Sub: {"Sub", numbers}, Mul: {"Mul", numbers}, Div: {"Div", numbers},
	Rem: {"Rem", numbers}, Pow: {"Pow", numbers}, Max: {"Max", every}, Min: {"Min", every},
	And: {"And", ints | bools}, Or: {"Or", ints | bools}, Xor: {"Xor", ints | bools},
	Shl: {"Shl", ints}, Shr: {"Shr", ints},
	Equal: {"Equal", every}, Less: {"Less", numbers}, LessEqual: {"LessEqual", numbers},
	Uniform: {"Uniform", ints}, Select: {"Select", every},
	Load: {name: "Load"}, Index: {name: "Index"}, Const: {name: "Const"}, Fold: {name: "Fold"},
}

func (f Fn) String() string { return fns[f].name }

// Arity returns the number of operands that f takes.
func (f Fn) Arity() int {
	switch {
	case f < Add, f == Fold:
		return 1
	case f < Select:
		return 2
	case f == Select:
		return 3
	default:
		return 0
	}
}

// Accepts reports whether f is defined on elements of type d.
func (f Fn) Accepts(d DType) bool { return fns[f].domain.has(d) }

// IsComparison reports whether f compares two values to give a Bool.
func (f Fn) IsComparison() bool { return Equal <= f && f <= LessEqual }

// Identity returns what folding f over nothing gives.
func (f Fn) Identity(d DType) Scalar {
	a := NewArray(TypeOf(d))
	switch {
	case f == Add, f == Max && (d == Bool || d.IsUnsigned()):
	case f == Mul, d == Bool:
		a.SetInt(0, 1)
	case d.IsUnsigned():
		a.SetInt(0, -1)
	case d.IsInt() && f == Max:
		a.SetInt(0, -1<<(8*d.Size()-1))
	case d.IsInt():
		a.SetInt(0, 1<<(8*d.Size()-1)-1)
	case f == Max:
		a.SetFloat(0, math.Inf(-1))
	default:
		a.SetFloat(0, math.Inf(1))
	}
	return ScalarOf(a)
}

// UniformAt is the random number in [0, 1) at a counter in the stream that key
// names. Every device computes exactly this. The key must be well mixed.
func UniformAt(key uint64, counter uint32) float32 {
	mix := func(x uint32) uint32 {
		x = (x ^ x>>16) * 0x7feb352d
		x = (x ^ x>>15) * 0x846ca68b
		return x ^ x>>16
	}
	return float32(mix(mix(counter^uint32(key))+uint32(key>>32))>>8) / (1 << 24)
}

// Map applies Fn to each element of its operands, which broadcast.
type Map struct {
	Fn Fn
	// To is the result's type for Cast. On other functions it lets float32
	// and 16-bit operands mix, and names the type that the result is stored in.
	To DType
}

// Name implements [Op].
func (op Map) Name() string { return op.Fn.String() }

// Infer implements [Op].
func (op Map) Infer(in []Type) ([]Type, error) {
	if err := arity(in, op.Fn.Arity(), op.Fn.Arity()); err != nil {
		return nil, err
	}
	shape := in[0].Shape
	for _, t := range in[1:] {
		if t.Rank() == 0 || t.Shape.Equal(shape) {
			continue
		}
		var err error
		if shape, err = BroadcastShapes(shape, t.Shape); err != nil {
			return nil, err
		}
	}
	d, err := op.result(in)
	return one(d, shape...), err
}

func (op Map) result(in []Type) (DType, error) {
	switch op.Fn {
	case Uniform:
		if in[0].DType != Uint64 || in[1].DType != Uint32 {
			return 0, fmt.Errorf("takes a %v key and %v counters", Uint64, Uint32)
		}
		return Float32, nil
	case Select:
		if in[0].DType != Bool {
			return 0, fmt.Errorf("the condition is %v, want bool", in[0].DType)
		}
		in = in[1:]
	}
	d := in[0].DType
	for _, t := range in {
		if !op.Fn.Accepts(t.DType) {
			return 0, fmt.Errorf("not defined on %v", t.DType)
		}
		if t.DType != d && (op.To == 0 || t.DType.Compute() != d.Compute()) {
			return 0, fmt.Errorf("element types %v and %v differ; cast one", d, t.DType)
		}
	}
	switch {
	case op.Fn.IsComparison():
		return Bool, nil
	case op.To != 0:
		return op.To, nil
	default:
		return d, nil
	}
}

// Reduce folds Fn over Axes, which stay in the result with extent 1. 16-bit
// floats accumulate in float32.
type Reduce struct {
	Fn   Fn    // Add, Mul, Max or Min
	Axes []int // ascending
}

// Name implements [Op].
func (op Reduce) Name() string { return "Reduce" + op.Fn.String() }

// Infer implements [Op].
func (op Reduce) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, 1); err != nil {
		return nil, err
	}
	if !op.Fn.Accepts(in[0].DType) {
		return nil, errNotNumeric
	}
	shape := slices.Clone(in[0].Shape)
	for i, axis := range op.Axes {
		if err := checkAxis(axis, len(shape)); err != nil {
			return nil, err
		}
		if i > 0 && axis <= op.Axes[i-1] {
			return nil, fmt.Errorf("axis %d is given twice", axis)
		}
		shape[axis] = 1
	}
	return one(in[0].DType, shape...), nil
}

// Normalize is the heart of batch, layer, group and instance normalization. Of
// x, scale and bias it yields (x-mean)/sqrt(variance+Epsilon)*scale + bias,
// and then the mean and the biased variance over Axes, in x's compute type.
// Scale and bias may be absent, and broadcast to x.
type Normalize struct {
	Axes    []int // ascending
	Epsilon float64
}

// Name implements [Op].
func (Normalize) Name() string { return "Normalize" }

// Narrowing implements [Narrower].
func (Normalize) Narrowing([]Type, int) Narrowing { return Follows }

// Infer implements [Op].
func (op Normalize) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, 3); err != nil {
		return nil, err
	}
	x := in[0]
	if err := expectFloat("the input", x, x.Rank()); err != nil {
		return nil, err
	}
	for _, t := range in[1:] {
		shape, err := BroadcastShapes(x.Shape, t.Shape)
		if t.Present() && (err != nil || !shape.Equal(x.Shape) || t.DType.Compute() != x.DType.Compute()) {
			return nil, fmt.Errorf("%v cannot scale or shift %v", t, x)
		}
	}
	reduced, err := Reduce{Add, op.Axes}.Infer(in[:1])
	if err != nil {
		return nil, err
	}
	statistic := Type{x.DType.Compute(), reduced[0].Shape}
	return []Type{x, statistic, statistic}, nil
}
