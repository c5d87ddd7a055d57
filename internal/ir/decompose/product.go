package decompose

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func matMul(op ir.MatMul, in []*ir.Value) []*ir.Value {
	plain := ir.MatMul{TransA: op.TransA, TransB: op.TransB}
	return values(finish(op, multiplyInStretches(plain, in[0], in[1]), in))
}

// stretchDepth terms can be added one by one in float32 without drifting.
const stretchDepth = 1024

// multiplyInStretches makes a deep product the sum of a batch of shallow ones, for a device
// whose kernels keep a single total.
func multiplyInStretches(op ir.MatMul, a, b *ir.Value) *ir.Value {
	batch, m, n, depth := op.Dims(a.Shape, b.Shape)
	if depth <= ir.DeepProduct {
		return multiply(op, a, b)
	}
	count := depth / stretchDepth
	whole := count * stretchDepth
	// cut returns a factor's stretches, and what is left of it.
	cut := func(x *ir.Value, depthLast bool, width int) (stretches, rest *ir.Value) {
		axis := x.Rank() - 2
		if depthLast {
			axis++
		}
		rest = x.Slice(axis, whole, depth-whole)
		x = x.Slice(axis, 0, whole)
		if depthLast {
			x = x.Reshape(batch, width, count, stretchDepth).Transpose(0, 2, 1, 3)
			return x.Reshape(batch*count, width, stretchDepth), rest
		}
		return x.Reshape(batch*count, stretchDepth, width), rest
	}
	left, leftRest := cut(a, !op.TransA, m)
	right, rightRest := cut(b, op.TransB, n)
	rest := multiply(op, leftRest, rightRest)
	sum := compose.Sum(multiply(op, left, right).Reshape(batch, count, m, n), 1)
	return add(sum.Reshape(rest.Shape...), rest)
}

func multiply(op ir.MatMul, a, b *ir.Value) *ir.Value { return ir.Apply(op, a, b, nil, nil)[0] }

// finish applies op's epilogue to its bare product.
func finish(op ir.Product, product *ir.Value, in []*ir.Value) *ir.Value {
	x := plus(plus(product, in[ir.BiasOperand]), in[ir.ResidualOperand])
	rectified, r := op.Ending()
	switch {
	case !rectified:
		return x
	case r.Ceiling != 0:
		return ir.Min.Of(ir.ReLU.Of(x), x.Like(r.Ceiling))
	case r.Leak != 0:
		return ir.Max.Of(x, compose.Scale(x, r.Leak))
	case r.HardSwish:
		return mul(x, hardSigmoid(x, 1.0/6, 0.5))
	default:
		return ir.ReLU.Of(x)
	}
}

// A convolution is a product for each group, of three matrices: the patches
// [windows, taps·channels], the filter [filters, taps·channels] and the output
// [windows, filters]. Any two of them give the third.

func conv(op ir.Conv, in []*ir.Value) []*ir.Value {
	x, filter := in[0], in[1]
	patches := unfold(op.Window, x)
	filters := filter.Shape[0]
	var y *ir.Value
	if isDepthwise(op.Convolution, channels(x)) {
		y = compose.Sum(mul(compose.Unsqueeze(patches, -1), depthwiseFilter(op.Convolution, filter)), 2)
	} else {
		y = multiply(ir.MatMul{TransB: true}, groupedPatches(op.Convolution, patches), groupedFilter(op.Convolution, filter))
		y = y.Transpose(1, 0, 2)
	}
	return values(finish(op, asOutput(op.Window, y, x.Shape[0], filters), in))
}

func convDataGrad(op ir.ConvDataGrad, in []*ir.Value) []*ir.Value {
	dy, filter := in[0], in[1]
	batch := dy.Shape[0]
	windows := windowCount(op.Window)
	depth := channels(filter)
	var patches *ir.Value
	if isDepthwise(op.Convolution, op.Groups*depth) {
		patches = compose.Sum(mul(depthwiseOutput(op.Convolution, dy), depthwiseFilter(op.Convolution, filter)), -1)
	} else {
		patches = multiply(ir.MatMul{}, groupedOutput(op.Convolution, dy), groupedFilter(op.Convolution, filter))
		patches = patches.Reshape(op.Groups, batch*windows, op.Taps(), depth).Transpose(1, 2, 0, 3)
	}
	return values(fold(op.Window, patches.Reshape(batch, windows, op.Taps(), op.Groups*depth)))
}

func convFilterGrad(op ir.ConvFilterGrad, in []*ir.Value) []*ir.Value {
	x, dy := in[0], in[1]
	patches := unfold(op.Window, x)
	var filter *ir.Value
	if isDepthwise(op.Convolution, channels(x)) {
		terms := mul(compose.Unsqueeze(patches, -1), depthwiseOutput(op.Convolution, dy))
		filter = compose.Sum(terms, 0, 1).Transpose(0, 1, 3, 4, 2)
	} else {
		filter = multiply(ir.MatMul{TransA: true}, groupedOutput(op.Convolution, dy), groupedPatches(op.Convolution, patches))
	}
	return values(asImage(filter, channels(dy), op.Kernel[:op.Rank], channels(x)/op.Groups))
}

// isDepthwise reports whether each group has one channel. Its products would be too
// thin for a matrix kernel.
func isDepthwise(c ir.Convolution, channels int) bool { return c.Groups > 1 && c.Groups == channels }

// depthwiseOutput returns [batch, windows, 1, groups, filters of a group].
func depthwiseOutput(c ir.Convolution, y *ir.Value) *ir.Value {
	return y.Reshape(y.Shape[0], windowCount(c.Window), 1, c.Groups, channels(y)/c.Groups)
}

// depthwiseFilter returns [taps, groups, filters of a group].
func depthwiseFilter(c ir.Convolution, filter *ir.Value) *ir.Value {
	return groupedFilter(c, filter).Transpose(2, 0, 1)
}

func groupedPatches(c ir.Convolution, patches *ir.Value) *ir.Value {
	windows := patches.Shape[:2].Size()
	depth := channels(patches) / c.Groups
	byGroup := patches.Reshape(windows, c.Taps(), c.Groups, depth).Transpose(2, 0, 1, 3)
	return byGroup.Reshape(c.Groups, windows, c.Taps()*depth)
}

func groupedFilter(c ir.Convolution, filter *ir.Value) *ir.Value {
	return filter.Reshape(c.Groups, filter.Shape[0]/c.Groups, filter.Shape[1:].Size())
}

func groupedOutput(c ir.Convolution, y *ir.Value) *ir.Value {
	windows := y.Shape[:y.Rank()-1].Size()
	return y.Reshape(windows, c.Groups, channels(y)/c.Groups).Transpose(1, 0, 2)
}
