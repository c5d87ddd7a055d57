package cuda

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/plain"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// mmaThreads is the size of a block in our tensor-core convolutions.
const mmaThreads = 128

// suitsTensorCores reports whether our tensor-core kernels can take c, given
// the right number of channels.
func (d *Device) suitsTensorCores(c convolution) bool {
	return d.gpu.Major >= 8 && c.DType.IsHalf() && c.Groups == 1 && c.isPlanar()
}

// thinCandidates lists the kernels of conv_thin.cu, by their pixels in a tile.
func (d *Device) thinCandidates(c convolution) []driver.Candidate {
	const maxPairs = 32 // of taps, whose gradients fill a warp's registers
	w := c.In3D()
	if !d.suitsTensorCores(c) || c.In > thinChannels || c.Out%8 != 0 || w.Dilation[1] != 1 || w.Dilation[2] != 1 {
		return nil
	}
	var build func(*builder, thinTiling) (*kernel, error)
	switch {
	case c.Direction == cudnn.Forward && c.Taps() <= 128:
		build = (*builder).thinConv
	case c.Direction == cudnn.FilterGrad && w.Kernel[1]*intmath.CeilDiv(w.Kernel[2], 2) <= maxPairs:
		build = (*builder).thinFilterGrad
	default:
		return nil
	}
	sizes := []int{512, 256, 1024}
	if c.y.Shape.Size()/c.Out < 256*d.gpu.SMs {
		sizes = []int{128, 256}
	}
	var candidates []driver.Candidate
	for _, pixels := range sizes {
		tiled := func(b *builder) (*kernel, error) { return build(b, tileThin(c, pixels)) }
		candidates = append(candidates, compiling(d.fallible(fmt.Sprint("thin/", pixels), 0, tiled)))
	}
	return candidates
}

// thinTiling divides a convolution's output into tiles.
type thinTiling struct {
	convolution
	height, width, down, across int
	pitch, patch                int // the pixels in a row of a tile's input, and in all of it
}

// tileThin makes even tiles of at most so many pixels, in whole rows if it can.
func tileThin(c convolution, pixels int) thinTiling {
	w := c.In3D()
	out, t := w.Output(), thinTiling{convolution: c}
	t.across = intmath.CeilDiv(out[2], max(min(pixels, 128), pixels/out[1]))
	t.width = intmath.CeilDiv(out[2], t.across)
	t.down = intmath.CeilDiv(out[1], pixels/t.width)
	t.height = intmath.CeilDiv(out[1], t.down)
	t.pitch = intmath.RoundUp((t.width-1)*w.Stride[2]+intmath.RoundUp(w.Kernel[2], 2), 2)
	t.patch = ((t.height-1)*w.Stride[1] + w.Kernel[1]) * t.pitch
	return t
}

func (t thinTiling) tiles() int { return t.Batch * t.down * t.across }

// argument returns conv_thin.cu's Tiling.
func (t thinTiling) argument() []byte {
	w, ix := t.In3D(), csource.Indexer{I: ir.Int32}
	return slices.Concat(ix.Divisors(t.down, t.across, t.width, t.pitch),
		ix.Numbers(t.height, t.patch, t.tiles(), w.Input[1], w.Input[2], w.Output()[1], w.Output()[2], t.Out))
}

// slices returns how many times 16 output channels a block takes.
func (t thinTiling) slices() int { return min(ceilPow2(intmath.CeilDiv(t.Out, 16)), 4) }

// plan returns a kernel's macros, and a grid that is all resident and whose
// blocks take equal numbers of tiles.
func (t thinTiling) plan(gpu cu.GPU, blocksPerSM, shared int) (map[string]any, cu.Launch, error) {
	const maxGridY = 65535
	groups := intmath.CeilDiv(t.Out, 16*t.slices())
	if shared > gpu.MaxShared || groups > maxGridY {
		return nil, cu.Launch{}, declined("a tile needs %d bytes of shared memory, for each of %d groups", shared, groups)
	}
	defines := t.mmaDefines()
	defines["SLICES"], defines["BLOCKS"] = t.slices(), blocksPerSM
	turns := intmath.CeilDiv(t.tiles(), max(residentBlocks(gpu, blocksPerSM, shared)/groups, 1))
	return defines, cu.Launch{Grid: cu.Dim{X: intmath.CeilDiv(t.tiles(), turns), Y: groups}, Block: cu.Dim{X: mmaThreads}, Shared: shared}, nil
}

func (c convolution) mmaDefines() map[string]any {
	defines := plain.WindowMacros(c.Window, c.DType, csource.Indexer{I: ir.Int32})
	defines["CHANNELS"] = c.In
	return defines
}

func (b *builder) thinConv(t thinTiling) (*kernel, error) {
	defines, l, err := t.plan(b.gpu, 4, 8*(16*t.slices()*intmath.RoundUp(t.Taps(), 4)+t.patch))
	if err != nil {
		return nil, err
	}
	defines["FINISH"] = t.epilogue() != epilogue{}
	f := b.function(t.source("conv_thin", defines, "mma.cuh", "conv_thin.cu"))
	return &kernel{record: func(s *stream, m operands) error {
		at := t.tensors(m)
		constant := s.isConstant(at.Filter, t.filter.Bytes())
		return s.startAs(f, l, at.X, at.Filter, at.Y, at.Bias, at.Residual, t.ReLU, t.argument(), constant)
	}}, nil
}

func (b *builder) thinFilterGrad(t thinTiling) (*kernel, error) {
	copies := 1 + t.In3D().Stride[2]%2
	defines, l, err := t.plan(b.gpu, 3, 128*intmath.RoundUp(t.height*t.width, 16)+8*copies*t.patch)
	if err != nil {
		return nil, err
	}
	partial := ir.TypeOf(ir.Float32, l.Grid.X, t.filter.Shape.Size())
	if csource.IndexerFor(partial).I != ir.Int32 {
		return nil, declined("the filter is too large")
	}
	f := b.function(sourceOf("conv_thin_filter_grad", defines, "mma.cuh", "conv_thin.cu"))
	return b.inParts(l.Grid.X, t.filter, &kernel{record: func(s *stream, m operands) error {
		return s.startAs(f, l, m.in[0], m.in[1], m.out[0], t.argument())
	}}), nil
}
