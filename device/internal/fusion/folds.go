package fusion

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the form of a loop with a Row. A team has a row to itself, and goes through it
// in phases: each ends with the folds that it can make, whose totals the next one has. A short row
// is loaded once and held in registers, and a long one is loaded again from the cache. If stores
// reduce the columns, a block goes through many rows and is one split of that reduction.

// mostHeld is the most points of a row that a thread should keep in its registers.
const mostHeld = 32

// mapRows plans a loop with a Row.
func (m *mapping) mapRows(target Target) {
	const (
		fewestThreads, mostThreads = 128, 512
		widestApart                = 4 // of a vector whose points each have a row's arithmetic
		mostHeldBytes              = 512
		loadsInFlight              = 8
	)
	m.fixed = axes(m.Row, false)
	m.swept = axes(m.Row, true)
	m.findVariations()
	m.vector = m.widestVector()
	if !m.adjacent() {
		m.vector = min(m.vector, widestApart)
	}
	limit := min(mostThreads, target.limits().Threads)
	m.team = min(m.rowTeam(target.SMs), limit/m.fewestTeams())
	m.threads = min(max(m.team*m.fewestTeams(), fewestThreads), limit)
	m.cluster = 1
	for m.cluster < target.Cluster && m.needsBlocks(target.SMs) {
		m.cluster *= 2
	}
	m.step = m.team * m.cluster
	m.blocks = m.rowTiles() * m.cluster

	loads, bytes := m.traffic()
	m.unroll = intmath.CeilDiv(m.places(m.swept), m.step)
	m.held = m.Reduced != nil || m.unroll*m.vector <= mostHeld && m.unroll*bytes <= mostHeldBytes
	if !m.held {
		m.unroll = min(m.unroll, intmath.CeilDiv(loadsInFlight, loads))
	}
	if m.Reduced != nil {
		m.splitColumns(target)
	}
}

// splitColumns leaves as many blocks as the GPU has registers for, so that few totals of each
// column remain to be folded.
func (m *mapping) splitColumns(target Target) {
	resident := busyThreads / 2
	if m.unroll*m.vector > mostHeld/2 {
		resident = busyThreads * 3 / 8
	}
	blocks := target.SMs * max(resident/m.threads, 1)
	tiles := min(intmath.CeilDiv(m.rowTiles(), blocks), target.limits().Work/m.work())
	m.blocks = intmath.CeilDiv(m.rowTiles(), max(tiles, 1))
	m.splits = m.blocks
}

// needsBlocks reports whether twice as many blocks should share each row.
func (m *mapping) needsBlocks(sms int) bool {
	const fewestSteps = 2
	cluster := 2 * m.cluster
	steps := m.places(m.swept) / (cluster * m.team)
	return m.Reduced == nil && steps >= fewestSteps && cluster*m.rowTiles()*m.threads <= sms*busyThreads/2
}

// So many neighbours of 16 bits fill a cache line, and the least that memory moves at once.
const linePoints, sectorPoints = 64, 16

// fewestTeams returns how many rows must lie side by side in a block to fill cache lines. That
// is more than one if the rows take turns in memory, as groups of channels do.
func (m *mapping) fewestTeams() int {
	if m.Reduced != nil || len(m.fixed) == 0 || len(m.swept) == 0 || m.swept[0] > slices.Max(m.fixed) {
		return 1
	}
	run := m.vector
	if m.adjacent() {
		run = m.Shape[slices.Max(m.fixed)+1:].Size()
	}
	return min(ceilPow2(m.places(m.fixed)), max(linePoints/ceilPow2(run), 1))
}

// interleaves reports whether neighbouring threads belong to different rows.
func (m *mapping) interleaves() bool { return m.fewestTeams() > 1 }

// rowTeam returns the threads for each row. A small team spends less on its folds and on what is
// computed of them, and a large one needs fewer registers.
func (m *mapping) rowTeam(sms int) int {
	const usualPoints, mostSteps = 24, 8
	length := m.places(m.swept)
	team := ceilPow2(intmath.CeilDiv(length, min(usualPoints/m.vector, mostSteps)))
	team = max(team, ceilPow2(intmath.CeilDiv(sms*busyThreads/2, m.places(m.fixed))))
	if !m.interleaves() {
		team = max(team, sectorPoints/m.vector)
	}
	return min(team, ceilPow2(length))
}

// rowTiles returns the blocks that give each row a team.
func (m *mapping) rowTiles() int { return intmath.CeilDiv(m.places(m.fixed), m.threads/m.team) }

