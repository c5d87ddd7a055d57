package operator

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var activationOperators = []Operator{
	mapping("Relu", 6, ir.ReLU), mapping("Sigmoid", 6, ir.Sigmoid), mapping("Tanh", 6, ir.Tanh),
	op("LeakyRelu", 6, 1, 1, leakyRelu),
	op("PRelu", 7, 2, 2, plain(func(c *Call) *ir.Value { return compose.LeakyReLU(c.in[0], c.in[1]) })),
	op("Elu", 6, 1, 1, withAlpha(1, compose.ELU)),
	op("Celu", 12, 1, 1, withAlpha(1, celu)),
	op("Selu", 6, 1, 1, selu),
	op("ThresholdedRelu", 1, 1, 1, withAlpha(1, thresholded)),
	op("Swish", 24, 1, 1, withAlpha(1, swish)),
	op("HardSigmoid", 6, 1, 1, defineHardSigmoid),
	op("HardSwish", 14, 1, 1, plainUnary(func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, hardSigmoid(x, 1.0/6, 0.5)) })),
	op("Softplus", 1, 1, 1, plainUnary(compose.Softplus)),
	op("Softsign", 1, 1, 1, plainUnary(softsign)),
	op("Mish", 18, 1, 1, plainUnary(func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, ir.Tanh.Of(compose.Softplus(x))) })),
	op("Gelu", 20, 1, 1, gelu),
	op("Shrink", 9, 1, 1, shrink),
	op("Softmax", 1, 1, 1, softmax),
	op("LogSoftmax", 1, 1, 1, overClasses(func(x *ir.Value, axis int) *ir.Value { return compose.LogSoftmax(x, axis) })),
	op("Hardmax", 1, 1, 1, overClasses(hardmax)),
	op("Dropout", 7, 1, 3, dropout).yields(2).exactTypes().limited("`training_mode` only with a ratio of 0"),
}

var (
	leakyRelu = withAlpha(0.01, func(x *ir.Value, a float64) *ir.Value { return compose.LeakyReLU(x, x.Like(a)) })
	softmax   = overClasses(func(x *ir.Value, axis int) *ir.Value { return compose.Softmax(x, axis) })
)

func thresholded(x *ir.Value, alpha float64) *ir.Value {
	return compose.Masked(x, ir.Less.Of(x.Like(alpha), x))
}

func swish(x *ir.Value, alpha float64) *ir.Value { return ir.Mul.Of(x, ir.Sigmoid.Of(times(x, alpha))) }

func softsign(x *ir.Value) *ir.Value { return ir.Div.Of(x, compose.Shift(ir.Abs.Of(x), 1)) }

func withAlpha(otherwise float32, f func(x *ir.Value, alpha float64) *ir.Value) func(*Node) Bound {
	return func(n *Node) Bound {
		alpha := n.float("alpha", otherwise)
		return unary(func(x *ir.Value) *ir.Value { return f(x, alpha) })
	}
}

func celu(x *ir.Value, alpha float64) *ir.Value {
	below := ir.Expm1.Of(times(ir.Min.Of(x, x.Like(0)), 1/alpha))
	return ir.Select.Of(negative(x), times(below, alpha), x)
}

const (
	seluAlpha = 1.67326319
	seluGamma = 1.05070102
)

func selu(n *Node) Bound {
	alpha, gamma := n.float("alpha", seluAlpha), n.float("gamma", seluGamma)
	return unary(func(x *ir.Value) *ir.Value { return times(compose.ELU(x, alpha), gamma) })
}

func hardSigmoid(x *ir.Value, alpha, beta float64) *ir.Value {
	return clamp(compose.Shift(times(x, alpha), beta), 0, 1)
}

func defineHardSigmoid(n *Node) Bound {
	alpha, beta := n.float("alpha", 0.2), n.float("beta", 0.5)
	return unary(func(x *ir.Value) *ir.Value { return hardSigmoid(x, alpha, beta) })
}

func gelu(n *Node) Bound {
	if n.oneOf("approximate", "none", "tanh") == "none" {
		return unary(compose.GELU)
	}
	return unary(tanhGELU)
}

func tanhGELU(x *ir.Value) *ir.Value {
	inner := times(ir.Add.Of(x, times(power(x, 3), 0.044715)), math.Sqrt(2/math.Pi))
	return ir.Mul.Of(times(x, 0.5), compose.Shift(ir.Tanh.Of(inner), 1))
}

func shrink(n *Node) Bound {
	bias, threshold := n.float("bias", 0), n.float("lambd", 0.5)
	return unary(viaFloats(func(x *ir.Value) *ir.Value {
		above := compose.Masked(compose.Shift(x, -bias), ir.Less.Of(x.Like(threshold), x))
		return ir.Select.Of(ir.Less.Of(x, x.Like(-threshold)), compose.Shift(x, bias), above)
	}))
}

// viaFloats extends a function of floats to integers, truncating its result.
func viaFloats(f func(x *ir.Value) *ir.Value) func(x *ir.Value) *ir.Value {
	return func(x *ir.Value) *ir.Value {
		if x.DType.IsFloat() {
			return f(x)
		}
		return f(x.Cast(ir.Float64)).Cast(x.DType)
	}
}

// overClasses defines the softmax family. Before opset 13 the classes were all
// the axes from the one named to the last.
func overClasses(f func(x *ir.Value, axis int) *ir.Value) func(*Node) Bound {
	return func(n *Node) Bound {
		if n.opset >= 13 {
			axis := n.int("axis", -1)
			return unary(func(x *ir.Value) *ir.Value { return f(x, axis) })
		}
		axis := n.int("axis", 1)
		return unary(func(x *ir.Value) *ir.Value {
			return f(x.Reshape(flattenedFrom(x.Shape, compose.Axis(axis, x.Rank()))...), -1).Reshape(x.Shape...)
		})
	}
}

// flattenedFrom merges the axes from one on.
func flattenedFrom(shape ir.Shape, axis int) ir.Shape {
	return append(slices.Clone(shape[:axis]), shape[axis:].Size())
}

func hardmax(x *ir.Value, axis int) *ir.Value {
	return ir.Equal.Of(compose.ArgBest(ir.Max, x, axis, false), compose.Positions(ir.Int64, x.Shape, axis)).Cast(x.DType)
}

func dropout(n *Node) Bound {
	if n.opset < 12 {
		n.inputs = 1
		n.float("ratio", 0.5)
	}
	n.int("seed", 0)
	boolMask := n.opset >= 10
	return several(func(c *Call) []*ir.Value {
		x := c.in[0]
		check(c.int(2, 0) == 0 || c.float(1, 0.5) == 0, "training_mode is not supported: export the model for inference")
		kept := x.Like(1)
		if boolMask {
			kept = ir.Int(ir.Bool, 1)
		}
		return []*ir.Value{x, kept.Broadcast(x.Shape...)}
	})
}
