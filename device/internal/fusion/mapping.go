package fusion

import (
	"math/bits"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

const (
	warp      = 32 // in OpenCL only a guess at what is fast; no result depends on it
	maxVector = 8
	tile      = 32 // the side of a transposed tile
	// Below shortLoop elements a kernel's time is latency, which vectors add to.
	shortLoop = 1 << 13
	longLoop  = 1 << 17
	// busyThreads on each multiprocessor keep its memory system full.
	busyThreads = 1024
	// A reduction is split once a block would read more than splitAbove bytes,
	// which take as long as a second launch, into shares of at least minShare.
	splitAbove = 160 << 10
	minShare   = 16 << 10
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
	if slices.ContainsFunc(loops, func(l loop) bool { return l.Reduced != nil }) {
		return 512
	}
	return 256
}

func mapLoop(l loop, threads int, target Target, first bool) *mapping {
	m := &mapping{loop: l, threads: threads, vector: 1, splits: 1}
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
		if indexed := in.Fn == ir.Load || in.Fn == ir.Index; indexed && moves(in.Access, m.swept) {
			v = perPoint
		} else if indexed && moves(in.Access, m.fixed) {
			v = perPlace
		}
		for _, arg := range in.Args[:in.Fn.Arity()] {
			v = max(v, m.varies[arg])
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

// widestVector returns the most points, within 16 bytes, that all accesses
// along the innermost axis can take at once and stay aligned.
func (m *mapping) widestVector() int {
	if m.Shape.Size() < shortLoop {
		return 1
	}
	multiples, contiguous := maxVector|m.Shape[m.inner()], false
	for _, a := range m.accesses() {
		if a.Strides[m.inner()] != 1 {
			continue
		}
		multiples |= a.Offset
		for _, stride := range a.Strides[:m.inner()] {
			multiples |= stride
		}
		if moves(a.Access, m.swept) {
			multiples |= 16 / a.dtype.Size()
			contiguous = true
		}
	}
	if !contiguous {
		return 1
	}
	return multiples & -multiples
}

// traffic returns the loads that a thread makes at each step, and their bytes.
func (m *mapping) traffic() (loads, bytes int) {
	for r, in := range m.Body {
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
	return min(ceilPow2(m.places(m.fixed)), ceilPow2(ceilDiv(line*loads, bytes)), warp)
}

func (m *mapping) mapElementwise(sms int) {
	const loadsInFlight, mostSteps = 4, 8
	loads, _ := m.traffic()
	m.unroll = ceilDiv(loadsInFlight, loads)
	fixed, swept := m.places(m.fixed), m.places(m.swept)
	steps := min(fixed*swept/(sms*busyThreads), max(m.unroll, 2))
	if slices.Contains(m.varies, perPlace) { // more steps repay that work
		steps = min(ceilDiv(fixed*swept, sms*busyThreads/2), mostSteps)
	}
	if steps <= 1 && m.vector == 1 {
		m.unroll = 1
	}
	m.step = ceilDiv(swept, max(steps, 1))
	m.blocks = ceilDiv(m.step*fixed, m.threads)
	if team := m.threads / m.neighbours(); m.computesPerPlace() && m.step >= team {
		m.formTeams(team, ceilDiv(m.step, team))
	}
}

func (m *mapping) mapReduction(sms int, maySplit bool) {
	const (
		sector        = 8 // threads that read a sector of floats
		loadsInFlight = 8
		wideBytes     = 64 // in flight for one thread
	)
	loads, bytes := m.traffic()
	m.unroll = ceilDiv(loadsInFlight, loads)
	fixed, swept := m.places(m.fixed), m.places(m.swept)
	team := min(ceilPow2(ceilDiv(sms*busyThreads/2, fixed)), ceilPow2(swept))
	switch {
	case m.adjacent():
		team = min(max(team, min(ceilPow2(ceilDiv(swept, 4)), warp)), m.threads)
	case m.vector == 1:
		team = min(team, m.threads/min(ceilPow2(fixed), sector))
	default:
		team = min(team, m.threads/m.neighbours())
	}
	teams, splits := m.threads/team, 1
	if share := min(teams, fixed) * swept * bytes; maySplit && (share > splitAbove || swept > 8*m.unroll*team) {
		// A block on each multiprocessor is enough if its loads are wide.
		blocks := sms * ceilDiv(wideBytes, max(bytes*m.unroll, wideBytes/2))
		splits = max(1, min(blocks/ceilDiv(fixed, teams), ceilDiv(share, minShare), swept/team))
	}
	m.formTeams(team, splits)
}

// work returns about the instructions of one block.
func (m *mapping) work() int {
	points := tile * tile
	if m.staged == nil {
		points = m.threads * m.vector * ceilDiv(m.places(m.swept), m.step)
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
	m.blocks = ceilDiv(m.places(m.fixed), m.threads/team) * splits
}

// adjacent reports whether the innermost axis is swept, so that a team is best
// made of neighbouring threads.
func (m *mapping) adjacent() bool { return slices.Contains(m.swept, m.inner()) }

// sumsAreLong reports whether a total takes more than [LongSum] terms.
func (m *mapping) sumsAreLong() bool {
	terms := ceilDiv(m.places(m.swept), m.step)
	if m.adjacent() {
		terms *= m.vector
	}
	return terms > LongSum
}

// split redirects the stores to arrays of partial results, one for each split,
// and returns the loop that folds those.
func (m *mapping) split(partial func(d ir.DType, elements int) array) loop {
	second := loop{Loop: ir.Loop{Shape: ir.Shape{m.splits}, Reduced: make([]bool, len(m.fixed)+1)}, out: m.out}
	second.Reduced[0] = true
	for _, axis := range m.fixed {
		second.Shape = append(second.Shape, m.Shape[axis])
	}
	dense, sparse := second.Shape.Strides(), make([]int, len(m.Shape))
	for i, axis := range m.fixed {
		sparse[axis] = dense[i+1]
	}
	m.Stores = slices.Clone(m.Stores)
	for i, s := range m.Stores {
		d := m.out[s.Access.Operand].dtype.Compute()
		second.in = append(second.in, partial(d, second.Shape.Size()))
		second.Body = append(second.Body, ir.Instr{Fn: ir.Load, DType: d, Access: ir.Access{Operand: i, Strides: dense}})
		strides := []int{0}
		for _, axis := range m.fixed {
			strides = append(strides, s.Access.Strides[axis])
		}
		s.Register, s.Access.Strides = i, strides
		second.Stores = append(second.Stores, s)
		m.Stores[i].Access = ir.Access{Operand: i, Strides: sparse}
	}
	m.out = second.in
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
		return ceilDiv(m.Shape[axis], tile)
	}
	return m.Shape[axis]
}

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }
