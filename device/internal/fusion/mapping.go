package fusion

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const (
	warp      = 32 // in OpenCL only a guess at what is fast; no result depends on it
	maxVector = 8
	tile      = 32 // the side of a transposed tile
	// Below shortLoop elements a kernel's time is latency, which vectors add to.
	shortLoop = 1 << 13
	longLoop  = 1 << 17
	hugeLoop  = 1 << 22 // fills a good part of the cache
	// busyThreads on each multiprocessor keep its memory system full.
	busyThreads = 1024
	// A reduction is split once a block would read more than splitAbove bytes,
	// which take as long as a second launch, into shares of at least minShare.
	splitAbove = 160 << 10
	minShare   = 16 << 10
	// mostRoom is the shared memory that any GPU has for a block.
	mostRoom = 32 << 10
)

// LongSum is the most terms that a thread adds to one float32 without minding
// its rounding errors. So many equal terms are off by a hundred-thousandth.
const LongSum = 1024

// mapping assigns a loop's points to threads. A thread keeps its place on the
// fixed axes, where it computes once whatever depends on them alone, and
// strides over the swept axes. It takes a vector of points at a time along the
// innermost axis.
type mapping struct {
	loop
	fixed, swept   []int
	vector, unroll int
	step           int // how far a thread moves through the swept points
	blocks         int

	varies []variation // for each register

	// If team is not 0, that many threads share each place on the fixed axes, in
	// each of splits blocks. So it is in any reduction, whose fixed axes are
	// those that stay.
	team, splits int
	threads      int

	// A loop over rows has a team for each place in each block of a cluster. If held, one step of
	// the sweep takes the whole row, which then stays in registers.
	cluster int
	held    bool

	room int // the bytes of shared memory that folds may take

	// These order a large tensor's passes so that each starts with what the last has left in the cache.
	// A reduction goes backwards, and each split of an elementwise loop takes one stretch of points.
	backwards bool
	stretch   int

	// In a transpose, staged lists the loads that run along the cross axis.
	// They go through shared memory a tile at a time.
	cross  int
	staged []int
}

// variation says how often a register must be computed.
type variation uint8

const (
	once variation = iota
	perPlace
	perPoint
)

func blockSize(loops []loop) int {
	if slices.ContainsFunc(loops, func(l loop) bool { return l.Reduced != nil && l.Row == nil }) {
		return 512
	}
	return 256
}

func mapLoop(l loop, threads int, target Target, first bool) *mapping {
	m := &mapping{loop: l, threads: threads, vector: 1, splits: 1, room: min(target.limits().Shared, mostRoom)}
	if l.Row != nil {
		m.mapRows(target)
		return m
	}
	if l.Reduced == nil && m.mapTranspose(target.limits().Shared) {
		m.varies = slices.Repeat([]variation{perPoint}, len(l.Body))
		return m
	}
	for axis := range l.Shape {
		if l.Reduced != nil && !l.Reduced[axis] || l.Reduced == nil && axis > 0 && axis == l.inner() {
			m.fixed = append(m.fixed, axis)
		} else {
			m.swept = append(m.swept, axis)
		}
	}
	m.findVariations()
	if first { // a second stage is small, and better off with more threads
		m.vector = m.widestVector()
	}
	if l.Reduced == nil {
		m.mapElementwise(target.SMs)
	} else {
		m.mapReduction(target.SMs, first)
		if first {
			m.shorten(target.limits().Work)
		}
	}
	return m
}

func (m *mapping) findVariations() {
	for _, in := range m.Body {
		v := once
		switch {
		case isIndexed(in) && moves(in.Access, m.swept):
			v = perPoint
		case isIndexed(in) && moves(in.Access, m.fixed):
			v = perPlace
		}
		for _, source := range sources(in) {
			v = max(v, m.varies[source])
		}
		if in.Fn == ir.Fold {
			v = perPlace
		}
		m.varies = append(m.varies, v)
	}
}

// computesPerPlace reports whether each point of a vector needs arithmetic that
// holds through the sweep, as a normalization's channels do.
func (m *mapping) computesPerPlace() bool {
	for r, in := range m.Body {
		if m.varies[r] == perPlace && in.Fn.Arity() > 0 {
			return m.vector > 1 && !m.adjacent()
		}
	}
	return false
}

// sharesHoisting reports whether a team divides that arithmetic.
func (m *mapping) sharesHoisting() bool { return m.team >= m.vector && m.computesPerPlace() }

// extent returns the places on an axis, counting a vector as one.
func (m *mapping) extent(axis int) int {
	if axis == m.inner() {
		return m.Shape[axis] / m.vector
	}
	return m.Shape[axis]
}

func (m *mapping) places(axes []int) int {
	n := 1
	for _, axis := range axes {
		n *= m.extent(axis)
	}
	return n
}

