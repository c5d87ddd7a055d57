package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// The limits of conv_patch_grad.cu.
const (
	mostGradTeams  = 4
	mostGradPixels = 256
	mostGradPlanes = 24 // over all of a filter's rows
	// Tensor cores truncate their sums, so many more products would make one drift.
	mostGradProducts = 1 << 13
)

// patchedGrad is a filter's gradient with a tile for that kernel.
type patchedGrad struct{ patched }

// forPatchedGrad returns c without a tile, if the kernel can take it.
func (c convolution) forPatchedGrad() (patchedGrad, bool) {
	t := patchedGrad{patched{c, c.axisByPixels(1), c.axisByPixels(2)}}
	ok := t.columns.stride == 1 && c.In%chunkElements == 0 && c.guests.Before == nil
	if c.isThin() {
		t.columns, ok = t.columns.inPairs()
	}
	return t, ok && t.rows.spacing == 1 && t.rows.taps*t.planes() <= mostGradPlanes && t.columns.taps <= mostGradTeams
}

// tiledForGrad returns c with the largest tile whose chunks fit the registers.
func (c convolution) tiledForGrad(gpu cu.GPU) (patchedGrad, bool) {
	const fewestPixels = 48
	t, ok := c.forPatchedGrad()
	for width := mostGradPixels; ok && width >= fewestPixels; width -= wgmmaDepth {
		t.columns = t.columns.evened(width)
		t.columns.tile = intmath.RoundUp(t.columns.tile, wgmmaDepth)
		for height := mostGradPixels / t.columns.tile; height*t.columns.tile >= fewestPixels; height-- {
			t.rows = t.rows.evened(height)
			if t.hasRegisters() && t.sharedBytes() <= gpu.MaxShared {
				return t, true
			}
		}
	}
	return t, false
}

func (t patchedGrad) planes() int { return intmath.CeilDiv(t.In, chunkElements) }

func (t patchedGrad) threads() int { return t.columns.taps * warpgroupThreads }

// blocks returns how many a multiprocessor is to hold.
func (t patchedGrad) blocks() int {
	if t.isThin() {
		return mostGradTeams / t.columns.taps
	}
	return 1
}

// reads and gradients return a thread's chunks of a patch, and of the output's gradient.
func (t patchedGrad) reads() int { return intmath.CeilDiv(t.positions()*t.planes(), t.threads()) }

func (t patchedGrad) gradients() int {
	return intmath.CeilDiv(t.rows.tile*t.columns.tile*t.outLanes(), t.threads())
}

// hasRegisters reports whether those fit beside the sums and the loop.
func (t patchedGrad) hasRegisters() bool {
	const ofMultiprocessor, ofThread, others = 1 << 16, 248, 10
	gradientBytes := chunkElements * max(t.DType.Size(), t.guests.Before.LoadedBytes())
	waiting := (t.reads()*t.inputBytes() + t.gradients()*gradientBytes) / ir.Int32.Size()
	sums := wgmmaRows * t.product().columns / warpgroupThreads
	return waiting+sums+channelRegisters(t.guests.Before)+others <= min(ofMultiprocessor/(t.blocks()*t.threads()), ofThread)
}

func (t patchedGrad) product() wgmma {
	return wgmma{dtype: t.factorType(), columns: chunkElements * t.rows.taps * t.planes(), transposedA: true, transposedB: true}
}

// planeChunks pads a plane of the output's gradient, so that the lanes that fill several at once meet different banks.
func (t patchedGrad) planeChunks() int {
	pixels := t.gradients() * t.threads() / t.outLanes()
	return intmath.RoundUp(pixels, lineChunks) + lineChunks/t.outLanes()%lineChunks
}

func (t patchedGrad) sharedBytes() int {
	const stages = 2
	chunks := wgmmaRows/chunkElements*t.planeChunks() + t.rows.positions()*t.planes()*(t.columns.positions()|1)
	return stages*t.pieces()*chunks*chunkBytes + channelsBytes(t.guests.Before, t.outLanes())
}

func (b *builder) patchFilterGrad(t patchedGrad) *kernel {
	defines := t.defines(t.sharedBytes())
	defines["BLOCKS"] = t.blocks()
	defines["PLANES"] = t.planes()
	defines["READS"] = t.reads()
	defines["GRADIENTS"] = t.gradients()
	defines["PLANE_CHUNKS"] = t.planeChunks()
	f := b.function(t.code("conv_patch_filter_grad", []string{"conv_patch_grad.cu"}, defines, t.product()))

	parts := max(residentBlocks(b.gpu, t.blocks(), t.sharedBytes())/t.groups(), 1)
	products := intmath.CeilDiv(t.tiles(), parts) * t.rows.tile * t.columns.tile / wgmmaDepth * t.productsOfPieces()
	parts = min(parts*intmath.CeilDiv(products, mostGradProducts), t.tiles())
	launch := grid{t.groups() * parts, t.threads(), t.sharedBytes()}
	return b.inParts(parts, t.filter, &kernel{record: func(s *stream, m operands) error {
		before, _ := t.guests.arguments(m)
		return s.start(f, launch, m.in[0], m.in[1], m.out[0], t.tiling(parts), before)
	}})
}
