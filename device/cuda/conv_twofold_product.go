package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/internal/intmath"
)

// This file writes a convolution as the matrix products of conv_twofold.cu.

// twofoldAxis is the kernel's Axis, with the taps of the filter that it uses.
type twofoldAxis struct {
	windows, taps                   int
	inputs, first, stride, dilation int
	outputs, place, spacing         int
	firstTap, tapSpacing            int
}

func (a twofoldAxis) argument() []byte {
	return slices.Concat(narrowIndex.Divisors(a.windows, a.taps),
		narrowIndex.Numbers(a.inputs, a.first, a.stride, a.dilation, a.outputs, a.place, a.spacing))
}

// phases divides an axis of the result into sets of places that use the same taps. Only the
// input's gradient at a stride has more than one.
func (c convolution) phases(axis int) []twofoldAxis {
	w := c.In3D()
	windows := w.Output()[axis]
	stride, dilation := w.Stride[axis], w.Dilation[axis]
	if c.Direction != cudnn.DataGrad {
		return []twofoldAxis{{
			windows: windows, taps: w.Kernel[axis],
			inputs: w.Input[axis], first: -w.Before[axis], stride: stride, dilation: dilation,
			outputs: windows, spacing: 1, tapSpacing: 1,
		}}
	}
	phases := make([]twofoldAxis, min(stride, w.Input[axis]))
	for place := range phases {
		a := twofoldAxis{
			windows: intmath.CeilDiv(w.Input[axis]-place, stride),
			inputs:  windows, stride: 1,
			outputs: w.Input[axis], place: place, spacing: stride,
		}
		for tap := range w.Kernel[axis] {
			distance := place + w.Before[axis] - tap*dilation
			if distance%stride != 0 {
				continue
			}
			switch a.taps {
			case 0:
				a.firstTap = tap
				a.first = distance / stride
			case 1:
				a.tapSpacing = tap - a.firstTap
				a.dilation = distance/stride - a.first
			}
			a.taps++
		}
		phases[place] = a
	}
	return phases
}

// twofoldProduct is one matrix product of a convolution.
type twofoldProduct struct {
	convolution
	down, across twofoldAxis
	pitch        int // the channels of the left operand
	depth        int // the terms of a tap
	columns      int
}

func (c convolution) products() []twofoldProduct {
	p := twofoldProduct{convolution: c, pitch: c.In, columns: c.Out}
	if c.Direction == cudnn.DataGrad {
		p.pitch, p.columns = c.Out, c.In
	}
	p.depth = p.pitch
	var products []twofoldProduct
	for _, p.down = range c.phases(1) {
		for _, p.across = range c.phases(2) {
			products = append(products, p)
		}
	}
	if c.joinsTaps() {
		products[0].depth *= products[0].across.taps
		products[0].across.taps = 1
	}
	return products
}

// joinsTaps reports whether c has so few channels that a row of its filter is taken for one tap.
func (c convolution) joinsTaps() bool {
	last := c.Rank - 1
	return c.In < fewestChannels && c.Direction != cudnn.DataGrad && c.Kernel[last] > 1 && c.Dilation[last] == 1
}

// widened returns c as the kernels need it, with the frames of its operands and result. If it
// joins taps, x gets the padding of its rows, and whole vectors of channels.
func (c convolution) widened() (convolution, [3]frame) {
	x, filter := unframed(c.x), unframed(c.filter)
	if c.joinsTaps() {
		last := c.Rank - 1
		x.before[1+last] = c.Before[last]
		c.In = intmath.RoundUp(c.In, twofoldVector)
		c.Input[last] += c.Before[last] + c.After[last]
		c.Before[last], c.After[last] = 0, 0
		x.outer[1+last] = c.Input[last]
		x.outer[1+c.Rank] = c.In
		filter.outer[1+c.Rank] = c.In
		c.x, c.filter = x.whole(), filter.whole()
	}
	return c, inOperandOrder(c.Direction, x, filter, unframed(c.y))
}

func (p twofoldProduct) pixels() int { return p.Batch * p.down.windows * p.across.windows }

// extents returns the tiles of the result, and the steps of each.
func (p twofoldProduct) extents(t twofoldTiling) (rowTiles, columnTiles, steps int) {
	taps := p.down.taps * p.across.taps
	columnTiles = intmath.CeilDiv(p.columns, t.columns())
	if p.Direction == cudnn.FilterGrad {
		return intmath.CeilDiv(taps*intmath.RoundUp(p.depth, warpRows), twofoldRows), columnTiles, intmath.CeilDiv(p.pixels(), twofoldStep)
	}
	return intmath.CeilDiv(p.pixels(), twofoldRows), columnTiles, taps * intmath.CeilDiv(p.depth, twofoldStep)
}

func (p twofoldProduct) packedBytes(t twofoldTiling) int {
	_, columnTiles, steps := p.extents(t)
	return columnTiles * steps * t.stageBytes()
}

// packing returns the kernel's Packing of the second operand.
func (p twofoldProduct) packing(steps int) []byte {
	if p.Direction == cudnn.FilterGrad {
		return slices.Concat(narrowIndex.Divisors(steps, 1, 1), narrowIndex.Numbers(p.Out, p.pixels(), 0, 0, 0, 1, p.Out))
	}
	row := p.In3D().Kernel[2] * p.In
	columnStride, depthStride := p.Taps()*p.In, 1
	if p.Direction == cudnn.DataGrad {
		columnStride, depthStride = depthStride, columnStride
	}
	first := p.down.firstTap*row + p.across.firstTap*p.In
	return slices.Concat(narrowIndex.Divisors(steps, p.down.taps, p.across.taps),
		narrowIndex.Numbers(p.columns, p.depth, first, p.down.tapSpacing*row, p.across.tapSpacing*p.In, columnStride, depthStride))
}

// bestParts divides the sum so that the last wave of blocks is nearly full. Times are in steps.
func (p twofoldProduct) bestParts(t twofoldTiling, gpu cu.GPU) int {
	const blockStart, partialResult, secondLaunch, maxWaves = 3, 2, 6, 8
	rowTiles, columnTiles, steps := p.extents(t)
	resident := gpu.SMs * t.blocks()
	tiles := rowTiles * columnTiles
	cost := func(parts int) int {
		time := intmath.CeilDiv(tiles*parts, resident) * (intmath.CeilDiv(steps, parts) + blockStart)
		if parts > 1 {
			time += secondLaunch + intmath.CeilDiv(partialResult*tiles*parts, resident)
		}
		return time
	}
	best := 1
	for parts := 2; parts <= steps && parts*tiles <= maxWaves*resident; parts++ {
		if cost(parts) < cost(best) {
			best = parts
		}
	}
	return best
}
