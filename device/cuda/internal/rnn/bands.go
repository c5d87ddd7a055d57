package rnn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Bands is a kernel for a scan over images, each of which it cuts into a band of lines for each
// block of a cluster; see bands.cuh. Its sweep's groups are the images and its rows their pixels.
type Bands struct {
	ScanSweep
	Blocks int

	image, reach [ir.MaxSpatial]int
	lines        int // of a band
	convolutions []convolution
	shared       int     // bytes
	cycles       float64 // an estimate, for ranking
}

// convolution is a phase, and how the warps share it.
type convolution struct {
	slice
	window          ir.Window
	mirrored        bool
	inputs, outputs int
	ways            int // warps that have the same outputs of the same pixels
	shares          int // sets of warps that have the same weights
}

const (
	mostBandBlocks = 8
	maxBandSites   = 8
	tilesAtOnce    = 4 // whose sums a warp keeps
)

// BandKernels returns those that fit a chip, the likeliest first, or why there is none.
func BandKernels(op ir.ImageScan, tf32 bool, chip Chip) ([]Bands, error) {
	if chip.Major < 8 {
		return nil, errors.New("the GPU has no such product")
	}
	pixels, err := op.ByPixels()
	if err != nil {
		return nil, err
	}
	s, err := NewScanSweep(pixels, tf32)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(s.Phases, func(p cell.Phase) bool { return s.GroupStrides[s.Bindings[p.Weights].Stream] != 0 }) {
		return nil, errors.New("each image has weights of its own")
	}
	whole := Bands{ScanSweep: s, image: [ir.MaxSpatial]int{1, 1, 1}}
	copy(whole.image[:], op.Image)
	for _, p := range op.Step.Products() {
		w := p.Window
		whole.convolutions = append(whole.convolutions, convolution{window: w, mirrored: !p.Transposed, inputs: p.Inputs, outputs: p.Outputs})
		for axis := range w.Rank {
			whole.reach[axis] = max(whole.reach[axis], w.Before[axis], w.After[axis])
		}
	}

	var kernels []Bands
	for blocks := 1; blocks <= max(min(chip.MaxCluster, mostBandBlocks), 1); blocks++ {
		k := whole
		k.Blocks = blocks
		k.lines = intmath.CeilDiv(k.image[0], blocks)
		if intmath.CeilDiv(k.image[0], k.lines) < blocks || blocks > 1 && k.lines < k.reach[0] {
			continue
		}
		k.convolutions = slices.Clone(whole.convolutions)
		if k.fit(chip) {
			kernels = append(kernels, k)
		}
	}
	if len(kernels) == 0 {
		return nil, errors.New("a band of an image and the weights do not fit a multiprocessor")
	}
	slices.SortStableFunc(kernels, func(a, b Bands) int { return cmp.Compare(a.cycles, b.cycles) })
	return kernels, nil
}

func (k Bands) String() string { return fmt.Sprintf("bands/team-%d", k.Blocks) }

// Shared returns a block's bytes of shared memory.
func (k Bands) Shared() int { return k.shared }

func (k Bands) pixels() int { return k.lines * k.image[1] * k.image[2] }

func (k Bands) sites() int { return intmath.CeilDiv(k.pixels()*k.Span()/2, BlockThreads) }

func (k Bands) tensorCores() bool { return k.TF32 || k.DType != ir.Float32 }

func (k Bands) packets(c convolution) int { return intmath.CeilDiv(c.inputs*k.DType.Size(), packBytes) }

// operandBytes and resultBytes mirror Convolution.
func (k Bands) operandBytes(c convolution) int {
	cells := (k.lines + 2*k.reach[0]) * (k.image[1] + 2*k.reach[1]) * (k.image[2] + 2*k.reach[2])
	copies := 1 + count(len(k.convolutions) == 1 && k.Blocks > 1 && k.reach[0] > 0)
	return copies * cells * (intmath.RoundUp(k.packets(c)*packBytes+chunkBytes, 2*chunkBytes) - chunkBytes)
}

func (k Bands) resultBytes(c convolution) int {
	const padding = 4
	return c.ways * intmath.RoundUp(k.pixels(), mmaRows) * (intmath.RoundUp(c.outputs, tileOutputs) + padding) * ir.Float32.Size()
}

func (k Bands) spilledBytes(c convolution) int {
	return (c.pieces() - c.held) * blockWarps * pieceBytes
}

