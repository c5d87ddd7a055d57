package opencl

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// maxScattered is the longest axis whose places fit half of a key.
const maxScattered = math.MaxInt32

// indexStrides returns the strides of indices, with 0 on the axes they share.
func indexStrides(indices ir.Type) []int {
	strides := indices.Shape.Strides()
	for axis, extent := range indices.Shape {
		if extent == 1 {
			strides[axis] = 0
		}
	}
	return strides
}

func (b *builder) gather(call driver.Call) *kernel {
	data, indices, out := call.In[0], call.In[1], call.Out[0]
	ix := indexerFor(data, out)
	vector := 1
	if indices.Shape[2] == 1 {
		vector = vectorWidth(data.Shape[2])
	}
	word := map[int]ir.DType{1: ir.Uint8, 2: ir.Uint16, 4: ir.Uint32, 8: ir.Uint64}[data.DType.Size()]
	code := b.file("gather.cl", macros{"T": word, "INDEX": indices.DType, "I": ix.dtype, "V": vector})
	count := out.Shape.Size() / vector
	extents := slices.Concat(
		ix.divisors(out.Shape[1], out.Shape[2]/vector),
		ix.numbers(count, data.Shape[1]),
		ix.numbers(indexStrides(indices)...))
	return &kernel{record: func(r *recorder, m operands) {
		r.start(b.each(code, "gather", count, 1), m.in[0], m.in[1], m.out[0], extents)
	}}
}

// scatter sorts each column of the indices, so that an element of the result can find its
// updates and take them in order.
func (b *builder) scatter(op ir.Scatter, call driver.Call) *kernel {
	const (
		firstRun = 128 // keys that are sorted by counting
		keyBytes = 8
		bisect   = 64 // the work of a search
	)
	updates, indices, out := call.In[0], call.In[1], call.Out[0]
	ix := indexerFor(updates, out)
	m := updates.Shape[1]
	combine := "Replace"
	if op.Combine != 0 {
		combine = op.Combine.String()
	}
	code := b.file("scatter.cl", macros{
		"T":       out.DType,
		"W":       out.DType.Compute(),
		"INDEX":   indices.DType,
		"I":       ix.dtype,
		"COMBINE": combine,
		"SUMS":    op.Combine == ir.Add && out.DType.IsFloat(),
		"RUN":     firstRun,
	})
	columns := ir.Shape{indices.Shape[0], 1, indices.Shape[2]}
	keys := columns.Size() * m
	extents := slices.Concat(
		ix.divisors(m, op.N, out.Shape[2], columns[2]),
		ix.numbers(keys, out.Shape.Size()),
		ix.numbers(indexStrides(indices)...),
		ix.numbers(indexStrides(ir.Type{Shape: columns})...))
	var space layout
	first, second := space.take(keys*keyBytes), space.take(keys*keyBytes)
	return &kernel{workspace: space.size, record: func(r *recorder, at operands) {
		sorted, spare := at.workspace.plus(first), at.workspace.plus(second)
		r.start(b.each(code, "sort_runs", keys, firstRun), at.in[1], sorted, extents)
		for run := firstRun; run < m; run *= 2 {
			r.start(b.each(code, "merge_runs", keys, bisect), sorted, spare, extents, ix.numbers(run))
			sorted, spare = spare, sorted
		}
		r.start(b.each(code, "scatter", out.Shape.Size(), bisect), at.in[0], sorted, at.in[2], at.out[0], extents)
	}}
}
