package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const (
	streamedDepth  = 64 // the input channels of a step
	fewestStreamed = 32 // pixels in a tile
)

// streamedCrew says how a block of conv_streamed.cu shares its work.
type streamedCrew struct {
	width  int // the teams that share a tile
	shifts int // the sets of those that take turns
}

var streamedCrews = []streamedCrew{{2, 2}, {2, 1}, {1, 1}, {1, 2}, {3, 1}, {4, 1}, {1, 4}}

// streamed is a convolution with a shape for that kernel.
type streamed struct {
	convolution
	streamedCrew
	pixels int // of a tile
	parts  int // the blocks that have the same channels
	stages int
	kept   int // the steps of the filter that stay in shared memory: all or none
}

// streamedShapes returns the best shape of each crew, from the one that looks fastest.
func (c convolution) streamedShapes(gpu cu.GPU) (best []streamed) {
	bySpeed := func(a, b streamed) int { return a.cycles(gpu) - b.cycles(gpu) }
	for _, crew := range streamedCrews {
		var shapes []streamed
		for _, mostPixels := range []int{64, 96, 128, 192, 256} {
			for _, keep := range []bool{true, false} {
				if t, ok := (streamed{convolution: c, streamedCrew: crew}).shaped(gpu, mostPixels, keep); ok {
					shapes = append(shapes, t)
				}
			}
		}
		if len(shapes) > 0 {
			best = append(best, slices.MinFunc(shapes, bySpeed))
		}
	}
	slices.SortStableFunc(best, bySpeed)
	return best
}

// shaped returns t with even tiles of at most so many pixels, and as many stages as fit. It reports whether that is of use.
func (t streamed) shaped(gpu cu.GPU, mostPixels int, keep bool) (streamed, bool) {
	const fewestStages, mostStages = 4, 8
	mostPixels = min(mostPixels, t.mostColumns()-t.samples())
	t.parts = max(gpu.SMs/t.groups(), 1)
	turns := intmath.CeilDiv(t.allPixels(), t.parts*mostPixels)
	t.pixels = max(intmath.RoundUp(intmath.CeilDiv(t.allPixels(), t.parts*turns), chunkElements), fewestStreamed)
	if len(t.guests.After.Sums()) > 0 {
		t.parts *= intmath.CeilDiv(intmath.CeilDiv(turns, t.shifts)*t.passes(), maxTerms)
	}
	t.parts = min(t.parts, t.tiles())
	if keep {
		t.kept = t.steps()
	}
	t.stages = min(max(t.turns()*t.steps(), 2), mostStages)
	for t.stages > fewestStages && t.sharedBytes() > gpu.MaxShared {
		t.stages--
	}
	sumsBytes := warpgroupThreads / warp * wgmmaRows * len(t.guests.After.Sums()) * ir.Float32.Size()
	fits := sumsBytes <= t.resultChunks()*chunkBytes && t.sharedBytes() <= gpu.MaxShared
	return t, fits && t.turns() >= t.shifts && (!keep || t.turns() > 1)
}

// cycles estimates the kernel's time. Its numbers are fitted to an H200's times for the layers of the built-in workloads.
func (t streamed) cycles(gpu cu.GPU) int {
	const (
		copied     = 45  // bytes in a cycle
		leastStep  = 336 // of a team, whatever its pixels
		perResult  = 8   // pixel of a team
		perLooped  = 13  // the same with a loop
		contention = 86  // per cent of that which teams cannot overlap
	)
	step := func(weights int) int {
		return max(t.width*max(2*t.pixels, leastStep), (t.pixels+weights)*lineChunks*chunkBytes/copied)
	}
	first := t.steps() * step(t.width*wgmmaRows)
	product := first
	if t.kept > 0 {
		product = t.steps() * step(0)
	}
	alone := t.pixels * perResult
	if t.guests.After != nil {
		alone = t.pixels * perLooped
	}
	busy := alone * contention / 100
	ending := alone + (t.width-1)*busy
	inTurn := intmath.CeilDiv(t.turns(), t.shifts)*(product+ending) + (t.turns()-1)%t.shifts*product
	if t.shifts > 1 {
		inTurn = max(inTurn, t.turns()*max(product, t.width*busy)+ending)
	}
	return intmath.CeilDiv(t.groups()*t.parts, gpu.SMs) * (first - product + inTurn)
}

