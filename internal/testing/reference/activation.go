package reference

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// sloped is a function's value at a point, and its derivative there.
type sloped struct{ value, slope float64 }

// bound clamps x to ±limit, unless limit is 0.
func bound(x, limit float64) sloped {
	if limit > 0 && math.Abs(x) > limit {
		return sloped{math.Copysign(limit, x), 0}
	}
	return sloped{x, 1}
}

// activate applies f to x, after bounding x by clip.
func activate(f ir.Activation, x, clip float64) sloped {
	inner := bound(x, clip)
	outer := gateFunction(f, inner.value)
	return sloped{outer.value, outer.slope * inner.slope}
}

func gateFunction(f ir.Activation, x float64) sloped {
	either := func(first bool, a, b sloped) sloped {
		if first {
			return a
		}
		return b
	}
	switch f.Kind {
	case ir.ActSigmoid:
		y := sigmoid(x)
		return sloped{y, y * (1 - y)}
	case ir.ActTanh:
		y := math.Tanh(x)
		return sloped{y, 1 - y*y}
	case ir.ActReLU:
		return either(x <= 0, sloped{}, sloped{x, 1})
	case ir.ActAffine:
		return sloped{f.Alpha*x + f.Beta, f.Alpha}
	case ir.ActLeakyReLU:
		return either(x >= 0, sloped{x, 1}, sloped{f.Alpha * x, f.Alpha})
	case ir.ActThresholdedReLU:
		return either(x > f.Alpha, sloped{x, 1}, sloped{})
	case ir.ActScaledTanh:
		y := math.Tanh(f.Beta * x)
		return sloped{f.Alpha * y, f.Alpha * f.Beta * (1 - y*y)}
	case ir.ActHardSigmoid:
		y := f.Alpha*x + f.Beta
		return either(0 < y && y < 1, sloped{y, f.Alpha}, sloped{min(max(y, 0), 1), 0})
	case ir.ActELU:
		return either(x >= 0, sloped{x, 1}, sloped{f.Alpha * math.Expm1(x), f.Alpha * math.Exp(x)})
	case ir.ActSoftsign:
		d := 1 + math.Abs(x)
		return sloped{x / d, 1 / (d * d)}
	case ir.ActSoftplus:
		return sloped{logSumExp(0, x), sigmoid(x)}
	default:
		panic("reference: a gate has no activation")
	}
}
