package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/quantize"
)

var poolOperators = []Operator{
	op("MaxPool", 1, 1, 1, maxPool).yields(2).limited(threeAxes),
	op("AveragePool", 7, 1, 1, averagePool).limited(threeAxes),
	op("LpPool", 2, 1, 1, lpPool).limited(threeAxes),
	op("MaxUnpool", 9, 2, 3, maxUnpool).limited("`output_shape` only as the attributes imply it"),
	op("GlobalMaxPool", 1, 1, 1, plainUnary(func(x *ir.Value) *ir.Value { return compose.Reduce(ir.Max, x, spatialAxes(x)...) })),
	op("GlobalAveragePool", 1, 1, 1, globalAveragePool),
	op("GlobalLpPool", 2, 1, 1, globalLpPool),
}

var globalAveragePool = plainUnary(func(x *ir.Value) *ir.Value { return compose.Mean(x, spatialAxes(x)...) })

func spatialAxes(x *ir.Value) []int {
	checkMinRank("the input", x, 2)
	return ir.Axes(x.Rank())[2:]
}

type pooling struct {
	geometry
	ceil bool
}

func readPooling(n *Node) pooling {
	n.needs("kernel_shape")
	g := readGeometry(n)
	return pooling{g, n.flag("ceil_mode", false) && !g.same()}
}

// windows includes those that hang over the end.
func (p pooling) windows(image *ir.Value) ir.Window {
	if p.ceil {
		return compose.Ceil(p.window(image, p.kernel))
	}
	return p.window(image, p.kernel)
}

func maxPool(n *Node) Bound {
	p, columnMajor := readPooling(n), n.flag("storage_order", false)
	return several(func(c *Call) []*ir.Value {
		x := c.in[0]
		image := channelsLast(x)
		w := p.windows(image)
		if quantize.IsByte(x.DType) && c.outputs == 1 {
			pooled := onLevels(image, func(image *ir.Value) *ir.Value { return compose.MaxPool(image, w) })
			return []*ir.Value{compose.ChannelsFirst(pooled)}
		}
		if quantize.IsByte(x.DType) {
			image = image.Cast(ir.Float32)
		}
		if c.outputs == 1 && overlapsMuch(w) {
			return []*ir.Value{compose.ChannelsFirst(maxByAxes(image, w)).Cast(x.DType)}
		}
		pooled := ir.Apply(ir.Pool{Pooling: ir.Pooling{Window: w, Fn: ir.Max}, Argmax: c.outputs > 1}, image)
		out := []*ir.Value{compose.ChannelsFirst(pooled[0]).Cast(x.DType)}
		if c.outputs > 1 {
			out = append(out, placesOfTaps(compose.ChannelsFirst(pooled[1]).Cast(ir.Int64), w, columnMajor))
		}
		return out
	})
}

// fewChannels are too few to fill a vector register.
const fewChannels = 4

// overlapsMuch reports whether [maxByAxes] at least halves the comparisons.
func overlapsMuch(w ir.Window) bool {
	byAxes, rows := 0.0, 1.0
	for i := range w.Rank {
		byAxes, rows = byAxes+rows*float64(w.Kernel[i]), rows*float64(w.Stride[i])
	}
	return 2*byAxes <= float64(w.Taps())
}

// maxByAxes pools one axis at a time.
func maxByAxes(image *ir.Value, w ir.Window) *ir.Value {
	if err := w.Check(); err != nil {
		panic(err)
	}
	for i := w.Rank - 1; i >= 0; i-- {
		line := ir.Window{Rank: 1}
		line.Input[0], line.Kernel[0], line.Stride[0] = w.Input[i], w.Kernel[i], w.Stride[i]
		line.Dilation[0], line.Before[0], line.After[0] = w.Dilation[i], w.Before[i], w.After[i]
		axis := 1 + i
		if image.Shape[w.Rank+1] <= fewChannels {
			axis = 1 // so that the other axes count as channels
		}
		x := compose.MoveAxis(image, 1+i, axis)
		pooled := compose.MaxPool(x.Reshape(x.Shape[:axis].Size(), w.Input[i], x.Shape[axis+1:].Size()), line)
		image = compose.MoveAxis(pooled.Reshape(x.Shape.With(axis, pooled.Shape[1])...), axis, 1+i)
	}
	return image
}

// placesOfTaps turns positions within windows into positions in the whole input.
func placesOfTaps(taps *ir.Value, w ir.Window, columnMajor bool) *ir.Value {
	input := ir.Shape(w.Input[:w.Rank])
	along := func(axis, step int) *ir.Value {
		return times(compose.Positions(ir.Int64, taps.Shape, axis), float64(step))
	}
	places := ir.Add.Of(along(0, taps.Shape[1]*input.Size()), along(1, input.Size()))
	for i, tapStride := range ir.Shape(w.Kernel[:w.Rank]).Strides() {
		tap := ir.Rem.Of(ir.Div.Of(taps, taps.Like(float64(tapStride))), taps.Like(float64(w.Kernel[i])))
		at := compose.Shift(ir.Add.Of(along(2+i, w.Stride[i]), times(tap, float64(w.Dilation[i]))), -float64(w.Before[i]))
		stride := input[i+1:].Size()
		if columnMajor {
			stride = input[:i].Size()
		}
		places = ir.Add.Of(places, times(at, float64(stride)))
	}
	return places
}

func averagePool(n *Node) Bound {
	p, countPadding := readPooling(n), n.flag("count_include_pad", false)
	return single(func(c *Call) *ir.Value {
		image := channelsLast(c.in[0])
		average := compose.AvgPool
		if c.AnySize() && (p.ceil || p.same() && !countPadding) {
			average = compose.CountingAvgPool
		}
		return compose.ChannelsFirst(average(image, p.window(image, p.kernel), p.ceil, countPadding))
	})
}

func readOrder(n *Node) float64 {
	p := n.int("p", 2)
	if p < 1 {
		n.failf(`attribute "p" is %d, want 1 or more`, p)
	}
	return float64(p)
}

func lpPool(n *Node) Bound {
	p, order := readPooling(n), readOrder(n)
	return unary(func(x *ir.Value) *ir.Value {
		image := magnitude(channelsLast(x), order)
		return compose.ChannelsFirst(power(compose.SumPool(image, p.windows(image)), 1/order))
	})
}

func globalLpPool(n *Node) Bound {
	order := readOrder(n)
	return unary(func(x *ir.Value) *ir.Value { return norm(x, order, spatialAxes(x)...) })
}

func maxUnpool(n *Node) Bound {
	n.needs("kernel_shape")
	g := readGeometry(n)
	return single(func(c *Call) *ir.Value {
		x, places := c.in[0], c.in[1]
		checkShape("the index", places, x.Shape...)
		w, shape := g.Window(channelsLast(x).Shape, g.kernel), slices.Clone(x.Shape)
		for i := range w.Rank {
			shape[2+i] = (w.Input[i]-1)*w.Stride[i] + w.Span(i) - w.Before[i] - w.After[i]
		}
		// ONNX's suite counts the indices in the implied shape, and runtimes in the given one.
		given := c.ints(2)
		check(given == nil || shape.Equal(given), "an output_shape of %v is not supported, only %v", given, shape)
		count := x.Shape.Size()
		return ir.Apply(ir.Scatter{N: shape.Size(), What: "index"}, x.Reshape(1, count, 1), places.Reshape(1, count, 1), nil)[0].Reshape(shape...)
	})
}
