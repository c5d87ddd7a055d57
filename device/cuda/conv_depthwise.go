package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

const depthwiseThreads = 128

// depthwise is a convolution with a shape for the kernels of conv_depthwise.cu.
type depthwise struct {
	convolution
	depthwiseShape
}

// suitsDepthwise reports whether each channel is filtered by itself, in a window
// that a thread's registers hold.
func (c convolution) suitsDepthwise() bool {
	const maxTaps, maxStride, maxDilation = 81, 4, 1 << 14
	w := c.In3D()
	for axis := range ir.MaxSpatial {
		if c.Direction == cudnn.DataGrad && w.Stride[axis] > 1 && w.Dilation[axis] > 1 {
			return false
		}
	}
	if c.guests.Before != nil || c.guests.After.IsSampled() && c.spreads() {
		return false
	}
	small := c.Taps() <= maxTaps && slices.Max(w.Stride[:]) <= maxStride && slices.Max(w.Dilation[:]) <= maxDilation
	return c.Groups == c.In && c.In == c.Out && c.DType != ir.Float64 && small && c.isPlanar()
}

func (d *Device) depthwiseCandidates(c convolution, shapes []depthwiseShape) []driver.Candidate {
	var candidates []driver.Candidate
	for _, shape := range shapes {
		t := depthwise{c, shape}
		if t.sharedBytes() > d.gpu.MaxShared {
			continue
		}
		build := (*builder).depthwiseConv
		if c.Direction == cudnn.FilterGrad {
			build = (*builder).depthwiseFilterGrad
		}
		candidates = append(candidates, d.single("depthwise/"+shape.name, 0, func(b *builder) *kernel { return build(b, t) }))
	}
	return candidates
}

// axis returns the kernels' Axis for regions of an extent, and their number.
func (t depthwise) axis(axis, extent int) (argument []byte, regions int) {
	w := t.In3D()
	inputs := w.Input[axis]
	outputs := w.Output()[axis]
	firstInput := -w.Before[axis]
	firstOutput := 0
	stride, dilation := w.Stride[axis], w.Dilation[axis]
	if w.Kernel[axis] == 1 {
		dilation = 1
	}
	if t.Direction == cudnn.DataGrad {
		inputs, outputs = outputs, inputs
		firstInput = w.Before[axis]/stride - (w.Kernel[axis]-1)/stride*dilation
		firstOutput = -(w.Before[axis] % stride)
	}
	regions = ceilDiv(outputs-firstOutput, extent*dilation) * min(dilation, outputs)
	return slices.Concat(narrowIndex.Divisors(regions, dilation), narrowIndex.Numbers(inputs, outputs, firstInput, firstOutput)), regions
}

// lanes returns how many vectors of channels a block takes. Where it has the choice, that
// is the number that leaves the fewest threads idle, and reads whole sectors of memory.
func (t depthwise) lanes() int {
	const sector, fewest = 32, 8
	if t.staged() {
		return depthwiseThreads / (t.down * t.across)
	}
	vectors := t.In / t.channels
	busy := func(lanes int) float64 {
		share := float64(vectors*(depthwiseThreads/lanes)) / float64(ceilDiv(vectors, lanes))
		if bytes := lanes * t.channels * t.DType.Size(); lanes < vectors {
			share *= float64(bytes) / float64(roundUp(bytes, sector)+sector/2)
		}
		return share
	}
	best := min(vectors, warp)
	for lanes := best - 1; lanes >= fewest; lanes-- {
		if busy(lanes) > busy(best) {
			best = lanes
		}
	}
	return best
}

