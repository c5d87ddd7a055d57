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

// indexType returns integers that can number the padded image, and all taps of all
// windows.
func indexType(w ir.Window) ir.DType {
	padded := 1
	for axis := range w.Rank {
		padded *= w.Before[axis] + w.Input[axis] + w.After[axis]
	}
	if max(padded, windowCount(w)*w.Taps()) > math.MaxInt32 {
		return ir.Int64
	}
	return ir.Int32
}

// everyPixel returns the pixel under every tap, as [windows, taps].
func everyPixel(w ir.Window) *ir.Value {
	d := indexType(w)
	number := func(n int) *ir.Value { return ir.Int(d, int64(n)) }
	coordinate := func(i *ir.Value, extents []int) *ir.Value {
		return ir.Rem.Of(ir.Div.Of(i, number(ir.Shape(extents[1:]).Size())), number(extents[0]))
	}
	windows := compose.Unsqueeze(count(d, windowCount(w)), 1)
	taps := count(d, w.Taps())
	output := w.Output()
	pixel := number(0)
	inside := ir.Int(ir.Bool, 1)
	for axis := range w.Rank {
		start := mul(coordinate(windows, output[axis:w.Rank]), number(w.Stride[axis]))
		offset := mul(coordinate(taps, w.Kernel[axis:w.Rank]), number(w.Dilation[axis]))
		at := add(sub(start, number(w.Before[axis])), offset)
		inside = ir.And.Of(inside, within(at, w.Input[axis]))
		pixel = add(mul(pixel, number(w.Input[axis])), at)
	}
	return ir.Select.Of(inside, pixel, number(inPadding))
}

// asColumn views x as the indexing primitives take one list for all rows and channels.
func asColumn(x *ir.Value) *ir.Value { return x.Reshape(1, x.Shape.Size(), 1) }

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
		x = gather(x, asColumn(everyPixel(w)))
	}
	return x.Reshape(batch, windowCount(w), w.Taps(), channels(image))
}

// fold adds patches up into an image. It is the transpose of [unfold].
func fold(w ir.Window, patches *ir.Value) *ir.Value {
	batch := patches.Shape[0]
	x := patches.Reshape(batch, windowCount(w)*w.Taps(), channels(patches))
	if !isPointwise(w) {
		x = scatterAdd(x, asColumn(everyPixel(w)), pixelCount(w))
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
	d := indexType(op.Window)
	firstTaps := compose.Scale(compose.Positions(d, dy.Shape, 1), float64(op.Taps()))
	chosen := add(firstTaps, taps.Reshape(dy.Shape...).Cast(d))
	pixels := gather(asColumn(everyPixel(op.Window)), asColumn(chosen))
	dx := scatterAdd(dy, pixels.Reshape(dy.Shape...), pixelCount(op.Window))
	return values(asImage(dx, batch, op.Input[:op.Rank], channels(dy)))
}
