package decompose

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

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
		apart := sub(x, sample.Cast(x.DType))
		variance = ir.ReLU.Of(sub(average(compose.Square(apart)), compose.Square(average(apart))))
	} else {
		variance = average(compose.Square(sub(x, mean)))
	}
	y := sub(x, mean)
	factor := compose.Reciprocal(ir.Sqrt.Of(compose.Shift(variance, op.Epsilon)))
	if scale != nil {
		both := mul(factor, scale.Cast(x.DType))
		if both.Shape.Size() < x.Shape.Size() {
			factor = both
		} else {
			y = mul(y, factor)
			factor = scale
		}
	}
	if bias == nil {
		y = ir.Apply(ir.Map{Fn: ir.Mul, To: stored.DType}, y, factor)[0]
	} else {
		y = ir.Apply(ir.Map{Fn: ir.Add, To: stored.DType}, mul(y, factor.Cast(x.DType)), bias)[0]
	}
	return values(y, mean, variance)
}
