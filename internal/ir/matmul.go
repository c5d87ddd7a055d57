package ir

import "fmt"

// The operands of a [Product] after its two factors. Both may be
// absent. Only the compiler fills them in and sets ReLU, after gradients have
// been taken; the result is relu(product + bias + residual).
const (
	BiasOperand     = 2 // a vector along the result's last axis
	ResidualOperand = 3 // of the result's type
)

// Rectifier makes the ReLU of an epilogue one of its relatives. At most one field is
// set. The zero value is the plain ReLU.
type Rectifier struct {
	Ceiling   float64 // min(max(x, 0), Ceiling), which is positive
	Leak      float64 // max(x, Leak·x), which is between 0 and 1
	HardSwish bool    // x·min(max(x/6 + ½, 0), 1)
}

func checkEpilogue(in []Type, out Type) error {
	return first(
		expect("the bias", in[BiasOperand], TypeOf(out.DType, out.Shape[out.Rank()-1])),
		expect("the residual", in[ResidualOperand], out))
}

// MatMul multiplies [m,k] by [k,n], or each of [batch,m,k] by its [batch,k,n].
// 16-bit floats accumulate in float32. Devices see floats only.
type MatMul struct {
	TransA, TransB bool // the factor is stored with its last two axes swapped
	ReLU           bool
	Rectifier      Rectifier
	Wide           bool // mixed precision leaves the factors in float32
}

// DeepProduct is the depth past which a device may leave a plain [MatMul] to its composed form.
const DeepProduct = 1 << 15

// Dims returns the extents of the product of a and b. The batch of matrices
// is 1.
func (op MatMul) Dims(a, b Shape) (batch, m, n, k int) {
	r := len(a)
	m, k, n = a[r-2], a[r-1], b[r-1]
	if op.TransA {
		m, k = k, m
	}
	if op.TransB {
		n = b[r-2]
	}
	return a[:r-2].Size(), m, n, k
}

// Name implements [Op].
func (MatMul) Name() string { return "MatMul" }

// Infer implements [Op].
func (op MatMul) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 2, 4); err != nil {
		return nil, err
	}
	a, b, r := in[0], in[1], in[0].Rank()
	switch {
	case a.DType != b.DType:
		return nil, fmt.Errorf("element types %v and %v differ; cast one", a.DType, b.DType)
	case a.DType == Bool:
		return nil, errNotNumeric
	case r != 2 && r != 3 || b.Rank() != r || !a.Shape[:r-2].Equal(b.Shape[:r-2]):
		return nil, fmt.Errorf("takes two matrices or two equal batches of them, not %v and %v", a.Shape, b.Shape)
	}
	_, m, n, k := op.Dims(a.Shape, b.Shape)
	inner := b.Shape[r-2]
	if op.TransB {
		inner = b.Shape[r-1]
	}
	if inner != k {
		return nil, fmt.Errorf("inner extents %d and %d differ", k, inner)
	}
	out := Type{a.DType, a.Shape.With(r-2, m).With(r-1, n)}
	return []Type{out}, checkEpilogue(in, out)
}

// Narrowing implements [Narrower].
func (op MatMul) Narrowing([]Type, int) Narrowing {
	if op.Wide {
		return StaysWide
	}
	return Narrows
}

// Ending implements [Product].
func (op MatMul) Ending() (bool, Rectifier) { return op.ReLU, op.Rectifier }

// Rectified implements [Product].
func (op MatMul) Rectified(r Rectifier) Product {
	op.ReLU = true
	op.Rectifier = r
	return op
}

// ChannelAxis implements [Product].
func (op MatMul) ChannelAxis(weights Type) int {
	if op.TransB {
		return weights.Rank() - 2
	}
	return weights.Rank() - 1
}

// ReadingTransposed implements [Transposer].
func (op MatMul) ReadingTransposed(operand int) Transposer {
	switch operand {
	case 0:
		op.TransA = !op.TransA
	case 1:
		op.TransB = !op.TransB
	default:
		return nil
	}
	return op
}

// YieldingTransposed implements [Transposer]: (AB)ᵀ is BᵀAᵀ.
func (op MatMul) YieldingTransposed(in []Type) (Transposer, []int) {
	if in[BiasOperand].Present() || in[ResidualOperand].Present() {
		return nil, nil
	}
	op.TransA, op.TransB = !op.TransB, !op.TransA
	return op, []int{1, 0, BiasOperand, ResidualOperand}
}

// Bucket implements [Bucketer].
func (op MatMul) Bucket(in []Type) Kernel {
	roundLeading(in...)
	for _, t := range in {
		roundWidth(t)
	}
	return op
}

// FitSpans implements [Sampler].
func (op MatMul) FitSpans(in []Type, spans []Span) {
	_, _, _, k := op.Dims(in[0].Shape, in[1].Shape)
	spans[1] = spans[1].over(k)
}

func (MatMul) kernel() {}
