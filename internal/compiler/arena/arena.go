// Package arena lays out blocks of memory, whose lifetimes are known, in one
// allocation.
package arena

import (
	"cmp"
	"slices"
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
	var placed []*Block // by offset
	for _, b := range bySize {
		b.Offset = 0
		for _, other := range placed {
			if other.First > b.Last || other.Last < b.First {
				continue
			}
			if b.Offset+b.Size <= other.Offset {
				break
			}
			b.Offset = max(b.Offset, (other.Offset+other.Size+alignment-1)/alignment*alignment)
		}
		at, _ := slices.BinarySearchFunc(placed, b, func(a, b *Block) int { return cmp.Compare(a.Offset, b.Offset) })
		placed = slices.Insert(placed, at, b)
		size = max(size, b.Offset+b.Size)
	}
	return size
}