// repeatsInRows reports whether an access of a loop with rows is the same for all, like a scale's.
func (m *mapping) repeatsInRows(a ir.Access) bool {
	return m.Row != nil && len(m.fixed) > 0 && !moves(a, m.fixed)
}

// phases returns the first in which each register is known.
func (m *mapping) phases() []int {
	phases := make([]int, len(m.Body))
	for r, in := range m.Body {
		for _, source := range sources(in) {
			phases[r] = max(phases[r], phases[source])
		}
		if in.Fn == ir.Fold {
			phases[r]++
		}
	}
	return phases
}

// phase is one pass of a team over its row.
type phase struct {
	folds  []int // the registers that it makes
	stores []int // those with a value for each point
	// These mark the registers that it does not hoist, and that its points do not need.
	unhoisted, unneeded []bool
}

// storesRow reports whether a store has one value for each row.
func (m *mapping) storesRow(s ir.Store) bool { return !reduces(s) && !moves(s.Access, m.swept) }

func (m *mapping) passes() []phase {
	known := m.phases()
	passes := make([]phase, slices.Max(known)+1)
	for n := range passes {
		p := &passes[n]
		p.unneeded = slices.Repeat([]bool{true}, len(m.Body))
		for r, in := range m.Body {
			p.unhoisted = append(p.unhoisted, known[r] != n || in.Fn == ir.Fold)
			if in.Fn == ir.Fold && known[r] == n+1 {
				p.folds = append(p.folds, r)
				p.unneeded[in.Args[0]] = false
			}
		}
		for i, s := range m.Stores {
			if known[s.Register] == n && !m.storesRow(s) {
				p.stores = append(p.stores, i)
				p.unneeded[s.Register] = false
			}
		}
		for r, in := range slices.Backward(m.Body) {
			if p.unneeded[r] || m.varies[r] != perPoint {
				continue
			}
			for _, arg := range in.Args[:in.Fn.Arity()] {
				p.unneeded[arg] = false
			}
		}
	}
	return passes
}

func (e *emitter) rows() {
	e.Line("%s", e.declareTeam(e.team, !e.interleaves()))
	first := e.ofTeam("member()")
	if e.cluster > 1 {
		e.Line("cluster_arrive<%d>();", e.cluster)
		first += fmt.Sprintf(" + block %% %d * %d", e.cluster, e.team)
	}
	e.Line("const I first = %s, count = %s;", first, e.number("count", e.places(e.swept)))
	if e.Reduced == nil {
		e.rowTile(fmt.Sprintf("(I)(block / %d)", e.cluster))
		return
	}
	for _, i := range e.reducing() {
		e.startFolds(fmt.Sprint("fold", i), e.columnFold(i), e.unroll*e.vector)
	}
	e.Line("#pragma unroll 1")
	tiles := fmt.Sprintf("for (I tile = block; tile < %s; tile += %s)", e.number("tiles", e.rowTiles()), e.number("blocks", e.blocks))
	e.Block(tiles, func() { e.rowTile("tile") })
	e.storeColumns()
}

func (e *emitter) columnFold(i int) fold {
	return e.foldOf(i, intmath.CeilDiv(e.rowTiles(), e.blocks) > LongSum)
}

// rowTile writes the work on one row for each team. A team that has none repeats the first, since
// it must stay for the barriers.
func (e *emitter) rowTile(tile string) {
	e.Line("I place = %s * %s + %s;", tile, e.ofTeam("COUNT"), e.ofTeam("index()"))
	e.Line("const bool live = place < %s;", e.number("places", e.places(e.fixed)))
	e.Line("if (!live) place = 0;")
	e.coordinates("place", e.fixed)
	var loaded []int
	if e.held {
		e.Line("const I s = first;")
		// What all rows share comes from the cache, and need not take up registers yet.
		loaded = slices.DeleteFunc(e.loads(perPoint), func(r int) bool { return e.repeatsInRows(e.Body[r].Access) })
		e.loadSteps(loaded)
	}
	for _, p := range e.passes() {
		e.left = p.unhoisted
		e.hoist(once, perPlace)
		e.left = p.unneeded
		loaded = e.pass(p, loaded)
	}
	e.only(nil)
	e.storeRows()
}

// eachStep writes code for each unrolled step along a row. A step past the end repeats the first
// point and is not inside, so that the code has no branches, and the compiler sees which values
// it has from an earlier phase.
func (e *emitter) eachStep(body func()) {
	e.unrolled("u", e.unroll, func() {
		e.Line("I point = s + u * %d;", e.step)
		e.Line("const bool inside = live && point < count;")
		e.Line("if (point >= count) point = 0;")
		e.coordinates("point", e.swept)
		body()
	})
}

