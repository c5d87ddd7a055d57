package conformance

import (
	"math/rand/v2"

	"github.com/volute-ml/volute/internal/ir"
)

// The cases in this file add up equal terms, whose rounding errors do not
// cancel. One float32 total is off by a thousandth after longSum of them.
const longSum = 100_000

// tenths returns c with 0.1 throughout its first operand.
func tenths(c Case) Case { return c.drawing(0, 0.1, 0.1) }

func longReduction(d ir.DType, shape ir.Shape, axes ...int) Case {
	l := NewLoop(shape...)
	l.Reduce(ir.Add, d, l.Input(d), axes...)
	return tenths(l.Case()).Named("sum-%v-over-%v", shape, ir.Shape(axes))
}

func longCumulate(d ir.DType, shape ...int) Case {
	return tenths(Of(ir.Cumulate{Fn: ir.Add}, ir.TypeOf(d, shape...))).Named("running-%v", ir.Shape(shape))
}

// longScatter adds all its terms to one row.
func longScatter(d ir.DType, terms, width, indexWidth int) Case {
	c := Of(ir.Scatter{N: 3, Combine: ir.Add}, ir.TypeOf(d, 1, terms, width), ir.TypeOf(ir.Int32, 1, terms, indexWidth))
	return tenths(c).Named("scatter-%dx%d-by-%d", terms, width, indexWidth).With(func(_ *rand.Rand, in []ir.Array) {
		for i := range in[1].Shape.Size() {
			in[1].SetInt(i, 1)
		}
	})
}

// LongSums returns the fixed cases of the family of that name.
func LongSums(d ir.DType) []Case {
	withInfinity := func(c Case) Case {
		return c.Named("%s-infinite", c.Name).With(func(_ *rand.Rand, in []ir.Array) { in[0].SetFloat(7, inf) })
	}
	return []Case{
		longReduction(d, ir.Shape{longSum}, 0),
		longReduction(d, ir.Shape{longSum, 2}, 0),
		longReduction(d, ir.Shape{longSum / 100, 2, 100}, 0, 2),
		longCumulate(d, 1, longSum, 1),
		longCumulate(d, 1, longSum, 2),
		longScatter(d, longSum, 2, 1),
		longScatter(d, longSum, 2, 2),
		withInfinity(longCumulate(d, 1, 5000, 2)),
		withInfinity(longScatter(d, longSum/2, 2, 1)),
	}
}

func randomLongSum(r random, d ir.DType) Case {
	terms := r.between(2000, 6000)
	width := r.between(1, 3)
	return pick(r, longReduction(d, ir.Shape{terms, width}, 0), longCumulate(d, 1, terms, width), longScatter(d, terms, width, 1))
}
