package rnn

import (
	"fmt"
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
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
	Team     Team
	Units    int // that a block owns; a multiple of 8
	Rows     int // of the batch in a subtile: 1, 2, 4 or 8
	Subtiles int // groups of rows that a team works on in turn
	// Windows cuts the sequence into that many launches, so that each layer can
	// start on a window as soon as the layer below has finished it.
	Windows int
}

// String leaves out the number of windows, so that a name that was chosen for
// one sequence length serves those near it.
func (s Shape) String() string {
	name := fmt.Sprintf("%v-u%d-r%dx%d", s.Team, s.Units, s.Rows, s.Subtiles)
	if s.Windows > 1 {
		name += "-wave"
	}
	return name
}

// Chip is what planning needs to know about a GPU.
type Chip struct {
	Major      int // of the compute capability
	SMs        int
	MaxShared  int // bytes for one block
	MaxCluster int // blocks; 0 if they cannot write to one another
	// StartsEarly says that a kernel can start before the one ahead has ended.
	StartsEarly bool
}

// isHopper reports whether the chip has wgmma, and lets warps trade registers.
func (c Chip) isHopper() bool { return c.Major == 9 }

const (
	warpSize   = 32
	groupWarps = 4   // one for each of a multiprocessor's schedulers
	laneRegs   = 512 // of one lane of one scheduler
	maxSites   = 4   // pairs of units that a cell thread can keep in registers
	maxDepth   = 4

	// A piece of a matrix is tileOutputs outputs by chunkBytes of inputs.
	chunkBytes  = 64
	tileOutputs = 16
	pieceBytes  = chunkBytes * tileOutputs
	pieceRegs   = pieceBytes / warpSize / 4

	counterBytes = 128 // a cache line
)

// Kernel is a persistent kernel fitted to a chip.
type Kernel struct {
	Shape
	// Traceable uses slower barriers that NVIDIA's racecheck can follow. It does not see a
	// thread arrive at a named barrier without waiting, nor a store count on a meter.
	Traceable bool

	sweep    *Sweep
	exchange exchange
	warps    int // that hold weights
	split    int // warps that share the inputs of the same outputs
	depth    int // steps that inputs are fetched ahead
	slices   [maxPhases]slice
	// The registers of a matrix warp's and of a cell warp's threads, if they trade.
	matrixRegs, cellRegs int
}

// slice is a warp's share of a phase's matrix, in pieces.
type slice struct{ tiles, chunks, held int }

func (s slice) pieces() int { return s.tiles * s.chunks }

// fit returns the fastest layout of a shape that the chip has room for.
func fit(sweep *Sweep, s Shape, chip Chip) (best Kernel, ok bool) {
	base := Kernel{Shape: s, sweep: sweep, exchange: s.exchange(sweep.Scatters)}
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

func (s Shape) exchange(scatters bool) exchange {
	// Tags double the bytes, and scattering has the most.
	if s.Team == Grid && s.Subtiles == 1 && (s.Rows <= 2 || s.Rows <= 4 && !scatters) {
		return gridTagged
	}
	return [...]exchange{Solo: solo, Cluster: cluster, Grid: gridCounted}[s.Team]
}

func (k Kernel) tensorCores() bool { return k.sweep.DType != ir.Float32 || k.sweep.TF32 }

// Sweep returns what the kernel runs.
func (k Kernel) Sweep() *Sweep { return k.sweep }

// Blocks returns the size of a team.
func (k Kernel) Blocks() int { return intmath.CeilDiv(k.sweep.Span(), k.Units) }

// tiles returns how many teams' worth of rows a batch has.
func (k Kernel) tiles(batch int) int { return intmath.CeilDiv(batch, k.Rows*k.Subtiles) }

// Teams returns how many teams to launch for each direction. Those of a [Grid]
// must all be resident, so each may have to run several tiles.
func (k Kernel) Teams(batch int, chip Chip) int {
	const maxGridY = 65535
	if k.Team == Grid {
		return min(k.tiles(batch), chip.SMs/k.Blocks()/k.sweep.Groups)
	}
	return min(k.tiles(batch), maxGridY)
}

// StartsEarly reports whether the kernel should load its weights while those
// ahead of it still run. It then holds its multiprocessors as it waits, so it
// must leave most of them to the kernels that it waits for.
func (k Kernel) StartsEarly(batch, windows int, chip Chip) bool {
	blocks := k.Blocks() * k.Teams(batch, chip) * k.sweep.Groups * min(k.sweep.Layers, windows)
	return chip.StartsEarly && k.Team != Grid && 3*blocks <= chip.SMs
}

// sites returns the pairs of units that a cell thread has.
func (k Kernel) sites() int {
	const allCellWarps = 8 // warps
	return intmath.CeilDiv(k.Units/2*k.Rows, intmath.CeilDiv(allCellWarps, k.Subtiles)*warpSize)
}

func (k Kernel) cellWarps() int { return intmath.CeilDiv(k.Units/2*k.Rows, k.sites()*warpSize) }

// Threads returns the size of a block.
func (k Kernel) Threads() int {
	if k.TradesRegisters() {
		return warpSize * groupWarps * k.groups()
	}
	return warpSize * (k.warps + k.Subtiles*k.cellWarps())
}

// Files lists the kernel's sources, after the sweep's own.
func (k Kernel) Files() []string {
	team := [...][]string{Solo: nil, Cluster: {"cluster.cuh"}, Grid: {"grid.cuh"}}[k.Team]
	main := "gather.cu"
	if k.sweep.Scatters {
		main = "scatter.cu"
	}
	return slices.Concat([]string{"ptx.cuh", "matrix.cuh", "exchange.cuh"}, team, []string{"team.cuh", main})
}

// Defines returns the kernel's macros.
func (k Kernel) Defines() map[string]any {
	_, mailbox := k.Mailbox()
	defines := map[string]any{
		"EXCHANGE":         k.exchange,
		"SCATTERS":         k.sweep.Scatters,
		"BLOCKS":           k.Blocks(),
		"UNITS":            k.Units,
		"ROWS":             k.Rows,
		"SUBTILES":         k.Subtiles,
		"MATRIX_WARPS":     k.warps,
		"CELL_WARPS":       k.cellWarps(),
		"SPLIT":            k.split,
		"DEPTH":            k.depth,
		"THREADS":          k.Threads(),
		"MATRIX_REGISTERS": k.matrixRegs,
		"CELL_REGISTERS":   k.cellRegs,
		"TRACEABLE":        k.Traceable,
		"SHARED_BYTES":     k.Shared(),
		"MAILBOX_BYTES":    mailbox,
		"COUNTER_BYTES":    k.Subtiles * counterBytes * count(k.exchange == gridCounted),
	}
	for i, s := range k.slices {
		defines[fmt.Sprint("SLICE_", i)] = fmt.Sprintf("%d, %d, %d", s.tiles, s.chunks, s.held)
	}
	maps.Copy(defines, k.sweep.defines(k.Blocks()*k.Units))
	return defines
}
