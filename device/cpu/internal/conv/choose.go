package conv

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
)

// Use says which of a convolution's three products is wanted. The zero value is
// the forward one.
type Use struct {
	Transposed bool // the input's gradient
	FilterGrad bool
	Stable     bool // the filter is prepared once, not at each run
}

// NoTile stands for the direct algorithm among the tile sizes of Winograd's.
const NoTile = 1

// Tiles lists NoTile and the tile sizes that suit a convolution, the likely fastest
// first.
func Tiles[T Float](m Machine[T], s Shape, use Use) []int {
	g := newGrid(s.Batch, s.Window)
	from, to, image := s.In, s.Out, g.output()
	if use.Transposed {
		from, to, image = to, from, g.input()
	}
	plain := func(a axis, kernel int) bool { return a.kernel == kernel && a.stride == 1 && a.dilation == 1 }
	if s.Groups > 1 || from < 8 || to != m.Whole(to) || !plain(g[1], 1) || !plain(g[2], 3) || !plain(g[3], 3) {
		return []int{NoTile}
	}
	// Fetching an element of the filter from memory, or rewriting it, takes as long
	// as this many multiply-adds.
	filterCost := m.Lanes()
	if !use.Stable {
		filterCost *= 3
	}
	cost := func(tile int) int {
		tiles := image[0] * image[1] * gemm.CeilDiv(image[2], tile) * gemm.CeilDiv(image[3], tile)
		perPoint := from * to * (tiles + filterCost)
		if tile != NoTile {
			perPoint += tiles * (from + to) * transformCost
		}
		return (tile + 2) * (tile + 2) * perPoint
	}
	tiles := []int{NoTile, 2, 4}
	slices.SortStableFunc(tiles, func(a, b int) int { return cmp.Compare(cost(a), cost(b)) })
	return tiles
}
