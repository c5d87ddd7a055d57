package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/decompose"
	"github.com/volute-ml/volute/internal/ir/quantize"
)

// These are what ONNX Runtime's quantizers write.
var microsoftQuantizedOperators = []Operator{
	microsoft("QuantizeLinear", 2, 3, quantizeLinear),
	microsoft("DequantizeLinear", 2, 3, dequantizeLinear).exactTypes(),
	microsoft("QLinearConv", 8, 9, inEitherLayout(qLinearConv)),
	microsoft("QLinearAdd", 2, 8, qLinearBinary(ir.Add)),
	microsoft("QLinearMul", 2, 8, qLinearBinary(ir.Mul)),
	microsoft("QLinearSigmoid", 2, 5, qLinear(plainUnary(func(x *ir.Value) *ir.Value { return ir.Sigmoid.Of(x) }))),
	microsoft("QLinearLeakyRelu", 2, 5, qLinear(leakyRelu)),
	microsoft("QLinearSoftmax", 2, 5, qLinear(softmaxOfOpset)),
	microsoft("QLinearAveragePool", 2, 5, inEitherLayout(qLinear(averagePool))),
	microsoft("QLinearGlobalAveragePool", 2, 5, inEitherLayout(qLinear(globalAveragePool))),
	microsoft("QLinearConcat", 5, many, qLinearConcat),
	microsoft("QLinearWhere", 9, 9, plain(qLinearWhere)),
	microsoft("NhwcMaxPool", 1, 1, withChannelsLast(maxPool)),
	microsoft("QGemm", 6, 9, qGemm),
	microsoft("MatMulIntegerToFloat", 4, 7, plain(matMulIntegerToFloat)),
	microsoft("DynamicQuantizeMatMul", 3, 5, plain(dynamicQuantizeMatMul)),
	microsoft("MatMulNBits", 3, 6, matMulNBits).limited("no `g_idx`; the weights are kept as floats"),
	microsoft("DynamicQuantizeLSTM", 3, 12, dynamicQuantizeLSTM).yields(3),
}

// real returns the numbers that the bytes at an input stand for, by the scale and the
// zero point after it.
func (c *Call) real(i int) *ir.Value {
	check(c.optional(i) != nil, "input %d is missing", i)
	x := c.factor(i, i+2)
	return dequantized(x.Levels, onlyOne("a scale", c.scale(i+1)), onlyOne("a zero point", x.Zero))
}

// on returns the call with other inputs.
func (c *Call) on(in ...*ir.Value) *Call {
	return &Call{Env: c.Env, in: in, given: in, outputs: c.outputs}
}

// qLinear defines the quantized form of an operator of one input.
func qLinear(define func(*Node) Bound) func(*Node) Bound {
	return func(n *Node) Bound {
		inFloats := define(n).lower
		return single(func(c *Call) *ir.Value { return c.result(inFloats(c.on(c.real(0)))[0], 3, c.in[0].DType) })
	}
}

func qLinearBinary(fn ir.Fn) func(*Node) Bound {
	return plain(func(c *Call) *ir.Value { return c.result(fn.Of(c.real(0), c.real(3)), 6, c.in[0].DType) })
}

// inEitherLayout adds the attribute channels_last to an operator on images.
func inEitherLayout(define func(*Node) Bound) func(*Node) Bound {
	return func(n *Node) Bound {
		if n.flag("channels_last", false) {
			return withChannelsLast(define)(n)
		}
		return define(n)
	}
}

// withChannelsLast defines an operator whose first input and whose output are channels-last.
func withChannelsLast(define func(*Node) Bound) func(*Node) Bound {
	return func(n *Node) Bound {
		channelsFirst := define(n).lower
		return single(func(c *Call) *ir.Value {
			checkMinRank("the input", c.in[0], 3)
			in := slices.Clone(c.in)
			in[0] = compose.ChannelsFirst(in[0])
			return compose.ChannelsLast(channelsFirst(c.on(in...))[0])
		})
	}
}

// softmaxOfOpset defines Softmax as the opset that an attribute names does.
func softmaxOfOpset(n *Node) Bound {
	n.opset = n.int(n.needs("opset"), 0)
	return softmax(n)
}

