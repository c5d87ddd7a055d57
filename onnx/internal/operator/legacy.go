package operator

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// These were experimental, and left ONNX in opset 10. Models converted from
// Core ML and CNTK still hold them.
var legacyOperators = []Operator{
	op("Affine", 1, 1, 1, withAlphaAndBeta(0, func(x *ir.Value, a, b float64) *ir.Value { return compose.Shift(times(x, a), b) })),
	op("ScaledTanh", 1, 1, 1, withAlphaAndBeta(1, func(x *ir.Value, a, b float64) *ir.Value { return times(ir.Tanh.Of(times(x, b)), a) })),
	op("ParametricSoftplus", 1, 1, 1, withAlphaAndBeta(1, func(x *ir.Value, a, b float64) *ir.Value {
		return times(compose.Softplus(times(x, b)), a)
	})),
	op("ImageScaler", 1, 1, 1, imageScaler),
	op("Crop", 1, 1, 1, crop),
}

func withAlphaAndBeta(usualBeta float32, f func(x *ir.Value, alpha, beta float64) *ir.Value) func(*Node) Bound {
	return func(n *Node) Bound {
		alpha, beta := n.float("alpha", 1), n.float("beta", usualBeta)
		return unary(func(x *ir.Value) *ir.Value { return f(x, alpha, beta) })
	}
}

func imageScaler(n *Node) Bound {
	scale, bias := n.float("scale", 1), n.floats("bias")
	return unary(func(x *ir.Value) *ir.Value {
		checkRank("the input", x, 4)
		if len(bias) == 0 {
			return times(x, scale)
		}
		return ir.Add.Of(times(x, scale), compose.Along(vector(x.DType, bias), 1, 4))
	})
}

func crop(n *Node) Bound {
	border, size := n.ints("border"), n.ints("scale")
	if len(border) != 4 || len(size) != 0 && len(size) != 2 {
		n.failf("border %v and scale %v must have 4 and 2 entries", border, size)
	}
	return unary(func(x *ir.Value) *ir.Value {
		checkRank("the input", x, 4)
		for i := range 2 { // the border is left, top, right, bottom
			start, count := border[1-i], x.Shape[2+i]-border[1-i]-border[3-i]
			if len(size) > 0 {
				count = size[i]
			}
			x = x.Slice(2+i, start, count)
		}
		return x
	})
}