// fit shares each convolution among the warps and their registers, and reports whether there is room.
func (k *Bands) fit(chip Chip) bool {
	const mostRegisters, working, workingInFloats, regsForValue = 255, 56, 96, 2
	free := mostRegisters - working - k.sites()*k.values()*regsForValue
	if !k.tensorCores() {
		free -= workingInFloats - working
	}
	const tolerated = 32 // registers, as the estimate is rough
	if k.sites() > maxBandSites || free < -tolerated {
		return false
	}
	room := max(free, 0) / pieceRegs
	for _, c := range k.convolutions {
		k.shared += k.operandBytes(c) + 2*sharedAlignment
	}
	results := 0
	for i, c := range k.convolutions {
		layouts := slices.DeleteFunc(k.layouts(c, room), func(c convolution) bool {
			return k.shared+k.spilledBytes(c)+max(results, k.resultBytes(c)) > chip.MaxShared
		})
		if len(layouts) == 0 {
			return false
		}
		c = slices.MinFunc(layouts, func(a, b convolution) int { return k.convolutionCycles(a) - k.convolutionCycles(b) })
		k.convolutions[i] = c
		room -= c.held
		k.shared += k.spilledBytes(c)
		results = max(results, k.resultBytes(c))
	}
	k.shared += results
	k.estimate(chip)
	return true
}

// layouts returns the ways to share a convolution, if a thread has room for so many pieces.
func (k Bands) layouts(c convolution, room int) (all []convolution) {
	for c.ways = 1; c.ways <= blockWarps; c.ways *= 2 {
		for c.shares = 1; c.shares*c.ways <= blockWarps; c.shares *= 2 {
			c.tiles = intmath.CeilDiv(c.outputs, tileOutputs*blockWarps/c.ways/c.shares)
			c.chunks = intmath.CeilDiv(c.window.Taps()*k.packets(c)*packBytes, chunkBytes*c.ways)
			c.held = min(c.pieces(), room)
			all = append(all, c)
		}
	}
	return all
}

// convolutionCycles is the longer of the times that the arithmetic and the shared memory take.
func (k Bands) convolutionCycles(c convolution) int {
	const sharedBytesInCycle = 128
	octets := intmath.CeilDiv(intmath.CeilDiv(k.pixels(), mmaRows), c.shares)
	atOnce := min(max(tilesAtOnce/c.tiles, 1), octets)
	operands := blockWarps * c.chunks * intmath.CeilDiv(c.tiles, tilesAtOnce) * mmaRows * chunkBytes
	pieceCycles := 3
	if !k.tensorCores() {
		atOnce = 1
		operands *= mmaRows / 2
		pieceCycles = 18
	}
	passes := intmath.CeilDiv(octets, atOnce)
	moved := passes*(atOnce*operands+k.spilledBytes(c)) + 2*k.resultBytes(c)
	return max(moved/sharedBytesInCycle, passes*atOnce*c.pieces()*blockWarps*pieceCycles) + passes*cyclesForStage
}

func (k *Bands) estimate(chip Chip) {
	cycles := k.sites() * blockWarps / groupWarps * (2*len(k.Body) + 4*k.values())
	for _, c := range k.convolutions {
		cycles += k.convolutionCycles(c) + 2*cyclesForStage + count(k.Blocks > 1)*exchangeCycles
	}
	// Teams that leave some of a group of multiprocessors over fit into the short one too.
	const group = 16
	resident := max(residentTeams(k.Blocks, chip), count(group%k.Blocks != 0)*(chip.SMs/group)*(group/k.Blocks))
	k.cycles = float64(cycles * intmath.CeilDiv(k.Groups, resident))
}

// Convolutions returns the generated code that goes between bands.cuh and bands.cu.
func (k Bands) Convolutions() string {
	var w csource.Writer
	for i := range maxPhases {
		phase := min(i, len(k.convolutions)-1)
		c := k.convolutions[phase]
		w.Line("typedef Convolution<%d, Matrix<%d, %d, %d, %d>, Window<%s, %s, %s>, %d, %d, %d> Convolution%d;",
			phase, c.tiles, c.chunks, c.held, c.ways, c.axis(0), c.axis(1), c.axis(2), c.inputs, c.outputs, c.shares, i)
	}
	return w.Text()
}

func (c convolution) axis(i int) string {
	w, way := c.window, 1
	if c.mirrored {
		way = -1
	}
	return fmt.Sprintf("Axis<%d, %d, %d>", max(w.Kernel[i], 1), -way*w.Before[i], way*w.Dilation[i])
}

// Defines returns the kernel's macros.
func (k Bands) Defines() map[string]any {
	defines := k.defines(k.Span())
	maps.Copy(defines, map[string]any{
		"THREADS":       BlockThreads,
		"MATRIX_WARPS":  blockWarps,
		"BLOCKS":        k.Blocks,
		"BAND":          k.lines,
		"ROWS":          mmaRows,
		"TILES_AT_ONCE": tilesAtOnce,
		"SCATTERS":      false,
		"SHARED_BYTES":  k.shared,
	})
	for axis := range k.image {
		defines[fmt.Sprint("EXTENT", axis)] = k.image[axis]
		defines[fmt.Sprint("REACH", axis)] = k.reach[axis]
	}
	return defines
}
