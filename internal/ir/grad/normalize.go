package grad

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func (b backward) normalize(op ir.Normalize) []*ir.Value {
	x, gain, mean, variance := b.In[0], b.In[1], b.Out[1], b.Out[2]
	dy := OrZeros(b.dy[0], b.Out[0]).Cast(mean.DType)
	rstd := compose.InverseDeviation(variance, op.Epsilon)
	centered := sub(x.Cast(mean.DType), mean)

	// A gain that is the same all over the axes, as in batch norm, factors out.
	// Then two sums serve all three gradients.
	inner, outer := dy, rstd
	if gain != nil && uniformOver(gain, x.Rank(), op.Axes) {
		outer = mul(rstd, gain.Cast(mean.DType))
	} else if gain != nil {
		inner = mul(dy, gain.Cast(mean.DType))
	}
	plain, weighted := ir.Add.Over(inner, op.Axes...), ir.Add.Over(mul(inner, centered), op.Axes...)
	share := 1 / float64(ir.Permute(x.Shape, op.Axes).Size())
	slope := scale(mul(weighted, square(rstd)), share)
	dx := mul(sub(sub(inner, scale(plain, share)), mul(centered, slope)), outer)
	if dMean := b.dy[1]; dMean != nil {
		dx = add(dx, scale(dMean, share))
	}
	if dVariance := b.dy[2]; dVariance != nil {
		dx = add(dx, mul(centered, scale(dVariance, 2*share)))
	}

	dGain, dBias := mul(weighted, rstd), plain
	if inner != dy {
		dGain, dBias = mul(dy, mul(centered, rstd)), dy
	} else if bias := b.In[2]; bias != nil && !uniformOver(bias, x.Rank(), op.Axes) {
		dBias = dy
	}
	gradients := values(dx, dGain, dBias)
	for i, v := range b.In {
		if v != nil {
			gradients[i] = compose.SumTo(gradients[i], v.Shape).Cast(v.DType)
		}
	}
	return gradients
}

// uniformOver reports whether v, broadcast to a rank, has extent 1 on axes.
func uniformOver(v *ir.Value, rank int, axes []int) bool {
	return !slices.ContainsFunc(axes, func(axis int) bool {
		at := axis - (rank - v.Rank())
		return at >= 0 && v.Shape[at] != 1
	})
}
