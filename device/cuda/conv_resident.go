package cuda

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const residentStep = 32 // the input channels that a warp takes at a time

// resident is a convolution with a shape for the kernel of conv_resident.cu.
type resident struct {
	convolution
	residentShape
}

// residentShape says what a warp holds.
type residentShape struct {
	chunks, vector int // of a thread's output channels
	tiles          int // of eight pixels
	deep           int // the steps that are read ahead
	threads        int
}

func (s residentShape) columns() int { return 8 * s.chunks * s.vector }

func (s residentShape) pixels() int { return 8 * s.tiles }

// widths returns the channels of c's first operand and of its result.
func (c convolution) widths() (in, out int) {
	if c.Direction == cudnn.DataGrad {
		return c.Out, c.In
	}
	return c.In, c.Out
}

// isPointwise reports whether each pixel of the result comes from the same one of the input alone.
func (c convolution) isPointwise() bool {
	var none [ir.MaxSpatial]int
	return c.Taps() == 1 && !c.strides() && c.Before == none && c.After == none
}

func (d *Device) suitsResident(c convolution) bool {
	if (c.guests.Before != nil || c.guests.hasTwin()) && !c.isPointwise() {
		return false
	}
	if c.guests.hasTwin() && c.guests.After.IsSampled() {
		return false
	}
	return d.suitsTensorCores(c) && c.In%8 == 0 && c.Out%8 == 0 && c.Direction != cudnn.FilterGrad && !c.spreads()
}

// residentShapes lists those that may be fastest, the likeliest first.
func (c convolution) residentShapes(gpu cu.GPU) []residentShape {
	// With fewer pixels for each multiprocessor, reading the filter takes too long.
	const fewestPixels = 64
	// With more products for each element that is read or written, the libraries' wider tiles win.
	intensity := 200
	if c.guests.Guests != (fusion.Guests{}) {
		intensity = 320
	}
	if c.y.Shape.Size()/c.Out < fewestPixels*gpu.SMs || c.Taps()*c.In*c.Out > intensity*(c.In+c.Out) {
		return nil
	}
	// Each group of channels reads the input, which costs as much as so many more channels.
	const reading = 32
	_, out := c.widths()
	cost := func(s residentShape) int { return intmath.CeilDiv(out, s.columns()) * (s.columns() + reading) }
	shapes := c.fittingShapes(gpu)
	slices.SortStableFunc(shapes, func(a, b residentShape) int { return cmp.Compare(cost(a), cost(b)) })
	if far := slices.IndexFunc(shapes, func(s residentShape) bool { return 5*cost(s) > 6*cost(shapes[0]) }); far > 0 {
		return shapes[:far]
	}
	return shapes
}

// fittingShapes lists those whose shared memory a GPU has.
func (c convolution) fittingShapes(gpu cu.GPU) []residentShape {
	steps := resident{c, residentShape{deep: 1}}.steps()
	shapes := c.loneShapes(steps)
	if c.guests.hasTwin() {
		shapes = twinShapes(steps)
	}
	return slices.DeleteFunc(shapes, func(s residentShape) bool { return resident{c, s}.sharedBytes() > gpu.MaxShared })
}

// loneShapes lists, for each width, what was fastest on an H100 without a twin.
func (c convolution) loneShapes(steps int) []residentShape {
	const threads = 384
	before := c.guests.Before.LoadedBytes()
	after := c.guests.After.LoadedBytes()
	narrow := residentShape{chunks: 1, tiles: 2, deep: min(steps, 3), threads: threads}
	wide := residentShape{chunks: 1, vector: 8, tiles: 2, deep: min(steps, 2), threads: threads}
	widest := residentShape{chunks: 3, vector: 4, tiles: 2, deep: wide.deep, threads: threads}
	if steps == 1 || c.Taps() > 1 {
		narrow.tiles = 4
		narrow.deep = wide.deep
	}
	if c.Taps() > 1 {
		wide.tiles = 4
		wide.threads = 256
	}
	if before+after > 0 {
		widest.deep = 1
	}
	shapes := []residentShape{wide, narrow.withVector(4), narrow.withVector(2)}
	// What the loops read waits in registers too.
	tensor := c.DType.Size()
	if after <= tensor {
		shapes = append(shapes, widest)
	}
	if before > tensor || after > 2*tensor {
		shapes = append(shapes, residentShape{chunks: 1, vector: 8, tiles: 1, deep: wide.deep, threads: 512})
	}
	return shapes
}

