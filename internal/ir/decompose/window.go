package decompose

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Windows, taps and pixels are numbered in row-major order. The patches of an image
// are [batch, windows, taps, channels].

// inPadding stands for a pixel outside the image: a gather reads zero there, and a
// scatter passes it over.
const inPadding = -1

func channels(image *ir.Value) int { return image.Shape[image.Rank()-1] }

func pixelCount(w ir.Window) int { return ir.Shape(w.Input[:w.Rank]).Size() }

func windowCount(w ir.Window) int {
	output := w.Output()
	return ir.Shape(output[:w.Rank]).Size()
}

func asImage(x *ir.Value, batch int, spatial []int, channels int) *ir.Value {
	return x.Reshape(slices.Concat([]int{batch}, spatial, []int{channels})...)
}

// asOutput shapes x as an image with a pixel for each window.
func asOutput(w ir.Window, x *ir.Value, batch, channels int) *ir.Value {
	output := w.Output()
	return asImage(x, batch, output[:w.Rank], channels)
}

// pixelType returns the integers that can number the padded image.
func pixelType(w ir.Window) ir.DType {
	padded := 1
	for axis := range w.Rank {
		padded *= w.Before[axis] + w.Input[axis] + w.After[axis]
	}
	if padded > math.MaxInt32 {
		return ir.Int64
	}
	return ir.Int32
}

// pixelsAt returns the pixel under some taps of each window. The taps broadcast
// against [windows, 1].
func pixelsAt(w ir.Window, taps *ir.Value) *ir.Value {
	d := pixelType(w)
	number := func(n int) *ir.Value { return ir.Int(d, int64(n)) }
	coordinate := func(i *ir.Value, extents []int) *ir.Value {
		return ir.Rem.Of(ir.Div.Of(i, number(ir.Shape(extents[1:]).Size())), number(extents[0]))
	}
	windows := compose.Unsqueeze(count(d, windowCount(w)), 1)
	output := w.Output()
	pixel := number(0)
	inside := ir.Int(ir.Bool, 1)
	for axis := range w.Rank {
		start := mul(coordinate(windows, output[axis:w.Rank]), number(w.Stride[axis]))
		offset := mul(coordinate(taps.Cast(d), w.Kernel[axis:w.Rank]), number(w.Dilation[axis]))
		at := add(sub(start, number(w.Before[axis])), offset)
		inside = ir.And.Of(inside, within(at, w.Input[axis]))
		pixel = add(mul(pixel, number(w.Input[axis])), at)
	}
	return ir.Select.Of(inside, pixel, number(inPadding))
}

// everyPixel returns the pixel under every tap, as [windows, taps].
func everyPixel(w ir.Window) *ir.Value { return pixelsAt(w, count(pixelType(w), w.Taps())) }

// isPointwise reports whether each window is the pixel of the same number.
func isPointwise(w ir.Window) bool {
	var none [ir.MaxSpatial]int
	return w.Taps() == 1 && w.Before == none && w.After == none && windowCount(w) == pixelCount(w)
}

// unfold returns the patches of an image, with zeros for its padding.
func unfold(w ir.Window, image *ir.Value) *ir.Value {
	batch := image.Shape[0]
	x := image.Reshape(batch, pixelCount(w), channels(image))
	if !isPointwise(w) {
		x = gather(x, compose.Reshape(everyPixel(w), 1, -1, 1))
	}
	return x.Reshape(batch, windowCount(w), w.Taps(), channels(image))
}

// fold adds patches up into an image. It is the transpose of [unfold].
func fold(w ir.Window, patches *ir.Value) *ir.Value {
	batch := patches.Shape[0]
	x := patches.Reshape(batch, windowCount(w)*w.Taps(), channels(patches))
	if !isPointwise(w) {
		x = scatterAdd(x, compose.Reshape(everyPixel(w), 1, -1, 1), pixelCount(w))
	}
	return asImage(x, batch, w.Input[:w.Rank], channels(patches))
}

func pool(op ir.Pool, in []*ir.Value) []*ir.Value {
	const tapAxis = 2
	x := in[0]
	pooled := func(v *ir.Value) *ir.Value { return asOutput(op.Window, v, x.Shape[0], channels(x)) }
	patches := unfold(op.Window, x)
	if op.Fn == ir.Add {
		return values(pooled(compose.Sum(patches, tapAxis)))
	}
	inside := compose.Unsqueeze(within(everyPixel(op.Window), pixelCount(op.Window)), -1)
	largest := ir.Max.Over(ir.Select.Of(inside, patches, x.Like(math.Inf(-1))), tapAxis)
	if !op.Argmax {
		return values(pooled(largest))
	}
	best := ir.And.Of(inside, ir.Or.Of(ir.Equal.Of(patches, largest), isNaN(patches)))
	none := ir.Int(ir.Int32, int64(op.Taps()))
	first := ir.Min.Over(ir.Select.Of(best, compose.Positions(ir.Int32, patches.Shape, tapAxis), none), tapAxis)
	return values(pooled(largest), pooled(compose.Masked(first, ir.Less.Of(first, none))))
}

func poolGrad(op ir.PoolGrad, in []*ir.Value) []*ir.Value {
	dy, taps := in[0], in[1]
	batch := dy.Shape[0]
	dy = dy.Reshape(batch, windowCount(op.Window), channels(dy))
	if op.Fn == ir.Add {
		spread := compose.Unsqueeze(dy, 2)
		return values(fold(op.Window, spread.Broadcast(spread.Shape.With(2, op.Taps())...)))
	}
	dx := scatterAdd(dy, pixelsAt(op.Window, taps.Reshape(dy.Shape...)), pixelCount(op.Window))
	return values(asImage(dx, batch, op.Input[:op.Rank], channels(dy)))
}