// widestVector returns the most points that all accesses along the innermost axis can take at
// once and stay aligned. They take at most 16 bytes, but for broadcasts beside other accesses.
func (m *mapping) widestVector() int {
	if m.Shape.Size() < shortLoop || m.looksUpEachPoint() {
		return 1
	}
	multiples := maxVector | m.Shape[m.inner()]
	var whole, broadcast int // the most elements of the swept accesses, as bits
	for _, a := range m.accesses() {
		if a.Strides[m.inner()] != 1 {
			continue
		}
		multiples |= a.Offset
		for _, stride := range a.Strides[:m.inner()] {
			multiples |= stride
		}
		for _, by := range a.indirections {
			multiples |= by.Stride
		}
		switch {
		case a.indirections != nil:
			whole |= 16 / a.dtype.Size()
		case !moves(a.Access, m.swept):
		case slices.Contains(a.Strides, 0):
			broadcast |= 16 / a.dtype.Size()
		default:
			whole |= 16 / a.dtype.Size()
		}
	}
	multiples |= cmp.Or(whole, broadcast, 1)
	return multiples & -multiples
}

// looksUpEachPoint reports whether an indirection depends on the innermost axis.
func (m *mapping) looksUpEachPoint() bool {
	differs := m.following(m.inner())
	return slices.ContainsFunc(m.Body, func(in ir.Instr) bool {
		return slices.ContainsFunc(in.Indirections, func(by ir.Indirection) bool { return differs[by.Register] })
	})
}

// traffic returns the loads that a thread makes at each step, and their bytes.
func (m *mapping) traffic() (loads, bytes int) {
	tabled := m.vector > 1 && slices.ContainsFunc(m.Body, func(in ir.Instr) bool { return in.Indirections != nil })
	for r, in := range m.Body {
		if tabled && in.Fn == ir.Load && in.Access.Strides[m.inner()] == 0 { // a table's entry is slight
			continue
		}
		if in.Fn == ir.Load && m.varies[r] == perPoint {
			loads++
			bytes += m.vector * m.in[in.Access.Operand].dtype.Size()
		}
	}
	return max(loads, 1), max(bytes, 1)
}

// light reports whether a thread holds little at a time.
func (m *mapping) light() bool {
	_, bytes := m.traffic()
	return m.Reduced == nil && bytes*m.unroll <= 128 && !slices.Contains(m.varies, perPlace)
}

// neighbours returns how many threads of a block should lie side by side on the
// fixed axes, to read a cache line together.
func (m *mapping) neighbours() int {
	const line = 128
	loads, bytes := m.traffic()
	return min(ceilPow2(m.places(m.fixed)), ceilPow2(intmath.CeilDiv(line*loads, bytes)), warp)
}

func (m *mapping) mapElementwise(sms int) {
	const loadsInFlight, mostSteps = 4, 8
	loads, _ := m.traffic()
	m.unroll = intmath.CeilDiv(loadsInFlight, loads)
	if m.vector == 1 && m.Shape.Size() >= hugeLoop { // single elements keep memory busy only in greater numbers
		m.unroll *= 2
	}
	fixed, swept := m.places(m.fixed), m.places(m.swept)
	steps := min(fixed*swept/(sms*busyThreads), max(m.unroll, 2))
	if slices.Contains(m.varies, perPlace) { // more steps repay that work
		steps = min(intmath.CeilDiv(fixed*swept, sms*busyThreads/2), mostSteps)
	}
	if steps <= 1 && m.vector == 1 {
		m.unroll = 1
	}
	m.step = intmath.CeilDiv(swept, max(steps, 1))
	m.blocks = intmath.CeilDiv(m.step*fixed, m.threads)
	if team := m.threads / m.neighbours(); m.computesPerPlace() && m.step >= team {
		m.formTeams(team, intmath.CeilDiv(m.step, team))
		m.stretch = team * intmath.CeilDiv(swept, m.step)
	}
}

func (m *mapping) mapReduction(sms int, maySplit bool) {
	const (
		sector        = 8 // threads that read a sector of floats
		loadsInFlight = 8
		wideBytes     = 64 // in flight for one thread
		storingBlocks = 2  // on each multiprocessor
	)
	loads, bytes := m.traffic()
	m.unroll = intmath.CeilDiv(loadsInFlight, loads)
	if m.storesPoints() { // which takes registers, and more blocks to hide its arithmetic
		m.unroll = intmath.CeilDiv(loadsInFlight/2, loads)
	}
	m.backwards = m.Shape.Size() >= hugeLoop
	fixed, swept := m.places(m.fixed), m.places(m.swept)
	team := min(ceilPow2(intmath.CeilDiv(sms*busyThreads/2, fixed)), ceilPow2(swept))
	switch {
	case m.adjacent():
		team = min(max(team, min(ceilPow2(intmath.CeilDiv(swept, 4)), warp)), m.threads)
	case m.vector == 1:
		team = min(team, m.threads/min(ceilPow2(fixed), sector))
	default:
		neighbours := m.neighbours()
		if neighbours >= sector && fixed < 2*neighbours && fixed%neighbours == neighbours/2 {
			neighbours /= 2 // or half of the blocks would be half idle
		}
		team = min(team, m.threads/neighbours)
	}
	teams, splits := m.threads/team, 1
	share := min(teams, fixed) * swept * bytes
	if maySplit && (share > splitAbove || swept > 8*m.unroll*team || m.storesPoints()) {
		// A block on each multiprocessor is enough if its loads are wide.
		blocks := sms * intmath.CeilDiv(wideBytes, max(bytes*m.unroll, wideBytes/2))
		if m.storesPoints() {
			blocks = sms * storingBlocks
		}
		splits = max(1, min(blocks/intmath.CeilDiv(fixed, teams), intmath.CeilDiv(share, minShare), swept/team))
	}
	m.formTeams(team, splits)
}

