package conformance

import (
	"math/rand/v2"

	"github.com/volute-ml/volute/internal/ir"
)

// Window returns a geometry with the same stride and padding on every side.
func Window(input, kernel []int, stride, pad int) ir.Window {
	w := ir.Window{Rank: len(input)}
	for axis := range input {
		w.Input[axis], w.Kernel[axis] = input[axis], kernel[axis]
		w.Stride[axis], w.Dilation[axis], w.Before[axis], w.After[axis] = stride, 1, pad, pad
	}
	return w
}

func square(input, kernel, stride, pad int) ir.Window {
	return Window([]int{input, input}, []int{kernel, kernel}, stride, pad)
}

func image(d ir.DType, outer int, spatial []int, channels int) ir.Type {
	return ir.TypeOf(d, append(append([]int{outer}, spatial...), channels)...)
}

func outputOf(w ir.Window) []int {
	extents := w.Output()
	return extents[:w.Rank]
}

// Conv describes a convolution from In channels to Out. Its Groups may be left
// 0, for 1.
type Conv struct {
	ir.Convolution
	DType                ir.DType
	Batch, In, Out       int
	Bias, Residual, ReLU bool // of the forward op alone
	Rectifier            ir.Rectifier
}

func (c *Conv) types() (x, filter, y ir.Type) {
	c.Groups = max(c.Groups, 1)
	return image(c.DType, c.Batch, c.Input[:c.Rank], c.In),
		image(c.DType, c.Out, c.Kernel[:c.Rank], c.In/c.Groups),
		image(c.DType, c.Batch, outputOf(c.Window), c.Out)
}

// transformed allows float32 and float64 the errors of Winograd's and Fourier's
// transforms.
func transformed(c Case) Case {
	if !c.Task[0].In[0].DType.IsHalf() {
		c.Slack = 3
	}
	return c
}

// Forward returns the convolution's case.
func (c Conv) Forward() Case {
	x, filter, y := c.types()
	return transformed(Of(ir.Conv{Convolution: c.Convolution, ReLU: c.ReLU, Rectifier: c.Rectifier}, x, filter,
		when(c.Bias, ir.TypeOf(c.DType, c.Out)), when(c.Residual, y)))
}

// DataGrad returns the case of the input's gradient.
func (c Conv) DataGrad() Case {
	_, filter, y := c.types()
	return transformed(Of(ir.ConvDataGrad{Convolution: c.Convolution}, y, filter))
}

// FilterGrad returns the case of the filter's gradient.
func (c Conv) FilterGrad() Case {
	x, _, y := c.types()
	return transformed(Of(ir.ConvFilterGrad{Convolution: c.Convolution}, x, y))
}

func convFamily(name string, of func(Conv) Case) family {
	stable := func(c Case) Case {
		if _, ok := c.Task[0].Op.(ir.ConvFilterGrad); ok {
			return c
		}
		return c.Stable(1)
	}
	fixed := func(d ir.DType) []Case {
		var cases []Case
		for _, c := range fixedConvs() {
			c.DType = d
			cases = append(cases, of(c.Conv).Named("%s", c.name))
		}
		return append(cases, stable(cases[0]).Named("stable"))
	}
	return family{name, floatTypes, fixed, func(r random, d ir.DType) Case {
		c := of(RandomConv(r.Rand, d))
		if r.oneIn(4) {
			return stable(c)
		}
		return c
	}}
}

type namedConv struct {
	name string
	Conv
}

