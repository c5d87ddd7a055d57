package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// microsoftDomain begins the names of ONNX Runtime's own operators.
const microsoftDomain = "com.microsoft."

func microsoft(name string, required, inputs int, define func(n *Node) Bound) Operator {
	return op(microsoftDomain+name, 0, required, inputs, define)
}

// These are what ONNX Runtime's optimizer writes.
var microsoftOperators = []Operator{
	microsoft("FusedConv", 2, 4, fusedConv),
	microsoft("FusedGemm", 2, 3, fusedGemm),
	microsoft("FusedMatMul", 2, 2, fusedMatMul),
	microsoft("Gelu", 1, 1, plainUnary(compose.GELU)),
	microsoft("BiasGelu", 2, 2, plain(func(c *Call) *ir.Value { return compose.GELU(plusBias(c.in[0], c.in[1])) })),
	microsoft("FastGelu", 1, 2, plain(func(c *Call) *ir.Value { return tanhGELU(plusBias(c.in[0], c.optional(1))) })),
	microsoft("QuickGelu", 1, 1, withAlpha(1.702, swish)),
	microsoft("SkipLayerNormalization", 3, 5, skipLayerNorm).yields(4),
	microsoft("SkipSimplifiedLayerNormalization", 3, 4, skipRMSNorm).yields(4),
	microsoft("EmbedLayerNormalization", 1, 9, embedLayerNorm).yields(3),
	microsoft("QEmbedLayerNormalization", 1, 18, qEmbedLayerNorm).yields(2),
	microsoft("Attention", 2, 6, packedAttention).limited(noPast),
	microsoft("QAttention", 5, 8, qAttention).limited(noPast),
	microsoft("MultiHeadAttention", 3, 6, multiHeadAttention).limited(noPast),
}

// plusBias adds a vector, which may be nil, along the last axis.
func plusBias(x, bias *ir.Value) *ir.Value {
	if bias == nil {
		return x
	}
	checkMinRank("what the bias is added to", x, 1)
	checkShape("the bias", bias, x.Shape[x.Rank()-1])
	return ir.Add.Of(x, bias)
}

// fusedActivation is a function of an input and some constants.
type fusedActivation struct {
	defaults []float64
	apply    func(x *ir.Value, p []float64) *ir.Value
}

func withoutConstants(f func(x *ir.Value) *ir.Value) fusedActivation {
	return fusedActivation{nil, func(x *ir.Value, _ []float64) *ir.Value { return f(x) }}
}

var fusedActivations = map[string]fusedActivation{
	"":         withoutConstants(func(x *ir.Value) *ir.Value { return x }),
	"Relu":     withoutConstants(func(x *ir.Value) *ir.Value { return ir.ReLU.Of(x) }),
	"Tanh":     withoutConstants(func(x *ir.Value) *ir.Value { return ir.Tanh.Of(x) }),
	"Sigmoid":  withoutConstants(func(x *ir.Value) *ir.Value { return ir.Sigmoid.Of(x) }),
	"Softplus": withoutConstants(compose.Softplus),
	"Softsign": withoutConstants(softsign),

	"LeakyRelu":       {[]float64{0.01}, func(x *ir.Value, p []float64) *ir.Value { return compose.LeakyReLU(x, x.Like(p[0])) }},
	"Elu":             {[]float64{1}, func(x *ir.Value, p []float64) *ir.Value { return compose.ELU(x, p[0]) }},
	"ThresholdedRelu": {[]float64{1}, func(x *ir.Value, p []float64) *ir.Value { return thresholded(x, p[0]) }},
	"HardSigmoid":     {[]float64{0.2, 0.5}, func(x *ir.Value, p []float64) *ir.Value { return hardSigmoid(x, p[0], p[1]) }},
	"Clip":            {[]float64{0, 6}, func(x *ir.Value, p []float64) *ir.Value { return clamp(x, p[0], p[1]) }},
	"Selu": {
		[]float64{seluAlpha, seluGamma},
		func(x *ir.Value, p []float64) *ir.Value { return times(compose.ELU(x, p[0]), p[1]) },
	},
}

func fusedConv(n *Node) Bound {
	activation := choose(n, "activation", "", fusedActivations)
	constants := n.floats("activation_params")
	if len(constants) < len(activation.defaults) {
		n.failf(`attribute "activation_params" has %d numbers, want %d`, len(constants), len(activation.defaults))
	}
	convolve := conv(n).lower
	return single(func(c *Call) *ir.Value {
		y := convolve(c)[0]
		if residual := c.optional(3); residual != nil {
			checkShape("Z", residual, y.Shape...)
			y = ir.Add.Of(y, residual)
		}
		return activation.apply(y, constants)
	})
}

