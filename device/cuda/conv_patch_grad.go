package cuda

import "github.com/volute-ml/volute/device/cuda/internal/cu"

// The sizes of conv_patch_grad.cu.
const (
	mostPatchGradRows    = 8 // of a filter
	mostPatchGradTeams   = 4
	mostPatchGradPixels  = 256
	patchGradChunks      = 4 // of the output's gradient, and at most as many of the patch, for each thread
	patchGradBusyThreads = mostPatchGradTeams * warpgroupThreads
)

// tiledForFilterGrad returns c with a tile for conv_patch_grad.cu, if that can take it.
func (c convolution) tiledForFilterGrad(gpu cu.GPU) (patched, bool) {
	columns, ok := c.axisByPixels(2).inPairs()
	t := patched{c, c.axisByPixels(1), columns}
	if !ok || !c.isThin() || t.rows.taps > mostPatchGradRows || columns.taps > mostPatchGradTeams {
		return t, false
	}
	pixels := min(patchGradChunks*t.gradThreads()/t.outLanes(), mostPatchGradPixels)
	t.columns = columns.evened(pixels)
	t.columns.tile = roundUp(t.columns.tile, wgmmaDepth)
	for height := pixels / t.columns.tile; height > 0; height-- {
		t.rows = t.rows.evened(height)
		if t.gradReads() <= patchGradChunks {
			return t, t.gradSharedBytes() <= gpu.MaxShared
		}
	}
	return t, false
}

func (t patched) gradThreads() int { return t.columns.taps * warpgroupThreads }

// gradReads and gradients return a thread's chunks of a patch, and of the output's gradient.
func (t patched) gradReads() int { return ceilDiv(t.positions(), t.gradThreads()) }

func (t patched) gradients() int {
	return ceilDiv(t.rows.tile*t.columns.tile*t.outLanes(), t.gradThreads())
}

// gradPlaneChunks pads a plane of those, so that the lanes that fill several at once meet different banks.
func (t patched) gradPlaneChunks() int {
	pixels := t.gradients() * t.gradThreads() / t.outLanes()
	return roundUp(pixels, lineChunks) + lineChunks/t.outLanes()%lineChunks
}

func (t patched) gradSharedBytes() int {
	const stages = 2
	chunks := wgmmaRows/chunkElements*t.gradPlaneChunks() + t.gradReads()*t.gradThreads()
	return stages*chunks*chunkBytes + channelsBytes(t.guests.Before, t.outLanes())
}

func (b *builder) patchFilterGrad(t patched) *kernel {
	blocks := patchGradBusyThreads / t.gradThreads()
	defines := t.defines(t.gradSharedBytes())
	defines["BLOCKS"] = blocks
	defines["READS"] = t.gradReads()
	defines["GRADIENTS"] = t.gradients()
	defines["PLANE_CHUNKS"] = t.gradPlaneChunks()
	product := wgmma{dtype: t.DType, columns: chunkElements * t.rows.taps, transposedA: true, transposedB: true}
	f := b.function(t.code("conv_patch_filter_grad", "conv_patch_grad.cu", defines, product))

	parts := min(max(residentBlocks(b.gpu, blocks, t.gradSharedBytes())/t.groups(), 1), t.tiles())
	launch := grid{t.groups() * parts, t.gradThreads(), t.gradSharedBytes()}
	return b.inParts(parts, t.filter, &kernel{record: func(s *stream, m operands) error {
		before, _ := t.guests.arguments(m)
		return s.start(f, launch, m.in[0], m.in[1], m.out[0], t.tiling(parts), before)
	}})
}