func fixedConvs() []namedConv {
	of := func(w ir.Window, groups, batch, in, out int) Conv {
		return Conv{Convolution: ir.Convolution{Window: w, Groups: groups}, Batch: batch, In: in, Out: out}
	}
	block := of(square(9, 3, 1, 1), 1, 2, 32, 40)
	block.Bias, block.Residual, block.ReLU = true, true, true
	first := of(square(14, 3, 1, 1), 1, 3, 1, 32)
	first.Bias, first.ReLU = true, true
	causal := Window([]int{37}, []int{3}, 1, 0)
	causal.Dilation[0], causal.Before[0] = 4, 8
	same := square(8, 3, 2, 0)
	same.After = [3]int{1, 1}
	return []namedConv{
		{"block", block},
		{"one-channel", first},
		{"wide", of(square(6, 3, 1, 1), 1, 2, 64, 128)},
		{"stem", of(square(21, 7, 2, 3), 1, 2, 3, 16)},
		{"pointwise", of(square(7, 1, 1, 0), 1, 2, 48, 24)},
		{"shortcut", of(square(8, 1, 2, 0), 1, 2, 16, 32)},
		{"same-stride-2", of(same, 1, 2, 16, 16)},
		{"depthwise", of(square(9, 3, 1, 1), 24, 2, 24, 24)},
		{"depthwise-doubling", of(square(10, 5, 2, 2), 5, 2, 5, 10)},
		{"grouped", of(square(6, 3, 1, 0), 4, 2, 32, 16)},
		{"causal", of(causal, 1, 3, 8, 12)},
		{"volume", of(Window([]int{4, 5, 6}, []int{2, 3, 3}, 1, 1), 1, 2, 3, 8)},
		{"whole-image", of(square(5, 5, 1, 0), 1, 1, 7, 1)},
		{"padding-past-kernel", of(square(3, 2, 3, 4), 1, 1, 2, 3)},
	}
}

func randomWindow(r random) ir.Window {
	w := ir.Window{Rank: pick(r, 1, 2, 2, 2, 3)}
	even := r.oneIn(2)
	for axis := range w.Rank {
		w.Kernel[axis], w.Stride[axis], w.Dilation[axis] = pick(r, 1, 2, 3, 3, 6-w.Rank), pick(r, 1, 1, 1, 2, 2, 3), pick(r, 1, 1, 1, 2)
		w.Before[axis], w.After[axis] = r.IntN(3), r.IntN(3)
		if even {
			w.After[axis] = w.Before[axis]
		}
		least := max(w.Span(axis)-w.Before[axis]-w.After[axis], 1)
		w.Input[axis] = least + r.IntN([]int{40, 10, 4}[w.Rank-1])
	}
	return w
}

// RandomConv returns a small convolution with any mixture of options.
func RandomConv(rng *rand.Rand, d ir.DType) Conv {
	r := random{rng}
	c := Conv{
		Convolution: ir.Convolution{Window: randomWindow(r), Groups: pick(r, 1, 1, 1, 2, 3)},
		DType:       d, Batch: r.between(1, 3), Bias: r.oneIn(2), Residual: r.oneIn(4), ReLU: r.oneIn(3),
	}
	c.In, c.Out = c.Groups*r.extent(36/c.Groups), c.Groups*r.extent(72/c.Groups)
	if r.oneIn(5) {
		c.Groups, c.Out = c.In, c.In*r.between(1, 2)
	}
	return c
}

// poolCases returns the cases of both ways to pool, and of their gradients.
func poolCases(name string, d ir.DType, w ir.Window, batch, channels int) []Case {
	x, y := image(d, batch, w.Input[:w.Rank], channels), image(d, batch, outputOf(w), channels)
	sum, largest := ir.Pooling{Window: w, Fn: ir.Add}, ir.Pooling{Window: w, Fn: ir.Max}
	ties := []float64{2, 2, 2, 2, 2, -inf, nan}
	return []Case{
		Of(ir.Pool{Pooling: sum}, x).Named("%s-sum", name),
		Of(ir.Pool{Pooling: largest}, x).Named("%s-max", name).drawing(0, -3, 1).sprinkling(0, 50, nan).within(Exact),
		Of(ir.Pool{Pooling: largest, Argmax: true}, x).Named("%s-argmax", name).sprinkling(0, 4, ties...).within(Exact),
		Of(ir.PoolGrad{Pooling: sum}, y).Named("%s-sum-grad", name),
		Of(ir.PoolGrad{Pooling: largest}, y, ir.Type{DType: largest.TapType(), Shape: y.Shape}).Named("%s-max-grad", name),
	}
}

func fixedPools(d ir.DType) []Case {
	cases := poolCases("halving", d, square(11, 2, 2, 0), 2, 32)
	cases = append(cases, poolCases("overlapping", d, square(12, 3, 2, 1), 2, 19)...)
	cases = append(cases, poolCases("many-taps", d, square(18, 17, 1, 0), 1, 8)...)
	return append(cases, poolCases("all-padding", d, square(2, 2, 2, 2), 1, 3)...)
}

func randomPool(r random, d ir.DType) Case {
	return pick(r, poolCases("", d, randomWindow(r), r.between(1, 3), r.extent(70))...)
}
