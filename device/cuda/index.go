package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// scatter is a call of ir.Scatter.
type scatter struct {
	ir.Scatter
	updates, indices, base, out ir.Type
	csource.Indexer
}

func (d *Device) scatterCandidates(op ir.Scatter, call driver.Call) []driver.Candidate {
	c := scatter{op, call.In[0], call.In[1], call.In[2], call.Out[0], csource.IndexerFor(call.In[0], call.Out[0])}
	var candidates []driver.Candidate
	if op.Combine == ir.Add && c.out.DType.Compute() == ir.Float32 {
		// Every row reads every index, which pays only while there are few.
		const maxReads = 1 << 30
		if rows := c.out.Shape[0] * op.N * intmath.CeilDiv(c.out.Shape[2], warp); c.indices.Shape[2] == 1 && rows <= maxReads/c.updates.Shape[1] {
			candidates = append(candidates, d.single("rows", 0, c.byRows))
		}
		candidates = append(candidates, d.single("atomic", driver.Nondeterministic, c.atomically))
	}
	return append(candidates, trusted(d.single("sorted", 0, c.sorted)))
}

func (c scatter) source(entry string, defines map[string]any) source {
	defines["T"] = c.out.DType
	defines["INDEX"] = c.indices.DType
	defines["I"] = c.I
	defines["COMBINE"] = "Replace"
	if c.Combine != 0 {
		defines["COMBINE"] = "Fold" + c.Combine.String()
	}
	return sourceOf(entry, defines, "scatter.cu")
}

func (c scatter) extents() []byte {
	return slices.Concat(c.Divisors(c.updates.Shape[1], c.N, c.out.Shape[2]), c.Numbers(c.indices.Shape.BroadcastStrides()...))
}

func (c scatter) sorted(b *builder) *kernel {
	f := b.function(c.source("scatter_sorted", map[string]any{}))
	sort := b.plain(b.plainTarget().ArgSort(ir.ArgSort{}, c.indices))
	var space layout
	order, scratch := space.take(8*c.indices.Shape.Size()), space.take(sort.workspace)
	count := c.out.Shape.Size()
	return &kernel{workspace: space.size, record: func(s *stream, m operands) error {
		order := m.workspace.Add(order)
		if err := sort.record(s, operands{m.in[1:], []cu.Ptr{order}, m.workspace.Add(scratch)}); err != nil {
			return err
		}
		return s.start(f, threadsFor(count), m.in[0], m.in[1], m.in[2], m.out[0], order, c.Numbers(count), c.extents())
	}}
}

func (c scatter) byRows(b *builder) *kernel {
	inner := c.out.Shape[2]
	vector := min(csource.VectorWidth(c.out.DType, inner), ceilPow2(intmath.CeilDiv(inner, warp)))
	tiles, packs := intmath.CeilDiv(inner, warp*vector), 1
	// Warps share a row until they fill the GPU. Past that, each takes more of
	// its row, and so reads the indices for more.
	const maxSums, minIndices = 24, 8 * warp
	if c.out.Shape[0]*c.N >= b.gpu.SMs*warp {
		packs = intmath.CeilDiv(tiles, intmath.CeilDiv(tiles, maxSums/vector))
		tiles = intmath.CeilDiv(tiles, packs)
	}
	count := c.out.Shape[0] * c.N * tiles
	warps := min(ceilPow2(intmath.CeilDiv(b.gpu.SMs*warp, count)), ceilPow2(intmath.CeilDiv(c.updates.Shape[1], minIndices)), warp)
	g := grid{count, warps * warp, warps * warp * vector * 4}
	if warps == 1 {
		g = threadsFor(count * warp)
	}
	long := c.updates.Shape[1] > warps*fusion.LongSum
	defines := map[string]any{"V": vector, "WARPS": warps, "PACKS": packs, "THREADS": g.threads, "LONG_SUMS": long}
	f := b.function(c.source("scatter_rows", defines))
	return &kernel{record: func(s *stream, m operands) error {
		return s.start(f, g, m.in[0], m.in[1], m.in[2], m.out[0], c.Numbers(count), c.Divisors(tiles), c.extents())
	}}
}

func (c scatter) atomically(b *builder) *kernel {
	wide := ir.Type{DType: ir.Float32, Shape: c.out.Shape}
	count := c.updates.Shape.Size()
	if c.updates.Shape[1] > fusion.LongSum { // they may all go to one row
		wide.DType = ir.Float64
	}
	f := b.function(c.source("scatter_atomic", map[string]any{"SUM": wide.DType}))
	begin := b.convert(c.base, wide)
	add := &kernel{record: func(s *stream, m operands) error {
		return s.start(f, threadsFor(count), m.in[0], m.in[1], m.out[0], c.Numbers(count), c.extents())
	}}
	if c.out.DType == wide.DType {
		return &kernel{record: func(s *stream, m operands) error {
			return s.inOrder(use{begin, operands{in: m.in[2:], out: m.out}}, use{add, m})
		}}
	}
	end := b.convert(wide, c.out)
	return &kernel{workspace: wide.Bytes(), record: func(s *stream, m operands) error {
		sums := []cu.Ptr{m.workspace}
		return s.inOrder(use{begin, operands{in: m.in[2:], out: sums}}, use{add, operands{in: m.in, out: sums}},
			use{end, operands{in: sums, out: m.out}})
	}}
}
