package rnn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Tiles is a kernel that spreads each row over the registers of a grid of threads; see tiles.cu.
type Tiles struct {
	*Rows
	*tiledStep
	// Lanes counts the grid's threads each way.
	Lanes [ways]int

	chip   Chip
	cycles float64 // an estimate, for ranking
}

const (
	mostTileThreads   = 512
	leastBlockThreads = 128
	// Past this a kernel takes seconds to compile.
	maxTileWork = 2500 // instructions in a step
)

// TileKernels returns those that fit a chip, the likeliest first, or why there is none.
func TileKernels(r *Rows, chip Chip) ([]Tiles, error) {
	if chip.Major < 8 {
		return nil, errors.New("the GPU has no asynchronous copies")
	}
	step := tiledStepOf(r.FusedScan)
	var kernels []Tiles
	for d := 1; d < 2*step.extents[down]; d *= 2 {
		for a := 1; a < 2*step.extents[across] && a <= warpSize; a *= 2 {
			k := Tiles{Rows: r, tiledStep: step, Lanes: [ways]int{down: d, across: a}, chip: chip}
			if k.rowThreads() > 1 && k.rowThreads() <= mostTileThreads && k.estimate() {
				kernels = append(kernels, k)
			}
		}
	}
	if len(kernels) == 0 {
		return nil, errors.New("a row does not fit the registers of a block")
	}
	slices.SortStableFunc(kernels, func(a, b Tiles) int { return cmp.Compare(a.cycles, b.cycles) })
	return kernels, nil
}

func (k Tiles) String() string { return fmt.Sprintf("tiles/%dx%d", k.Lanes[down], k.Lanes[across]) }

func (k Tiles) rowThreads() int { return k.Lanes[down] * k.Lanes[across] }

func (k Tiles) rowWarps() int { return intmath.CeilDiv(k.rowThreads(), warpSize) }

// RowsInBlock returns how many rows a block has. Where a row has several warps, it has one.
func (k Tiles) RowsInBlock() int {
	least := max(warpSize/k.rowThreads(), 1)
	rows := least
	for k.rowWarps() == 1 && rows*k.rowThreads() < leastBlockThreads && k.Batch*k.Groups >= 2*rows*k.chip.SMs*9/10 {
		rows *= 2
	}
	// Rows that differ only on the last axis may share some of their inputs.
	for fewer := rows; fewer >= least; fewer /= 2 {
		if k.lastExtent()%fewer == 0 {
			return fewer
		}
	}
	return rows
}

// lastExtent returns that of the batch's last axis.
func (k Tiles) lastExtent() int {
	if k.Batch == 1 {
		return 1
	}
	return k.Rows.Rows[k.Axes[len(k.Axes)-1]]
}

// Threads returns the size of a block.
func (k Tiles) Threads() int { return k.RowsInBlock() * k.rowThreads() }

// Launched returns the blocks of one group.
func (k Tiles) Launched() int { return intmath.CeilDiv(k.Batch, k.RowsInBlock()) }

// cut is how an axis is shared among the lanes of one way. They take turns at runs of width elements.
type cut struct{ extent, lanes, width int }

func (k Tiles) cutOf(loop tiledLoop, axis int) cut {
	c := cut{extent: loop.Shape[axis], lanes: 1, width: 1}
	way := loop.ways[axis]
	if way == inSlots {
		return c
	}
	c.lanes = k.Lanes[way]
	for _, width := range []int{2, 4} {
		wider := cut{c.extent, c.lanes, width}
		if way == across && c.extent%width == 0 && wider.slots() <= c.slots() {
			c = wider
		}
	}
	return c
}

// slots returns the elements that a thread has room for.
func (c cut) slots() int { return intmath.CeilDiv(c.extent, c.lanes*c.width) * c.width }

// place returns the first lane's element in a slot, and how many lanes have one there.
func (c cut) place(slot int) (element, lanes int) {
	first := slot / c.width * c.width * c.lanes
	return first + slot%c.width, min((c.extent-first)/c.width, c.lanes)
}

