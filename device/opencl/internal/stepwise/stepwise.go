// Package stepwise turns an [ir.FusedScan] into OpenCL C that takes a launch for each step.
// All of the device shares the step's product, so it suits cells whose weights are too many
// for one work-group to read at each step. It needs no device.
//
// A work-group multiplies for a tile of rows and units, and then runs the cell on them as far
// as the operands of the next product, which may be the next step's. Products that wait for
// one another take a launch each, and the others share one.
package stepwise

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Limits are what a device has.
type Limits struct {
	Units       int // compute units
	Threads     int // in a work-group; a power of two
	LocalMemory int
}

// Tile is a work-group's part of a step.
type Tile struct{ Rows, Units int }

func (t Tile) String() string { return fmt.Sprintf("step%dx%d", t.Rows, t.Units) }

var (
	tileRows  = []int{1, 2, 4, 8, 16, 32}
	tileUnits = []int{4, 8, 16, 32, 64}
)

const (
	minThreads = 64
	maxThreads = 512
	maxOwnRows = 2048 // of all the work-items together, whose sums then take 32 KiB
	// A work-item multiplies a quad of columns by its own rows, for a slice of the inputs.
	quad     = 4
	maxOwn   = 8
	minSlice = 4
	maxAhead = 4 // terms that it has loaded and not yet added
	// The slices' sums are added in two stages, with at most maxLeaders left after the first.
	maxLeaders = 8
	// maxLaunches bounds the commands that a program holds for one scan.
	maxLaunches = 1 << 18
)

// scan is what all tiles have in common.
type scan struct {
	ir.FusedScan
	*cell.Formula
	index ir.DType
	units int
	// The weights differ along the row axes of the copies, and a tile's rows lie along the others.
	copyAxes, rowAxes []int
	// rounds holds the phases of each launch of a step.
	rounds [][]int
}

// Kernel is one way to run a scan.
type Kernel struct {
	*scan
	Tile    Tile
	Threads int
	// Workspace is the bytes that the launches share.
	Workspace int

	products []product   // for each phase
	kept     map[int]int // where the sites keep a register between launches
}

// product is how a work-group takes a phase.
type product struct {
	cell.Phase
	dtype ir.DType // of the weights
	// Some work-items from a first on share the inputs, which are padded to the depth.
	first, members         int
	slices, leaders, ahead int
	depth, columns         int
	weightsAt, operandsAt  int // in the workspace
}

// Kernels returns those that fit a device, the likeliest first. There are none for a step
// whose units meet elsewhere than in products. Index reaches every element of the scan's tensors.
func Kernels(op ir.FusedScan, index ir.DType, limits Limits) []*Kernel {
	s := newScan(op, index)
	if s == nil {
		return nil
	}
	var kernels []*Kernel
	for _, rows := range tileRows {
		for _, units := range tileUnits {
			if k := s.largestFit(Tile{rows, units}, limits); k != nil {
				kernels = append(kernels, k)
			}
		}
		if rows >= s.rowsOfCopy() {
			break
		}
	}
	slices.SortStableFunc(kernels, func(a, b *Kernel) int { return cmp.Compare(a.cost(limits), b.cost(limits)) })
	return kernels
}

func newScan(op ir.FusedScan, index ir.DType) *scan {
	formula, err := cell.Unitwise(op.Step)
	if err != nil || len(formula.Phases) == 0 {
		return nil
	}
	s := &scan{FusedScan: op, Formula: formula, index: index, units: max(formula.Span(), 1), rounds: roundsOf(formula)}
	for _, p := range s.Phases {
		if op.Step.Role(p.Weights) != ir.SharedInput {
			return nil
		}
		for _, operand := range p.Operands {
			s.units = max(s.units, operand.Width)
		}
	}
	for _, state := range s.States {
		s.units = max(s.units, state.Next.Width)
	}
	if op.Scan.Steps*len(s.rounds) > maxLaunches || op.Rows.Size()*s.units > math.MaxInt32/2 {
		return nil
	}
	for axis := range op.Rows {
		if slices.ContainsFunc(s.Phases, func(p cell.Phase) bool { return op.Ports[p.Weights].Rows[axis] != 0 }) {
			s.copyAxes = append(s.copyAxes, axis)
		} else {
			s.rowAxes = append(s.rowAxes, axis)
		}
	}
	return s
}

// roundsOf puts each phase in the round after the last one whose results it needs.
func roundsOf(f *cell.Formula) (rounds [][]int) {
	known := make([]int, len(f.Body)) // the round that can use each product's result
	for i, p := range f.Phases {
		round := 0
		for r, needed := range f.Cone(registersOf(p.Operands)...) {
			if needed {
				round = max(round, known[r])
			}
		}
		for _, leaf := range p.Results {
			known[f.Leaves[leaf].Register] = round + 1
		}
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], i)
	}
	return rounds
}

func registersOf(stores []cell.Store) (registers []int) {
	for _, store := range stores {
		registers = append(registers, store.Register)
	}
	return registers
}

func inputsOf(p cell.Phase) int {
	last := p.Operands[len(p.Operands)-1]
	return last.Offset + max(last.Width, 1)
}

func (s *scan) copies() int { return ir.Permute(s.Rows, s.copyAxes).Size() }

