package ir

import (
	"fmt"
	"slices"
)

// MaxSpatial is the most spatial axes that a [Window] has.
const MaxSpatial = 3

// Window is the geometry that convolution and pooling share. Their tensors are
// channels-last: [batch, spatial…, channels]. Only the first Rank entries of
// each array count, and the rest are zero.
type Window struct {
	Rank          int
	Input         [MaxSpatial]int // extents before padding
	Kernel        [MaxSpatial]int
	Stride        [MaxSpatial]int
	Dilation      [MaxSpatial]int
	Before, After [MaxSpatial]int // padding, not negative
}

// Windows returns w. The ops that embed a window thus have a method in common.
func (w Window) Windows() Window { return w }

// Span returns how much of the input one window covers on an axis.
func (w Window) Span(axis int) int { return (w.Kernel[axis]-1)*w.Dilation[axis] + 1 }

// Output returns the number of windows on each axis.
func (w Window) Output() [MaxSpatial]int {
	var out [MaxSpatial]int
	for i := range w.Rank {
		out[i] = (w.Before[i]+w.Input[i]+w.After[i]-w.Span(i))/w.Stride[i] + 1
	}
	return out
}

// Taps returns the number of elements in one window.
func (w Window) Taps() int { return Shape(w.Kernel[:w.Rank]).Size() }

// In3D returns the same geometry with leading axes of extent 1, so that one
// kernel serves every rank.
func (w Window) In3D() Window {
	lift := func(a [MaxSpatial]int, fill int) [MaxSpatial]int {
		out := [MaxSpatial]int{fill, fill, fill}
		copy(out[MaxSpatial-w.Rank:], a[:])
		return out
	}
	return Window{
		Rank: MaxSpatial, Input: lift(w.Input, 1), Kernel: lift(w.Kernel, 1),
		Stride: lift(w.Stride, 1), Dilation: lift(w.Dilation, 1),
		Before: lift(w.Before, 0), After: lift(w.After, 0),
	}
}

// Check refuses a geometry that has no window.
func (w Window) Check() error {
	if w.Rank < 1 || w.Rank > MaxSpatial {
		return fmt.Errorf("%d spatial axes; want 1 to %d", w.Rank, MaxSpatial)
	}
	for i := range w.Rank {
		if w.Kernel[i] < 1 || w.Stride[i] < 1 || w.Dilation[i] < 1 || w.Before[i] < 0 || w.After[i] < 0 {
			return fmt.Errorf("spatial axis %d: kernel %d, stride %d and dilation %d must be positive, and padding %d and %d not negative",
				i, w.Kernel[i], w.Stride[i], w.Dilation[i], w.Before[i], w.After[i])
		}
		if padded := w.Before[i] + w.Input[i] + w.After[i]; padded < w.Span(i) {
			return fmt.Errorf("spatial axis %d: the window spans %d, but the padded input only %d", i, w.Span(i), padded)
		}
	}
	return nil
}

// image returns the type [outer, spatial…, channels].
func (w Window) image(d DType, outer int, spatial [MaxSpatial]int, channels int) Type {
	return Type{d, slices.Concat([]int{outer}, spatial[:w.Rank], []int{channels})}
}

// checkImages checks the geometry, and the rank of each of in.
func (w Window) checkImages(in ...Type) error {
	err := w.Check()
	for _, t := range in {
		err = first(err, expectFloat("an operand", t, w.Rank+2))
	}
	return err
}

func channels(t Type) int { return t.Shape[t.Rank()-1] }

// Convolution is what a convolution and its two gradients have in common. It
// relates x [batch, Input…, C], a filter [K, Kernel…, C/Groups] and
// y [batch, Output…, K] by cross-correlation. 16-bit floats accumulate in
// float32.
type Convolution struct {
	Window
	Groups int
	// Extended says that the input has been made longer at one end of an axis, as by a
	// causal padding of the model's own. It changes no result.
	Extended bool
}

func (c Convolution) types(d DType, batch, in, out int) (x, filter, y Type, err error) {
	if c.Groups < 1 || in%c.Groups != 0 || out%c.Groups != 0 {
		return x, filter, y, fmt.Errorf("%d input and %d output channels do not split into %d groups", in, out, c.Groups)
	}
	return c.image(d, batch, c.Input, in), c.image(d, out, c.Kernel, in/c.Groups), c.image(d, batch, c.Output(), out), nil
}