func (c convolution) allPixels() int {
	_, out := c.widths()
	return c.result().Shape.Size() / out
}

func (c streamedCrew) teams() int { return c.width * c.shifts }

// threads counts the supplier's too.
func (c streamedCrew) threads() int { return (c.teams() + 1) * warpgroupThreads }

func (t streamed) tiles() int { return intmath.CeilDiv(t.allPixels(), t.pixels) }

func (t streamed) turns() int { return intmath.CeilDiv(t.tiles(), t.parts) }

func (t streamed) groups() int {
	_, out := t.widths()
	return intmath.CeilDiv(out, t.width*wgmmaRows)
}

func (t streamed) steps() int {
	in, _ := t.widths()
	return t.Taps() * intmath.CeilDiv(in, streamedDepth)
}

// columns returns those of a product, and samples how many of them are for the very first pixel.
func (t streamed) columns() int { return t.pixels + t.samples() }

func (t streamed) samples() int {
	if t.guests.After.IsSampled() {
		return chunkElements
	}
	return 0
}

// mostColumns returns how many a team has the registers for. The compiler holds one product to an even share of them.
func (t streamed) mostColumns() int {
	const ofInstruction, besideProduct = 256, 28
	all, _ := t.registers()
	return min(2*(all-t.heldRegisters()), 2*(t.evenShare()-besideProduct), ofInstruction)
}

// passes returns the chunks that a thread has of a tile's results, and resultChunks a team's room for them.
func (t streamed) passes() int { return chunksOfThread(1, t.pixels, lineChunks) }

func (t streamed) resultChunks() int { return t.columns() * (lineChunks + 1) }

func (t streamed) sharedBytes() int {
	const barrierBytes = 8
	weights := t.kept
	if t.kept == 0 {
		weights = t.stages
	}
	chunks := (weights*t.width*wgmmaRows+t.stages*t.columns())*lineChunks + t.teams()*t.resultChunks()
	return chunks*chunkBytes + t.teams()*channelsBytes(t.guests.After, lineChunks) + 2*t.stages*barrierBytes
}

// registers returns the most that a team's thread can have, and what that leaves the supplier's.
func (c streamedCrew) registers() (team, supplier int) {
	return [...]int{1: 248, 232, 160, 112}[c.teams()], [...]int{1: 40, 40, 32, 32}[c.teams()]
}

func (c streamedCrew) evenShare() int {
	const ofMultiprocessor, unit = 1 << 16, 8
	return ofMultiprocessor / c.threads() / unit * unit
}

// trade returns those numbers if a team needs more than an even share, and otherwise zeros.
func (t streamed) trade() (team, supplier int) {
	const margin = 8
	early, batch := t.batches()
	multiplying := t.columns()/2 + early*t.pendingRegisters()
	ending := t.endingRegisters() + max(early, batch)*t.pendingRegisters()
	if t.heldRegisters()+max(multiplying, ending)+margin <= t.evenShare() {
		return 0, 0
	}
	return t.registers()
}

// heldRegisters returns about how many a thread needs from tile to tile.
func (t streamed) heldRegisters() int {
	const addressing = 32
	return addressing + chunkElements*len(t.guests.After.Sums())
}

// endingRegisters returns about how many more it needs for the arithmetic on its results.
func (t streamed) endingRegisters() int {
	const scratch = 16
	return scratch + channelRegisters(t.guests.After)
}

// pendingRegisters returns the size of a struct Pending.
func (t streamed) pendingRegisters() int {
	bytes := t.guests.After.LoadedBytes()
	if t.Residual {
		bytes += t.DType.Size()
	}
	return chunkElements * bytes / ir.Int32.Size()
}

// batches returns the passes whose operands a thread fetches before the product, and at once after it.
func (t streamed) batches() (early, batch int) {
	all, _ := t.registers()
	free := all - t.heldRegisters()
	most := 2 // for the sake of the arithmetic
	if each := t.pendingRegisters(); each > 0 {
		most = max((free-t.endingRegisters())/each, 1)
		early = min(max(free-t.columns()/2, 0)/each, most, t.passes())
	}
	rest := max(t.passes()-early, 1)
	return early, intmath.CeilDiv(rest, intmath.CeilDiv(rest, most))
}