func (s *scan) rowsOfCopy() int { return ir.Permute(s.Rows, s.rowAxes).Size() }

func (s *scan) stored(buffer int) ir.DType { return s.Step.Buffers[buffer].DType }

// largestFit returns a tile's kernel with as many work-items as fit, or nil.
func (s *scan) largestFit(t Tile, limits Limits) *Kernel {
	for threads := min(limits.Threads, maxThreads, maxOwnRows/t.own()); threads >= max(t.sites(), minThreads); threads /= 2 {
		k := &Kernel{scan: s, Tile: t}
		if k.share(threads) && k.localBytes() <= limits.LocalMemory {
			k.layOut()
			return k
		}
	}
	return nil
}

func (t Tile) sites() int { return t.Rows * t.Units }

// own returns the rows that a work-item multiplies.
func (t Tile) own() int { return min(t.Rows, maxOwn) }

// share divides at most so many work-items among each round's products, if they are enough.
func (k *Kernel) share(threads int) bool {
	weights := func(p cell.Phase) int { return inputsOf(p) * len(p.Results) }
	k.products = make([]product, len(k.Phases))
	busy := k.Tile.sites()
	for _, round := range k.rounds {
		total := 0
		for _, phase := range round {
			total += weights(k.Phases[phase])
		}
		first := 0
		for _, phase := range round {
			p := k.product(k.Phases[phase], threads*weights(k.Phases[phase])/total)
			p.first = first
			first += p.members
			k.products[phase] = p
		}
		busy = max(busy, first)
	}
	k.Threads = intmath.RoundUp(busy, minThreads)
	return k.Threads <= threads
}

// product cuts a phase's inputs into slices for about so many work-items.
func (k *Kernel) product(phase cell.Phase, threads int) product {
	p := product{Phase: phase, dtype: k.stored(phase.Weights), columns: len(phase.Results) * k.Tile.Units}
	inputs := inputsOf(phase)
	inSlice := p.columns / quad * (k.Tile.Rows / k.Tile.own())
	p.slices = max(min(threads/inSlice, inputs/minSlice), 1)
	p.leaders = min(max(p.slices/(quad*k.Tile.own()), 1), maxLeaders)
	p.slices -= p.slices % p.leaders
	p.members = p.slices * inSlice
	terms := intmath.CeilDiv(inputs, p.slices)
	batches := intmath.CeilDiv(terms, maxAhead)
	p.ahead = intmath.CeilDiv(terms, batches)
	p.depth = batches * p.ahead * p.slices
	return p
}

// partials returns the number of a product's partial sums.
func (k *Kernel) partials(p product) int { return p.slices * k.Tile.Rows * p.columns }

func (k *Kernel) localBytes() (most int) {
	for _, round := range k.rounds {
		bytes := 0
		for _, p := range ir.Permute(k.products, round) {
			bytes += k.partials(p) * p.dtype.Compute().Size()
		}
		most = max(most, bytes)
	}
	return most
}

// isFromStart reports whether the first launch hands a leaf to the sites. The others then need
// not be passed its tensor.
func isFromStart(leaf cell.Leaf) bool {
	return leaf.Role == ir.CurrentState || leaf.Role == ir.SharedInput
}

// layOut divides the workspace as stepwise.cl says.
func (k *Kernel) layOut() {
	take := func(elements int, d ir.DType) int {
		offset := k.Workspace
		k.Workspace += driver.Aligned(elements * d.Size())
		return offset
	}
	k.kept = map[int]int{}
	keep := func(leaf int) {
		r := k.Leaves[leaf].Register
		k.kept[r] = take(k.Groups()*k.Tile.sites(), k.Body[r].DType)
	}
	for i, leaf := range k.Leaves {
		if isFromStart(leaf) {
			keep(i)
		}
	}
	for _, phase := range slices.Concat(k.rounds[:len(k.rounds)-1]...) {
		for _, result := range k.Phases[phase].Results {
			keep(result)
		}
	}
	for i := range k.products {
		p := &k.products[i]
		p.weightsAt = take(k.copies()*k.across()*p.depth*p.columns, p.dtype)
		p.operandsAt = take(k.copies()*k.down()*2*p.depth*k.Tile.Rows, p.dtype.Compute())
	}
}

func (k *Kernel) down() int { return intmath.CeilDiv(k.rowsOfCopy(), k.Tile.Rows) }

func (k *Kernel) across() int { return intmath.CeilDiv(k.units, k.Tile.Units) }

// Groups returns the number of work-groups in each launch.
func (k *Kernel) Groups() int { return k.copies() * k.down() * k.across() }

// Work returns about the multiply-adds of one group in one step. An access to memory counts as eight.
func (k *Kernel) Work() int {
	const access = 8
	work := k.Tile.sites() * len(k.Body) * access
	for _, p := range k.products {
		work += p.depth * (k.Tile.Rows*p.columns + (k.Tile.Rows+p.columns)*access)
	}
	return work
}

// cost guesses a step's time, in multiply-adds. It only decides which tiles are timed.
func (k *Kernel) cost(limits Limits) int {
	const latency = 1 << 16 // of a group, however little it does
	return intmath.CeilDiv(k.Groups(), limits.Units) * (k.Work() + latency*len(k.rounds))
}