// Conv yields y of x, the filter, and the operands at [BiasOperand] and
// [ResidualOperand].
type Conv struct {
	Convolution
	ReLU      bool
	Rectifier Rectifier
}

// Name implements [Op].
func (Conv) Name() string { return "Conv" }

// Infer implements [Op].
func (op Conv) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 2, 4); err != nil {
		return nil, err
	}
	if err := op.checkImages(in[:2]...); err != nil {
		return nil, err
	}
	x, filter, y, err := op.types(in[0].DType, in[0].Shape[0], channels(in[0]), in[1].Shape[0])
	if err != nil {
		return nil, err
	}
	return []Type{y}, first(expect("the input", in[0], x), expect("the filter", in[1], filter), checkEpilogue(in, y))
}

// ConvDataGrad yields x's gradient, of y's gradient and the filter. It is also
// the transposed convolution.
type ConvDataGrad struct{ Convolution }

// Name implements [Op].
func (ConvDataGrad) Name() string { return "ConvDataGrad" }

// Infer implements [Op].
func (op ConvDataGrad) Infer(in []Type) ([]Type, error) {
	if err := first(arity(in, 2, 2), op.checkImages(in...)); err != nil {
		return nil, err
	}
	x, filter, y, err := op.types(in[0].DType, in[0].Shape[0], channels(in[1])*op.Groups, channels(in[0]))
	return []Type{x}, first(err, expect("the input", in[0], y), expect("the filter", in[1], filter))
}

// ConvFilterGrad yields the filter's gradient, of x and y's gradient.
type ConvFilterGrad struct{ Convolution }

// Name implements [Op].
func (ConvFilterGrad) Name() string { return "ConvFilterGrad" }

// Infer implements [Op].
func (op ConvFilterGrad) Infer(in []Type) ([]Type, error) {
	if err := first(arity(in, 2, 2), op.checkImages(in...)); err != nil {
		return nil, err
	}
	x, filter, y, err := op.types(in[0].DType, in[0].Shape[0], channels(in[0]), channels(in[1]))
	return []Type{filter}, first(err, expect("the input", in[0], x), expect("the gradient", in[1], y))
}

// Narrowing implements [Narrower].
func (Convolution) Narrowing([]Type, int) Narrowing { return Narrows }

// Ending implements [Product].
func (op Conv) Ending() (bool, Rectifier) { return op.ReLU, op.Rectifier }

// Rectified implements [Product].
func (op Conv) Rectified(r Rectifier) Product {
	op.ReLU = true
	op.Rectifier = r
	return op
}

// ChannelAxis implements [Product].
func (Conv) ChannelAxis(Type) int { return 0 }

// Padding implements [Padder].
func (op Conv) Padding(axis, before, after int) Padder {
	spatial := axis - 1
	if spatial < 0 || spatial >= op.Rank {
		return nil
	}
	op.Input[spatial] -= before + after
	op.Before[spatial] += before
	op.After[spatial] += after
	return op
}

// Bucket implements [Bucketer].
func (op Conv) Bucket(in []Type) Kernel {
	roundUp(op.Input[:])
	roundLeading(in[0], in[ResidualOperand])
	return op
}

// Bucket implements [Bucketer].
func (op ConvDataGrad) Bucket(in []Type) Kernel {
	roundUp(op.Input[:])
	roundLeading(in[0])
	return op
}

// Bucket implements [Bucketer].
func (op ConvFilterGrad) Bucket(in []Type) Kernel {
	roundUp(op.Input[:])
	roundLeading(in...)
	return op
}

// FitSpans implements [Sampler].
func (Conv) FitSpans(in []Type, spans []Span) {
	spans[1] = spans[1].over(in[1].Shape[1:].Size())
}

// FitSpans implements [Sampler].
func (op ConvDataGrad) FitSpans(in []Type, spans []Span) {
	spans[1] = spans[1].over(in[1].Shape[0] / op.Groups * op.Taps())
}

// FitSpans implements [Sampler].
func (op ConvFilterGrad) FitSpans(in []Type, spans []Span) {
	spans[1] = spans[1].over(in[1].Shape[:op.Rank+1].Size())
}

func (Conv) kernel()           {}
func (ConvDataGrad) kernel()   {}
func (ConvFilterGrad) kernel() {}
