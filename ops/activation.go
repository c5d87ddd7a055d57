package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// ReLU returns max(x, 0).
func ReLU(x *gorgonia.Node) *gorgonia.Node { return apply(ir.ReLU, x) }

// Sigmoid returns 1/(1+e⁻ˣ).
func Sigmoid(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Sigmoid, x) }

// Tanh returns the hyperbolic tangent of x.
func Tanh(x *gorgonia.Node) *gorgonia.Node { return apply(ir.Tanh, x) }

// SiLU returns x·sigmoid(x).
func SiLU(x *gorgonia.Node) *gorgonia.Node { return unary("SiLU", x, compose.SiLU) }

// GELU returns x·Φ(x), without approximation.
func GELU(x *gorgonia.Node) *gorgonia.Node { return unary("GELU", x, compose.GELU) }

// Softplus returns log(1+eˣ).
func Softplus(x *gorgonia.Node) *gorgonia.Node { return unary("Softplus", x, compose.Softplus) }

// LeakyReLU returns x where it is positive and slope·x elsewhere.
func LeakyReLU(x *gorgonia.Node, slope float64) *gorgonia.Node {
	return unary("LeakyReLU", x, func(x *ir.Value) *ir.Value { return compose.LeakyReLU(floats(x), x.Like(slope)) })
}

// ELU returns x where it is positive and alpha·(eˣ-1) elsewhere.
func ELU(x *gorgonia.Node, alpha float64) *gorgonia.Node {
	return unary("ELU", x, func(x *ir.Value) *ir.Value { return compose.ELU(x, alpha) })
}

// HardSigmoid returns x/6 + ½, limited to [0, 1].
func HardSigmoid(x *gorgonia.Node) *gorgonia.Node { return unary("HardSigmoid", x, hardSigmoid) }

// HardSwish returns x times its [HardSigmoid].
func HardSwish(x *gorgonia.Node) *gorgonia.Node {
	return unary("HardSwish", x, func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, hardSigmoid(x)) })
}

func hardSigmoid(x *ir.Value) *ir.Value {
	return compose.Clamp(compose.Shift(compose.Scale(floats(x), 1.0/6), 0.5), x.Like(0), x.Like(1))
}

// Softmax returns exponentials that add up to 1 along an axis.
func Softmax(x *gorgonia.Node, axis int) *gorgonia.Node {
	return unary("Softmax", x, func(x *ir.Value) *ir.Value { return compose.Softmax(x, axis) })
}

// LogSoftmax returns the logarithm of [Softmax], without its underflow.
func LogSoftmax(x *gorgonia.Node, axis int) *gorgonia.Node {
	return unary("LogSoftmax", x, func(x *ir.Value) *ir.Value { return compose.LogSoftmax(x, axis) })
}
