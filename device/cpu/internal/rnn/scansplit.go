package rnn

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Splits lists the ways worth trying to divide the scan, the likeliest first.
func (s *Scan) Splits(host Host) []Split {
	step := s.nanoseconds(host)
	threads := host.Pool.Workers(step * s.op.Scan.Steps)
	byRows := Split{Groups: threads, Shares: 1}
	if s.op.Scan.Stops {
		byRows.Groups = 1
	}
	switch {
	case len(s.products) > 0:
	case s.op.Scan.Stops:
		return []Split{byRows}
	default:
		return s.withLanes(byRows)
	}

	batch := s.extents[s.batchAxis]
	others := s.extents.Size() / batch // which have weights of their own
	cores := threads / others
	narrowest := s.products[0].Outputs
	for _, p := range s.products {
		narrowest = min(narrowest, p.Outputs)
		for _, gate := range p.gates {
			if s.isUnitwise {
				narrowest = min(narrowest, gate.len())
			}
		}
	}
	shares := min(cores, step/others/minStep/len(s.products), narrowest/minShare)
	if shares < 2 {
		return []Split{byRows}
	}
	if s.op.Scan.Stops {
		return []Split{{Groups: 1, Shares: shares}, byRows}
	}
	byUnits := Split{Groups: others * min(cores/shares, max(batch/fewRows, 1)), Shares: shares}
	splits := []Split{byUnits, byRows}
	if batch >= cores*fewRows && s.weights()*s.dtype.Size() <= cached || batch >= cores*manyRows {
		splits = []Split{byRows, byUnits}
	}
	return withFewerShares(splits, batch*others)
}

// weights returns the elements of all matrices that a row is multiplied by.
func (s *Scan) weights() (elements int) {
	for _, p := range s.products {
		elements += p.Blocks * p.Inputs * p.Outputs
	}
	return elements
}

// withLanes offers vectors across the rows where a row is short.
func (s *Scan) withLanes(along Split) []Split {
	const longRow = 64
	across := along
	across.Across = true
	busiest := slices.MaxFunc(s.loops[0], func(a, b ir.Loop) int { return s.work(a) - s.work(b) })
	innermost := busiest.Shape[len(busiest.Shape)-1]
	switch lanes := s.extents[s.laneAxis()]; {
	case innermost == 1 || innermost >= longRow || lanes <= min(innermost, shareUnit/2):
		return []Split{along}
	case innermost%shareUnit != 0 && lanes > innermost:
		return []Split{across, along}
	}
	return []Split{along, across}
}

// laneAxis returns the row axis that vectors would run across: the last, unless it is short.
func (s *Scan) laneAxis() int {
	last := len(s.extents) - 1
	if s.extents[last] >= shareUnit {
		return last
	}
	return slices.Index(s.extents, slices.Max(s.extents))
}

// nanoseconds estimates one core's time for a step.
func (s *Scan) nanoseconds(host Host) int {
	const instructionsPerNanosecond = 25
	instructions := 0
	for _, l := range slices.Concat(s.loops...) {
		instructions += s.work(l)
	}
	rows, batch := s.extents.Size(), s.extents[s.batchAxis]
	products := gemm.New[float32](host.Level).Nanoseconds(rows / batch * max(batch, fewRows) * s.weights())
	return products + instructions/instructionsPerNanosecond
}

// A block's largest buffer has about so many elements. Fewer would not repay the cost of
// starting its loops, and more would leave the cache. Beside weights there is less room,
// but they are read once for each block.
const (
	cachedElements = 16 << 10
	besideWeights  = 2 << 10
	minLanes       = 256
	mostRows       = 48
)

// box returns the extents of a block of rows.
func (s *Scan) box(split Split) []int {
	if s.op.Scan.Stops {
		return s.extents
	}
	box := slices.Repeat([]int{1}, len(s.extents))
	if len(s.products) > 0 {
		batch := s.extents[s.batchAxis]
		groups := intmath.CeilDiv(split.Groups, s.extents.Size()/batch)
		if split.Shares == 1 {
			rows := max(mostRows, besideWeights/s.widest())
			if s.weights() <= fewRows*s.widest() { // it is the states that must stay near
				rows = min(rows, max(cachedElements/s.widest(), 1))
			}
			groups *= intmath.CeilDiv(batch, groups*rows)
		}
		box[s.batchAxis] = intmath.CeilDiv(batch, groups)
		return box
	}
	wanted := max(cachedElements/s.widest(), 1)
	if split.Across {
		wanted = max(wanted, minLanes)
	}
	wanted = min(wanted, intmath.CeilDiv(s.extents.Size(), split.Groups))
	fill := func(axis, unit int) {
		box[axis] = min(gemm.EvenStep(s.extents[axis], wanted, unit), s.extents[axis])
		wanted = max(wanted/s.extents[axis], 1)
	}
	lanes := -1
	if split.Across || s.widest() == 1 {
		lanes = s.laneAxis()
		fill(lanes, shareUnit)
	}
	for axis := range slices.Backward(s.extents) {
		if axis != lanes {
			fill(axis, 1)
		}
	}
	return box
}
