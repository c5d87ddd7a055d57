package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// The images in this file are channels-last, and the filters have PyTorch's and
// ONNX's layout. Transposes around them cost nothing between two such ops.

// ChannelsLast turns [batch, channels, spatial…] into [batch, spatial…, channels].
func ChannelsLast(x *ir.Value) *ir.Value { return MoveAxis(x, 1, -1) }

// ChannelsFirst undoes [ChannelsLast].
func ChannelsFirst(x *ir.Value) *ir.Value { return MoveAxis(x, -1, 1) }

// Geometry places windows on an image. Each list has an entry for every spatial
// axis, one entry for all, or none for the default.
type Geometry struct {
	Stride, Dilation []int // 1 by default
	Before, After    []int // padding, none by default
}

// PerAxis spreads a list of a [Geometry] over rank axes.
func PerAxis(what string, list []int, rank, fallback int) (out [ir.MaxSpatial]int) {
	if rank < 1 || rank > ir.MaxSpatial {
		ir.Failf("the input has %d spatial axes, want 1 to %d", rank, ir.MaxSpatial)
	}
	if len(list) > 1 && len(list) != rank {
		ir.Failf("the %s has %d entries for %d spatial axes", what, len(list), rank)
	}
	for i := range rank {
		out[i] = fallback
		if len(list) > 0 {
			out[i] = list[i%len(list)]
		}
	}
	return out
}

// Window returns the windows of a kernel on a channels-last image. It does not
// check them, so that the caller may yet change the padding.
func (g Geometry) Window(image ir.Shape, kernel []int) ir.Window {
	rank := len(image) - 2
	w := ir.Window{
		Rank:     rank,
		Kernel:   PerAxis("kernel", kernel, rank, 0),
		Stride:   PerAxis("stride", g.Stride, rank, 1),
		Dilation: PerAxis("dilation", g.Dilation, rank, 1),
		Before:   PerAxis("padding", g.Before, rank, 0),
		After:    PerAxis("padding", g.After, rank, 0),
	}
	copy(w.Input[:], image[1:1+rank])
	for i := range rank {
		if w.Kernel[i] < 1 || w.Stride[i] < 1 || w.Dilation[i] < 1 {
			ir.Failf("spatial axis %d: kernel %d, stride %d and dilation %d must be positive", i, w.Kernel[i], w.Stride[i], w.Dilation[i])
		}
	}
	return w
}

// Same pads w so that there are ⌈input/stride⌉ windows. An odd element goes
// after the image, or under lower before it.
func Same(w ir.Window, lower bool) ir.Window {
	for i := range w.Rank {
		windows := (w.Input[i] + w.Stride[i] - 1) / w.Stride[i]
		total := max((windows-1)*w.Stride[i]+w.Span(i)-w.Input[i], 0)
		w.Before[i], w.After[i] = total/2, total-total/2
		if lower {
			w.Before[i], w.After[i] = w.After[i], w.Before[i]
		}
	}
	return w
}

// Ceil lets a last window hang over the end, provided that it starts within the
// image or the padding before it.
func Ceil(w ir.Window) ir.Window {
	for i := range w.Rank {
		room := w.Before[i] + w.Input[i] + w.After[i] - w.Span(i)
		last := (room + w.Stride[i] - 1) / w.Stride[i] * w.Stride[i]
		if last > room && room > -w.Stride[i] && last < w.Before[i]+w.Input[i] {
			w.After[i] += last - room
		}
	}
	return w
}

// KernelOf returns the spatial extents of a filter for an image.
func KernelOf(image, filter *ir.Value) []int {
	if filter.Rank() != image.Rank() || image.Rank() < 3 {
		ir.Failf("the input and the filter need the same rank: a batch axis, channels, and one to three spatial axes")
	}
	return filter.Shape[2:]
}

// Conv convolves an image with a filter [out, in/groups, kernel…] and adds a
// bias, which may be nil.
func Conv(image, filter, bias *ir.Value, w ir.Window, groups int) *ir.Value {
	return ConvChannelsLast(image, ChannelsLast(filter), bias, w, groups)
}

// ConvChannelsLast is [Conv] for a filter [out, kernel…, in/groups].
func ConvChannelsLast(image, filter, bias *ir.Value, w ir.Window, groups int) *ir.Value {
	if groups < 1 {
		ir.Failf("there are %d groups, want at least 1", groups)
	}
	if have, want := image.Shape[image.Rank()-1], filter.Shape[filter.Rank()-1]*groups; have != want {
		ir.Failf("the input has %d channels, but the filter takes %d", have, want)
	}
	op := ir.Conv{Convolution: ir.Convolution{Window: w, Groups: groups}}
	return addBias(ir.Apply(op, image, filter, nil, nil)[0], bias)
}

// ConvTranspose applies the transpose of a convolution with a filter
// [in, out/groups, kernel…], and adds a bias, which may be nil. The window is
// on the image given; its padding is cut from the result, or added if negative.
func ConvTranspose(image, filter, bias *ir.Value, w ir.Window, groups int) *ir.Value {
	if have, want := image.Shape[image.Rank()-1], filter.Shape[0]; have != want {
		ir.Failf("the input has %d channels, but the filter takes %d", have, want)
	}
	forward := w
	var before, after [ir.MaxSpatial]int // what the primitive cannot add itself
	for i := range w.Rank {
		forward.Before[i], forward.After[i] = max(w.Before[i], 0), max(w.After[i], 0)
		// Less than a stride more at the end leaves the number of windows as it is.
		before[i], after[i] = max(-w.Before[i], 0), max(-w.After[i]-(w.Stride[i]-1), 0)
		forward.Input[i] = (w.Input[i]-1)*w.Stride[i] + w.Span(i) - w.Before[i] - w.After[i] - before[i] - after[i]
		if forward.Input[i] < 1 {
			ir.Failf("spatial axis %d: padding %d and %d leaves no output", i, w.Before[i], w.After[i])
		}
	}
	y := ir.Apply(ir.ConvDataGrad{Convolution: ir.Convolution{Window: forward, Groups: groups}}, image, ChannelsLast(filter))[0]
	for i := range w.Rank {
		y = Pad(y, 1+i, before[i], after[i], y.Like(0))
	}
	return addBias(y, bias)
}

// MaxPool takes each window's largest element.
func MaxPool(image *ir.Value, w ir.Window) *ir.Value {
	return ir.Apply(ir.Pool{Pooling: ir.Pooling{Window: w, Fn: ir.Max}}, image)[0]
}

// SumPool adds up each window.
func SumPool(image *ir.Value, w ir.Window) *ir.Value {
	return ir.Apply(ir.Pool{Pooling: ir.Pooling{Window: w, Fn: ir.Add}}, image)[0]
}

// AvgPool averages each window, under ceil with those that [Ceil] adds. The
// divisor counts w's padding only under countPadding, and never an overhang.
func AvgPool(image *ir.Value, w ir.Window, ceil, countPadding bool) *ir.Value {
	pooled, counted := averaged(w, ceil, countPadding)
	if counted.Before != [ir.MaxSpatial]int{} || counted.After != [ir.MaxSpatial]int{} {
		return CountingAvgPool(image, w, ceil, countPadding)
	}
	sums := SumPool(image.Cast(image.DType.Compute()), pooled)
	return Scale(sums, 1/float64(w.Taps())).Cast(image.DType)
}

// CountingAvgPool is [AvgPool] with a divisor for each window, even at the sizes
// where all are equal.
func CountingAvgPool(image *ir.Value, w ir.Window, ceil, countPadding bool) *ir.Value {
	pooled, counted := averaged(w, ceil, countPadding)
	sums := SumPool(image.Cast(image.DType.Compute()), pooled)
	ones := sums.Like(1).Broadcast(slices.Concat([]int{1}, counted.Input[:w.Rank], []int{1})...)
	return ir.Mul.Of(sums, Reciprocal(SumPool(ones, counted))).Cast(image.DType)
}

// averaged returns the windows of an average's sums, and those that count their
// terms on an image of ones.
func averaged(w ir.Window, ceil, countPadding bool) (pooled, counted ir.Window) {
	pooled = w
	if ceil {
		pooled = Ceil(w)
	}
	counted = pooled
	if countPadding {
		for i := range w.Rank {
			counted.Input[i] += w.Before[i] + w.After[i]
			counted.Before[i] = 0
			counted.After[i] -= w.After[i]
		}
	}
	return pooled, counted
}
