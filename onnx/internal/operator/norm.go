package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var normOperators = []Operator{
	op("BatchNormalization", 7, 5, 5, batchNorm).yields(5).exactTypes(),
	// ONNX Runtime writes these two in any opset.
	op("LayerNormalization", 1, 2, 3, layerNorm).yields(3).exactTypes(),
	op("SimplifiedLayerNormalization", 1, 2, 2, rmsNorm).yields(2).exactTypes(),
	op("RMSNormalization", 23, 2, 2, rmsNorm).exactTypes(),
	op("InstanceNormalization", 6, 3, 3, instanceNorm),
	op("GroupNormalization", 18, 3, 3, groupNorm),
	op("MeanVarianceNormalization", 9, 1, 1, meanVarianceNorm),
	op("LpNormalization", 1, 1, 1, lpNorm),
	op("LRN", 1, 1, 1, lrn),
}

func readEpsilon(n *Node) float64 { return n.float("epsilon", 1e-5) }

// readStash reads the type of the statistics. They are never computed in less
// than float32.
func readStash(n *Node) ir.DType { return n.dtype("stash_type", ir.Float32) }

// like returns v, which may be nil, widened to x's element type.
func like(x, v *ir.Value) *ir.Value {
	if v == nil {
		return nil
	}
	return Widen(v).Cast(x.DType)
}

func batchNorm(n *Node) Bound {
	epsilon, momentum := readEpsilon(n), n.float("momentum", 0.9)
	training, perChannel := n.flag("training_mode", false), n.flag("spatial", true)
	switch outputs := lastNamed(n.proto.Outputs); {
	case n.opset < 14: // when asking for more outputs was how to train
		training = training || outputs > 1
	case outputs > 3:
		n.failf("has %d outputs, but yields at most 3 in opset %d", outputs, n.opset)
	case outputs > 1 && !training:
		n.failf("has training outputs without training_mode")
	}
	return several(func(c *Call) []*ir.Value {
		x := Widen(c.in[0])
		if x.Rank() == 1 {
			x = compose.Unsqueeze(x, 1)
		}
		spatial := spatialAxes(x)
		shape := slices.Concat(x.Shape[1:2], ones(len(spatial)))
		if !perChannel {
			shape = x.Shape[1:]
		}
		operand := func(i int) *ir.Value { return like(x, c.in[i]).Reshape(shape...) }
		output := func(i int, v *ir.Value) *ir.Value { return v.Reshape(c.in[i].Shape...).Cast(c.in[i].DType) }
		if !training {
			line := c.Prepare(ir.TypeOf(x.DType, shape...), c.given[1:], func() []*ir.Value {
				factor, offset := compose.Normalizer(x.DType, operand(1), operand(2), operand(3), operand(4), epsilon)
				return []*ir.Value{factor, offset}
			})
			return []*ir.Value{output(0, ir.Add.Of(ir.Mul.Of(x, line[0]), line[1]))}
		}
		y, mean, variance := compose.Normalize(x, operand(1), operand(2), epsilon, append(spatial, 0)...)
		running := func(i int, current *ir.Value) *ir.Value {
			return output(i, ir.Add.Of(times(operand(i), momentum), times(current, 1-momentum)))
		}
		return []*ir.Value{output(0, y), running(3, mean), running(4, variance), output(3, mean), output(4, variance)}
	})
}

func axesFrom(axis int, x *ir.Value) []int { return ir.Axes(x.Rank())[compose.Axis(axis, x.Rank()):] }

func layerNorm(n *Node) Bound {
	axis, epsilon, stash := n.int("axis", -1), readEpsilon(n), readStash(n)
	return several(func(c *Call) []*ir.Value {
		x := Widen(c.in[0])
		y, mean, variance := compose.Normalize(x, like(x, c.in[1]), like(x, c.optional(2)), epsilon, axesFrom(axis, x)...)
		return []*ir.Value{y.Cast(c.in[0].DType), mean.Cast(stash), power(compose.Shift(variance, epsilon), -0.5).Cast(stash)}
	})
}

func rmsNorm(n *Node) Bound {
	axis, epsilon := n.int("axis", -1), readEpsilon(n)
	readStash(n)
	return several(func(c *Call) []*ir.Value {
		x := Widen(c.in[0])
		factor := inverseRMS(x, axis, epsilon)
		return []*ir.Value{ir.Mul.Of(ir.Mul.Of(x, factor), like(x, c.in[1])).Cast(c.in[1].DType), factor}
	})
}

// inverseRMS returns 1 over the root mean square of the axes from one on.
func inverseRMS(x *ir.Value, axis int, epsilon float64) *ir.Value {
	return power(compose.Shift(compose.Mean(compose.Square(x), axesFrom(axis, x)...), epsilon), -0.5)
}

func instanceNorm(n *Node) Bound {
	epsilon := readEpsilon(n)
	return single(func(c *Call) *ir.Value {
		x := c.in[0]
		axes := spatialAxes(x)
		y, _, _ := compose.Normalize(x, compose.Along(c.in[1], 1, x.Rank()), compose.Along(c.in[2], 1, x.Rank()), epsilon, axes...)
		return y
	})
}

func groupNorm(n *Node) Bound {
	groups, epsilon, perGroup := n.positive("num_groups"), readEpsilon(n), n.opset < 21
	readStash(n)
	return single(func(c *Call) *ir.Value {
		x, scale, bias := c.in[0], c.in[1], c.in[2]
		if checkMinRank("the input", x, 2); perGroup && scale.Shape.Size() == groups {
			scale, bias = compose.Repeat(scale, 0, x.Shape[1]/groups), compose.Repeat(bias, 0, x.Shape[1]/groups)
		}
		return compose.GroupNorm(x, scale, bias, 1, groups, epsilon)
	})
}

func meanVarianceNorm(n *Node) Bound {
	axes := n.ints("axes")
	if axes == nil {
		axes = []int{0, 2, 3}
	}
	return unary(func(x *ir.Value) *ir.Value {
		centered := ir.Sub.Of(x, compose.Mean(x, axes...))
		return ir.Div.Of(centered, compose.Shift(ir.Sqrt.Of(compose.Mean(compose.Square(centered), axes...)), 1e-9))
	})
}

func lpNorm(n *Node) Bound {
	axis, order := n.int("axis", -1), readOrder(n)
	return unary(func(x *ir.Value) *ir.Value {
		length := norm(x, order, axis)
		return ir.Div.Of(x, ir.Select.Of(length.Cast(ir.Bool), length, length.Like(1)))
	})
}

func lrn(n *Node) Bound {
	size, alpha, beta, bias := n.positive("size"), n.float("alpha", 1e-4), n.float("beta", 0.75), n.float("bias", 1)
	return unary(func(x *ir.Value) *ir.Value {
		checkMinRank("the input", x, 2)
		channels := x.Shape[1]
		before, after := min((size-1)/2, channels), min(size/2, channels)
		squares := compose.Pad(compose.Square(x), 1, before, after, x.Like(0))
		sum := squares.Slice(1, 0, channels)
		for i := range before + after {
			sum = ir.Add.Of(sum, squares.Slice(1, i+1, channels))
		}
		return ir.Mul.Of(x, power(compose.Shift(times(sum, alpha/float64(size)), bias), -beta))
	})
}
