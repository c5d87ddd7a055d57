package stockops

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var primitives = map[string]ir.Fn{
	"abs": ir.Abs, "sign": ir.Sign, "ceil": ir.Ceil, "floor": ir.Floor, "sin": ir.Sin, "cos": ir.Cos,
	"exp": ir.Exp, "expm1": ir.Expm1, "ln": ir.Log, "log1p": ir.Log1p, "neg": ir.Neg, "sqrt": ir.Sqrt,
	"tanh": ir.Tanh, "sigmoid": ir.Sigmoid,
	"+": ir.Add, "-": ir.Sub, "⊙": ir.Mul, "÷": ir.Div, "^": ir.Pow,
	"<": ir.Less, "<=": ir.LessEqual, "==": ir.Equal,
}

func unary(c call) *ir.Value {
	x := c.in(0)
	if private[fmt.Stringer](c.op, "ʘUnaryOperator") == nil {
		ir.Failf("not defined on %v", x.DType)
	}
	switch name := c.op.String(); name {
	case "log2":
		return compose.Scale(ir.Log.Of(x), math.Log2E)
	case "square":
		return compose.Square(x)
	case "cube":
		return ir.Mul.Of(x, compose.Square(x))
	case "inv":
		return compose.Reciprocal(x)
	case "invSqrt":
		return compose.Reciprocal(ir.Sqrt.Of(x))
	case "softplus":
		return compose.Softplus(x)
	default:
		return primitives[name].Of(x)
	}
}

// symbol returns the sign of an elementwise binary op, and "" for any other.
func symbol(n *gorgonia.Node) string {
	if kind(n.Op()) != "elemBinOp" {
		return ""
	}
	sign, _, _ := strings.Cut(n.Op().String(), " ")
	return sign
}

// MeanDivisor returns the count by which [gorgonia.Mean] divides, if n is its
// result, and otherwise nil.
func MeanDivisor(n *gorgonia.Node) *gorgonia.Node {
	if symbol(n) != "÷" || kind(Children(n)[0].Op()) != "sumOp" || !isCount(Children(n)[1]) {
		return nil
	}
	return Children(n)[1]
}

// isCount reports whether n is a product of extents.
func isCount(n *gorgonia.Node) bool {
	if symbol(n) == "⊙" {
		return isCount(Children(n)[0]) && isCount(Children(n)[1])
	}
	return kind(n.Op()) == "sizeOp"
}

// pair returns two operands as scalars or in the result's shape. To Gorgonia a
// vector, a row and a column are the same.
func (c call) pair() (a, b *ir.Value) {
	fit := func(operand int, other *ir.Value) *ir.Value {
		v, n := c.in(operand), c.children[operand]
		// Gorgonia merges constants that print alike, whatever their types.
		if kind(n.Op()) == "constantScalar" && v.DType != other.DType {
			return other.Like(must(strconv.ParseFloat(fmt.Sprint(n.Value().Data()), 64)))
		}
		if v.Shape.Size() == 1 {
			return v.Reshape()
		}
		return v.Reshape(c.result.Shape...)
	}
	a = fit(0, c.in(1))
	return a, fit(1, a)
}

func arithmetic(c call) *ir.Value {
	if isRectifier(c) {
		x := c.in(0)
		if c.node.Deriv() != nil { // gorgonia.Grad passes the gradient at zero
			return ir.Select.Of(ir.Less.Of(x, x.Like(0)), x.Like(0), x)
		}
		return ir.ReLU.Of(x)
	}
	a, b := c.pair()
	switch sign := symbol(c.node); sign {
	case "+", "-", "⊙", "÷", "^":
		return primitives[sign].Of(a, b)
	case ">", ">=":
		return primitives["<"+sign[1:]].Of(b, a).Cast(c.result.DType)
	case "!=":
		return ir.Not.Of(ir.Equal.Of(a, b)).Cast(c.result.DType)
	default:
		return primitives[sign].Of(a, b).Cast(c.result.DType)
	}
}

// isRectifier recognizes x ⊙ (x >= 0).
func isRectifier(c call) bool {
	if symbol(c.node) != "⊙" || symbol(c.children[1]) != ">=" {
		return false
	}
	compared := Children(c.children[1])
	return compared[0] == c.children[0] && kind(compared[1].Op()) == "constantScalar" && must(Array(compared[1].Value())).Float(0) == 0
}

// between gives a tie's gradient to the first operand, as Gorgonia does.
func between(fn ir.Fn) rule {
	return func(c call) *ir.Value {
		a, b := c.pair()
		return ir.Select.Of(ir.Equal.Of(a, b), a, fn.Of(a, b))
	}
}

// The kinds of linAlgBinOp.
const (
	matrixByMatrix = iota
	matrixByVector
	innerProduct
	outerProduct
)

func product(c call) *ir.Value {
	which, transA, transB := c.int("āBinaryOperator"), private[bool](c.op, "transA"), private[bool](c.op, "transB")
	if which == matrixByMatrix && !transA && transB {
		if y := convolution(c); y != nil {
			return y
		}
	}
	a, b := c.in(0), c.in(1)
	if transA {
		a = compose.MoveAxis(a, -1, -2)
	}
	if transB {
		b = compose.MoveAxis(b, -1, -2)
	}
	switch which {
	case matrixByVector:
		b = compose.Reshape(b, -1)
	case innerProduct:
		a, b = compose.Reshape(a, -1), compose.Reshape(b, -1)
	case outerProduct:
		return ir.Mul.Of(compose.Reshape(a, -1, 1), compose.Reshape(b, 1, -1))
	}
	return compose.MatMul(a, b)
}

func tensordot(c call) *ir.Value {
	// A factor becomes a matrix with a column for each term of the sums.
	matrix := func(x *ir.Value, summed []int) *ir.Value {
		kept := slices.DeleteFunc(ir.Axes(x.Rank()), func(axis int) bool { return slices.Contains(summed, axis) })
		return x.Transpose(slices.Concat(kept, summed)...).Reshape(ir.Permute(x.Shape, kept).Size(), ir.Permute(x.Shape, summed).Size())
	}
	return compose.MatMul(matrix(c.in(0), c.ints("aAxes")), matrix(c.in(1), c.ints("bAxes")).Transpose(1, 0))
}

// The kinds of randomOp.
const (
	uniform = iota
	gaussian
)

func random(c call) *ir.Value {
	a, b := c.float("a"), c.float("b")
	switch c.int("which") {
	case uniform:
		return compose.Shift(compose.Scale(compose.Random(c.result), b-a), a)
	case gaussian: // by Box and Muller's transform
		radius := ir.Sqrt.Of(compose.Scale(ir.Log1p.Of(ir.Neg.Of(compose.Random(c.result))), -2))
		angle := compose.Scale(compose.Random(c.result), 2*math.Pi)
		return compose.Shift(compose.Scale(ir.Mul.Of(radius, ir.Cos.Of(angle)), b), a)
	default:
		compose.CheckRate("success", b)
		trials := compose.Random(ir.TypeOf(c.result.DType, c.result.Shape.Size(), int(a)))
		return compose.Sum(ir.Less.Of(trials, trials.Like(b)).Cast(trials.DType), 1)
	}
}
