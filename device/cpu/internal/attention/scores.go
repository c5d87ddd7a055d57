package attention

import (
	"math"
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// scorer is one worker's means to make tiles of scores, alike in both directions.
type scorer[T gemm.Float] struct {
	*plan[T]
	queries, keys, values, biases []T
	masks                         []uint8
	lengths                       []int32
	counters                      []uint32
	stream                        []uint64

	current block[T]

	// Numbers that the vector kernels read.
	scale, hidden, never, zero, belowRate T

	// Scratch.
	scaled, scores, packedKeys     []T
	cleanKeys, cleanValues, poison []T
	extremes                       []T
	draws                          []T
	hashes                         []uint32
}

// block is some keys of one head, with their values.
type block[T gemm.Float] struct {
	tile
	keys, values gemm.Matrix[T]
	packedKeys   gemm.Packed[T] // transposed
	// wild says that it holds numbers which are not finite, or may overflow, once it is examined.
	examined, wild bool
	// poison is nil, or holds NaN for each key that was not finite before it was cleaned.
	poison []T
}

func (p *plan[T]) newScorer(c *carver, in [][]byte) scorer[T] {
	s := scorer[T]{
		plan:       p,
		queries:    elements[T](in[ir.AttentionQuery]),
		keys:       elements[T](in[ir.AttentionKey]),
		values:     elements[T](in[ir.AttentionValue]),
		biases:     elements[T](in[ir.AttentionBias]),
		masks:      elements[uint8](in[ir.AttentionMask]),
		lengths:    elements[int32](in[ir.AttentionLengths]),
		counters:   elements[uint32](in[ir.AttentionCounters]),
		stream:     elements[uint64](in[ir.AttentionStream]),
		scale:      T(p.Scale),
		hidden:     T(p.Hidden()),
		never:      negativeInfinity[T](),
		belowRate:  T(math.Nextafter32(float32(p.Dropout), -1)),
		scaled:     carve[T](c, p.rows*p.Width),
		scores:     carve[T](c, p.rows*p.block),
		packedKeys: carve[T](c, p.engine.PackedLen(p.Width, p.block)),
		extremes:   carve[T](c, 2*max(p.Width, p.ValueWidth, p.engine.Panel())),
	}
	if p.guards {
		s.cleanKeys = carve[T](c, p.block*p.Width)
		s.cleanValues = carve[T](c, p.block*p.ValueWidth)
		s.poison = carve[T](c, p.block)
	}
	if p.drops {
		s.draws = carve[T](c, p.block)
		s.hashes = carve[uint32](c, p.block)
	}
	return s
}

// length returns how many keys of a row count.
func (s *scorer[T]) length(row int) int {
	if s.lengths == nil {
		return s.Keys
	}
	return min(max(int(s.lengths[row]), 0), s.Keys)
}

// load makes current the block that starts at a key.
func (s *scorer[T]) load(it item, first int) {
	t := tile{row: it.row, head: it.keyHead, first: first, count: min(s.block, s.length(it.row)-first)}
	s.current = block[T]{tile: t, keys: matrix(s.keys, s.key, t, s.Width), values: matrix(s.values, s.value, t, s.ValueWidth)}
}

// examine reports whether the block is wild.
func (s *scorer[T]) examine() bool {
	b := &s.current
	if !b.examined {
		b.examined = true
		b.wild = s.isWild(b.keys) || s.isWild(b.values)
	}
	return b.wild
}

// guard keeps what is not finite in the block from the queries that do not see it.
func (s *scorer[T]) guard() {
	if !s.examine() {
		return
	}
	b := &s.current
	b.poison = s.poison[:b.count]
	clear(b.poison)
	b.keys = cleaned(s.cleanKeys, b.keys, b.poison)
	b.values = cleaned(s.cleanValues, b.values, b.poison)
}

func (s *scorer[T]) packKeys() {
	s.current.packedKeys = s.engine.Pack(s.packedKeys, s.current.keys.T())
}

func (s *scorer[T]) isWild(m gemm.Matrix[T]) bool {
	const tame = 1e15 // sums of products of such numbers fit float32
	extremes := s.extremes[:2*m.Cols]
	s.columnMax(vec.At(extremes), rowsOf(m), m.Rows, m.Cols)
	s.columnMin(vec.At(extremes[m.Cols:]), rowsOf(m), m.Rows, m.Cols)
	for _, x := range extremes {
		if !(-tame < x && x < tame) {
			return true
		}
	}
	return false
}

// cleaned returns a copy of m with zeros for what is not finite, and poisons those rows.
func cleaned[T gemm.Float](scratch []T, m gemm.Matrix[T], poison []T) gemm.Matrix[T] {
	clean := compact(scratch, m.Rows, m.Cols)
	for i := range m.Rows {
		to := rowOf(clean, i)
		for j, x := range rowOf(m, i) {
			if !isFinite(x) {
				x = 0
				poison[i] = T(math.NaN())
			}
			to[j] = x
		}
	}
	return clean
}

// reach returns how many of the block's keys a tile must be multiplied by: none, whole
// panels, or all. No query sees the rest.
func (s *scorer[T]) reach(t tile) int {
	b := &s.current
	seen := b.count
	if s.Causal {
		seen = min(seen, max(t.first+t.count-b.first, 0))
	}
	// A mask with a finite fill hides nothing, and undoes what a bias hides.
	hides := s.masks == nil || s.hidden == s.never
	if hides && s.masks != nil {
		seen = s.lastUnmasked(t, seen)
	}
	seen = min(intmath.RoundUp(seen, s.engine.Panel()), b.count)
	if hides && s.biases != nil {
		seen = s.lastUnbarred(t, seen)
	}
	switch {
	case seen > 0 && t.count == 1: // the product of one row takes a packed matrix whole
		return b.count
	case seen < b.count && s.Bare && s.examine(): // its NaN must spread
		return b.count
	default:
		return seen
	}
}

// lastUnbarred returns the end of the panels, among the block's first n keys, in which a tile's
// bias is not all -Inf.
func (s *scorer[T]) lastUnbarred(t tile, n int) int {
	for n > 0 {
		start := (n - 1) / s.engine.Panel() * s.engine.Panel()
		bias := s.overBlock(s.biases, t, n).Slice(0, t.count, start, n)
		if rowOf(bias, t.count-1)[0] != s.never { // as a rule this one decides
			break
		}
		highest := s.extremes[:bias.Cols]
		s.columnMax(vec.At(highest), rowsOf(bias), bias.Rows, bias.Cols)
		if slices.Max(highest) != s.never {
			break
		}
		n = start
	}
	return n
}

// lastUnmasked returns the end of the keys, among the block's first n, that a tile's mask lets through.
func (s *scorer[T]) lastUnmasked(t tile, n int) int {
	const word = 8
	end := 0
	for i := t.count - 1; i >= 0 && end < n; i-- {
		mask := s.maskOf(t, i)
		last := n
		for last-word >= end && [word]uint8(mask[last-word:]) == [word]uint8{} {
			last -= word
		}
		for last > end && mask[last-1] == 0 {
			last--
		}
		end = last
	}
	return end
}

func (s *scorer[T]) maskOf(t tile, query int) []uint8 {
	return s.masks[s.mask.at(t)+query*s.mask.step+s.current.first:]
}

// overBlock views the part of the bias, or of its gradient, for a tile and the block's first keys.
func (s *scorer[T]) overBlock(bias []T, t tile, keys int) gemm.Matrix[T] {
	return matrix(bias[s.current.first:], s.bias, t, keys)
}

// scaledQueries returns a copy of a tile's queries, times the scale.
func (s *scorer[T]) scaledQueries(t tile) gemm.Matrix[T] {
	scaled := compact(s.scaled, t.count, s.Width)
	s.scaleRows(scaled, matrix(s.queries, s.query, t, s.Width), everyRow(&s.scale))
	return scaled
}

// score returns the scores of a tile's scaled queries with the first of the packed keys.
func (s *scorer[T]) score(t tile, scaled gemm.Matrix[T], keys int) gemm.Matrix[T] {
	scores := compact(s.scores, t.count, keys)
	s.engine.MulPacked(scores, scaled, s.current.packedKeys.Columns(0, keys), gemm.Epilogue[T]{Bias: s.current.poison})
	s.adjust(t, scores)
	return scores
}

// adjust adds the bias to a tile's products, and hides the keys that its queries do not see.
func (s *scorer[T]) adjust(t tile, scores gemm.Matrix[T]) {
	if s.biases != nil {
		s.addBias(scores, s.overBlock(s.biases, t, scores.Cols))
	}
	if s.masks != nil {
		s.fillMasked(t, scores, &s.hidden)
	}
	for i := 0; s.Causal && i < t.count; i++ {
		seen := max(t.first+i+1-s.current.first, 0)
		if seen >= scores.Cols {
			break
		}
		future := rowOf(scores, i)[seen:]
		s.add(vec.At(future), unsafe.Pointer(&s.never), unsafe.Pointer(&s.zero), nil, len(future), vec.ScalarA|vec.ScalarB)
	}
}

func (s *scorer[T]) addBias(scores, bias gemm.Matrix[T]) {
	for i := range scores.Rows {
		row := rowOf(scores, i)
		apply(s.add, row, row, rowOf(bias, i))
		if s.current.poison == nil {
			continue
		}
		for j, x := range rowOf(bias, i) {
			if x == s.never {
				row[j] = x
			}
		}
	}
}

func (s *scorer[T]) fillMasked(t tile, m gemm.Matrix[T], fill *T) {
	for i := range m.Rows {
		row := vec.At(rowOf(m, i))
		s.choose(row, vec.At(s.maskOf(t, i)), row, unsafe.Pointer(fill), m.Cols, vec.ScalarC)
	}
}

// draw sets the random numbers of a query, for the block's first keys.
func (s *scorer[T]) draw(t tile, query, keys int) {
	hashes := s.hashes[:keys]
	first := s.counters[s.perQuery.at(t)+query*s.perQuery.step:]
	s.count(vec.At(hashes), vec.At(s.places[s.current.first:]), vec.At(first), nil, keys, vec.ScalarB)
	if s.widen == nil {
		s.uniform(vec.At(s.draws), vec.At(s.stream), vec.At(hashes), nil, keys, vec.ScalarA)
		return
	}
	s.uniform(vec.At(hashes), vec.At(s.stream), vec.At(hashes), nil, keys, vec.ScalarA)
	s.widen(vec.At(s.draws), vec.At(hashes), nil, nil, keys, 0)
}

// drop zeroes the elements of a row whose number, as last drawn, is below the rate.
func (s *scorer[T]) drop(row []T) {
	s.whereLess(vec.At(row), unsafe.Pointer(&s.belowRate), vec.At(s.draws), vec.At(row), len(row), vec.ScalarA)
}
