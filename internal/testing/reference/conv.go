package reference

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// contact is a tap of a window that falls on the image. Each field is a
// row-major position.
type contact struct{ output, tap, input int }

// geometry lists where one image's windows touch it, window by window and tap
// by tap.
type geometry struct {
	contacts              []contact
	inputs, outputs, taps int
}

func geometryOf(w ir.Window) geometry {
	extents := w.Output()
	outputs := ir.Shape(extents[:w.Rank])
	g := geometry{inputs: ir.Shape(w.Input[:w.Rank]).Size(), outputs: outputs.Size(), taps: w.Taps()}
	for output, o := range points(outputs) {
		for tap, k := range points(w.Kernel[:w.Rank]) {
			input, inside := 0, true
			for axis := range w.Rank {
				i := o[axis]*w.Stride[axis] + k[axis]*w.Dilation[axis] - w.Before[axis]
				inside = inside && 0 <= i && i < w.Input[axis]
				input = input*w.Input[axis] + i
			}
			if inside {
				g.contacts = append(g.contacts, contact{output, tap, input})
			}
		}
	}
	return g
}

// convolution is the three tensors that a convolution relates, one of which is
// being computed.
type convolution struct {
	geometry
	x, filter, y          []float64
	batch, filters, depth int // depth is the channels that one filter reads
	groups                int
}

func newConvolution(c ir.Convolution, x, filter, y ir.Array) convolution {
	return convolution{
		geometry: geometryOf(c.Window), x: x.Floats(), filter: filter.Floats(), y: y.Floats(),
		batch: x.Shape[0], filters: filter.Shape[0], depth: lastExtent(filter), groups: c.Groups,
	}
}

// terms calls f with each run of image n's channels that a tap of filter k
// multiplies, that tap, and the element of y that they add to.
func (c convolution) terms(n, k int, f func(x, tap []float64, y *float64)) {
	group := k / (c.filters / c.groups)
	for _, p := range c.contacts {
		f(row(c.x, (n*c.inputs+p.input)*c.groups+group, c.depth),
			row(c.filter, k*c.taps+p.tap, c.depth),
			&c.y[(n*c.outputs+p.output)*c.filters+k])
	}
}

func conv(op ir.Conv, in []ir.Array, y ir.Array) {
	c := newConvolution(op.Convolution, in[0], in[1], y)
	parallel(c.batch*c.filters, func(i int) {
		c.terms(i/c.filters, i%c.filters, func(x, tap []float64, y *float64) { *y += dot(x, tap) })
	})
	finish(c.y, in, op.ReLU, op.Rectifier, y)
}

func convDataGrad(op ir.ConvDataGrad, dy, filter, dx ir.Array) {
	c := newConvolution(op.Convolution, dx, filter, dy)
	parallel(c.batch, func(n int) {
		for k := range c.filters {
			c.terms(n, k, func(dx, tap []float64, dy *float64) { addScaled(dx, *dy, tap) })
		}
	})
	store(dx, c.x)
}

func convFilterGrad(op ir.ConvFilterGrad, x, dy, dFilter ir.Array) {
	c := newConvolution(op.Convolution, x, dFilter, dy)
	parallel(c.filters, func(k int) {
		for n := range c.batch {
			c.terms(n, k, func(x, dTap []float64, dy *float64) { addScaled(dTap, *dy, x) })
		}
	})
	store(dFilter, c.filter)
}

// eachPooled calls f with the position of each element of x, that of a pooled
// element whose window holds it, and its tap there.
func eachPooled(w ir.Window, x ir.Array, f func(input, output, tap int)) {
	g, channels := geometryOf(w), lastExtent(x)
	for n := range x.Shape[0] {
		for _, p := range g.contacts {
			for c := range channels {
				f((n*g.inputs+p.input)*channels+c, (n*g.outputs+p.output)*channels+c, p.tap)
			}
		}
	}
}

func pool(op ir.Pool, x ir.Array, out []ir.Array) {
	values, y := x.Floats(), out[0].Floats()
	if op.Fn == ir.Add {
		eachPooled(op.Window, x, func(input, output, _ int) { y[output] += values[input] })
		store(out[0], y)
		return
	}
	taps, seen := make([]float64, len(y)), make([]bool, len(y))
	for i := range y {
		y[i] = math.Inf(-1)
	}
	eachPooled(op.Window, x, func(input, output, tap int) {
		v, best := values[input], y[output]
		if !seen[output] || v > best || math.IsNaN(v) && !math.IsNaN(best) {
			y[output], taps[output], seen[output] = v, float64(tap), true
		}
	})
	store(out[0], y)
	if op.Argmax {
		store(out[1], taps)
	}
}

func poolGrad(op ir.PoolGrad, dy, taps, dx ir.Array) {
	sums := dx.Floats()
	eachPooled(op.Window, dx, func(input, output, tap int) {
		if op.Fn == ir.Add || taps.Int(output) == int64(tap) {
			sums[input] += dy.Float(output)
		}
	})
	store(dx, sums)
}