// The estimates are in cycles, and only order the candidates.
const (
	shuffleCycles = 24
	meetingCycles = 90
)

// estimate sets the cycles of a step, and reports whether it fits a thread.
func (k *Tiles) estimate() bool {
	work, held := 0, 0
	waits := map[int]int{} // by stage
	counted := make([]bool, len(k.buffers))
	for _, loop := range k.loops {
		slotsOn := func(axes uint) int {
			slots := 1
			for axis := range loop.Shape {
				if axes>>axis&1 == 1 {
					slots *= k.cutOf(loop, axis).slots()
				}
			}
			return slots
		}
		varies := make([]uint, len(loop.Body))
		for r, instr := range loop.Body {
			varies[r] = axesOf(instr.Access)
			for _, arg := range argsOf(instr) {
				varies[r] |= varies[arg]
			}
			if instr.Fn != ir.Load {
				work += slotsOn(varies[r]) * count(instr.Fn != ir.Const)
			} else if b := instr.Access.Operand; b < k.Step.Inputs && !counted[b] {
				counted[b] = true
				held += slotsOn(varies[r])
			}
		}
		for _, store := range loop.Stores {
			results := slotsOn(axesOf(store.Access))
			shuffles, parts := k.folds(loop)
			work += results * (2*shuffles + 2*(parts-1) + count(k.Step.Role(store.Access.Operand) == ir.StepOutput))
			waits[loop.stage] = max(waits[loop.stage], shuffles*shuffleCycles+count(parts > 1)*meetingCycles)
		}
	}
	work += 2 * held
	warps := intmath.CeilDiv(k.Launched()*k.Groups, k.chip.SMs) * k.Threads() / warpSize
	k.cycles = float64(work*intmath.CeilDiv(warps, groupWarps) + sum(slices.Collect(maps.Values(waits))))
	const spare = 40
	return work <= maxTileWork && held+spare <= min(255, laneRegs/intmath.CeilDiv(k.rowWarps(), groupWarps))
}

// axesOf returns a bit for each axis that an access moves along.
func axesOf(a ir.Access) (axes uint) {
	for axis, stride := range a.Strides {
		axes |= uint(count(stride != 0)) << axis
	}
	return axes
}

// lanesInWarp returns those of a way that a warp has.
func (k Tiles) lanesInWarp(w way) int {
	if w == down {
		return k.Lanes[down] / k.rowWarps()
	}
	return k.Lanes[across]
}

// folds returns the shuffles that each result of a loop takes, and the warps that then have a part of it.
func (k Tiles) folds(loop tiledLoop) (shuffles, parts int) {
	parts = 1
	for w := range way(ways) {
		if loop.reduces(w) {
			shuffles += bits.TrailingZeros(uint(k.lanesInWarp(w)))
			parts *= k.Lanes[w] / k.lanesInWarp(w)
		}
	}
	return shuffles, parts
}

// TileCode is what it takes to compile and launch a [Tiles].
type TileCode struct {
	// Source goes between tiles.cuh and tiles.cu.
	Source  string
	Defines map[string]any
	Shared  int // bytes
}

// Generate returns the kernel's code, unless a step needs more shared memory than there is.
func (k Tiles) Generate() (TileCode, error) {
	row := newTileWriter(k)
	row.write()
	fetch, err := newTileFetcher(k, row.staged, row.exchanged)
	if err != nil {
		return TileCode{}, err
	}
	defines := k.defines()
	maps.Copy(defines, elementDefines(ir.Float32, false))
	maps.Copy(defines, map[string]any{"DOWN": k.Lanes[down], "ACROSS": k.Lanes[across], "ROWS": k.RowsInBlock(), "RUN": fetch.run})
	if k.Step.Computes(ir.Equal) {
		defines["REPEATABLE"] = true
	}
	return TileCode{Source: fetch.source() + row.source(), Defines: defines, Shared: fetch.shared()}, nil
}