func qLinearConcat(n *Node) Bound {
	const first, each = 2, 3
	axis := n.int(n.needs("axis"), 0)
	if (len(n.proto.Inputs)-first)%each != 0 {
		n.failf("has %d inputs, want a scale and a zero point, and then three for each part", len(n.proto.Inputs))
	}
	return single(func(c *Call) *ir.Value {
		var parts []*ir.Value
		for i := first; i < len(c.in); i += each {
			parts = append(parts, c.real(i))
		}
		return c.result(compose.Join(compose.Axis(axis, parts[0].Rank()), parts...), 0, c.in[first].DType)
	})
}

func qLinearWhere(c *Call) *ir.Value {
	return c.result(ir.Select.Of(c.in[0], c.real(1), c.real(4)), 7, c.in[1].DType)
}

func qGemm(n *Node) Bound {
	alpha := n.float("alpha", 1)
	transA := n.flag("transA", false)
	transB := n.flag("transB", false)
	return single(func(c *Call) *ir.Value {
		a, b := c.factor(0, 2), c.factor(3, 5)
		a.Levels = matrix(a.Levels, transA)
		b.Levels = matrix(b.Levels, transB)
		onlyOne("the left factor's zero point", a.Zero)
		unit := productUnit(a.Levels, b.Levels, times(onlyOne("the left factor's scale", c.scale(1)), alpha), c.scale(4))
		y := withIntegerBias(integerProduct(a, b), c.optional(6), unit)
		if c.optional(7) == nil {
			return y
		}
		return c.result(y, 7, c.in[0].DType)
	})
}

// scaledProduct returns the product of two quantized matrices, plus a bias that may be nil.
func scaledProduct(a, b quantize.Factor, aScale, bScale, bias *ir.Value) *ir.Value {
	y := withIntegerBias(integerProduct(a, b), nil, productUnit(a.Levels, b.Levels, aScale, bScale))
	return plusBias(y, bias)
}

func matMulIntegerToFloat(c *Call) *ir.Value {
	return scaledProduct(c.factor(0, 4), c.factor(1, 5), c.scale(2), c.scale(3), c.optional(6))
}

func dynamicQuantizeMatMul(c *Call) *ir.Value {
	a, scale := dynamicallyQuantized(c.in[0])
	return scaledProduct(a, c.factor(1, 3), scale, c.scale(2), c.optional(4))
}

// matMulNBits multiplies by weights of 2, 4 or 8 bits, with a scale for each block of a column.
func matMulNBits(n *Node) Bound {
	depth, columns, block := n.positive("K"), n.positive("N"), n.positive("block_size")
	bits := n.int("bits", 4)
	n.int("accuracy_level", 0) // allows less than float32
	if bits != 2 && bits != 4 && bits != 8 || block%8 != 0 || n.hasInput(4) {
		n.failf("%d bits in blocks of %d, or g_idx, are not supported", bits, block)
	}
	return single(func(c *Call) *ir.Value {
		blocks := intmath.CeilDiv(depth, block)
		perBlock := func(v *ir.Value) *ir.Value { return v.Reshape(columns, blocks, 1) }
		zero := ir.Float(ir.Float32, float64(int(1)<<(bits-1)))
		if given := c.optional(3); given != nil && given.DType.IsFloat() {
			zero = perBlock(given)
		} else if given != nil {
			zero = perBlock(unpacked(given, columns, bits).Slice(1, 0, blocks))
		}
		levels := unpacked(c.in[1], columns, bits).Reshape(columns, blocks, block)
		weights := ir.Mul.Of(ir.Sub.Of(levels, zero), perBlock(c.in[2])).Reshape(columns, blocks*block)
		return compose.Linear(c.in[0], weights.Slice(1, 0, depth), c.optional(5))
	})
}

// unpacked returns so many rows of numbers as floats. Each byte holds its first in its lowest bits.
func unpacked(bytes *ir.Value, rows, bits int) *ir.Value {
	check(bytes.DType == ir.Uint8, "packed numbers are %v, want uint8", bytes.Type)
	words := bytes.Reshape(rows, bytes.Shape.Size()/rows, 1).Cast(ir.Int32)
	shifts := times(compose.Positions(ir.Int32, ir.Shape{8 / bits}, 0), float64(bits))
	numbers := ir.And.Of(ir.Shr.Of(words, shifts), ir.Int(ir.Int32, 1<<bits-1))
	return numbers.Reshape(rows, numbers.Shape.Size()/rows).Cast(ir.Float32)
}

