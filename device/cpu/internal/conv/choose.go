package conv

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/micro"
)

// Use says which of a convolution's three products is wanted. The zero value is
// the forward one.
type Use struct {
	Transposed bool // the input's gradient
	FilterGrad bool
	Stable     bool // the filter is prepared once, not at each run
}

// Algorithm is a way to compute a product. Only the function for its [Use] is called.
type Algorithm[T Float] struct {
	Name       string
	Filtering  func() Filtering[T]
	FilterGrad func() FilterGrad[T]
	BFloats    bool // whether it rounds its factors to bfloat16
	cost       int  // a guess, in multiply-adds
}

// Direct names the algorithm that suits every shape, and multiplies only the terms
// of the definition.
const Direct = "direct"

// Algorithms lists those that suit a convolution, the likely fastest first.
func Algorithms[T Float](m Machine[T], s Shape, use Use) []Algorithm[T] {
	c := chooser[T]{m, newDirection(s, use.Transposed), use}
	all := []Algorithm[T]{c.direct()}
	if c.multipliesPairs() {
		all = append(all, c.directInBFloats())
	}
	if width := c.to / s.Groups; !use.FilterGrad && !s.Depthwise() && width < m.Lanes() {
		all = append(all, c.dots())
	}
	if shuffle := c.spreading(); shuffle != nil {
		all = append(all, c.spread(shuffle))
	}
	if c.hasPhases() && c.to < m.Lanes() {
		all = append(all, c.phases())
	}
	if !use.FilterGrad && c.slides() {
		all = append(all, Algorithm[T]{Name: "sliding", Filtering: func() Filtering[T] { return newSliding(m, c.direction) }})
	}
	for _, scheme := range micro.Schemes {
		if c.suits(scheme) {
			all = append(all, c.winograd(scheme))
		}
	}
	slices.SortStableFunc(all, func(a, b Algorithm[T]) int { return cmp.Compare(a.cost, b.cost) })
	return all
}

type chooser[T Float] struct {
	Machine[T]
	direction
	use Use
}

// filterCost returns the time to fetch an element of the filter from memory, or to
// rewrite it.
func (c chooser[T]) filterCost() int {
	if c.use.Stable {
		return c.Lanes()
	}
	return 3 * c.Lanes()
}

// paidWidth returns the columns that a group's product takes the time of. A tile of
// one vector waits on its loads.
func (c chooser[T]) paidWidth() int { return max(c.Whole(c.to/c.Groups), c.Lanes()*4/3) }

func (c chooser[T]) direct() Algorithm[T] {
	a := Algorithm[T]{
		Name:       Direct,
		Filtering:  func() Filtering[T] { return newDirect(c.Machine, c.Shape, c.transposed) },
		FilterGrad: func() FilterGrad[T] { return newDirectGrad(c.Machine, c.Shape) },
	}
	for _, p := range c.passes {
		a.cost += (p.grid.output().size() + c.filterCost()) * len(p.taps) * c.from * c.paidWidth()
	}
	return a
}

// multipliesPairs reports whether the direct algorithm's runs have an even depth, on a
// machine with products of bfloat16.
func (c chooser[T]) multipliesPairs() bool {
	if !c.MultipliesPairs() || c.Depthwise() {
		return false
	}
	if c.use.FilterGrad {
		return c.passes[0].grid[last].out%2 == 0
	}
	return c.from/c.Groups%2 == 0
}

func (c chooser[T]) directInBFloats() Algorithm[T] {
	return Algorithm[T]{
		Name:    Direct,
		BFloats: true,
		Filtering: func() Filtering[T] {
			f := newPacker(c.Machine, c.trimmed())
			f.pairs = true
			return planDirect(f, nil)
		},
		FilterGrad: func() FilterGrad[T] {
			g := newDirectGrad(c.Machine, c.Shape)
			g.pairs = true
			return g
		},
		cost: c.direct().cost * 3 / 5,
	}
}

func (c chooser[T]) dots() Algorithm[T] {
	const sumSteps = 8 // adding up the lanes takes as long as so many steps
	a := Algorithm[T]{Name: "dots", Filtering: func() Filtering[T] { return newDots(c.Machine, c.Shape, c.transposed) }}
	for _, p := range c.passes {
		joined := c.joinedTaps(p)
		steps := len(p.taps) / joined * (c.Whole(joined*c.from/c.Groups) + c.Lanes()/2)
		a.cost += p.grid.output().size() * (steps + sumSteps*c.Lanes()) * (c.to + c.Groups)
	}
	return a
}

func (c chooser[T]) spread(shuffle *micro.Shuffle) Algorithm[T] {
	a := Algorithm[T]{Name: "spread", Filtering: func() Filtering[T] { return newSpread(c.Machine, c.direction, shuffle) }}
	for _, p := range c.passes {
		// Each multiply-add has a load of its own.
		products := 2 * (p.grid.output().size() + c.filterCost()) * len(p.taps)
		a.cost += (products + p.grid.footprint(p.grid.output())*copyCost) * c.from / c.Groups * c.Whole(c.to)
	}
	return a
}

func (c chooser[T]) phases() Algorithm[T] {
	forward := chooser[T]{c.Machine, newDirection(phasesOf(c.Shape), false), c.use}
	return Algorithm[T]{Name: "phases", Filtering: func() Filtering[T] { return newPhases(c.Machine, c.Shape) }, cost: forward.direct().cost}
}

func isSingle[T Float]() bool {
	_, single := any(T(0)).(float32)
	return single
}

// suits reports whether a scheme can run the convolution, and has enough channels
// to repay its transforms. Float64 is for those who want every digit.
func (c chooser[T]) suits(s micro.Scheme) bool {
	if !isSingle[T]() || c.Groups > 1 || c.from < 8 || c.to < 8 {
		return false
	}
	if s.Mixes() && c.Sequential() {
		return false
	}
	for i, a := range newGrid(c.Batch, c.Window) {
		taps := 1
		if i >= firstTiled(s) {
			taps = s.FilterSide
		}
		if a.kernel != taps || a.stride != 1 || a.dilation != 1 {
			return false
		}
	}
	return !c.bloats(s)
}

// bloats reports whether a scheme would keep a huge filter for a few tiles. That costs four
// times the weights' memory, and fetching it takes most of what the scheme saves.
func (c chooser[T]) bloats(s micro.Scheme) bool {
	const hugeFilter, fewTiles = 1 << 21, 16
	huge := s.Points()*c.from*c.to > hugeFilter
	return c.use.Stable && s.Mixes() && huge && newTiling[T](c.passes[0], s).tiles.output().size() <= fewTiles
}

func (c chooser[T]) winograd(s micro.Scheme) Algorithm[T] {
	name := fmt.Sprint("winograd-", s.Tile)
	if !s.Flat {
		name += fmt.Sprint("x", s.Tile)
	}
	tiles := newTiling[T](c.passes[0], s).tiles.output().size()
	return Algorithm[T]{
		Name:       name,
		Filtering:  func() Filtering[T] { return newWinograd(c.Machine, c.Shape, c.transposed, s) },
		FilterGrad: func() FilterGrad[T] { return newWinogradGrad(c.Machine, c.Shape, s) },
		cost:       s.Points() * (c.from*c.paidWidth()*(tiles+c.filterCost()) + tiles*(c.Whole(c.from)+c.Whole(c.to))*transformCost),
	}
}