// sharedBytes returns the room for the filter or the threads' sums, and at other times for two regions.
func (t depthwise) sharedBytes() int {
	pixelBytes := t.lanes() * t.channels * t.DType.Size()
	bytes := max(t.Taps()*pixelBytes, depthwiseThreads*t.channels*len(t.guests.After.Sums())*ir.Float32.Size())
	if t.Direction == cudnn.FilterGrad {
		bytes = depthwiseThreads * t.channels * t.Taps() * ir.Float32.Size()
	}
	if !t.staged() {
		return bytes
	}
	w := t.In3D()
	height, width := t.rows*t.down, t.columns*t.across
	pixels := ((height-1)*w.Stride[1] + w.Kernel[1]) * ((width-1)*w.Stride[2] + w.Kernel[2])
	if t.Direction == cudnn.FilterGrad {
		pixels += height * width
	}
	return max(bytes, 2*pixels*pixelBytes)
}

// launch returns a grid whose threads take equal numbers of tiles, and the kernels' Geometry.
// Parts is the number of blocks that have the same channels.
func (t depthwise) launch(gpu cu.GPU) (l cu.Launch, geometry []byte, parts int) {
	const fewTurns, manyTurns = 2, 8
	rows, down := t.axis(1, t.rows*t.down)
	columns, across := t.axis(2, t.columns*t.across)
	regions := t.Batch * down * across
	l.Block = cu.Dim{X: t.lanes(), Y: depthwiseThreads / t.lanes()}
	l.Shared = t.sharedBytes()
	groups := ceilDiv(t.In/t.channels, l.Block.X)
	regionsOfBlock := l.Block.Y / (t.down * t.across)
	turns := ceilDiv(regions, regionsOfBlock*max(residentBlocks(gpu, t.blocks, l.Shared)/groups, 1))
	switch {
	case len(t.guests.After.Sums()) > 0:
		turns = min(turns, maxTerms/(t.rows*t.columns))
	case turns >= manyTurns && t.strides() && t.Taps() <= smallFilter && t.Direction != cudnn.FilterGrad:
		turns = fewTurns // such blocks start cheaply and wait only for memory, so many short ones even out the load
	}
	parts = ceilDiv(regions, regionsOfBlock*turns)
	l.Grid.X = groups * parts
	geometry = slices.Concat(rows, columns, narrowIndex.Numbers(t.In, regions), narrowIndex.Divisors(groups), narrowIndex.Numbers(parts))
	return l, geometry, parts
}

func (t depthwise) code(entry string) source {
	w := t.In3D()
	defines := map[string]any{
		"T": t.DType, "I": narrowIndex.I, "V": t.channels, "BLOCKS": t.blocks, "AHEAD": t.ahead, "STAGED": t.staged(),
		"KERNEL_1": w.Kernel[1], "STRIDE_1": w.Stride[1], "TILE_1": t.rows, "DOWN": t.down,
		"KERNEL_2": w.Kernel[2], "STRIDE_2": w.Stride[2], "TILE_2": t.columns, "ACROSS": t.across,
		"SPREAD": t.spreads(), "FILTER_GRAD": t.Direction == cudnn.FilterGrad, "RELU": t.ReLU, "RESIDUAL": t.Residual,
	}
	return t.hostSource(entry, defines, "mma.cuh", "conv_depthwise.cu")
}

func (b *builder) depthwiseConv(t depthwise) *kernel {
	f := b.function(t.code("conv_depthwise"))
	l, geometry, parts := t.launch(b.gpu)
	turned := t.Direction == cudnn.DataGrad
	return b.hosting(t.convolution, parts, &kernel{record: func(s *stream, m operands) error {
		at := t.tensors(m)
		constant := s.isConstant(at.Filter, t.filter.Bytes())
		_, after := t.guests.arguments(m)
		return s.startAs(f, l, m.in[0], at.Filter, m.out[0], at.Bias, at.Residual, geometry, turned, constant, after, m.workspace)
	}})
}

func (b *builder) depthwiseFilterGrad(t depthwise) *kernel {
	f := b.function(t.code("conv_depthwise_filter_grad"))
	l, geometry, parts := t.launch(b.gpu)
	return b.inParts(parts, t.filter, &kernel{record: func(s *stream, m operands) error {
		return s.startAs(f, l, m.in[0], m.in[1], m.out[0], geometry)
	}})
}
