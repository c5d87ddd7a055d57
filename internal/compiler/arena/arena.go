// Package arena lays out blocks of memory, whose lifetimes are known, in one
// allocation.
package arena

import (
	"cmp"
	"slices"
	"sort"

	"github.com/volute-ml/volute/internal/intmath"
)

// Block is memory that is in use from step First to step Last.
type Block struct {
	Size        int
	First, Last int
	Offset      int // set by [Place]
}

// Place gives each block an aligned offset, so that no two overlap while both
// are in use, and returns the size of the whole. The largest go first, each to
// the lowest gap that it fits.
func Place(blocks []*Block, alignment int) (size int) {
	bySize := slices.Clone(blocks)
	slices.SortStableFunc(bySize, func(a, b *Block) int { return cmp.Compare(b.Size, a.Size) })
	timeline := &period{}
	for _, b := range blocks {
		timeline.last = max(timeline.last, b.Last)
	}
	var taken []ranges
	for _, b := range bySize {
		padded := intmath.RoundUp(b.Size, alignment)
		taken = timeline.during(b, taken[:0])
		b.Offset = lowestGap(taken, padded)
		timeline.add(b, span{b.Offset, b.Offset + padded})
		size = max(size, b.Offset+b.Size)
	}
	return size
}

func lowestGap(taken []ranges, size int) (offset int) {
	for moved := true; moved; {
		moved = false
		for _, r := range taken {
			if next := r.firstGap(offset, size); next > offset {
				offset = next
				moved = true
			}
		}
	}
	return offset
}

// period is a node of a segment tree over the steps. It lets a block find the
// memory that is taken during its life without looking at every other block.
type period struct {
	first, last int
	always      ranges // taken throughout, unless a longer period says so
	sometimes   ranges // taken here or in a shorter period
	halves      *[2]period
}

func (p *period) meets(b *Block) bool { return p.first <= b.Last && b.First <= p.last }

func (p *period) within(b *Block) bool { return b.First <= p.first && p.last <= b.Last }

// during appends the memory that is taken at any step of b's life.
func (p *period) during(b *Block, taken []ranges) []ranges {
	switch {
	case !p.meets(b):
		return taken
	case p.within(b) || p.halves == nil:
		return append(taken, p.sometimes)
	}
	taken = append(taken, p.always)
	taken = p.halves[0].during(b, taken)
	return p.halves[1].during(b, taken)
}

func (p *period) add(b *Block, memory span) {
	if !p.meets(b) {
		return
	}
	p.sometimes = p.sometimes.with(memory)
	if p.within(b) {
		p.always = p.always.with(memory)
		return
	}
	if p.halves == nil {
		middle := (p.first + p.last) / 2
		p.halves = &[2]period{{first: p.first, last: middle}, {first: middle + 1, last: p.last}}
	}
	p.halves[0].add(b, memory)
	p.halves[1].add(b, memory)
}

type span struct{ start, end int }

// ranges are spans in order, none touching another.
type ranges []span

// firstGap returns the lowest offset, from a given one, with size free bytes.
func (r ranges) firstGap(offset, size int) int {
	next := sort.Search(len(r), func(i int) bool { return r[i].end > offset })
	for _, s := range r[next:] {
		if offset+size <= s.start {
			break
		}
		offset = s.end
	}
	return offset
}

func (r ranges) with(s span) ranges {
	first := sort.Search(len(r), func(i int) bool { return r[i].end >= s.start })
	end := first
	for ; end < len(r) && r[end].start <= s.end; end++ {
		s = span{min(s.start, r[end].start), max(s.end, r[end].end)}
	}
	return slices.Replace(r, first, end, s)
}
