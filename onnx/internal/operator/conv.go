package operator

import (
	"errors"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

const threeAxes = "1 to 3 spatial axes"

var convOperators = []Operator{
	op("Conv", 1, 2, 3, conv).limited(threeAxes),
	op("ConvTranspose", 1, 2, 3, convTranspose).limited(threeAxes),
	op("Col2Im", 18, 3, 3, col2Im).limited(threeAxes),
}

// The values of auto_pad.
const (
	explicitPads = "NOTSET"
	sameUpper    = "SAME_UPPER"
	sameLower    = "SAME_LOWER"
	noPads       = "VALID"
)

// geometry is the attributes that place windows on an image.
type geometry struct {
	compose.Geometry
	kernel  []int
	autoPad string
}

func readGeometry(n *Node) geometry {
	g := geometry{kernel: n.ints("kernel_shape"), autoPad: n.oneOf("auto_pad", explicitPads, sameUpper, sameLower, noPads, "")}
	g.Stride, g.Dilation = n.ints("strides"), n.ints("dilations")
	pads := n.ints("pads")
	if len(pads)%2 != 0 {
		n.failf("pads %v do not come in pairs", pads)
	}
	if slices.ContainsFunc(slices.Concat(pads, g.kernel, g.Stride, g.Dilation), func(v int) bool { return v < 0 || v > 1<<30 }) {
		n.failf("kernel_shape %v, strides %v, dilations %v and pads %v must lie within 0 to 2^30", g.kernel, g.Stride, g.Dilation, pads)
	}
	if g.autoPad == explicitPads || g.autoPad == "" { // some exporters write both, and auto_pad decides
		g.Before, g.After = pads[:len(pads)/2], pads[len(pads)/2:]
	}
	return g
}

func (g geometry) same() bool { return g.autoPad == sameUpper || g.autoPad == sameLower }

// kernelOf returns a filter's spatial extents.
func (g geometry) kernelOf(image, filter *ir.Value) []int {
	kernel := compose.KernelOf(image, filter)
	if g.kernel != nil && !slices.Equal(g.kernel, kernel) {
		ir.Failf("kernel_shape is %v, but the filter is %v", g.kernel, filter.Shape)
	}
	return kernel
}

// window places a kernel on a channels-last image.
func (g geometry) window(image *ir.Value, kernel []int) ir.Window {
	if len(kernel) != image.Rank()-2 {
		ir.Failf("the kernel %v does not fit an input of rank %d", kernel, image.Rank())
	}
	w := g.Window(image.Shape, kernel)
	if g.same() {
		return compose.Same(w, g.autoPad == sameLower)
	}
	return w
}

func channelsLast(x *ir.Value) *ir.Value {
	checkMinRank("the input", x, 3)
	return compose.ChannelsLast(x)
}

func conv(n *Node) Bound {
	g, groups := readGeometry(n), n.int("group", 1)
	return single(func(c *Call) *ir.Value {
		image, filter := channelsLast(c.in[0]), c.in[1]
		w := g.window(image, g.kernelOf(image, filter))
		turned := c.Prepare(filter.Type, c.given[1:2], func() []*ir.Value { return []*ir.Value{compose.ChannelsLast(filter)} })
		return compose.ChannelsFirst(compose.ConvChannelsLast(image, turned[0], c.optional(2), w, groups))
	})
}

func convTranspose(n *Node) Bound {
	g, groups := readGeometry(n), n.int("group", 1)
	extra, shape := n.ints("output_padding"), n.ints("output_shape")
	return single(func(c *Call) *ir.Value {
		image, filter := channelsLast(c.in[0]), c.in[1]
		w := g.Window(image.Shape, g.kernelOf(image, filter))
		extra := compose.PerAxis("output padding", extra, w.Rank, 0)
		wanted := compose.PerAxis("output shape", shape[max(len(shape)-w.Rank, 0):], w.Rank, 0) // it may start with the batch and channels
		for i := range w.Rank {
			if len(shape) == 0 {
				wanted[i] = w.Input[i] * w.Stride[i]
			}
			if len(shape) > 0 || g.same() {
				surplus := (w.Input[i]-1)*w.Stride[i] + w.Span(i) + extra[i] - wanted[i]
				if w.Before[i] = max(surplus-surplus/2, 0); g.autoPad == sameUpper {
					w.Before[i] = max(surplus/2, 0)
				}
				w.After[i] = surplus - w.Before[i]
			}
			w.After[i] -= extra[i]
		}
		return compose.ChannelsFirst(compose.ConvTranspose(image, filter, c.optional(2), w, groups))
	})
}

// col2Im adds each column's elements back where a window took them from.
func col2Im(n *Node) Bound {
	g := readGeometry(n)
	return single(func(c *Call) *ir.Value {
		x, size, kernel := c.in[0], ir.Shape(c.ints(1)), c.ints(2)
		checkRank("the input", x, 3)
		w := g.Window(slices.Concat([]int{1}, size, []int{1}), kernel)
		if err := errors.Join(w.Check(), ir.Shape(kernel).Check()); err != nil {
			panic(err)
		}
		windows := w.Output()
		check(x.Shape[1]%w.Taps() == 0, "%d rows are not whole blocks of %v", x.Shape[1], kernel)
		channels := x.Shape[1] / w.Taps()
		columns := compose.ChannelsLast(x.Reshape(slices.Concat([]int{x.Shape[0] * channels, w.Taps()}, windows[:w.Rank])...))
		identity := compose.OneHot(compose.Positions(ir.Int64, ir.Shape{w.Taps()}, 0), w.Taps()).Cast(x.DType)
		filter := identity.Reshape(slices.Concat([]int{w.Taps()}, w.Kernel[:w.Rank], []int{1})...)
		image := ir.Apply(ir.ConvDataGrad{Convolution: ir.Convolution{Window: w, Groups: 1}}, columns, filter)[0]
		return image.Reshape(slices.Concat([]int{x.Shape[0], channels}, size)...)
	})
}
