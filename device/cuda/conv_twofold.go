package cuda

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// The sizes of conv_twofold.cu.
const (
	twofoldThreads = 256
	twofoldRows    = 128 // of a tile
	warpRows       = 16
	twofoldSlice   = 64 // columns
	twofoldStep    = 32 // terms
	twofoldStages  = 4
	twofoldVector  = 4  // channels
	fewestChannels = 16 // that are worth a step
)

// twofoldTiling shapes the kernels of conv_twofold.cu.
type twofoldTiling struct {
	slices int  // in a tile
	tf32   bool // only the high parts are multiplied
}

func (t twofoldTiling) columns() int { return t.slices * twofoldSlice }

// blocks returns how many a multiprocessor has the registers for.
func (t twofoldTiling) blocks() int {
	if t.tf32 {
		return 4 - t.slices
	}
	return 3 - t.slices
}

func (t twofoldTiling) stageBytes() int {
	plane := t.columns() * twofoldStep * ir.Float32.Size()
	if t.tf32 {
		return plane
	}
	return 2 * plane
}

// suitsTwofold reports whether the kernels can take c, once it is widened.
func (d *Device) suitsTwofold(c convolution) bool {
	// In a shorter sum they would round much more than plain float32 does.
	const fewestTerms = 64
	const maxStride = 4
	terms := [...]int{cudnn.Forward: c.Taps() * c.In, cudnn.DataGrad: c.Taps() * c.Out, cudnn.FilterGrad: c.y.Shape.Size() / c.Out}
	wide, _ := c.widened()
	switch {
	case !hasWGMMA(d.gpu), c.DType != ir.Float32, c.Groups != 1, slices.Max(c.Stride[:]) > maxStride:
		return false
	case c.In < fewestChannels && !c.joinsTaps(), c.Out < fewestChannels, terms[c.Direction] < fewestTerms:
		return false
	default:
		return wide.In%twofoldVector == 0 && wide.Out%twofoldVector == 0 && wide.isPlanar()
	}
}

func (d *Device) twofoldCandidates(c convolution) []driver.Candidate {
	const maxPacked = 512 << 20 // bytes
	if !d.suitsTwofold(c) {
		return nil
	}
	tilings := []twofoldTiling{{slices: 2}, {slices: 1}}
	if c.joinsTaps() || c.Direction == cudnn.FilterGrad && c.Taps() > 1 { // elsewhere the libraries' TF32 is faster
		tilings = append([]twofoldTiling{{slices: 2, tf32: true}, {slices: 1, tf32: true}}, tilings...)
	}
	wide, frames := c.widened()
	products := wide.products()
	var candidates []driver.Candidate
	for _, t := range tilings {
		tooWide := t.slices > 1 && products[0].columns <= twofoldSlice
		if tooWide || products[0].packedBytes(t) > maxPacked {
			continue
		}
		name, notes := "twofold/", driver.Notes(0)
		if t.tf32 {
			name, notes = "tf32/", driver.TF32
		}
		candidates = append(candidates, d.single(fmt.Sprint(name, t.columns()), notes, func(b *builder) *kernel {
			return b.framed(b.twofoldProducts(products, t), frames[0], frames[1], frames[2], epilogue{})
		}))
	}
	return candidates
}

// twofoldProducts divides the sum of a single product, and runs several side by side.
func (b *builder) twofoldProducts(products []twofoldProduct, t twofoldTiling) *kernel {
	if len(products) == 1 {
		return b.twofoldProduct(products[0], t, products[0].bestParts(t, b.gpu))
	}
	var (
		space   layout
		kernels []*kernel
		offsets []int
	)
	for _, p := range products {
		k := b.twofoldProduct(p, t, 1)
		kernels = append(kernels, k)
		offsets = append(offsets, space.take(k.workspace))
	}
	return &kernel{workspace: space.size, record: func(s *stream, m operands) error {
		branches := make([]func() error, len(kernels))
		for i, k := range kernels {
			branches[i] = func() error { return k.record(s, operands{m.in, m.out, m.workspace.Add(offsets[i])}) }
		}
		return s.parallel(branches...)
	}}
}

func (b *builder) twofoldProduct(p twofoldProduct, t twofoldTiling, maxParts int) *kernel {
	const alignment, barrierBytes, packedColumns = 1024, 16, 32
	defines := map[string]any{
		"T": ir.Float32, "I": narrowIndex.I, "LEFT": "Windows", "EXACT": !t.tf32,
		"SLICES": t.slices, "BLOCKS": t.blocks(), "STAGES": twofoldStages,
	}
	if p.Direction == cudnn.FilterGrad {
		defines["LEFT"] = "Taps"
	}
	pack := b.function(p.source("twofold_pack", defines, "mma.cuh", "mbarrier.cuh", "conv_twofold.cu"))
	multiply := b.function(p.source("conv_twofold", defines, "mma.cuh", "mbarrier.cuh", "conv_twofold.cu"))

	rowTiles, columnTiles, steps := p.extents(t)
	stepsInPart := max(intmath.CeilDiv(steps, maxParts), 1)
	parts := max(intmath.CeilDiv(steps, stepsInPart), 1)
	result := p.result()
	geometry := slices.Concat(p.down.argument(), p.across.argument(),
		narrowIndex.Divisors(columnTiles, rowTiles, intmath.CeilDiv(p.depth, warpRows)),
		narrowIndex.Numbers(p.pixels(), p.pitch, p.depth, p.columns, steps, stepsInPart, result.Shape.Size()))
	packing := grid{blocks: columnTiles * steps * t.columns() / packedColumns, threads: twofoldThreads}
	multiplying := grid{rowTiles * columnTiles * parts, twofoldThreads, alignment + twofoldStages*(t.stageBytes()+barrierBytes)}

	after := p.epilogue()
	if parts > 1 {
		p.convolution = p.bare()
	}
	k := &kernel{workspace: p.packedBytes(t), record: func(s *stream, m operands) error {
		at := p.tensors(m)
		left, right := p.factors(m)
		if steps > 0 {
			if err := s.start(pack, packing, right, m.workspace, p.packing(steps)); err != nil {
				return err
			}
		}
		return s.start(multiply, multiplying, left, m.workspace, m.out[0], at.Bias, at.Residual, p.ReLU, geometry)
	}}
	if parts == 1 {
		return k
	}
	return b.framed(b.inParts(parts, result, k), unframed(p.x), unframed(p.filter), unframed(result), after)
}
