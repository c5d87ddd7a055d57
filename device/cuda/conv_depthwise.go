package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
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
	if c.guests.After.IsSampled() && c.spreads() {
		return false
	}
	small := c.Taps() <= maxTaps && slices.Max(w.Stride[:]) <= maxStride && slices.Max(w.Dilation[:]) <= maxDilation
	return c.Groups == c.In && c.In == c.Out && c.DType != ir.Float64 && small && c.isPlanar()
}

func (d *Device) depthwiseCandidates(c convolution, shapes []depthwiseShape) []driver.Candidate {
	var candidates []driver.Candidate
	for _, shape := range shapes {
		t := depthwise{c, shape}
		if t.sharedBytes() > d.gpu.MaxShared || c.guests.Before != nil && !t.runsBefore() {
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

// depthwiseAxis says where on an axis the regions lie.
type depthwiseAxis struct {
	inputs, outputs         int
	firstInput, firstOutput int // of the first region
	regions, dilation       int
}

// axis returns one with regions of an extent.
func (t depthwise) axis(axis, extent int) depthwiseAxis {
	w := t.In3D()
	a := depthwiseAxis{inputs: w.Input[axis], outputs: w.Output()[axis], firstInput: -w.Before[axis], dilation: w.Dilation[axis]}
	if w.Kernel[axis] == 1 {
		a.dilation = 1
	}
	if stride := w.Stride[axis]; t.Direction == cudnn.DataGrad {
		a.inputs, a.outputs = a.outputs, a.inputs
		a.firstInput = w.Before[axis]/stride - (w.Kernel[axis]-1)/stride*a.dilation
		a.firstOutput = -(w.Before[axis] % stride)
	}
	a.regions = intmath.CeilDiv(a.outputs-a.firstOutput, extent*a.dilation) * min(a.dilation, a.outputs)
	return a
}

// argument returns the kernels' Axis.
func (a depthwiseAxis) argument() []byte {
	return slices.Concat(narrowIndex.Divisors(a.regions, a.dilation), narrowIndex.Numbers(a.inputs, a.outputs, a.firstInput, a.firstOutput))
}

// runsBefore reports whether the kernel can run a loop before it. The input's gradient leaves that
// to the filter's, which needs each pixel only once.
func (t depthwise) runsBefore() bool {
	if t.staged() || t.Direction == cudnn.DataGrad {
		return false
	}
	return t.Direction == cudnn.FilterGrad || t.ownsInputs(1, t.rows) && t.ownsInputs(2, t.columns)
}

// ownsInputs reports whether the tiles' patches divide all of an axis of the input among them.
func (t depthwise) ownsInputs(axis, tile int) bool {
	w := t.In3D()
	a := t.axis(axis, tile)
	advance := tile * w.Stride[axis]
	patch := (tile-1)*w.Stride[axis] + w.Kernel[axis]
	return a.dilation == 1 && advance-a.firstInput <= patch && a.regions*advance >= a.inputs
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
		share := float64(vectors*(depthwiseThreads/lanes)) / float64(intmath.CeilDiv(vectors, lanes))
		if bytes := lanes * t.channels * t.DType.Size(); lanes < vectors {
			share *= float64(bytes) / float64(intmath.RoundUp(bytes, sector)+sector/2)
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
	rows := t.axis(1, t.rows*t.down)
	columns := t.axis(2, t.columns*t.across)
	regions := t.Batch * rows.regions * columns.regions
	l.Block = cu.Dim{X: t.lanes(), Y: depthwiseThreads / t.lanes()}
	l.Shared = t.sharedBytes()
	groups := intmath.CeilDiv(t.In/t.channels, l.Block.X)
	regionsOfBlock := l.Block.Y / (t.down * t.across)
	turns := intmath.CeilDiv(regions, regionsOfBlock*max(residentBlocks(gpu, t.blocks, l.Shared)/groups, 1))
	switch {
	case len(t.guests.After.Sums()) > 0:
		turns = min(turns, maxTerms/(t.rows*t.columns))
	case turns >= manyTurns && t.strides() && t.Taps() <= smallFilter && t.Direction != cudnn.FilterGrad:
		turns = fewTurns // such blocks start cheaply and wait only for memory, so many short ones even out the load
	}
	parts = intmath.CeilDiv(regions, regionsOfBlock*turns)
	l.Grid.X = groups * parts
	geometry = slices.Concat(rows.argument(), columns.argument(),
		narrowIndex.Numbers(t.In, regions), narrowIndex.Divisors(groups), narrowIndex.Numbers(parts))
	return l, geometry, parts
}

func (t depthwise) code(entry string) source {
	w := t.In3D()
	defines := map[string]any{
		"T": t.DType, "I": narrowIndex.I, "V": t.channels, "BLOCKS": t.blocks, "AHEAD": t.ahead, "STAGED": t.staged(),
		"KERNEL_1": w.Kernel[1], "STRIDE_1": w.Stride[1], "TILE_1": t.rows, "DOWN": t.down,
		"KERNEL_2": w.Kernel[2], "STRIDE_2": w.Stride[2], "TILE_2": t.columns, "ACROSS": t.across,
		"SPREAD": t.spreads(), "FILTER_GRAD": t.Direction == cudnn.FilterGrad, "RELU": t.ReLU, "RESIDUAL": t.Residual,
		"OWN_1": 0, "OWN_2": 0,
	}
	if t.guests.Before != nil && t.Direction == cudnn.Forward {
		defines["OWN_1"] = -t.axis(1, t.rows).firstInput
		defines["OWN_2"] = -t.axis(2, t.columns).firstInput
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
		before, after := t.guests.arguments(m)
		return s.startAs(f, l, m.in[0], at.Filter, m.out[0], at.Bias, at.Residual, geometry, turned, constant, before, after, m.workspace)
	}})
}

func (b *builder) depthwiseFilterGrad(t depthwise) *kernel {
	f := b.function(t.code("conv_depthwise_filter_grad"))
	l, geometry, parts := t.launch(b.gpu)
	return b.inParts(parts, t.filter, &kernel{record: func(s *stream, m operands) error {
		before, _ := t.guests.arguments(m)
		return s.startAs(f, l, m.in[0], m.in[1], m.out[0], geometry, before)
	}})
}
