package operator

import (
	"cmp"
	"math"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/quantize"
)

var quantizeOperators = []Operator{
	op("QuantizeLinear", 10, 2, 3, quantizeLinear).limited("8- and 16-bit integers"),
	op("DequantizeLinear", 10, 2, 3, dequantizeLinear).exactTypes().limited("8-, 16- and 32-bit integers"),
	op("DynamicQuantizeLinear", 11, 1, 1, func(*Node) Bound { return several(dynamicQuantizeLinear) }).yields(3),
	op("MatMulInteger", 10, 2, 4, plain(matMulInteger)),
	op("ConvInteger", 10, 2, 4, convInteger),
	op("QLinearMatMul", 10, 8, 8, plain(qLinearMatMul)),
	op("QLinearConv", 10, 8, 9, qLinearConv),
}

// scale returns an input that holds scales, as float32. It refuses constant ones that
// nothing can be divided by.
func (c *Call) scale(i int) *ir.Value {
	v := c.optional(i)
	check(v != nil, "input %d, a scale, is missing", i)
	check(v.DType.IsFloat(), "input %d, a scale, is %v, want floats", i, v.Type)
	if a, ok := c.Peek(c.given[i]); ok {
		for j := range a.Shape.Size() {
			x := a.Float(j)
			check(x != 0 && !math.IsNaN(x) && !math.IsInf(x, 0), "input %d, a scale, holds %v, want finite numbers other than 0", i, x)
		}
	}
	return scalarIfSingle(Widen(v).Cast(ir.Float32))
}

// zero returns an input that holds zero points of a type, or 0 if it is absent.
func (c *Call) zero(i int, d ir.DType) *ir.Value {
	check(d.IsInt(), "the quantized values are %v, want integers", d)
	v := c.optional(i)
	if v == nil {
		return ir.Int(d, 0)
	}
	check(v.DType == d, "input %d, a zero point, is %v, want %v like the quantized values", i, v.Type, d)
	return scalarIfSingle(v)
}

func scalarIfSingle(v *ir.Value) *ir.Value {
	if v.Shape.Size() != 1 {
		return v
	}
	if _, stretched := v.Node.Op.(ir.Broadcast); stretched {
		v = v.Node.In[0]
	}
	return v.Reshape()
}

func onlyOne(what string, v *ir.Value) *ir.Value {
	check(v.Rank() == 0, "%s is %v, want one element", what, v.Type)
	return v
}

// perChannel checks that scales or zero points are one for all, or one for each of so many channels.
func perChannel(what string, v *ir.Value, channels int) *ir.Value {
	check(v.Rank() == 0 || v.Shape.Equal(ir.Shape{channels}),
		"%s is %v, want one element or one for each of %d channels", what, v.Type, channels)
	return v
}

// quantized rounds x to the type of the zero point. Signed bytes are made from unsigned
// ones, so that whatever reads them can go back to those.
func quantized(x, scale, zero *ir.Value) *ir.Value {
	if zero.DType == ir.Int8 && scale.Rank() == 0 && zero.Rank() == 0 {
		return quantize.Shifted(compose.Quantize(x, scale, quantize.Shifted(zero, ir.Uint8)), ir.Int8)
	}
	return compose.Quantize(x, scale, zero)
}

func dequantized(levels, scale, zero *ir.Value) *ir.Value {
	if levels.DType == ir.Int8 && quantize.IsShifted(levels) {
		return compose.Dequantize(quantize.Shifted(levels, ir.Uint8), scale, quantize.Shifted(zero, ir.Uint8))
	}
	return compose.Dequantize(levels, scale, zero)
}

// onLevels applies to bytes a function of floats that only picks among its operand's elements.
func onLevels(x *ir.Value, pick func(*ir.Value) *ir.Value) *ir.Value {
	unit, zero := ir.Float(ir.Float32, 1), x.Like(0)
	return quantized(pick(dequantized(x, unit, zero)), unit, zero)
}

