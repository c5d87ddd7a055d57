package rnn

import (
	"fmt"
	"maps"

	"github.com/volute-ml/volute/internal/ir"
)

// Team is how the blocks that share a layer's weights reach one another.
type Team int

// The teams, numbered as in exchange.cuh.
const (
	Solo    Team = iota // one block holds all the weights
	Cluster             // up to 16 blocks write to one another's shared memory
	Grid                // any number of blocks, through global memory
)

func (t Team) String() string { return [...]string{"solo", "cluster", "grid"}[t] }

// Shape is a persistent kernel's knobs.
type Shape struct {
	Team    Team
	Units   int // that a block owns; a multiple of 8
	Rows    int // of the batch in a strand: 1, 2, 4 or 8
	Strands int // that a team works on in turn
	Warps   int // that hold weights
}

func (s Shape) String() string {
	return fmt.Sprintf("%v-u%d-r%dx%d-w%d", s.Team, s.Units, s.Rows, s.Strands, s.Warps)
}

// Chip is what planning needs to know about a GPU.
type Chip struct {
	Major     int // of the compute capability
	SMs       int
	MaxShared int // bytes for one block
}

const (
	warpSize     = 32
	maxCluster   = 16
	maxCellWarps = 4
	maxSites     = 4  // pairs of units that a cell thread can keep in registers
	chunkBytes   = 64 // of a piece's inputs
	tileOutputs  = 16
	pieceBytes   = chunkBytes * tileOutputs
	pieceRegs    = pieceBytes / warpSize / 4
)

// Kernel is a persistent kernel, forward or backward, fitted to a chip.
type Kernel struct {
	Shape
	layer    Layer
	backward bool
	split    int // warps that share the inputs of the same outputs
	depth    int // steps that inputs are fetched ahead
	slices   [2]slice
}

// slice is a warp's share of a phase's matrix, in pieces.
type slice struct{ tiles, chunks, held int }

func (s slice) pieces() int { return s.tiles * s.chunks }

// fit returns the fastest layout of a shape that the chip has room for.
func fit(l Layer, s Shape, backward bool, chip Chip) (best Kernel, ok bool) {
	for split := 1; split <= s.Warps; split *= 2 {
		for _, depth := range []int{4, 2, 1} {
			k := Kernel{Shape: s, layer: l, backward: backward, split: split, depth: depth}
			k.divide()
			if k.Shared() > chip.MaxShared {
				continue
			}
			if !ok || k.cycles() < best.cycles() {
				best, ok = k, true
			}
			break
		}
	}
	return best, ok && best.sites()*s.Strands <= maxSites
}

// divide shares each phase's matrix among the warps and their registers.
func (k *Kernel) divide() {
	room := k.heldPieces()
	for i, f := range k.layer.Phases() {
		outputs, inputs := f.Gates*k.Units, k.Blocks()*k.Units
		if k.backward {
			outputs, inputs = inputs, outputs
		}
		s := slice{
			tiles:  ceilDiv(outputs, tileOutputs*k.Warps/k.split),
			chunks: ceilDiv(inputs*k.layer.DType.Size(), chunkBytes*k.split),
		}
		s.held = min(s.pieces(), room)
		room -= s.held
		k.slices[i] = s
	}
}

// heldPieces returns how many pieces fit in a thread's registers, beside its sums.
func (k Kernel) heldPieces() int {
	const fileRegs, maxRegs, schedulers = 16384, 255, 4
	limit := min(fileRegs/warpSize/ceilDiv(k.Threads()/warpSize, schedulers), maxRegs)
	working := 40
	if !k.tensorCores() {
		working = 32 + 8*min(k.Rows, 4) + 4*k.Rows
	}
	return (limit - working) / pieceRegs
}

func (k Kernel) tensorCores() bool { return k.layer.DType != ir.Float32 || k.layer.TF32 }

// Blocks returns the size of a team.
func (k Kernel) Blocks() int { return ceilDiv(k.layer.Span(), k.Units) }

// Tiles returns how many teams' worth of rows a batch has.
func (k Kernel) Tiles(batch int) int { return ceilDiv(batch, k.Rows*k.Strands) }

// sites returns the pairs of units that a cell thread has in each strand.
func (k Kernel) sites() int { return ceilDiv(k.Units/2*k.Rows, maxCellWarps*warpSize) }

func (k Kernel) cellWarps() int { return ceilDiv(k.Units/2*k.Rows, k.sites()*warpSize) }

// Threads returns the size of a block.
func (k Kernel) Threads() int {
	return warpSize * (k.Warps + k.cellWarps() + k.Strands*count(k.Team == Grid))
}

func (k Kernel) operandBytes() int {
	return k.split * max(k.slices[0].chunks, k.slices[1].chunks) * k.Rows * chunkBytes
}

// inboxBytes returns what a block receives for a strand in one round.
func (k Kernel) inboxBytes() int {
	if k.backward {
		return k.Blocks() * k.split * k.Units * k.Rows * 4
	}
	return k.operandBytes()
}

// localBytes returns what passes between a block's own warps for a strand.
func (k Kernel) localBytes() int {
	if k.backward {
		return 2 * k.operandBytes()
	}
	return k.Warps * max(k.slices[0].tiles, k.slices[1].tiles) * tileOutputs * k.Rows * 4
}

func (k Kernel) queueBytes() int {
	l, threads := k.layer, k.cellWarps()*warpSize
	pairs, states := l.Cell.Gates(), 1
	if k.backward {
		pairs, states = l.Record().Slots+1, max(threads*count(l.SavesState()), 1)
	}
	pairs += count(l.KeepHidden) + count(l.KeepCell)
	return k.depth * k.Strands * k.sites() * (pairs*threads*2*l.DType.Size() + states*8)
}

// Shared returns a block's bytes of shared memory.
func (k Kernel) Shared() int {
	const padding = 5 * 128 // for the meters and alignment
	bytes := k.Strands*((1+count(k.Team == Cluster))*k.inboxBytes()+k.localBytes()) + k.queueBytes() + padding
	for _, s := range k.slices {
		bytes += (s.pieces() - s.held) * k.Warps * pieceBytes
	}
	return bytes
}

// Office returns the bytes of global memory through which a [Grid] team
// communicates. They must be zero at launch.
func (k Kernel) Office() int {
	if k.Team != Grid {
		return 0
	}
	boxes := 1
	if k.backward {
		boxes = k.Blocks()
	}
	return k.Strands * (128 + 2*boxes*k.inboxBytes())
}

// Defines returns the kernel's macros.
func (k Kernel) Defines() map[string]any {
	defines := map[string]any{
		"TEAM": int(k.Team), "BLOCKS": k.Blocks(), "UNITS": k.Units, "ROWS": k.Rows, "STRANDS": k.Strands,
		"MATRIX_WARPS": k.Warps, "CELL_WARPS": k.cellWarps(), "SPLIT": k.split, "DEPTH": k.depth,
		"SHARED_BYTES": k.Shared(), "OFFICE_BYTES": k.Office(),
	}
	for i, s := range k.slices {
		defines[fmt.Sprint("SLICE_", i)] = fmt.Sprintf("%d, %d, %d", s.tiles, s.chunks, s.held)
	}
	maps.Copy(defines, k.layer.Defines())
	return defines
}