func fusedGemm(n *Node) Bound {
	activation := choose(n, "activation", "", fusedActivations)
	constants := slices.Clone(activation.defaults)
	for i := range constants {
		name := "activation_alpha"
		if i > 0 && n.has("activation_gamma") {
			name = "activation_gamma"
		} else if i > 0 {
			name = "activation_beta"
		}
		constants[i] = n.float(name, float32(constants[i]))
	}
	multiply := gemm(n).lower
	return single(func(c *Call) *ir.Value { return activation.apply(multiply(c)[0], constants) })
}

func fusedMatMul(n *Node) Bound {
	alpha := n.float("alpha", 1)
	arrangement := func(factor string) func(*ir.Value) *ir.Value {
		batchSecond := n.flag("transBatch"+factor, false)
		transposed := n.flag("trans"+factor, false)
		return func(x *ir.Value) *ir.Value {
			if batchSecond {
				x = compose.MoveAxis(x, 0, -2)
			}
			if transposed && x.Rank() > 1 {
				x = compose.MoveAxis(x, -1, -2)
			}
			return x
		}
	}
	left, right := arrangement("A"), arrangement("B")
	return single(func(c *Call) *ir.Value { return times(compose.MatMul(left(c.in[0]), right(c.in[1])), alpha) })
}

func readTinyEpsilon(n *Node) float64 { return n.float("epsilon", 1e-12) }

func skipLayerNorm(n *Node) Bound {
	epsilon := readTinyEpsilon(n)
	return several(func(c *Call) []*ir.Value {
		sum := plusBias(ir.Add.Of(c.in[0], c.in[1]), c.optional(4))
		y, mean, variance := compose.Normalize(sum, c.in[2], c.optional(3), epsilon, -1)
		return []*ir.Value{y, mean, power(compose.Shift(variance, epsilon), -0.5), sum}
	})
}

func skipRMSNorm(n *Node) Bound {
	epsilon := readTinyEpsilon(n)
	return several(func(c *Call) []*ir.Value {
		sum := plusBias(ir.Add.Of(c.in[0], c.in[1]), c.optional(3))
		factor := inverseRMS(sum, -1, epsilon)
		return []*ir.Value{ir.Mul.Of(ir.Mul.Of(sum, factor), c.in[2]), ir.Zeros(factor.Type), factor, sum}
	})
}

// The inputs that EmbedLayerNormalization and its quantized form share.
const (
	inTokens = iota
	inSegments
	inTokenTable
	inPositionTable
	inSegmentTable
	inGamma
	inBeta
	inMask
	embedInputs
)

func embedLayerNorm(n *Node) Bound {
	n.int("mask_index_type", 1)
	return embedding(n, embedInputs, func(_ *Call, _ int, v *ir.Value) *ir.Value { return v })
}

func qEmbedLayerNorm(n *Node) Bound {
	const tables = inMask - inTokenTable
	return embedding(n, many, func(c *Call, input int, v *ir.Value) *ir.Value {
		scale := embedInputs + input - inTokenTable
		return dequantized(v, onlyOne("a scale", c.scale(scale)), onlyOne("a zero point", c.zero(scale+tables, v.DType)))
	})
}

// embedding sums three tables' rows and normalizes them. The input at positionsAt, if
// there is one, numbers the tokens. Floats converts what was taken from an input.
func embedding(n *Node, positionsAt int, floats func(c *Call, input int, v *ir.Value) *ir.Value) Bound {
	epsilon := readTinyEpsilon(n)
	for _, i := range []int{inTokenTable, inPositionTable, inGamma, inBeta} {
		n.require(i)
	}
	if n.hasInput(inSegments) {
		n.require(inSegmentTable)
	}
	return several(func(c *Call) []*ir.Value {
		tokens := c.in[inTokens]
		checkRank("input_ids", tokens, 2)
		rows := func(table int, ids *ir.Value) *ir.Value {
			return floats(c, table, compose.Take(c.in[table], ids, 0, "id"))
		}
		positions := c.optional(positionsAt)
		if positions == nil {
			positions = compose.Positions(ir.Int32, tokens.Shape, 1)
		}
		sum := ir.Add.Of(rows(inTokenTable, tokens), rows(inPositionTable, positions))
		if segments := c.optional(inSegments); segments != nil {
			sum = ir.Add.Of(sum, rows(inSegmentTable, segments))
		}
		y, _, _ := compose.Normalize(sum, floats(c, inGamma, c.in[inGamma]), floats(c, inBeta, c.in[inBeta]), epsilon, -1)
		lengths := ir.Zeros(ir.TypeOf(ir.Int32, tokens.Shape[0]))
		if mask := c.optional(inMask); mask != nil {
			checkShape("the mask", mask, tokens.Shape...)
			lengths = compose.Sum(ir.Equal.Of(mask, mask.Like(1)).Cast(ir.Int32), 1).Reshape(tokens.Shape[0])
		}
		return []*ir.Value{y, lengths, sum}
	})
}