// granularity says which elements share a scale and a zero point.
type granularity struct{ axis, block int }

func readGranularity(n *Node) granularity {
	return granularity{n.int("axis", 1), n.int("block_size", 0)}
}

// spread makes scales or zero points broadcast to x.
func (g granularity) spread(what string, v, x *ir.Value) *ir.Value {
	if v.Rank() == 0 {
		return v
	}
	axis := compose.Axis(g.axis, x.Rank())
	if g.block <= 0 {
		return compose.Along(perChannel(what, v, x.Shape[axis]), axis, x.Rank())
	}
	block := min(g.block, max(x.Shape[axis], 1))
	checkShape(what, v, x.Shape.With(axis, intmath.CeilDiv(x.Shape[axis], block))...)
	return compose.Repeat(v, axis, block).Slice(axis, 0, x.Shape[axis])
}

func quantizeLinear(n *Node) Bound {
	g := readGranularity(n)
	declared := n.dtype("output_dtype", 0)
	precision := n.dtype("precision", ir.Float32)
	n.flag("saturate", true) // bears only on 8-bit floats
	return single(func(c *Call) *ir.Value {
		x, to := c.in[0], declared
		if zero := c.optional(2); to == 0 && zero != nil {
			to = zero.DType
		}
		zero := g.spread("the zero point", c.zero(2, cmp.Or(to, ir.Uint8)), x)
		scale := g.spread("the scale", c.scale(1), x)
		if precision != ir.Float32 {
			x = ir.Div.Of(x.Cast(precision), scale.Cast(precision))
			scale = ir.Float(ir.Float32, 1)
		}
		return quantized(x.Cast(ir.Float32), scale, zero)
	})
}

func dequantizeLinear(n *Node) Bound {
	g := readGranularity(n)
	to := n.dtype("output_dtype", 0)
	return single(func(c *Call) *ir.Value {
		x := c.in[0]
		y := dequantized(x, g.spread("the scale", c.scale(1), x), g.spread("the zero point", c.zero(2, x.DType), x))
		return y.Cast(cmp.Or(to, c.in[1].DType))
	})
}

func dynamicQuantizeLinear(c *Call) []*ir.Value {
	x, scale := dynamicallyQuantized(c.in[0])
	return []*ir.Value{x.Levels, scale, x.Zero}
}

// dynamicallyQuantized returns x in levels that just cover it.
func dynamicallyQuantized(x *ir.Value) (levels quantize.Factor, scale *ir.Value) {
	check(x.DType == ir.Float32, "the input is %v, want float32", x.Type)
	scale, zero := quantize.Dynamic(x, ir.Axes(x.Rank())...)
	scale, zero = scale.Reshape(), zero.Reshape()
	return quantize.Factor{Levels: compose.Quantize(x, scale, zero), Zero: zero}, scale
}

// factor returns two inputs as bytes and their zero points.
func (c *Call) factor(levels, zero int) quantize.Factor {
	x := c.in[levels]
	check(quantize.IsByte(x.DType), "input %d is %v, want int8 or uint8", levels, x.Type)
	return quantize.Factor{Levels: x, Zero: c.zero(zero, x.DType)}
}

// perRow lays a vector of scales or zero points along a matrix's rows.
func perRow(what string, v, matrix *ir.Value) *ir.Value {
	if v.Rank() != 1 {
		return v
	}
	checkMinRank("a factor with a scale or a zero point for each row", matrix, 2)
	return compose.Unsqueeze(perChannel(what, v, matrix.Shape[matrix.Rank()-2]), 1)
}

func perColumn(what string, v, matrix *ir.Value) *ir.Value {
	if v.Rank() != 1 {
		return v
	}
	checkMinRank("a factor with a scale or a zero point for each column", matrix, 2)
	return perChannel(what, v, matrix.Shape[matrix.Rank()-1])
}

