package conformance

import (
	"math"
	"math/rand/v2"

	"github.com/volute-ml/volute/internal/ir"
)

// IntConv describes a convolution of bytes. Its DType is the result's.
type IntConv struct {
	Conv
	FilterZero, Start bool
	ByteResidual      bool
}

// Case returns the convolution's case. Its scales are powers of two and its addends
// have few digits, so that float32 is exact and even ties must round alike.
func (c IntConv) Case() Case {
	x, filter, y := c.types()
	x.DType = ir.Uint8
	filter.DType = ir.Int8
	y.DType = ir.Float32
	if c.ByteResidual {
		y.DType = ir.Uint8
	}
	scaled := c.DType != ir.Int32
	op := ir.IntConv{Convolution: c.Convolution, ReLU: c.ReLU && scaled, Rectifier: c.Rectifier, To: c.DType}
	in := make([]ir.Type, ir.IntConvOperands)
	in[0], in[1] = x, filter
	in[ir.BiasOperand] = when(c.Bias && scaled, ir.TypeOf(ir.Float32, c.Out))
	in[ir.ResidualOperand] = when(c.Residual && scaled, y)
	in[ir.IntConvInputZero] = ir.TypeOf(ir.Uint8)
	in[ir.IntConvFilterZero] = when(c.FilterZero, ir.TypeOf(ir.Int8, c.Out))
	in[ir.IntConvStart] = when(c.Start, ir.TypeOf(ir.Int32, c.Out))
	in[ir.IntConvScale] = when(scaled, ir.TypeOf(ir.Float32, c.Out))
	in[ir.IntConvResidualScale] = when(c.Residual && c.ByteResidual && scaled, ir.TypeOf(ir.Float32))
	in[ir.IntConvOutputZero] = when(c.DType == ir.Uint8, ir.TypeOf(ir.Uint8))
	usualShift := 6 + int(math.Log2(float64(filter.Shape[1:].Size())))/2
	return Of(op, in...).With(func(rng *rand.Rand, in []ir.Array) {
		fill := func(operand int, draw func() float64) {
			for i := 0; in[operand].Present() && i < in[operand].Shape.Size(); i++ {
				in[operand].SetFloat(i, draw())
			}
		}
		level := func() float64 { return float64(rng.IntN(ir.TableSize)) }
		fill(ir.IntConvInputZero, level)
		fill(ir.IntConvOutputZero, level)
		fill(ir.ResidualOperand, level)
		fill(ir.IntConvFilterZero, func() float64 { return level() - 128 })
		fill(ir.BiasOperand, func() float64 { return level()/2 - 100 })
		fill(ir.IntConvScale, func() float64 { return math.Ldexp(1, -usualShift-rng.IntN(3)) })
		fill(ir.IntConvResidualScale, func() float64 { return 0.5 })
	})
}

func fixedIntConvs(d ir.DType) []Case {
	var cases []Case
	for i, c := range fixedConvs() {
		c.DType = d
		cases = append(cases, IntConv{Conv: c.Conv, FilterZero: i%2 == 1, Start: i%3 == 0}.Case().Named("%s", c.name))
	}
	deep := IntConv{Conv: Conv{Convolution: ir.Convolution{Window: square(3, 3, 1, 1)}, DType: d, Batch: 1, In: 130, Out: 70}}
	// Two such products overflow 16 bits, where some instructions saturate.
	extremes := deep.Case().sprinkling(0, 1, 255).sprinkling(1, 1, -128, -128, -128, 127)
	huge := deep.Case().With(func(_ *rand.Rand, in []ir.Array) {
		if scales := in[ir.IntConvScale]; scales.Present() {
			scales.SetFloat(0, 1<<40)
		}
	})
	cases = append(cases, cases[0].Stable(1).Named("stable"), extremes.Named("extremes"), huge.Named("past-int32"))
	if d != ir.Float32 {
		return cases
	}
	for i, r := range []ir.Rectifier{{Leak: 0.25}, {HardSwish: true}} {
		deep.ReLU = true
		deep.Rectifier = r
		cases = append(cases, deep.Case().Named("rectifier-%d", i))
	}
	return cases
}

func randomIntConv(r random, d ir.DType) Case {
	conv := IntConv{Conv: RandomConv(r.Rand, d), FilterZero: r.oneIn(2), Start: r.oneIn(2), ByteResidual: r.oneIn(2)}
	conv.Residual = r.oneIn(2)
	conv.Rectifier.Ceiling = pick(r, 0.0, 40.5)
	if r.oneIn(4) {
		conv.In = r.extent(150)
		conv.Out, conv.Groups = conv.In, conv.In
	}
	if r.oneIn(2) {
		return conv.Case().Stable(1, ir.IntConvFilterZero)
	}
	return conv.Case()
}

func maxLevels(w ir.Window, batch, channels int) Case {
	return Of(ir.MaxLevels{Window: w}, image(ir.Uint8, batch, w.Input[:w.Rank], channels)).drawing(0, 0, 255)
}

func fixedMaxLevels(ir.DType) []Case {
	return []Case{maxLevels(square(13, 3, 2, 1), 2, 64), maxLevels(square(8, 2, 2, 0), 1, 150)}
}

func randomMaxLevels(r random, _ ir.DType) Case {
	return maxLevels(randomWindow(r), r.between(1, 3), r.extent(100))
}

func lookup(rows int, widths ...int) Case {
	var in []ir.Type
	for _, width := range widths {
		in = append(in, ir.TypeOf(ir.Uint8, rows, width), ir.TypeOf(ir.Uint8, ir.TableSize))
	}
	c := Of(ir.Lookup{}, in...)
	for operand := range in {
		c = c.drawing(operand, 0, 255)
	}
	return c
}

func fixedLookups(ir.DType) []Case {
	return []Case{lookup(1, 1), lookup(301, 997), lookup(50, 64, 32, 3, 17, 129)}
}

func randomLookup(r random, _ ir.DType) Case {
	return lookup(r.extent(40), r.extent(200), r.extent(70))
}
