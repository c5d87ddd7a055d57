package pass

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// expand replaces what the device cannot run with what it can.
func expand(roots []*ir.Value, options Options) []*ir.Value {
	uses := ir.Uses(ir.Sorted(roots...), roots)
	fixed := newFixedValues(options.Updated)
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op := n.Op
		switch concrete := op.(type) {
		case ir.Normalize:
			return normalize(concrete, in[0], in[1], in[2])
		case ir.Nested:
			optimize := func(roots []*ir.Value) []*ir.Value { return Optimize(roots, options) }
			return enter(concrete, in, optimize, fixed)
		case ir.Gather:
			return nil
		case ir.RNN:
			concrete.Train = concrete.Train && uses[n.Out[len(n.Out)-1]] > 0
			op = concrete
		}
		if !isKernel(op) {
			return nil
		}
		if !options.Widen {
			return ir.Apply(op, in...)
		}
		return widened(op, in, n.Out)
	})
}

// widened applies op in float32 and narrows its results to the types of like.
func widened(op ir.Op, in, like []*ir.Value) []*ir.Value {
	for i, v := range in {
		if v != nil {
			in[i] = v.Cast(v.DType.Compute())
		}
	}
	var out []*ir.Value
	for i, v := range ir.Apply(op, in...) {
		out = append(out, v.Cast(like[i].DType))
	}
	return out
}

func normalize(op ir.Normalize, stored, scale, bias *ir.Value) []*ir.Value {
	x := stored.Cast(stored.DType.Compute())
	average := func(v *ir.Value) *ir.Value {
		return compose.Scale(ir.Add.Over(v, op.Axes...), 1/float64(ir.Permute(x.Shape, op.Axes).Size()))
	}
	mean := average(x)
	var variance *ir.Value
	if stored.DType.IsHalf() {
		// One pass is as accurate as such data, if the sums are taken about one
		// of the samples so that a large mean cannot swamp them.
		sample := stored
		for _, axis := range op.Axes {
			sample = sample.Slice(axis, 0, 1)
		}
		apart := ir.Sub.Of(x, sample.Cast(x.DType))
		variance = ir.ReLU.Of(ir.Sub.Of(average(compose.Square(apart)), compose.Square(average(apart))))
	} else {
		variance = average(compose.Square(ir.Sub.Of(x, mean)))
	}
	y, factor := ir.Sub.Of(x, mean), compose.Reciprocal(ir.Sqrt.Of(compose.Shift(variance, op.Epsilon)))
	if scale != nil {
		if both := ir.Mul.Of(factor, scale.Cast(x.DType)); both.Shape.Size() < x.Shape.Size() {
			factor = both
		} else {
			y, factor = ir.Mul.Of(y, factor), scale
		}
	}
	if bias == nil {
		y = ir.Apply(ir.Map{Fn: ir.Mul, To: stored.DType}, y, factor)[0]
	} else {
		y = ir.Apply(ir.Map{Fn: ir.Add, To: stored.DType}, ir.Mul.Of(y, factor.Cast(x.DType)), bias)[0]
	}
	return []*ir.Value{y, mean, variance}
}
