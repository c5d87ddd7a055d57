package fusion

import (
	"math/bits"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

const (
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

	// In a reduction, the fixed axes are those that stay. A team of threads
	// shares each place, in each of splits blocks.
	team, splits int
	threads      int

	// In a transpose, staged lists the loads that run along the cross axis.
	// They go through shared memory a tile at a time.
	cross  int
	staged []int
}

func blockSize(loops []loop) int {
	if slices.ContainsFunc(loops, func(l loop) bool { return l.Reduced != nil }) {
		return 512
	}
	return 256
}

func mapLoop(l loop, threads, sms int, maySplit bool) *mapping {
	m := &mapping{loop: l, threads: threads, vector: 1, splits: 1}
	if l.Reduced == nil && m.mapTranspose() {
		return m
	}
	for axis := range l.Shape {
		if l.Reduced != nil && !l.Reduced[axis] || l.Reduced == nil && axis > 0 && axis == l.inner() {
			m.fixed = append(m.fixed, axis)
		} else {
			m.swept = append(m.swept, axis)
		}
	}
	if maySplit { // a second stage is small, and better off with more threads
		m.vector = m.widestVector()
	}
	loads, bytes := m.traffic()
	m.unroll = [...]int{1, 4, 2, 2, 1}[min(loads, 4)]
	if l.Reduced == nil {
		m.mapElementwise(sms)
	} else {
		m.mapReduction(sms, bytes, maySplit)
	}
	return m
}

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
	for _, in := range m.Body {
		if in.Fn == ir.Load && moves(in.Access, m.swept) {
			loads++
			bytes += m.vector * m.in[in.Access.Operand].dtype.Size()
		}
	}
	return loads, max(bytes, 1)
}

func (m *mapping) mapElementwise(sms int) {
	// Taking several steps repays the work on the fixed axes.
	most := max(m.unroll, 2)
	if slices.ContainsFunc(m.Body, func(in ir.Instr) bool {
		return in.Fn == ir.Load && moves(in.Access, m.fixed) && !moves(in.Access, m.swept)
	}) {
		most = 8
	}
	fixed, swept := m.places(m.fixed), m.places(m.swept)
	steps := max(1, min(fixed*swept/(sms*busyThreads), most))
	if steps == 1 && m.vector == 1 {
		m.unroll = 1
	}
	m.step = ceilDiv(swept, steps)
	m.blocks = ceilDiv(m.step*fixed, m.threads)
}

func (m *mapping) mapReduction(sms, bytes int, maySplit bool) {
	fixed, swept := m.places(m.fixed), m.places(m.swept)
	m.team = min(ceilPow2(ceilDiv(sms*busyThreads, fixed)), ceilPow2(swept))
	if m.adjacent() {
		m.team = min(max(m.team, min(ceilPow2(ceilDiv(swept, 4)), 32)), m.threads)
	} else {
		const neighbours = 8 // threads that read one stretch of memory
		m.team = min(m.team, m.threads/min(ceilPow2(fixed), neighbours))
	}
	teams := m.threads / m.team
	tiles := ceilDiv(fixed, teams)
	if share := min(teams, fixed) * swept * bytes; maySplit && (share > splitAbove || swept > 16*m.unroll*m.team) {
		m.splits = max(1, min(2*sms/tiles, ceilDiv(share, minShare), swept/m.team))
	}
	if !maySplit {
		m.unroll = 4
	}
	m.step = m.team * m.splits
	m.blocks = tiles * m.splits
}

// adjacent reports whether a reduction folds its innermost axis, so that a team
// is best made of neighbouring threads.
func (m *mapping) adjacent() bool { return m.Reduced[m.inner()] }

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
func (m *mapping) mapTranspose() bool {
	const maxStaged = 4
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
