package operator

import (
	"cmp"
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

const inFloats = "exact, but no faster than float32"

var quantizeOperators = []Operator{
	op("QuantizeLinear", 10, 2, 3, quantizeLinear).limited("8- and 16-bit integers"),
	op("DequantizeLinear", 10, 2, 3, dequantizeLinear).exactTypes().limited("8-, 16- and 32-bit integers"),
	op("DynamicQuantizeLinear", 11, 1, 1, func(*Node) Bound { return several(dynamicQuantize) }).yields(3),
	op("MatMulInteger", 10, 2, 4, plain(matMulInteger)).limited(inFloats),
	op("ConvInteger", 10, 2, 4, convInteger).limited(inFloats),
	op("QLinearMatMul", 10, 8, 8, plain(qLinearMatMul)).limited(inFloats),
	op("QLinearConv", 10, 8, 9, qLinearConv).limited(inFloats),
}

// saturated converts whole floats to an integer type, clamped to its range.
func saturated(x *ir.Value, to ir.DType) *ir.Value {
	low, count := 0.0, math.Ldexp(1, 8*to.Size())
	if !to.IsUnsigned() {
		low = -count / 2
	}
	if to.Size() <= 2 {
		return ir.Apply(ir.Identity{}, clamp(x, low, low+count-1).Cast(to))[0] // marked for asFloats
	}
	// The float just below a power of two truncates to the largest integer.
	return clamp(x, low, float64(math.Nextafter32(float32(low+count), 0))).Cast(to)
}

// quantized rounds x, which is already divided by the scale. The zero point may
// be nil.
func quantized(x, zero *ir.Value, to ir.DType) *ir.Value {
	check(to.IsInt(), "cannot quantize to %v", to)
	if x = ir.Round.Of(x); zero != nil {
		x = ir.Add.Of(x, zero.Cast(x.DType))
	}
	return saturated(x, to)
}

// centered returns integers less their zero point, which may be nil, as float32.
func centered(x, zero *ir.Value) *ir.Value {
	check(x.DType.IsInt(), "the input is %v, want integers", x.Type)
	switch {
	case zero == nil:
		return asFloats(x)
	case x.DType.Size() <= 2:
		return ir.Sub.Of(asFloats(x), asFloats(zero))
	default:
		return asFloats(ir.Sub.Of(x.Cast(ir.Int32), zero.Cast(ir.Int32)))
	}
}

// asFloats casts integers to float32. Those that were just quantized still are.
func asFloats(x *ir.Value) *ir.Value {
	if _, marked := x.Node.Op.(ir.Identity); marked {
		if cast := x.Node.In[0].Node; cast.Op == (ir.Map{Fn: ir.Cast, To: x.DType}) && cast.In[0].Node.Op == (ir.Map{Fn: ir.Min}) {
			x = cast.In[0]
		}
	}
	return x.Cast(ir.Float32)
}

// granularity says which elements share a scale and a zero point.
type granularity struct{ axis, block int }

func readGranularity(n *Node) granularity {
	return granularity{n.int("axis", 1), n.int("block_size", 0)}
}

// spread makes scales or zero points, which may be nil, broadcast to x.
func (g granularity) spread(v, x *ir.Value) *ir.Value {
	switch {
	case v == nil:
		return nil
	case v.Shape.Size() == 1:
		return v.Reshape()
	}
	axis := compose.Axis(g.axis, x.Rank())
	if g.block <= 0 {
		checkShape("a scale or zero point", v, x.Shape[axis])
		return compose.Along(v, axis, x.Rank())
	}
	checkShape("a scale or zero point", v, x.Shape.With(axis, ceilDiv(x.Shape[axis], g.block))...)
	return compose.Repeat(v, axis, g.block).Slice(axis, 0, x.Shape[axis])
}

func quantizeLinear(n *Node) Bound {
	g, to, precision := readGranularity(n), n.dtype("output_dtype", ir.Uint8), n.dtype("precision", ir.Float32)
	n.flag("saturate", true) // bears only on 8-bit floats
	return single(func(c *Call) *ir.Value {
		x, to, zero := c.in[0], to, g.spread(c.optional(2), c.in[0])
		if zero != nil {
			to = zero.DType
		}
		quotient := ir.Div.Of(x.Cast(precision), g.spread(c.in[1], x).Cast(precision))
		return quantized(quotient.Cast(precision.Compute()), zero, to)
	})
}

func dequantizeLinear(n *Node) Bound {
	g, to := readGranularity(n), n.dtype("output_dtype", 0)
	return single(func(c *Call) *ir.Value {
		x, scale := c.in[0], c.in[1]
		y := ir.Mul.Of(centered(x, g.spread(c.optional(2), x)), g.spread(Widen(scale), x))
		return y.Cast(cmp.Or(to, scale.DType))
	})
}

func dynamicQuantize(c *Call) []*ir.Value {
	x := c.in[0]
	extreme := func(fn ir.Fn) *ir.Value {
		return fn.Of(compose.Reduce(fn, x, ir.Axes(x.Rank())...).Reshape(), x.Like(0))
	}
	low := extreme(ir.Min)
	span := ir.Sub.Of(extreme(ir.Max), low)
	scale := ir.Select.Of(span.Cast(ir.Bool), ir.Div.Of(span, x.Like(255)), x.Like(1))
	zero := quantized(ir.Neg.Of(ir.Div.Of(low, scale)), nil, ir.Uint8)
	return []*ir.Value{quantized(ir.Div.Of(x, scale), zero, ir.Uint8), scale, zero}
}

// exactTerms is how many products of two centred bytes float32 can add exactly.
const exactTerms = 256

// exactProduct multiplies matrices of centred bytes to Int32.
func exactProduct(a, b *ir.Value) *ir.Value {
	checkMinRank("a factor", a, 1)
	checkMinRank("a factor", b, 1)
	last, inner := a.Rank()-1, max(b.Rank()-2, 0)
	depth := a.Shape[last]
	if depth <= exactTerms || depth != b.Shape[inner] {
		return compose.MatMul(a, b).Cast(ir.Int32)
	}
	half := ceilDiv(depth, 2*exactTerms) * exactTerms
	return ir.Add.Of(
		exactProduct(a.Slice(last, 0, half), b.Slice(inner, 0, half)),
		exactProduct(a.Slice(last, half, depth-half), b.Slice(inner, half, depth-half)))
}

// perRow lays a vector of scales or zero points along a matrix's rows.
func perRow(v *ir.Value) *ir.Value {
	if v != nil && v.Rank() == 1 && v.Shape[0] > 1 {
		return compose.Unsqueeze(v, 1)
	}
	return perColumn(v)
}

func perColumn(v *ir.Value) *ir.Value {
	if v != nil && v.Shape.Size() == 1 {
		return v.Reshape()
	}
	return v
}

func matMulInteger(c *Call) *ir.Value {
	return exactProduct(centered(c.in[0], perRow(c.optional(2))), centered(c.in[1], perColumn(c.optional(3))))
}

// requantized scales Int32 sums to the output of a QLinear operator.
func requantized(c *Call, sums, inputScale, weightScale *ir.Value) *ir.Value {
	factor := ir.Div.Of(ir.Mul.Of(inputScale, weightScale), c.scalar(6))
	return quantized(ir.Mul.Of(sums.Cast(ir.Float32), factor), c.scalar(7), c.in[7].DType)
}

func qLinearMatMul(c *Call) *ir.Value {
	sums := exactProduct(centered(c.in[0], perRow(c.in[2])), centered(c.in[3], perColumn(c.in[5])))
	return requantized(c, sums, perRow(c.in[1]), perColumn(c.in[4]))
}

// exactConv convolves bytes to a channels-last Int32 image. It does without the
// convolution primitive, whose fastest kernels round.
func exactConv(g geometry, groups int, x, xZero, filter, filterZero *ir.Value) *ir.Value {
	image := channelsLast(centered(x, xZero))
	w := g.window(image, g.kernelOf(image, filter))
	filter = centered(filter, granularity{}.spread(filterZero, filter))
	shape := compose.Conv(image, filter, nil, w, groups).Shape // checks the operands too
	pixels, in, out := shape[:len(shape)-1].Size(), filter.Shape[1], filter.Shape[0]/groups
	weights := filter.Reshape(groups, out, in, w.Taps())
	taps := shiftedImages(image, w)
	for i, tap := range taps {
		if taps[i] = tap.Reshape(pixels, groups, in); in == 1 {
			taps[i] = ir.Mul.Of(taps[i], Row(weights, 3, i).Reshape(groups, out)).Cast(ir.Int32)
		}
	}
	if in == 1 {
		return foldWith(ir.Add, taps).Reshape(shape...)
	}
	sums := exactProduct(compose.Join(2, taps...).Transpose(1, 0, 2), weights.Transpose(0, 3, 2, 1).Reshape(groups, w.Taps()*in, out))
	return sums.Transpose(1, 0, 2).Reshape(shape...)
}

// shiftedImages returns what each tap of the windows sees, in row-major order.
func shiftedImages(image *ir.Value, w ir.Window) []*ir.Value {
	for i := range w.Rank {
		image = compose.Pad(image, 1+i, w.Before[i], w.After[i], image.Like(0))
	}
	views := []*ir.Value{image}
	for i := range w.Rank {
		var next []*ir.Value
		for _, view := range views {
			for tap := range w.Kernel[i] {
				next = append(next, ir.Apply(ir.Slice{Axis: 1 + i, Start: tap * w.Dilation[i], Count: w.Output()[i], Step: w.Stride[i]}, view)[0])
			}
		}
		views = next
	}
	return views
}

func convInteger(n *Node) Bound {
	g, groups := readGeometry(n), n.int("group", 1)
	return single(func(c *Call) *ir.Value {
		return compose.ChannelsFirst(exactConv(g, groups, c.in[0], c.scalar(2), c.in[1], c.optional(3)))
	})
}

func qLinearConv(n *Node) Bound {
	g, groups := readGeometry(n), n.int("group", 1)
	return single(func(c *Call) *ir.Value {
		sums := exactConv(g, groups, c.in[0], c.scalar(2), c.in[3], c.in[5])
		if bias := c.optional(8); bias != nil {
			checkShape("the bias", bias, c.in[3].Shape[0])
			sums = ir.Add.Of(sums, bias)
		}
		return compose.ChannelsFirst(requantized(c, sums, c.scalar(1), granularity{axis: -1}.spread(c.in[4], sums)))
	})
}
