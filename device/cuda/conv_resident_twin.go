package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// This file plans resident_twin.cuh, which makes a 1×1 filter's gradient together with the input's.

// twinShapes lists those to try for a sum of so many steps. Fewer warps have more registers, and
// fewer copies of the filter's gradient, which a card with less shared memory may need.
func twinShapes(steps int) []residentShape {
	const many, few = 384, 256
	return []residentShape{
		{chunks: 1, vector: 8, tiles: 2, deep: min(steps, 2), threads: many},
		{chunks: 1, vector: 4, tiles: 2, deep: min(steps, 3), threads: many},
		{chunks: 1, vector: 4, tiles: 4, deep: min(steps, 2), threads: few},
		{chunks: 1, vector: 2, tiles: 2, deep: min(steps, 3), threads: many},
		{chunks: 1, vector: 2, tiles: 4, deep: min(steps, 2), threads: few},
		{chunks: 3, vector: 4, tiles: 2, deep: 1, threads: few},
	}
}

// twinLanes returns those of four neighbours that have a share of the filter's gradient.
func (t resident) twinLanes() int { return min(intmath.CeilDiv(t.In, 2*t.vector), 4) }

// twinBytes returns the room for all warps' sums of that gradient, which end the shared memory.
func (t resident) twinBytes() int {
	if !t.guests.hasTwin() {
		return 0
	}
	columns := t.chunks * 2 * t.twinLanes() * t.vector
	return t.threads / warp * intmath.RoundUp(t.Out, residentStep) * columns * ir.Float32.Size()
}

// twinArgument returns the kernel's Twin, if it has so many parts.
func (t resident) twinArgument(m operands, parts int) []byte {
	var x cu.Ptr
	if t.guests.hasTwin() {
		x = ir.Divide(t.guests.joint, m.in, m.out).Twin.In[0]
	}
	partial := m.workspace.Add(t.partials(parts).twinOffset())
	return slices.Concat(csource.Number(ir.Int64, int(x)), csource.Number(ir.Int64, int(partial)),
		narrowIndex.Numbers((t.sharedBytes()-t.twinBytes())/chunkBytes, t.twinLanes()))
}