// integerProduct returns the Int32 product of two matrices.
func integerProduct(a, b quantize.Factor) *ir.Value {
	a.Zero = perRow("the left factor's zero point", a.Zero, a.Levels)
	b.Zero = perColumn("the right factor's zero point", b.Zero, b.Levels)
	return quantize.MatMul(a, b)
}

// productUnit returns what 1 stands for in the product of two matrices.
func productUnit(a, b, aScale, bScale *ir.Value) *ir.Value {
	return ir.Mul.Of(perRow("the left factor's scale", aScale, a), perColumn("the right factor's scale", bScale, b))
}

func matMulInteger(c *Call) *ir.Value { return integerProduct(c.factor(0, 2), c.factor(1, 3)) }

// withIntegerBias returns the numbers that Int32 sums and their bias stand for.
func withIntegerBias(sums, bias, unit *ir.Value) *ir.Value {
	y := ir.Mul.Of(sums.Cast(ir.Float32), unit)
	if bias == nil {
		return y
	}
	check(bias.DType == ir.Int32, "the bias is %v, want int32", bias.Type)
	shape, err := ir.BroadcastShapes(bias.Shape, unit.Shape)
	check(err == nil, "the bias %v does not fit the scales %v", bias.Shape, unit.Shape)
	biased := ir.Add.Of(y, compose.Dequantize(bias.Broadcast(shape...), unit, bias.Like(0)))
	check(biased.Shape.Equal(y.Shape), "the bias %v does not broadcast to %v", bias.Shape, y.Shape)
	return biased
}

// result quantizes y by the scale at an input and the zero point after it. If that is
// absent, it is of type d.
func (c *Call) result(y *ir.Value, scale int, d ir.DType) *ir.Value {
	if zero := c.optional(scale + 1); zero != nil {
		d = zero.DType
	}
	check(quantize.IsByte(d), "the result's zero point is %v, want int8 or uint8", d)
	return quantized(y, onlyOne("the result's scale", c.scale(scale)), onlyOne("the result's zero point", c.zero(scale+1, d)))
}

func qLinearMatMul(c *Call) *ir.Value {
	sums := integerProduct(c.factor(0, 2), c.factor(3, 5))
	y := withIntegerBias(sums, nil, productUnit(c.in[0], c.in[3], c.scale(1), c.scale(4)))
	return c.result(y, 6, c.in[0].DType)
}

// integerConv convolves a channels-last image to Int32, with a filter as ONNX lays it out.
func integerConv(g geometry, groups int, image, filter quantize.Factor) *ir.Value {
	x, weights := image.Levels, filter.Levels
	w := g.window(x, g.kernelOf(x, weights))
	compose.Conv(x.Cast(ir.Float32), weights.Cast(ir.Float32), nil, w, groups) // checks the operands
	onlyOne("the input's zero point", image.Zero)
	perChannel("the filter's zero point", filter.Zero, weights.Shape[0])
	filter.Levels = compose.ChannelsLast(weights)
	return quantize.Conv(ir.Convolution{Window: w, Groups: groups}, image, filter)
}

func convInteger(n *Node) Bound {
	g := readGeometry(n)
	groups := n.int("group", 1)
	return single(func(c *Call) *ir.Value {
		image := c.factor(0, 2)
		image.Levels = channelsLast(image.Levels)
		return compose.ChannelsFirst(integerConv(g, groups, image, c.factor(1, 3)))
	})
}

func qLinearConv(n *Node) Bound {
	g := readGeometry(n)
	groups := n.int("group", 1)
	return single(func(c *Call) *ir.Value {
		image := c.factor(0, 2)
		image.Levels = channelsLast(image.Levels)
		sums := integerConv(g, groups, image, c.factor(3, 5))
		filters := c.in[3].Shape[0]
		checkShape("the bias", c.optional(8), filters)
		unit := ir.Mul.Of(onlyOne("the input's scale", c.scale(1)), perChannel("the filter's scale", c.scale(4), filters))
		return compose.ChannelsFirst(c.result(withIntegerBias(sums, c.optional(8), unit), 6, c.in[0].DType))
	})
}
