package decompose

import (
	"math"
	"math/bits"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func normalize(op ir.Normalize, stored, scale, bias *ir.Value) []*ir.Value {
	x := stored.Cast(stored.DType.Compute())
	count := ir.Permute(x.Shape, op.Axes).Size()
	average := func(v *ir.Value) *ir.Value { return compose.Scale(ir.Add.Over(v, op.Axes...), 1/float64(count)) }
	meanSquare := func(v *ir.Value) *ir.Value {
		if stored.DType == ir.Float16 { // whose squares are small for float32
			return average(compose.Square(v))
		}
		// Divided by a power of two near the count's root, the squares round as
		// before, and their sum overflows only if their mean does.
		root := math.Ldexp(1, (bits.Len(uint(count))+1)/2)
		sum := ir.Add.Over(compose.Square(compose.Scale(v, 1/root)), op.Axes...)
		return compose.Scale(sum, root*root/float64(count))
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
		variance = ir.ReLU.Of(sub(meanSquare(apart), compose.Square(average(apart))))
	} else {
		variance = meanSquare(sub(x, mean))
	}
	y := sub(x, mean)
	factor := compose.InverseDeviation(variance, op.Epsilon)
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