// work returns about the instructions of one block.
func (m *mapping) work() int {
	points := tile * tile
	if m.staged == nil {
		points = m.threads * m.vector * intmath.CeilDiv(m.places(m.swept), m.step)
	}
	if m.Row != nil {
		points *= intmath.CeilDiv(m.rowTiles(), m.blocks) * (slices.Max(m.phases()) + 1)
	}
	return points * (len(m.Body) + len(m.Stores))
}

// shorten splits a reduction further, until a block's work is within a limit.
func (m *mapping) shorten(limit int) {
	for m.work() > limit && 2*m.step <= m.places(m.swept) {
		m.formTeams(m.team, 2*m.splits)
	}
}

func (m *mapping) formTeams(team, splits int) {
	m.team, m.splits, m.step = team, splits, team*splits
	m.blocks = intmath.CeilDiv(m.places(m.fixed), m.threads/team) * splits
}

// adjacent reports whether the innermost axis is swept, so that a team is best
// made of neighbouring threads.
func (m *mapping) adjacent() bool { return slices.Contains(m.swept, m.inner()) }

// sumsAreLong reports whether a total takes more than [LongSum] terms.
func (m *mapping) sumsAreLong() bool {
	terms := intmath.CeilDiv(m.places(m.swept), m.step)
	if m.adjacent() {
		terms *= m.vector
	}
	return terms > LongSum
}

// split redirects the stores that reduce to arrays of partial results, one for each split,
// and returns the loop that folds those.
func (m *mapping) split(partial func(d ir.DType, elements int) array) loop {
	kept := axes(m.Reduced, false)
	second := loop{out: m.out}
	second.Shape = slices.Concat(ir.Shape{m.splits}, ir.Permute(m.Shape, kept))
	second.Reduced = make([]bool, len(second.Shape))
	second.Reduced[0] = true
	dense, sparse := second.Shape.Strides(), make([]int, len(m.Shape))
	for i, axis := range kept {
		sparse[axis] = dense[i+1]
	}
	m.Stores = slices.Clone(m.Stores)
	for i, s := range m.Stores {
		if !reduces(s) {
			continue
		}
		d := m.out[s.Access.Operand].dtype.Compute()
		n := len(second.in)
		second.in = append(second.in, partial(d, second.Shape.Size()))
		second.Body = append(second.Body, ir.Instr{Fn: ir.Load, DType: d, Access: ir.Access{Operand: n, Strides: dense}})
		s.Register = n
		s.Access.Strides = slices.Concat([]int{0}, ir.Permute(s.Access.Strides, kept))
		second.Stores = append(second.Stores, s)
		m.Stores[i].Access = ir.Access{Operand: len(m.out) + n, Strides: sparse}
	}
	m.out = slices.Concat(m.out, second.in)
	return second
}

// mapTranspose reports whether the loop is worth tiling, and plans that.
func (m *mapping) mapTranspose(shared int) bool {
	const widestTile = tile * (tile + 1) * 8
	maxStaged := min(4, shared/widestTile)
	if m.Shape[m.inner()] < tile/2 || m.Shape.Size() < shortLoop {
		return false
	}
	for r, in := range m.Body {
		if in.Fn != ir.Load || abs(in.Access.Strides[m.inner()]) <= 1 || len(m.staged) == maxStaged {
			continue
		}
		axis := slices.Index(in.Access.Strides, 1)
		if axis >= 0 && m.Shape[axis] >= tile/2 && (m.staged == nil || axis == m.cross) {
			m.cross, m.staged = axis, append(m.staged, r)
		}
	}
	if m.staged == nil {
		return false
	}
	m.blocks = 1
	for axis := range m.Shape {
		m.blocks *= m.tiles(axis)
	}
	return true
}

// tiles returns the blocks along an axis of a transpose.
func (m *mapping) tiles(axis int) int {
	if axis == m.cross || axis == m.inner() {
		return intmath.CeilDiv(m.Shape[axis], tile)
	}
	return m.Shape[axis]
}

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }
