package opencl

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// maxScattered is the longest axis whose places fit half of a key.
const maxScattered = math.MaxInt32

// scatter sorts each column of the indices, so that an element of the result can find its
// updates and take them in order.
func (b *builder) scatter(op ir.Scatter, call driver.Call) *kernel {
	const (
		firstRun = 128     // keys that are sorted by counting
		stretch  = 1 << 12 // updates of one element that are folded beforehand
		keyBytes = 8
		bisect   = 32 * accessWork
	)
	updates, indices, out := call.In[0], call.In[1], call.Out[0]
	ix := csource.IndexerFor(updates, out)
	m := updates.Shape[1]
	combine := "Replace"
	if op.Combine != 0 {
		combine = op.Combine.String()
	}
	code := b.file("scatter.cl", macros{
		"T":       out.DType,
		"W":       out.DType.Compute(),
		"INDEX":   indices.DType,
		"I":       ix.I,
		"COMBINE": combine,
		"SUMS":    op.Combine == ir.Add && out.DType.IsFloat(),
		"RUN":     firstRun,
		"STRETCH": stretch,
	})
	columns := ir.Shape{indices.Shape[0], 1, indices.Shape[2]}
	keys := columns.Size() * m
	totals := ir.TypeOf(out.DType.Compute(), out.Shape[0], m/stretch, out.Shape[2])
	extents := slices.Concat(
		ix.Divisors(m, op.N, out.Shape[2], columns[2], m/stretch),
		ix.Numbers(keys, out.Shape.Size(), totals.Shape.Size()),
		ix.Numbers(indices.Shape.BroadcastStrides()...),
		ix.Numbers(columns.BroadcastStrides()...))
	var space layout
	first := space.take(keys * keyBytes)
	second := space.take(keys * keyBytes)
	totalsAt := space.take(totals.Bytes())
	return &kernel{workspace: space.size, record: func(r *recorder, at operands) {
		sorted, spare := at.workspace.plus(first), at.workspace.plus(second)
		r.start(code.items("sort_runs", keys, b.threads, firstRun*accessWork), at.in[1], sorted, extents)
		for run := firstRun; run < m; run *= 2 {
			r.start(code.items("merge_runs", keys, b.threads, bisect), sorted, spare, extents, ix.Numbers(run))
			sorted, spare = spare, sorted
		}
		folded := at.workspace.plus(totalsAt)
		if m >= stretch {
			r.start(code.items("fold_stretches", totals.Shape.Size(), b.threads, stretch*accessWork), at.in[0], sorted, folded, extents)
		}
		work := bisect + min(m/op.N, stretch)*accessWork
		r.start(code.items("scatter", out.Shape.Size(), b.threads, work), at.in[0], sorted, folded, at.in[2], at.out[0], extents)
	}}
}
