package rnn

import (
	"fmt"
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Team is how the blocks that share a layer's weights reach one another.
type Team int

// The teams.
const (
	Solo    Team = iota // one block holds all the weights
	Cluster             // up to 16 blocks write to one another's shared memory
	Grid                // any number of blocks, through global memory
)

func (t Team) String() string { return [...]string{"solo", "cluster", "grid"}[t] }

// exchange names a type in exchange.cuh, cluster.cuh or grid.cuh.
type exchange string

const (
	solo        exchange = "Solo"
	cluster     exchange = "Cluster"
	gridCounted exchange = "GridCounted"
	gridTagged  exchange = "GridTagged"
)

// Shape is a persistent kernel's knobs.
type Shape struct {
	Team    Team
	Units   int // that a block owns; a multiple of 8
	Rows    int // of the batch in a strand: 1, 2, 4 or 8
	Strands int // that a team works on in turn
	// Windows cuts the sequence into that many launches, so that each layer can
	// start on a window as soon as the layer below has finished it.
	Windows int
}

func (s Shape) String() string {
	name := fmt.Sprintf("%v-u%d-r%dx%d", s.Team, s.Units, s.Rows, s.Strands)
	if s.Windows > 1 {
		name += fmt.Sprint("-wave", s.Windows)
	}
	return name
}

// Chip is what planning needs to know about a GPU.
type Chip struct {
	Major     int // of the compute capability
	SMs       int
	MaxShared int // bytes for one block
}

const (
	warpSize     = 32
	groupWarps   = 4
	laneRegs     = 512 // of one lane of one scheduler
	maxDepth     = 4
	counterBytes = 128
	maxCluster   = 16
	maxSites     = 4  // pairs of units that a crew member can keep in registers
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
	exchange exchange
	warps    int // that hold weights
	split    int // warps that share the inputs of the same outputs
	depth    int // steps that inputs are fetched ahead
	slices   [2]slice
	// The registers of a matrix warp's and of a crew's threads, if they trade.
	matrixRegs, crewRegs int
}

// slice is a warp's share of a phase's matrix, in pieces.
type slice struct{ tiles, chunks, held int }

func (s slice) pieces() int { return s.tiles * s.chunks }

// fit returns the fastest layout of a shape that the chip has room for.
func fit(l Layer, s Shape, backward bool, chip Chip) (best Kernel, ok bool) {
	base := Kernel{Shape: s, layer: l, backward: backward, exchange: s.exchange(backward)}
	if base.sites() > maxSites {
		return Kernel{}, false
	}
	for _, base.warps = range []int{4, 8} {
		for base.split = 1; base.split <= base.warps; base.split *= 2 {
			k := base
			k.divide(chip)
			for k.depth = maxDepth; k.depth > 1 && k.Shared() > chip.MaxShared; {
				k.depth /= 2
			}
			if k.Shared() <= chip.MaxShared && (!ok || k.cycles() < best.cycles()) {
				best, ok = k, true
			}
		}
	}
	return best, ok
}

func (s Shape) exchange(backward bool) exchange {
	// Tags double the bytes, and a backward round has the most.
	if s.Team == Grid && s.Strands == 1 && (s.Rows <= 2 || s.Rows <= 4 && !backward) {
		return gridTagged
	}
	return [...]exchange{Solo: solo, Cluster: cluster, Grid: gridCounted}[s.Team]
}

// divide shares each phase's matrix among the warps and their registers.
func (k *Kernel) divide(chip Chip) {
	pieces := 0
	for i, f := range k.layer.Phases() {
		outputs, inputs := f.Gates*k.Units, k.Blocks()*k.Units
		if k.backward {
			outputs, inputs = inputs, outputs
		}
		s := slice{
			tiles:  ceilDiv(outputs, tileOutputs*k.warps/k.split),
			chunks: ceilDiv(inputs*k.layer.DType.Size(), chunkBytes*k.split),
		}
		k.slices[i] = s
		pieces += s.pieces()
	}
	room := (k.allotRegisters(pieces*pieceRegs+k.workingRegs(), chip) - k.workingRegs()) / pieceRegs
	for i, s := range k.slices {
		k.slices[i].held = max(min(s.pieces(), room), 0)
		room -= k.slices[i].held
	}
}

// workingRegs returns what a matrix warp's thread needs beside its weights.
func (k Kernel) workingRegs() int {
	if !k.tensorCores() {
		return 40 + 12*k.Rows
	}
	return 40 + 8*count(k.backward)
}

// allotRegisters returns how many registers a matrix warp's thread gets. Where
// they are short, Hopper lets the crews give up those that they do not need.
func (k *Kernel) allotRegisters(wanted int, chip Chip) int {
	const most = 248
	l, equal := k.layer, k.Registers()
	extras := count(l.Peepholes) + count(l.KeepHidden) + count(l.KeepCell) + count(!k.tensorCores())
	crew := 32 + k.sites()*(48+8*extras)
	if wanted <= equal || crew >= equal || k.groups() < 3 || chip.Major != 9 {
		return equal
	}
	own := k.warps / groupWarps
	k.matrixRegs = min((equal*k.groups()-crew*(k.groups()-own))/own/8*8, roundUp(wanted, 8), most)
	k.crewRegs = (equal*k.groups() - k.matrixRegs*own) / (k.groups() - own) / 8 * 8
	return k.matrixRegs
}

// groups returns a block's warps in fours, one for each scheduler.
func (k Kernel) groups() int { return ceilDiv(k.warps+k.Strands*k.crewWarps(), groupWarps) }

// Registers returns the most that each thread can start with.
func (k Kernel) Registers() int { return min(laneRegs/k.groups()/8*8, 255) }

// TradesRegisters reports whether the kernel must start with exactly that many.
func (k Kernel) TradesRegisters() bool { return k.matrixRegs > 0 }

func (k Kernel) tensorCores() bool { return k.layer.DType != ir.Float32 || k.layer.TF32 }

// Blocks returns the size of a team.
func (k Kernel) Blocks() int { return ceilDiv(k.layer.Span(), k.Units) }

// tiles returns how many teams' worth of rows a batch has.
func (k Kernel) tiles(batch int) int { return ceilDiv(batch, k.Rows*k.Strands) }

// Teams returns how many teams to launch for each direction. Those of a [Grid]
// must all be resident, so each may have to run several tiles.
func (k Kernel) Teams(batch int, chip Chip) int {
	const maxGridY = 65535
	if k.Team == Grid {
		return min(k.tiles(batch), chip.SMs/k.Blocks()/k.layer.Direction.Count())
	}
	return min(k.tiles(batch), maxGridY)
}

// StartsEarly reports whether the kernel should load its weights while those
// ahead of it still run. It then holds its multiprocessors as it waits, so it
// must leave most of them to the kernels that it waits for.
func (k Kernel) StartsEarly(batch, windows int, chip Chip) bool {
	blocks := k.Blocks() * k.Teams(batch, chip) * k.layer.Direction.Count() * min(k.layer.Layers, windows)
	return chip.Major >= 9 && k.Team != Grid && 3*blocks <= chip.SMs
}

// sites returns the pairs of units that a crew member has.
func (k Kernel) sites() int {
	const allCrews = 8 // warps
	return ceilDiv(k.Units/2*k.Rows, ceilDiv(allCrews, k.Strands)*warpSize)
}

func (k Kernel) crewWarps() int { return ceilDiv(k.Units/2*k.Rows, k.sites()*warpSize) }

// Threads returns the size of a block.
func (k Kernel) Threads() int {
	if k.TradesRegisters() {
		return warpSize * groupWarps * k.groups()
	}
	return warpSize * (k.warps + k.Strands*k.crewWarps())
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
	return k.warps * max(k.slices[0].tiles, k.slices[1].tiles) * tileOutputs * k.Rows * 4
}

func (k Kernel) queueBytes() int {
	l, threads := k.layer, k.crewWarps()*warpSize
	pairs, states := l.Cell.Gates(), 1
	if k.backward {
		pairs, states = l.Record().Slots+1, max(threads*count(l.SavesState()), 1)
	}
	pairs += count(l.KeepHidden) + count(l.KeepCell)
	return k.depth * k.Strands * k.sites() * (pairs*threads*2*l.DType.Size() + states*8)
}

// Shared returns a block's bytes of shared memory.
func (k Kernel) Shared() int {
	const padding = 6 * 128 // for the meters and alignment
	bytes := k.Strands*((1+count(k.exchange == cluster || k.exchange == gridTagged))*k.inboxBytes()+k.localBytes()) + k.queueBytes() + padding
	for _, s := range k.slices {
		bytes += (s.pieces() - s.held) * k.warps * pieceBytes
	}
	return bytes
}

// Office returns the bytes of global memory through which a [Grid] team
// communicates, and how many of them must start as zeros. Those of all teams
// come first.
func (k Kernel) Office() (cleared, total int) {
	boxes := 2 * k.inboxBytes()
	if k.backward {
		boxes *= k.Blocks()
	}
	switch {
	case k.Team != Grid:
		return 0, 0
	case k.exchange == gridTagged:
		return 2 * boxes, 2 * boxes
	case k.backward:
		return k.Strands * counterBytes, k.Strands * (counterBytes + boxes)
	default: // the operand's padding is read but never written
		return k.Strands * (counterBytes + boxes), k.Strands * (counterBytes + boxes)
	}
}

// Files lists the kernel's sources, after those of the cells.
func (k Kernel) Files() []string {
	team := [...][]string{Solo: nil, Cluster: {"cluster.cuh"}, Grid: {"grid.cuh"}}[k.Team]
	return slices.Concat([]string{"ptx.cuh", "matrix.cuh", "exchange.cuh"}, team, []string{"team.cuh", Entry(k.backward) + ".cu"})
}

// Defines returns the kernel's macros.
func (k Kernel) Defines() map[string]any {
	_, office := k.Office()
	defines := map[string]any{
		"EXCHANGE": k.exchange, "BACKWARD": k.backward, "BLOCKS": k.Blocks(), "UNITS": k.Units, "ROWS": k.Rows, "STRANDS": k.Strands,
		"MATRIX_WARPS": k.warps, "CREW_WARPS": k.crewWarps(), "SPLIT": k.split, "DEPTH": k.depth,
		"THREADS": k.Threads(), "MATRIX_REGISTERS": k.matrixRegs, "CREW_REGISTERS": k.crewRegs,
		"SHARED_BYTES": k.Shared(), "OFFICE_BYTES": office, "COUNTER_BYTES": k.Strands * counterBytes * count(k.exchange == gridCounted),
	}
	for i, s := range k.slices {
		defines[fmt.Sprint("SLICE_", i)] = fmt.Sprintf("%d, %d, %d", s.tiles, s.chunks, s.held)
	}
	maps.Copy(defines, k.layer.Defines())
	return defines
}
