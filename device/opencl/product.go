package opencl

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// tile is a work-group's part of a product. The zero value gives each work-item one element.
type tile struct {
	rows, columns, depth int
	ownRows, ownColumns  int // of one work-item; multiples of four
}

var tiles = []tile{
	{rows: 128, columns: 128, depth: 16, ownRows: 8, ownColumns: 8},
	{rows: 128, columns: 64, depth: 16, ownRows: 8, ownColumns: 8},
	{rows: 64, columns: 128, depth: 16, ownRows: 8, ownColumns: 8},
	{rows: 64, columns: 64, depth: 16, ownRows: 4, ownColumns: 4},
	{rows: 32, columns: 32, depth: 16, ownRows: 4, ownColumns: 4},
}

func (t tile) isDirect() bool { return t == tile{} }

func (t tile) threads() int { return t.rows / t.ownRows * (t.columns / t.ownColumns) }

// localBytes is the memory for two slices of each factor, with the padding of their rows.
func (t tile) localBytes(d ir.DType) int {
	const padding = 4
	return 2 * t.depth * (t.rows + t.columns + 2*padding) * d.Compute().Size()
}

func (d *Device) fits(t tile, dtype ir.DType) bool {
	return t.threads() <= d.chip.MaxThreads && t.localBytes(dtype) <= d.chip.LocalMemory
}

const (
	// maxDepth is the most terms that one work-item adds. It bounds both its time and its
	// rounding errors.
	maxDepth = 1 << 13
	// minDepth terms repay storing a partial sum.
	minDepth = 64
	// busyThreads keep a compute unit at work.
	busyThreads = 512
	// shortlisted is how many tiled designs the tuner gets to compile and time.
	shortlisted = 4
)

// design is one way to compute products.
type design struct {
	tile
	split bool // whether sums are split until the device is full
}

func (d design) String() string {
	name := fmt.Sprintf("tile%dx%d", d.rows, d.columns)
	switch {
	case d.isDirect():
		return "direct"
	case d.split:
		return name + "-split"
	}
	return name
}

// plan is a design applied to one product.
type plan struct {
	down, across  int // tiles
	splits, depth int // the parts of each sum, and the terms in one
}

func (d *Device) plan(p product, how design) plan {
	at := plan{down: p.m, across: p.n}
	threads, step := 1, 1
	if !how.isDirect() {
		at = plan{down: intmath.CeilDiv(p.m, how.rows), across: intmath.CeilDiv(p.n, how.columns)}
		threads, step = how.threads(), how.depth
	}
	splits := max(intmath.CeilDiv(p.k, maxDepth), 1)
	if how.split {
		splits = max(splits, min(d.chip.Units*busyThreads/(p.batch*at.down*at.across*threads), p.k/minDepth))
	}
	at.depth = max(intmath.RoundUp(intmath.CeilDiv(p.k, splits), step), step)
	at.splits = max(intmath.CeilDiv(p.k, at.depth), 1)
	return at
}

// cost guesses a tiled design's time, in the multiply-adds of one compute unit. It only
// decides which designs are timed.
func (d *Device) cost(p product, how design) int {
	const (
		startDepth   = 32      // the work before and after a tile's sums, in terms
		loadCost     = 24      // of fetching one of a factor's elements
		stepLatency  = 1 << 12 // of one term, however few work-items run
		launchCost   = 1 << 20
		partialsCost = 32
	)
	at := d.plan(p, how)
	groups := intmath.CeilDiv(p.batch*at.down*at.across*at.splits, d.chip.Units)
	term := how.rows*how.columns + (how.rows+how.columns)*loadCost
	cost := (at.depth + startDepth) * (groups*term + stepLatency)
	if at.splits > 1 {
		cost += launchCost + partialsCost*at.splits*p.batch*p.m*p.n/d.chip.Units
	}
	return cost
}

