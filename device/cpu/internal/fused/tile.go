package fused

import (
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const (
	tileElements = 1024
	// A loop that only copies, or is a chain, has few registers to keep in the cache.
	unbufferedTileElements = 4096
	// From this length on, a row at a time is quicker than moving several rows
	// through a register.
	longRow = 256
	// Rows up to this length are folded quicker a column at a time.
	shortRow = 4
	// A tile smaller than this does not pay for its steps.
	smallTile = 64
)

// none is the row axis of a tile with one axis.
const none = -1

// loop is an ir.Loop with its tiling.
type loop struct {
	ir.Loop
	nodes   []node // the body, simplified
	chained []bool // the nodes that make up a chain, or nil

	rowAxis, colAxis int
	rows, cols       int // of a whole tile
	// walk orders the tiles, slowest axis first. It has no axis of one tile. The
	// reduced axes come last, so that the tiles which fold into the same results
	// form a group, chain tiles long.
	walk         []leg
	tiles, chain int
	nanoseconds  int // estimated
}

// leg is one axis of a walk.
type leg struct {
	axis, tiles int
	step        int // the tile's extent
}

func (k *Kernel) tile(source ir.Loop) *loop {
	l := &loop{Loop: source, colAxis: len(source.Shape) - 1}
	l.nodes, l.Stores = simplify(source)
	l.chooseTile(tileElements)
	l.chained = l.links(k)
	if l.chained != nil && l.Reduced == nil {
		l.chooseTile(unbufferedTileElements)
		l.chained = l.links(k)
	}
	if l.chained == nil {
		l.chooseTile(tileElements)
	}
	l.chooseWalk()

	const stepNanoseconds, accessPicoseconds = 5, 100
	picoseconds := accessPicoseconds * len(l.Stores)
	for _, n := range l.nodes {
		switch {
		case n.constant || n.uses == 0:
		case len(n.args()) == 0:
			picoseconds += accessPicoseconds
		default:
			picoseconds += k.vec.Cost(n.Fn, l.nodes[n.Args[len(n.args())-1]].DType)
		}
	}
	l.nanoseconds = l.Shape.Size()*picoseconds/1000 + l.tiles*stepNanoseconds*(len(l.nodes)+len(l.Stores))
	return l
}

func (l *loop) reduces(axis int) bool { return axis != none && l.Reduced != nil && l.Reduced[axis] }

func (l *loop) extent(axis int) int {
	if axis == none {
		return 1
	}
	return l.Shape[axis]
}

func stride(a ir.Access, axis int) int {
	if axis == none {
		return 0
	}
	return a.Strides[axis]
}

// fullForm returns the axes on which a tile is longer than 1.
func (l *loop) fullForm() (f form) {
	if l.rows > 1 {
		f |= alongRows
	}
	if l.cols > 1 {
		f |= alongCols
	}
	return f
}

// formOf returns the axes of a tile along which an access moves.
func (l *loop) formOf(a ir.Access) form {
	f := l.fullForm()
	if stride(a, l.rowAxis) == 0 {
		f &^= alongRows
	}
	if stride(a, l.colAxis) == 0 {
		f &^= alongCols
	}
	return f
}

// chooseTile takes the elements in a tile of a loop that computes and does not reduce.
func (l *loop) chooseTile(computing int) {
	budget := unbufferedTileElements
	var accesses []ir.Access
	for _, n := range l.nodes {
		switch {
		case n.Fn == ir.Const:
		case n.Fn != ir.Load:
			budget = computing
		case n.DType != ir.Bool || n.Access.Strides[l.colAxis] != 0: // a mask of rows suits any tile
			accesses = append(accesses, n.Access)
		}
	}
	if l.Reduced != nil {
		budget = tileElements
	} else {
		for _, s := range l.Stores {
			accesses = append(accesses, s.Access)
		}
	}

	if before := l.colAxis - 1; l.reduces(l.colAxis) && l.Shape[l.colAxis] <= shortRow && l.extent(before) >= smallTile && !l.reduces(before) {
		l.rowAxis, l.colAxis, l.rows, l.cols = none, before, 1, min(l.Shape[before], budget)
		return
	}
	width := l.Shape[l.colAxis]
	if l.rowAxis = l.transposedAxis(accesses); l.rowAxis != none && l.Reduced == nil {
		const side = 32 // two cache lines of float32
		height := l.Shape[l.rowAxis]
		l.cols = min(width, intmath.RoundUp(budget/min(height, side), side))
		l.rows = min(height, intmath.RoundUp(budget/l.cols, side))
		return
	}

	l.rowAxis = l.colAxis - 1
	for axis := l.colAxis - 2; axis >= 0 && l.extent(l.rowAxis)*width < smallTile; axis-- {
		if l.Shape[axis] > l.Shape[l.rowAxis] {
			l.rowAxis = axis
		}
	}
	// A little over budget is better than a sliver of a tile.
	l.cols, l.rows = width, min(l.extent(l.rowAxis), max(budget/width, 1))
	if width > budget*3/2 {
		l.cols = budget
	}
	gaps := slices.ContainsFunc(accesses, func(a ir.Access) bool {
		return stride(a, l.rowAxis) != width*a.Strides[l.colAxis]
	})
	if width >= longRow && gaps && budget == tileElements {
		l.rows = 1
	}
}

// transposedAxis returns the axis along which an access is dense, if there is one
// that strides along the last.
func (l *loop) transposedAxis(accesses []ir.Access) int {
	for _, a := range accesses {
		if last := a.Strides[l.colAxis]; last < -1 || last > 1 {
			for axis, s := range a.Strides {
				if s == 1 && l.Shape[axis] > 1 && l.Shape[axis]*l.Shape[l.colAxis] >= smallTile {
					return axis
				}
			}
		}
	}
	return none
}

// tileExtent returns how much of an axis one tile covers.
func (l *loop) tileExtent(axis int) int {
	switch axis {
	case l.colAxis:
		return l.cols
	case l.rowAxis:
		return l.rows
	default:
		return 1
	}
}

func (l *loop) chooseWalk() {
	l.tiles, l.chain = 1, 1
	for _, reduced := range []bool{false, true} {
		for axis, extent := range l.Shape {
			step := l.tileExtent(axis)
			if tiles := intmath.CeilDiv(extent, step); tiles > 1 && l.reduces(axis) == reduced {
				l.walk = append(l.walk, leg{axis, tiles, step})
				l.tiles *= tiles
				if reduced {
					l.chain *= tiles
				}
			}
		}
	}
}

// line returns the fastest leg of the walk.
func (l *loop) line() leg {
	if len(l.walk) == 0 {
		return leg{axis: none, tiles: 1}
	}
	return l.walk[len(l.walk)-1]
}
