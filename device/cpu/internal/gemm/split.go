package gemm

import (
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/intmath"
)

// Job divides a product's result into rectangles that can be computed at once.
type Job struct{ rows, cols axis }

// axis cuts an extent into parts, at multiples of unit.
type axis struct{ extent, unit, parts int }

func (a axis) cut(part int) int {
	if part == a.parts {
		return a.extent
	}
	units := intmath.CeilDiv(a.extent, a.unit)
	nearest := (2*a.extent*part/a.parts + a.unit) / (2 * a.unit)
	return min(max(nearest, part), units-(a.parts-part)) * a.unit
}

func (a axis) largest() (n int) {
	for part := range a.parts {
		n = max(n, a.cut(part+1)-a.cut(part))
	}
	return n
}

// Split divides the product of [m,k] and [k,n] among threads.
func (e Engine[T]) Split(m, n, k, threads int) Job {
	// Fetching a column of the right factor, or a row of the left, takes as long as
	// multiplying it by about this many of the other's.
	const columnCost, rowCost = 16, 8
	var best Job
	bestCost := 0
	for rowParts := 1; rowParts <= min(threads, intmath.CeilDiv(m, micro.TileRows)); rowParts++ {
		job := Job{axis{m, micro.TileRows, rowParts}, axis{n, e.Panel(), min(threads/rowParts, intmath.CeilDiv(n, e.Panel()))}}
		cost := (job.rows.largest() + columnCost) * (e.Whole(job.cols.largest()) + rowCost)
		if bestCost == 0 || cost < bestCost {
			best, bestCost = job, cost
		}
	}
	if threads > 1 {
		// Blocks are separate work anyway, and as parts they can go to an idle core.
		width := best.cols.largest()
		blocks := intmath.CeilDiv(width, e.blockWidth(width, EvenStep(k, blockDepth, 8)))
		best.cols.parts = min(best.cols.parts*blocks, intmath.CeilDiv(n, e.Panel()))
	}
	return best
}

// Parts returns the number of rectangles.
func (j Job) Parts() int { return j.rows.parts * j.cols.parts }

// Bounds returns a part's rows [r0, r1) and columns [c0, c1).
func (j Job) Bounds(part int) (r0, r1, c0, c1 int) {
	if j.Parts() == 1 {
		return 0, j.rows.extent, 0, j.cols.extent
	}
	r, c := part/j.cols.parts, part%j.cols.parts
	return j.rows.cut(r), j.rows.cut(r + 1), j.cols.cut(c), j.cols.cut(c + 1)
}

// MulPart does one part of [Engine.Mul].
func (e Engine[T]) MulPart(job Job, part int, c, a, b Matrix[T], ep Epilogue[T], scratch []T) {
	r0, r1, c0, c1 := job.Bounds(part)
	e.Mul(c.Slice(r0, r1, c0, c1), a.Slice(r0, r1, 0, a.Cols), b.Slice(0, b.Rows, c0, c1),
		ep.From(c0, r0*c.RowStride+c0), scratch)
}

// MulPackedPart does one part of [Engine.MulPacked].
func (e Engine[T]) MulPackedPart(job Job, part int, c, a Matrix[T], b Packed[T], ep Epilogue[T]) {
	r0, r1, c0, c1 := job.Bounds(part)
	e.MulPacked(c.Slice(r0, r1, c0, c1), a.Slice(r0, r1, 0, a.Cols), b.Columns(c0, c1), ep.From(c0, r0*c.RowStride+c0))
}