func (e *emitter) loadSteps(loads []int) {
	if len(loads) == 0 {
		return
	}
	for _, r := range loads {
		e.Line("%s x%d[%d];", e.pack(e.loadedType(r)), r, e.unroll)
	}
	e.eachStep(func() {
		for _, r := range loads {
			e.Line("x%d[u] = %s;", r, e.load(r))
		}
	})
}

// pass writes a phase's sweep and its folds, and returns the loads that are held after it.
func (e *emitter) pass(p phase, loaded []int) []int {
	if len(p.folds)+len(p.stores) == 0 {
		return loaded
	}
	totals, total := e.totals()
	for _, r := range p.folds {
		e.startFolds(fmt.Sprint("row", r), e.rowFold(r), totals)
	}
	take := func() {
		for _, r := range p.folds {
			e.Line("%s;", e.take(e.rowFold(r), fmt.Sprintf("row%d[%s]", r, total), e.register(e.Body[r].Args[0])))
		}
		for _, i := range p.stores {
			if s := e.Stores[i]; reduces(s) {
				e.Line("%s;", e.take(e.columnFold(i), fmt.Sprintf("fold%d[u * V + j]", i), e.register(s.Register)))
			}
		}
	}
	missing := slices.DeleteFunc(e.loads(perPoint), func(r int) bool { return slices.Contains(loaded, r) })
	steps := func() {
		e.loadSteps(missing)
		e.eachStep(func() { e.compute("[u]", "inside", p.stores, take) })
	}
	if e.held {
		steps()
		loaded = append(loaded, missing...)
	} else {
		e.Line("#pragma unroll 1")
		e.Block(fmt.Sprintf("for (I s = first; s < count; s += %d)", e.unroll*e.step), steps)
	}
	e.shareTotals(p.folds)
	return loaded
}

func (e *emitter) rowFold(r int) fold {
	return fold{fn: e.Body[r].Reduce, dtype: e.Body[r].DType, long: e.sumsAreLong()}
}

// shareTotals declares the registers of some folds.
func (e *emitter) shareTotals(folds []int) {
	totals, total := e.totals()
	slots := e.foldSlots(e.threads, e.team, !e.interleaves())
	for _, b := range e.batches(folds, e.rowFold, totals*max(slots, e.exchangeSlots(e.mapping))) {
		if e.exchanged == 0 && e.cluster > 1 {
			e.Line("cluster_wait<%d>();", e.cluster)
		}
		values := fmt.Sprint("totals", b.members[0])
		count := len(b.members) * totals
		e.gatherTotals(values, b, "row%d[j]", totals, slots)
		offset := e.scratch() + e.exchanged
		e.Line("%s", e.shareTeam(b.fold, values, count, e.cluster, offset))
		if bytes := count * b.dtype.Size() * e.exchangeSlots(e.mapping); bytes > 0 {
			e.exchanged += intmath.RoundUp(bytes, 16)
			e.shared = max(e.shared, offset+bytes)
		}
		for n, r := range b.members {
			e.Line("%s r%d;", e.pack(e.registerType(r)), r)
			e.unrolled("j", totals, func() { e.Line("%s = %s[%s];", e.register(r), values, shifted(total, n*totals)) })
		}
	}
}

// scratch returns the most bytes of shared memory that a block's own folds of rows take.
func (e *emitter) scratch() int {
	totals, _ := e.totals()
	bytes := 0
	for _, in := range e.Body {
		if in.Fn == ir.Fold {
			bytes += totals * in.DType.Size() * e.foldSlots(e.threads, e.team, !e.interleaves())
		}
	}
	return min(intmath.RoundUp(bytes, 16), e.room)
}

// storeRows makes the stores that have one value for each row.
func (e *emitter) storeRows() {
	stores := slices.DeleteFunc(e.allStores(), func(i int) bool { return !e.storesRow(e.Stores[i]) })
	if len(stores) > 0 {
		e.Block("if (live && first == 0)", func() { e.compute("", "", stores, nil) })
	}
}

// storeColumns folds each column's totals over the teams of a block. For that, the members with
// the same number form a team.
func (e *emitter) storeColumns() {
	teams := e.threads / e.team
	e.Line("const I split = block;")
	e.unrolled("u", e.unroll, func() {
		e.Line("I point = first + u * %d;", e.team)
		e.Line("const bool live = point < count;")
		e.coordinates("point", e.swept)
		e.Line("%s", e.declareTeam(teams, false))
		e.storeTotals("fold%d[u * V + j]", e.vector, e.foldSlots(e.threads, teams, false))
	})
}
