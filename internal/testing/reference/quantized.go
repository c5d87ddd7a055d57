package reference

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// nearestLevel rounds x, adds a zero point and clamps to the range of d.
func nearestLevel(x, zero float64, d ir.DType) float64 {
	count := math.Ldexp(1, 8*d.Size())
	low := -count / 2
	if d.IsUnsigned() {
		low = 0
	}
	return min(max(math.RoundToEven(x)+zero, low), low+count-1)
}

// spreadOver returns the elements of a as they broadcast to a shape.
func spreadOver(a ir.Array, shape ir.Shape) []float64 {
	out, err := Eval(ir.Broadcast{Shape: shape}, a)
	if err != nil {
		panic(err) // the op has checked that they do
	}
	return out[0].Floats()
}

func quantize(in []ir.Array, out ir.Array) {
	scales, zeros := spreadOver(in[ir.ScaleOperand], out.Shape), spreadOver(in[ir.ZeroOperand], out.Shape)
	for i, x := range in[0].Floats() {
		out.SetFloat(i, nearestLevel(float64(float32(x/scales[i])), zeros[i], out.DType))
	}
}

func dequantize(in []ir.Array, out ir.Array) {
	scales, zeros := spreadOver(in[ir.ScaleOperand], out.Shape), spreadOver(in[ir.ZeroOperand], out.Shape)
	for i, level := range in[0].Floats() {
		out.SetFloat(i, (level-zeros[i])*scales[i])
	}
}

func intConv(op ir.IntConv, in []ir.Array, y ir.Array) {
	c := newConvolution(op.Convolution, in[0], in[1], y)
	for i := range c.x {
		c.x[i] -= in[ir.IntConvInputZero].Float(0)
	}
	filterZeros := floats(in[ir.IntConvFilterZero])
	for i := range c.filter {
		c.filter[i] -= at(filterZeros, i/(c.taps*c.depth), 0)
	}
	parallel(c.batch*c.filters, func(i int) {
		c.terms(i/c.filters, i%c.filters, func(x, tap []float64, y *float64) { *y += dot(x, tap) })
	})
	starts, scales := floats(in[ir.IntConvStart]), floats(in[ir.IntConvScale])
	bias, residual := floats(in[ir.BiasOperand]), floats(in[ir.ResidualOperand])
	residualScale := at(floats(in[ir.IntConvResidualScale]), 0, 1)
	for i, sum := range c.y {
		k := i % c.filters
		v := (sum+at(starts, k, 0))*at(scales, k, 1) + at(bias, k, 0) + at(residual, i, 0)*residualScale
		if op.ReLU {
			v = rectify(v, op.Rectifier)
		}
		if op.To == ir.Uint8 {
			v = nearestLevel(v, in[ir.IntConvOutputZero].Float(0), ir.Uint8)
		}
		y.SetFloat(i, v)
	}
}

func maxLevels(op ir.MaxLevels, x, y ir.Array) {
	g, channels := geometryOf(op.Window), lastExtent(x)
	for n := range x.Shape[0] {
		for _, p := range g.contacts {
			for c := range channels {
				largest := &y.Data[(n*g.outputs+p.output)*channels+c]
				*largest = max(*largest, x.Data[(n*g.inputs+p.input)*channels+c])
			}
		}
	}
}

func lookup(in []ir.Array, out ir.Array) {
	first := 0
	for part := 0; part < len(in); part += 2 {
		x, table := in[part], in[part+1]
		width := lastExtent(x)
		for i, level := range x.Data {
			out.Data[i/width*lastExtent(out)+first+i%width] = table.Data[level]
		}
		first += width
	}
}
