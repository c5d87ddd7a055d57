package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
)

// depthwiseShape says how the work is dealt to threads.
type depthwiseShape struct {
	name                    string
	rows, columns, channels int // of a thread's tile
	down, across            int // the tiles of a staged region, or else 1
	ahead                   int // the rows of a patch that are read before they are needed
	blocks                  int // on a multiprocessor, which limits a thread's registers
}

func (s depthwiseShape) staged() bool { return s.down*s.across > 1 }

// depthwiseShapes lists those that may be fastest, the likeliest first.
func (c convolution) depthwiseShapes(gpu cu.GPU) []depthwiseShape {
	// The results for each multiprocessor below which a large tile cannot win, and above which a small one cannot.
	const few, many = 1 << 12, 1 << 14
	results := c.y.Shape.Size() / gpu.SMs
	hasSmall := c.Direction != cudnn.FilterGrad
	if hasSmall && results < few {
		return []depthwiseShape{c.smallShape()}
	}
	var shapes []depthwiseShape
	if c.suitsStaging(gpu) {
		shapes = append(shapes, c.stagedShape())
	}
	shapes = append(shapes, c.largeShape())
	if c.guests.Before != nil && c.Taps() <= smallFilter && c.Direction == cudnn.Forward {
		shapes = append(shapes, c.broadShape())
	}
	if hasSmall && results < many {
		shapes = append(shapes, c.smallShape())
	}
	return shapes
}

// smallFilter is the most taps of a filter that is bound by memory alone.
const smallFilter = 16

// channelsOfThread returns as many as a thread can load at once and keep the taps of.
func (c convolution) channelsOfThread(most int) int {
	const registers = 100
	channels := min(csource.VectorWidth(c.DType, c.In), most)
	if channels*c.Taps() > registers {
		channels /= 2
	}
	return channels
}

// fitted returns a shape whose tile lies along a line if the image is one, and spans whole strides if it must.
func (c convolution) fitted(s depthwiseShape) depthwiseShape {
	w := c.In3D()
	switch {
	case w.Kernel[1] == 1:
		s.rows, s.columns = 1, min(s.rows*s.columns, 8)
	case w.Kernel[2] == 1:
		s.rows, s.columns = min(s.rows*s.columns, 8), 1
		s.ahead *= 4
	}
	if c.spreads() {
		s.rows = intmath.RoundUp(s.rows, w.Stride[1])
		s.columns = intmath.RoundUp(s.columns, w.Stride[2])
	}
	return s
}

// largeShape has the sizes that were fastest on an H100.
func (c convolution) largeShape() depthwiseShape {
	const vectorBytes, registers = 8, 64
	s := depthwiseShape{name: "large", rows: 4, columns: 4, down: 1, across: 1, ahead: 4, blocks: 4}
	if c.Taps() <= smallFilter {
		s.channels = c.channelsOfThread(vectorBytes / c.DType.Size())
		if !c.spreads() {
			s.columns = 2
		}
	} else {
		s.channels = c.channelsOfThread(2)
		s.blocks = 3
	}
	if c.strides() && !c.spreads() {
		s.columns = 2
		s.ahead, s.blocks = 6, 3
	}
	if s.channels*c.Taps() > registers {
		s.ahead, s.blocks = 3, 2
	}
	// What the loops read waits in registers too.
	switch before := c.guests.Before; {
	case before != nil && c.Direction == cudnn.FilterGrad && c.Taps() <= smallFilter:
		s.rows = 2
		s.ahead = 5
	case before != nil && (c.strides() || c.Taps() > smallFilter || before.LoadedBytes() > c.DType.Size()):
		s.ahead, s.blocks = 3, 2
	case before != nil:
		s.blocks = 3
	case c.guests.After.LoadedBytes() > 0 && c.Taps() <= smallFilter:
		s.rows = 2
	}
	return c.fitted(s)
}

// broadShape has fewer channels and more pixels, so that a loop before the kernel computes each pixel less often.
func (c convolution) broadShape() depthwiseShape {
	s := depthwiseShape{name: "broad", rows: 4, columns: 4, channels: c.channelsOfThread(2), down: 1, across: 1, ahead: 4, blocks: 4}
	if c.strides() {
		s.ahead, s.blocks = 3, 3
	}
	return c.fitted(s)
}

func (c convolution) smallShape() depthwiseShape {
	const wholePatch = 16
	return c.fitted(depthwiseShape{
		name: "small", rows: 1, columns: 2, channels: c.channelsOfThread(2),
		down: 1, across: 1, ahead: wholePatch, blocks: 2,
	})
}

func (c convolution) suitsStaging(gpu cu.GPU) bool {
	const chunk = 16 // bytes that are copied at a time
	return gpu.Major >= 8 && c.Taps() > smallFilter && !c.spreads() && c.In*c.DType.Size()%chunk == 0
}

// stagedShape has tiles of an odd width, so that the two of a warp lie in different banks.
func (c convolution) stagedShape() depthwiseShape {
	s := depthwiseShape{name: "staged", rows: 2, columns: 7, channels: c.channelsOfThread(2), down: 4, across: 2, blocks: 3}
	output := c.In3D().Output()
	switch {
	case output[1] == 1:
		s.rows, s.columns = 1, 13
		s.down, s.across = 1, 8
	case output[2] <= s.columns:
		s.across = 1
	}
	return s
}

func (c convolution) strides() bool { return slices.Max(c.Stride[:]) > 1 }

// spreads reports whether the results lie closer together than the inputs.
func (c convolution) spreads() bool { return c.Direction == cudnn.DataGrad && c.strides() }