func (s residentShape) withVector(channels int) residentShape {
	s.vector = channels
	return s
}

// residentCandidates lists the kernels of conv_resident.cu, by the channels and pixels of a tile.
func (d *Device) residentCandidates(c convolution, shapesOf func(cu.GPU) []residentShape) []driver.Candidate {
	if !d.suitsResident(c) {
		return nil
	}
	var candidates []driver.Candidate
	for _, shape := range shapesOf(d.gpu) {
		name := fmt.Sprintf("resident/%dx%d", shape.columns(), shape.pixels())
		candidates = append(candidates, d.single(name, 0, func(b *builder) *kernel { return b.residentConv(resident{c, shape}) }))
	}
	return candidates
}

// steps returns the number that make up a sum.
func (t resident) steps() int {
	in, _ := t.widths()
	return intmath.RoundUp(t.Taps()*intmath.CeilDiv(in, residentStep), t.deep)
}

func (t resident) sharedBytes() int {
	floats := ir.Float32.Size()
	bytes := t.steps()*residentStep*t.columns()*t.DType.Size() + 2*t.columns()*floats
	bytes += t.columns()*t.guests.After.ChannelBytes() + t.steps()*residentStep*t.guests.Before.ChannelBytes()
	bytes = max(bytes, t.threads/warp*len(t.guests.After.Sums())*t.columns()*floats)
	return intmath.RoundUp(bytes, chunkBytes) + t.twinBytes()
}

// axis returns the kernel's Axis.
func (t resident) axis(axis int) []byte {
	w := t.In3D()
	inputs := w.Input[axis]
	outputs := w.Output()[axis]
	first := -w.Before[axis]
	if t.Direction == cudnn.DataGrad {
		inputs, outputs = outputs, inputs
		first = w.Before[axis] - (w.Span(axis) - 1)
	}
	return slices.Concat(narrowIndex.Divisors(outputs, w.Kernel[axis]), narrowIndex.Numbers(inputs, first, w.Stride[axis], w.Dilation[axis]))
}

func (b *builder) residentConv(t resident) *kernel {
	in, out := t.widths()
	pixels := t.result().Shape.Size() / out
	tiles := intmath.CeilDiv(pixels, t.pixels())
	groups := intmath.CeilDiv(out, t.columns())
	warps := t.threads / warp
	parts := min(max(b.gpu.SMs/groups, 1), tiles)
	if len(t.guests.After.Sums()) > 0 || t.guests.hasTwin() {
		parts *= intmath.CeilDiv(intmath.CeilDiv(tiles, parts*warps)*2*t.tiles, maxTerms)
	}
	run := 1
	if t.Taps() > 1 { // neighbours read the same pixels
		run = min(intmath.CeilDiv(tiles, parts), warps)
	}
	geometry := slices.Concat(t.axis(1), t.axis(2),
		narrowIndex.Divisors(groups, run, intmath.CeilDiv(in, residentStep)),
		narrowIndex.Numbers(parts, tiles, pixels, in, out, t.Taps(), t.steps()))
	f := b.function(t.hostSource("conv_resident", map[string]any{
		"T": t.DType, "I": narrowIndex.I, "THREADS": t.threads,
		"CHUNKS": t.chunks, "V": t.vector, "TILES": t.tiles, "DEEP": t.deep, "TWIN": t.guests.hasTwin(),
		"POINTWISE": t.isPointwise(), "TURNED": t.Direction == cudnn.DataGrad, "FINISH": t.epilogue() != epilogue{},
	}, "mma.cuh", "resident.cuh", "resident_twin.cuh", "conv_resident.cu"))
	return b.hosting(t.convolution, parts, &kernel{record: func(s *stream, m operands) error {
		at := t.tensors(m)
		constant := s.isConstant(at.Filter, t.filter.Bytes())
		before, after := t.guests.arguments(m)
		return s.start(f, grid{groups * parts, t.threads, t.sharedBytes()},
			m.in[0], at.Filter, m.out[0], at.Bias, at.Residual, t.ReLU, geometry, constant, before, after, m.workspace, t.twinArgument(m, parts))
	}})
}
