package formula

import (
	"maps"
	"slices"
)

// point is the wanted number y where a basis is x, as in some row.
type point struct{ x, y, row int }

// piece is a formula for a run of points.
type piece struct {
	*Formula
	reach  int   // how many points it gives
	doubts []int // values of the basis
}

// fitPieces fits a function of basis that has at most limit pieces.
func fitPieces(cells []Cell, basis *Formula, limit int) *Fitted {
	points := graphOf(cells, basis)
	if len(points) == 0 {
		return nil
	}
	var pieces []piece
	for rest := points; len(rest) > 0; {
		if len(pieces) == limit {
			return nil
		}
		p := longest(rest, basis)
		pieces = append(pieces, p)
		rest = rest[p.reach:]
	}
	var whole *Formula
	var doubts []int
	end := len(points)
	for _, p := range slices.Backward(pieces) {
		start := end - p.reach
		doubts = slices.Concat(doubts, p.doubts, spread(points[start].x, points[end-1].x))
		if whole == nil {
			whole = p.Formula
		} else {
			doubts = append(doubts, spread(points[end-1].x, points[end].x)...)
			whole = joined(p, whole, points[start:], basis)
		}
		end = start
	}
	rows := make([]int, len(cells))
	for i, c := range cells {
		rows[i] = c.Row
	}
	return &Fitted{Formula: whole, Doubts: []Doubt{{basis, doubts, rows}}, pieces: len(pieces)}
}

// graphOf returns the points in order, or nil if the cells are no function of
// basis.
func graphOf(cells []Cell, basis *Formula) []point {
	byX := map[int]point{}
	for _, c := range cells {
		x := basis.At(c.Row)
		if p, met := byX[x]; met && p.y != c.Value {
			return nil
		}
		byX[x] = point{x, c.Value, c.Row}
	}
	return slices.SortedFunc(maps.Values(byX), func(p, q point) int { return p.x - q.x })
}

// reach returns how many of the first points f gives.
func (f *Formula) reach(points []point) int {
	for i, p := range points {
		if f.At(p.row) != p.y {
			return i
		}
	}
	return len(points)
}

// longest returns the piece that gives the most of the first points. It guesses
// from ever more of them, since a few do not show a period and many may belong to
// the next piece.
func longest(points []point, basis *Formula) piece {
	best := piece{Formula: constant(points[0].y)}
	best.reach = best.Formula.reach(points)
	try := func(count int) {
		for _, guess := range []func([]point, *Formula) piece{line, staircase, periodic} {
			if best.reach == len(points) {
				return
			}
			p := guess(points[:min(count, len(points))], basis)
			if p.Formula == nil {
				continue
			}
			p.reach = p.Formula.reach(points)
			if p.reach > best.reach {
				best = p
			}
		}
	}
	try(2)
	try(len(points))
	for count := 8; count < len(points); count *= 2 {
		try(count)
	}
	for before := 0; before < best.reach; {
		before = best.reach
		try(before + 1)
	}
	return best
}

// joined returns a formula that is first on its points and rest on the others.
func joined(first piece, rest *Formula, points []point, basis *Formula) *Formula {
	for _, op := range []Op{Min, Max} {
		if f := first.with(op, rest); f.reach(points) == len(points) {
			return f
		}
	}
	last, next := points[first.reach-1].x, points[first.reach].x
	return &Formula{Op: UpTo, Number: last + (next-last)/2, Operands: []*Formula{basis, first.Formula, rest}}
}

// spread returns some numbers between two.
func spread(low, high int) []int {
	const parts = 17 // prime, so that they have all manner of remainders
	var values []int
	for i := 1; i < parts; i++ {
		values = append(values, low+(high-low)*i/parts)
	}
	return slices.Compact(values)
}