// designs returns those worth timing, the likeliest first and the plainest last.
func (d *Device) designs(all products) []design {
	p := slices.MaxFunc(all.parts, func(a, b product) int { return cmp.Compare(a.m*a.k, b.m*b.k) })
	var tiled []design
	for _, t := range tiles {
		if !d.fits(t, all.dtype) {
			continue
		}
		whole, split := design{tile: t}, design{tile: t, split: true}
		tiled = append(tiled, whole)
		if d.plan(p, split) != d.plan(p, whole) {
			tiled = append(tiled, split)
		}
	}
	slices.SortStableFunc(tiled, func(a, b design) int { return cmp.Compare(d.cost(p, a), d.cost(p, b)) })
	tiled = tiled[:min(len(tiled), shortlisted)]

	const (
		thin      = 4       // rows or columns that leave most of any tile idle
		tiny      = 1 << 16 // multiply-adds that are not worth a compilation
		tolerable = 1 << 27 // multiply-adds that the direct kernel can check quickly
	)
	direct := design{split: true}
	switch work := p.batch * p.m * p.n * p.k; {
	case work <= tiny:
		return []design{direct}
	case min(p.m, p.n) < thin:
		return append([]design{direct}, tiled[0])
	case work <= tolerable:
		return append(tiled, direct)
	}
	return tiled
}

func (d *Device) productCandidates(p products) []driver.Candidate {
	designs := d.designs(p)
	candidates := make([]driver.Candidate, len(designs))
	for i, how := range designs {
		candidates[i] = d.candidate(how.String(), func(b *builder) *kernel { return b.products(p, how) })
	}
	// Without the direct kernel, the tiles check one another.
	candidates[max(slices.IndexFunc(designs, design.isDirect), 0)].Trusted = true
	return candidates
}

func (p products) macros(t tile) macros {
	part := p.parts[0]
	defines := macros{
		"T":       p.dtype,
		"W":       p.dtype.Compute(),
		"I":       p.I,
		"V":       1,
		"RANK":    p.rank,
		"A_OUTER": part.a.outer.kind,
		"A_DEPTH": part.a.depth.kind,
		"B_OUTER": part.b.outer.kind,
		"B_DEPTH": part.b.depth.kind,
		"C_OUTER": part.c.outer.kind,
	}
	if !t.isDirect() {
		defines["V"] = p.vector
		defines["THREADS"] = t.threads()
		defines["A_TILE"] = t.rows
		defines["B_TILE"] = t.columns
		defines["A_OWN"] = t.ownRows
		defines["B_OWN"] = t.ownColumns
		defines["A_ALONG_DEPTH"] = part.a.alongDepth
		defines["B_ALONG_DEPTH"] = part.b.alongDepth
		defines["DEPTH"] = t.depth
	}
	return defines
}

func (b *builder) products(all products, how design) *kernel {
	workspace := 0
	for _, p := range all.parts {
		if at := b.plan(p, how); at.splits > 1 {
			workspace = max(workspace, at.splits*p.batch*p.m*p.n)
		}
	}
	if ix := csource.IndexerUpTo(workspace); ix.I == ir.Int64 {
		all.Indexer = ix
	}
	code := b.file("product.cl", all.macros(how.tile))
	return &kernel{workspace: workspace * all.dtype.Compute().Size(), record: func(r *recorder, m operands) {
		for _, p := range all.parts {
			b.recordProduct(r, code, all, p, how, m)
		}
	}}
}

func (d *Device) recordProduct(r *recorder, code *module, all products, p product, how design, m operands) {
	const locating = 16 // the direct kernel's work for each term
	at := d.plan(p, how)
	args := []any{m.in[0], m.in[1], m.out[0], address{}, address{}, m.workspace}
	if all.swapped {
		args[0], args[1] = args[1], args[0]
	}
	if all.epilogue {
		args[3], args[4] = m.in[ir.BiasOperand], m.in[ir.ResidualOperand]
	}
	args = append(args, slices.Concat(
		all.matrixBytes(p.a),
		all.matrixBytes(p.b),
		all.matrixBytes(p.c),
		all.Divisors(p.batch, p.m, p.n, at.down, at.across),
		all.Numbers(p.k, at.depth, at.splits, count(all.relu))))

	results := p.batch * p.m * p.n
	threads := d.threads
	if how.isDirect() {
		r.start(code.items("product", at.splits*results, threads, at.depth*locating), args...)
	} else {
		threads = how.threads()
		groups := at.splits * p.batch * at.down * at.across
		r.start(code.groups("product", groups, threads, how.rows*how.columns*at.depth), args...)
	}
	if at.splits > 1 {
		r.start(code.items("add_splits", results, threads, at.splits*accessWork), args...)
	}
}