// The inputs of DynamicQuantizeLSTM after those of LSTM. Each scale's zero point follows it.
const (
	inWScale = inPeepholes + 1
	inRScale = inWScale + 2
)

// dynamicQuantizeLSTM quantizes its whole input once, and the hidden states at each step.
func dynamicQuantizeLSTM(n *Node) Bound {
	l := readLayer(n, ir.LSTM)
	n.require(inRScale)
	return several(func(c *Call) []*ir.Value {
		w, r := lstmWeightsOf(c, inW, inWScale), lstmWeightsOf(c, inR, inRScale)
		floats := c.on(slices.Clone(c.in[:inWScale])...)
		floats.in[inW] = w.Levels.Cast(ir.Float32).Transpose(0, 2, 1)
		floats.in[inR] = r.Levels.Cast(ir.Float32).Transpose(0, 2, 1)
		multiply := func(which ir.Weight, pass int, x *ir.Value) *ir.Value {
			if which == ir.InputWeights {
				return w.timesBytes(pass, x)
			}
			if c.MultipliesBytes() {
				return r.timesBytes(pass, x)
			}
			return r.timesFloats(pass, x)
		}
		return l.lowerBy(floats, func(recurrence ir.Recurrence, in []*ir.Value) []*ir.Value {
			return decompose.RNNWith(recurrence, in, decompose.Arithmetic{Multiply: multiply})
		})
	})
}

// lstmWeights are [directions, depth, gates·units], with a scale and a zero point for each column.
type lstmWeights struct {
	quantize.Factor
	scale *ir.Value
}

func lstmWeightsOf(c *Call, levels, scale int) lstmWeights {
	w := lstmWeights{c.factor(levels, scale+1), c.scale(scale)}
	checkRank("a weight", w.Levels, 3)
	directions, columns := w.Levels.Shape[0], w.Levels.Shape[2]
	spread := func(v *ir.Value) *ir.Value {
		if v.Rank() == 1 {
			v = compose.Unsqueeze(v, 1)
		}
		fits := v.Rank() == 0 || v.Shape.Equal(ir.Shape{directions, 1}) || v.Shape.Equal(ir.Shape{directions, columns})
		check(fits, "a scale or a zero point is %v, want shape [%d] or [%[2]d,%d]", v.Type, directions, columns)
		return v.Broadcast(directions, columns)
	}
	w.Zero = spread(w.Zero)
	w.scale = spread(w.scale)
	return w
}

// ofPass returns one direction's weights, with the gates in the IR's order.
func (w lstmWeights) ofPass(pass int) (weights quantize.Factor, scale *ir.Value) {
	order := GateOrder(ir.LSTM)
	weights.Levels = ReorderGates(Row(w.Levels, 0, pass).Transpose(1, 0), order).Transpose(1, 0)
	weights.Zero = ReorderGates(Row(w.Zero, 0, pass), order)
	return weights, ReorderGates(Row(w.scale, 0, pass), order)
}

func (w lstmWeights) timesBytes(pass int, x *ir.Value) *ir.Value {
	weights, weightScale := w.ofPass(pass)
	levels, scale := dynamicallyQuantized(x)
	return ir.Mul.Of(withIntegerBias(integerProduct(levels, weights), nil, weightScale), scale)
}

// timesFloats is timesBytes in a form that recurrent kernels take.
func (w lstmWeights) timesFloats(pass int, h *ir.Value) *ir.Value {
	weights, weightScale := w.ofPass(pass)
	scale, zero := quantize.Dynamic(h, 0, 1)
	lowest := ir.Neg.Of(zero.Cast(ir.Float32))
	centered := ir.Min.Of(ir.Max.Of(ir.Round.Of(ir.Div.Of(h, scale)), lowest), compose.Shift(lowest, ir.TableSize-1))
	sums := compose.MatMul(centered, compose.Centered(weights.Levels, weights.Zero))
	return ir.Mul.Of(sums, ir.Mul.Of(scale, weightScale))
}
