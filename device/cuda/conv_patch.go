package cuda

import (
	"fmt"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const (
	mostPatchPlanes = 32
	thinChannels    = 4
)

// patchCrew says how a block of conv_patch.cu shares its registers.
type patchCrew struct {
	teams  int
	pixels int // the most whose sums a team can hold
	spare  int // a thread's registers for what it reads, and for the loops
}

// crew returns what was fastest on an H100. More teams wait less for memory, and multiply more that is dropped.
func (c convolution) crew() patchCrew {
	if c.guests.Before != nil || c.isThin() && c.Out < wgmmaRows {
		return patchCrew{teams: 4, pixels: 176, spare: 96}
	}
	return patchCrew{teams: 3, pixels: 232, spare: 128}
}

// patched is a convolution with a tile for the kernels that include patch.cuh.
type patched struct {
	convolution
	rows, columns patchAxis
}

// patchAxis says how a patch lies along an axis.
type patchAxis struct {
	tile, inputs, outputs int
	first                 int // the input of the first result's first tap
	taps, spacing         int // the latter in positions
	stride                int // the positions from one result to the next
}

func (a patchAxis) tiles() int { return intmath.CeilDiv(a.outputs, a.tile) }

func (a patchAxis) positions() int { return (a.tile-1)*a.stride + (a.taps-1)*a.spacing + 1 }

// evened returns the axis in as few tiles as a size allows, of about equal size.
func (a patchAxis) evened(size int) patchAxis {
	a.tile = intmath.CeilDiv(a.outputs, intmath.CeilDiv(a.outputs, size))
	return a
}

// argument returns the kernels' Axis.
func (a patchAxis) argument() []byte {
	return slices.Concat(narrowIndex.Divisors(a.tiles()), narrowIndex.Numbers(a.inputs, a.outputs, a.first))
}

// isThin reports whether c reads an image with so few channels that a chunk holds two pixels.
func (c convolution) isThin() bool { return c.In <= thinChannels && c.Direction != cudnn.DataGrad }

// axisByPixels returns one with a position for each pixel of the input.
func (c convolution) axisByPixels(axis int) patchAxis {
	w := c.In3D()
	a := patchAxis{
		inputs: w.Input[axis], outputs: w.Output()[axis], first: -w.Before[axis],
		taps: w.Kernel[axis], spacing: w.Dilation[axis], stride: w.Stride[axis],
	}
	if c.Direction == cudnn.DataGrad {
		a.inputs, a.outputs = a.outputs, a.inputs
		a.first = w.Before[axis] - (w.Span(axis) - 1)
	}
	return a
}

// inPairs returns the axis with a position for each result, and two taps in one. It reports whether that can be.
func (a patchAxis) inPairs() (patchAxis, bool) {
	ok := a.stride <= 2 && a.spacing == 1
	a.taps = intmath.CeilDiv(a.taps, 2)
	a.spacing = 2 / a.stride
	a.stride = 1
	return a, ok
}

func (t patched) tiles() int { return t.Batch * t.rows.tiles() * t.columns.tiles() }

func (t patched) positions() int { return t.rows.positions() * t.columns.positions() }

// outputs returns the channels that a block has 64 of.
func (t patched) outputs() int {
	_, out := t.widths()
	return out
}

func (t patched) groups() int { return intmath.CeilDiv(t.outputs(), wgmmaRows) }

// outLanes returns the threads that share a pixel of those.
func (t patched) outLanes() int { return ceilPow2(min(t.outputs(), wgmmaRows) / chunkElements) }

// pieces returns the 16-bit floats that stand for an element, and productsOfPieces how many of their products count.
func (t patched) pieces() int { return t.DType.Size() / t.factorType().Size() }

func (t patched) productsOfPieces() int { return 2*t.pieces() - 1 }

func (t patched) factorType() ir.DType {
	if t.DType.IsHalf() {
		return t.DType
	}
	return ir.BFloat16
}

// inputBytes returns what a chunk of the input takes up in registers, on its way from memory.
func (t patched) inputBytes() int {
	if t.isThin() {
		return 2 * t.In * ir.Int32.Size()
	}
	return chunkElements * t.DType.Size()
}

// tiling returns the kernels' Tiling.
func (t patched) tiling(parts int) []byte {
	in, out := t.widths()
	return slices.Concat(t.rows.argument(), t.columns.argument(),
		narrowIndex.Divisors(t.groups()), narrowIndex.Numbers(parts, t.tiles(), in, out))
}

// defines returns the macros that both kernels have.
func (t patched) defines(sharedBytes int) map[string]any {
	w := t.In3D()
	defines := map[string]any{
		"T": t.DType, "I": narrowIndex.I, "CHANNELS": 0, "OUT_LANES": t.outLanes(), "SHARED_BYTES": sharedBytes,
	}
	for axis, a := range map[int]patchAxis{1: t.rows, 2: t.columns} {
		for name, value := range map[string]int{
			"KERNEL_": w.Kernel[axis], "STRIDE_": w.Stride[axis],
			"TILE_": a.tile, "PATCH_": a.positions(), "TAPS_": a.taps, "SPACING_": a.spacing,
		} {
			defines[fmt.Sprint(name, axis)] = value
		}
	}
	if t.isThin() {
		defines["CHANNELS"] = t.In
	}
	return defines
}

// code returns a kernel's source, given the products that it makes.
func (t patched) code(entry string, files []string, defines map[string]any, products ...wgmma) source {
	s := t.hostSource(entry, defines, "mma.cuh", "wgmma.cuh", "team.cuh", "patch.cuh")
	for _, p := range products {
		s.text += p.code()
	}
	s.text += kernelText(files...)
	return s
}

// channelsBytes returns the size of a struct Channels.
func channelsBytes(loop *fusion.Guest, chunks int) int {
	return intmath.RoundUp(chunks*chunkElements*loop.ChannelBytes(), chunkBytes)
}

// channelRegisters returns about how many a thread needs for a loop's eight channels.
func channelRegisters(loop *fusion.Guest) int {
	const usualWords = 5 // the rest of a larger struct is padding
	return chunkElements * min(loop.ChannelBytes()/ir.Int32.Size(), usualWords)
}

// patchCandidates lists the kernel of conv_patch.cu or conv_patch_grad.cu, for an image that keeps all multiprocessors busy.
func (d *Device) patchCandidates(c convolution) []driver.Candidate {
	fewestPixels := 256 // for each multiprocessor
	if c.isThin() {
		fewestPixels = 64
	}
	if !hasWGMMA(d.gpu) || c.DType == ir.Float64 || c.Groups != 1 || !c.isPlanar() || c.Out%chunkElements != 0 {
		return nil
	}
	if c.y.Shape.Size()/c.Out < fewestPixels*d.gpu.SMs || c.Taps() == 1 {
		return nil
	}
	var notes driver.Notes
	if c.DType == ir.Float32 {
		notes = driver.TF32
	}
	offer := func(ok bool, build func(*builder) *kernel) []driver.Candidate {
		if !ok {
			return nil
		}
		return []driver.Candidate{d.single("patch", notes, build)}
	}
	if c.Direction == cudnn.FilterGrad {
		t, ok := c.tiledForGrad(d.gpu)
		return offer(ok, func(b *builder) *kernel { return b.patchFilterGrad(t) })
	}
	t, ok := c.tiledForPatches(d.gpu)
	return offer(ok, func(b *builder) *kernel { return b.patchConv(t) })
}

// forPatches returns c without a tile, if conv_patch.cu can take it.
func (c convolution) forPatches() (patched, bool) {
	t := patched{c, c.axisByPixels(1), c.axisByPixels(2)}
	if c.isThin() {
		var down, across bool
		t.rows, down = t.rows.inPairs()
		t.columns, across = t.columns.inPairs()
		// An odd filter gets a tap of zeros, through which NaN would spread.
		return t, down && across && !c.Sequential() && c.guests.Before == nil
	}
	keepsSize := t.rows.inputs == t.rows.outputs && t.columns.inputs == t.columns.outputs
	fits := c.DType.IsHalf() && c.In%chunkElements == 0 && t.planes() <= mostPatchPlanes
	return t, fits && !c.strides() && (keepsSize || c.guests.Before == nil)
}

// tiledForPatches returns c with the tile that looks fastest, unless all that fit are too small to be worth a trial.
func (c convolution) tiledForPatches(gpu cu.GPU) (best patched, ok bool) {
	const fewestResults = 96
	t, suits := c.forPatches()
	mostPixels := c.crew().pixels
	least := math.MaxInt
	for height := 1; suits && height <= min(t.rows.outputs, mostPixels); height++ {
		t.rows = t.rows.evened(height)
		for width := min(t.columns.outputs, mostPixels/height); width*height >= fewestResults; width = t.columns.tile - 1 {
			t.columns = t.columns.evened(width)
			if t.pixels() > mostPixels || t.sharedBytes() > gpu.MaxShared {
				continue
			}
			if cycles := t.cycles(gpu); cycles < least && t.rows.tile*t.columns.tile >= fewestResults {
				best, least, ok = t, cycles, true
			}
			break
		}
	}
	return best, ok
}

func (t patched) parts(gpu cu.GPU) int { return min(max(gpu.SMs/t.groups(), 1), t.tiles()) }

// cycles estimates a block's time.
func (t patched) cycles(gpu cu.GPU) int {
	const perTile, perChunk = 300, 30
	products := t.rows.taps * t.columns.taps * t.planes() / 2 * t.productsOfPieces()
	chunks := chunksOfThread(t.rows.positions(), t.columns.positions(), t.inLanes())
	chunks += chunksOfThread(t.rows.tile, t.columns.tile, t.outLanes())
	return intmath.CeilDiv(t.tiles(), t.parts(gpu)) * (perTile + products*t.pixels()/2 + perChunk*chunks)
}

// pixels returns the columns of a tile's product.
func (t patched) pixels() int {
	return intmath.RoundUp((t.rows.tile-1)*t.columns.positions()+t.columns.tile, chunkElements)
}

func (t patched) planes() int {
	in, _ := t.widths()
	return intmath.RoundUp(in, wgmmaDepth) / chunkElements
}

func (t patched) inLanes() int { return ceilPow2(t.planes()) }

// storedPlanes counts those of all pieces, in whole panels.
func (t patched) storedPlanes() int {
	return t.pieces() * intmath.RoundUp(t.planes(), min(t.inLanes(), lineChunks))
}

// teamChunks returns the room for a patch, with what the last products read past its end, and then for the results.
func (t patched) teamChunks() int {
	patch := t.storedPlanes()*t.positions() + chunkElements*lineChunks
	results := t.pixels() * (t.pieces()*max(t.outLanes(), 2) + 1)
	return intmath.RoundUp(max(patch, results), lineChunks)
}

func (t patched) sharedBytes() int {
	chunks := t.rows.taps*t.columns.taps*t.storedPlanes()*wgmmaRows + t.crew().teams*t.teamChunks()
	bytes := chunks*chunkBytes + channelsBytes(t.guests.Before, t.inLanes()) + channelsBytes(t.guests.After, t.outLanes())
	return max(bytes, t.crew().teams*warpgroupThreads/warp*t.outLanes()*chunkElements*len(t.guests.After.Sums())*ir.Float32.Size())
}

// batch is the rows of chunks that a thread takes at once, and those in each row.
type batch struct{ down, across int }

// batchOf returns one of at most so many chunks that goes evenly through pixels with some lanes each.
func batchOf(height, width, lanes, most int) batch {
	even := func(all, most int) int { return intmath.CeilDiv(all, intmath.CeilDiv(all, max(most, 1))) }
	across := even(intmath.CeilDiv(width*lanes, warpgroupThreads), most)
	return batch{even(height, most/across), across}
}

// chunksBeside returns how many chunks can wait in registers beside a loop's own, given the bytes of each.
func (t patched) chunksBeside(loop *fusion.Guest, bytes int) int {
	const most = 12
	registers := t.crew().spare - channelRegisters(loop) - chunkElements*len(t.guests.After.Sums())
	return min(registers*ir.Int32.Size()/bytes, most)
}

func (t patched) reads() batch {
	bytes := max(chunkElements*t.guests.Before.LoadedBytes(), t.inputBytes())
	return batchOf(t.rows.positions(), t.columns.positions(), t.inLanes(), t.chunksBeside(t.guests.Before, bytes))
}

func (t patched) writes() batch {
	bytes := chunkElements * (t.DType.Size() + t.guests.After.LoadedBytes())
	if t.Residual {
		bytes += chunkElements * t.DType.Size()
	}
	return batchOf(t.rows.tile, t.columns.tile, t.outLanes(), t.chunksBeside(t.guests.After, bytes))
}

// chunksOfThread returns the turns that a team's threads take at pixels with some lanes each.
func chunksOfThread(height, width, lanes int) int {
	return height * intmath.CeilDiv(width*lanes, warpgroupThreads)
}

func (b *builder) patchConv(t patched) *kernel {
	turned := t.Direction == cudnn.DataGrad
	defines := t.defines(t.sharedBytes())
	for name, value := range map[string]any{
		"TEAMS": t.crew().teams, "TEAM_CHUNKS": t.teamChunks(), "PIXELS": t.pixels(),
		"PLANES": t.planes(), "IN_LANES": t.inLanes(),
		"READS_1": t.reads().down, "READS_2": t.reads().across, "WRITES_1": t.writes().down, "WRITES_2": t.writes().across,
		"TURNED": turned, "RESIDUAL": t.Residual, "RELU": t.ReLU, "STORED": t.guests.leaveResult(),
	} {
		defines[name] = value
	}
	product := wgmma{dtype: t.factorType(), columns: t.pixels(), transposedA: turned}
	sample := product
	sample.columns = chunkElements
	f := b.function(t.code("conv_patch", []string{"results.cuh", "conv_patch.cu"}, defines, product, sample))

	parts := t.parts(b.gpu)
	if len(t.guests.After.Sums()) > 0 {
		terms := intmath.CeilDiv(t.tiles(), parts*t.crew().teams) * chunksOfThread(t.rows.tile, t.columns.tile, t.outLanes())
		parts = min(parts*intmath.CeilDiv(terms, maxTerms), t.tiles())
	}
	launch := grid{t.groups() * parts, t.crew().teams * warpgroupThreads, t.sharedBytes()}
	return b.hosting(t.convolution, parts, &kernel{record: func(s *stream, m operands) error {
		at := t.tensors(m)
		constant := s.isConstant(at.Filter, t.filter.Bytes())
		before, after := t.guests.arguments(m)
		return s.start(f, launch, m.in[0], at.Filter, m.out[0], at.Bias, at.Residual, t.tiling(parts), constant, before, after, m.workspace)
	}})
}
