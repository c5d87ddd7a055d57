package formula

import (
	"iter"
	"slices"
)

// Cell is the wanted number in one row.
type Cell struct{ Row, Value int }

// Cells returns all of a column.
func Cells(column []int) []Cell {
	cells := make([]Cell, len(column))
	for row, value := range column {
		cells[row] = Cell{row, value}
	}
	return cells
}

// Fitted is a formula that gives every cell that it was fitted to.
type Fitted struct {
	*Formula
	// Doubts lists where the formula, if it is wrong between the rows, would show
	// it first.
	Doubts []Doubt

	pieces int
}

// Doubt asks for rows in which a formula has certain values.
type Doubt struct {
	Of     *Formula
	Values []int
	Rows   []int // that it was fitted to, which the new ones should be like
}

const (
	// mostPieces allows for one between each two powers of two.
	mostPieces = 40
	// fewPieces are too few to fit by chance, or to be worth a search for fewer.
	fewPieces = 4
)

// Fit returns the simplest formula of the known columns that it finds for the
// cells, of which there must be some, or nil.
func Fit(cells []Cell, known []*Formula) *Fitted {
	if f := fitLinear(cells, constant(0)); f != nil {
		return f
	}
	for _, bases := range []iter.Seq[*Formula]{slices.Values(known), pairs(known), triples(known)} {
		for basis := range bases {
			if f := fitLinear(cells, basis); f != nil {
				return f
			}
		}
	}
	best := fitBest(cells, slices.Values(known), mostPieces)
	if best != nil && best.pieces <= fewPieces {
		return best
	}
	if f := fitBest(cells, pairs(known), fewPieces); f != nil {
		return f
	}
	if f := fitRest(cells, known); f != nil {
		return f
	}
	if best != nil {
		return best
	}
	return fitConjunction(cells, known)
}

func pairs(known []*Formula) iter.Seq[*Formula] {
	return func(yield func(*Formula) bool) {
		for _, op := range []Op{Mul, Add, Sub, Min, Max, Div, Mod} {
			divides := op == Div || op == Mod
			for i, b := range known {
				dividends := known[:i+1]
				if divides {
					dividends = known
				}
				if divides && slices.Contains(b.Table, 0) {
					continue
				}
				for _, a := range dividends {
					if !yield(a.with(op, b)) {
						return
					}
				}
			}
		}
	}
}

func triples(known []*Formula) iter.Seq[*Formula] {
	return func(yield func(*Formula) bool) {
		for pair := range pairs(known) {
			for _, third := range known {
				if !yield(pair.with(Mul, third)) || !yield(pair.with(Add, third)) {
					return
				}
			}
		}
	}
}

// fitLinear fits a whole multiple of basis plus a constant.
func fitLinear(cells []Cell, basis *Formula) *Fitted {
	first := cells[0]
	origin, slope := basis.At(first.Row), 0
	for _, c := range cells {
		run, rise := basis.At(c.Row)-origin, c.Value-first.Value
		if slope == 0 && run != 0 {
			slope = rise / run
		}
		if rise != slope*run {
			return nil
		}
	}
	f := &Fitted{Formula: basis.times(slope).plus(first.Value - slope*origin), pieces: 1}
	if !f.gives(cells) {
		return nil
	}
	return f
}

func (f *Formula) gives(cells []Cell) bool {
	return !slices.ContainsFunc(cells, func(c Cell) bool { return f.At(c.Row) != c.Value })
}

// fitBest returns the function of one of the bases that has the fewest pieces.
func fitBest(cells []Cell, bases iter.Seq[*Formula], limit int) *Fitted {
	var best *Fitted
	for basis := range bases {
		if f := fitPieces(cells, basis, limit); f != nil {
			best = f
			limit = f.pieces - 1
		}
		if limit == 0 {
			break
		}
	}
	return best
}

// fitRest fits a known column combined with a function of one or, if there are
// few, of two.
func fitRest(cells []Cell, known []*Formula) *Fitted {
	const fewColumns = 6
	bases := known
	if len(known) <= fewColumns {
		bases = slices.AppendSeq(slices.Clip(known), pairs(known))
	}
	for _, part := range known {
		for _, undo := range []struct{ op, inverse Op }{{Mul, Div}, {Add, Sub}, {Sub, Add}} {
			if undo.op == Mul && slices.Contains(part.Table, 0) {
				continue
			}
			rest := slices.Clone(cells)
			for i, c := range cells {
				rest[i].Value = undo.inverse.of(c.Value, part.At(c.Row))
			}
			f := fitBest(rest, slices.Values(bases), fewPieces)
			if f == nil {
				continue
			}
			f.Formula = f.with(undo.op, part)
			if f.gives(cells) {
				return f
			}
		}
	}
	return nil
}

// fitConjunction fits cells that are 1 where a condition on each known column
// holds, and 0 elsewhere.
func fitConjunction(cells []Cell, known []*Formula) *Fitted {
	allowed := make([]map[int]bool, len(known))
	for i, column := range known {
		allowed[i] = map[int]bool{}
		for _, c := range cells {
			if c.Value == 1 {
				allowed[i][column.At(c.Row)] = true
			}
		}
	}
	// A 0 tells of a column only if no other can be its cause.
	evidence := make([][]Cell, len(known))
	for _, c := range cells {
		var causes []int
		for i, column := range known {
			if c.Value == 1 || !allowed[i][column.At(c.Row)] {
				causes = append(causes, i)
			}
		}
		if c.Value == 1 || len(causes) == 1 {
			for _, i := range causes {
				evidence[i] = append(evidence[i], c)
			}
		}
	}
	all := &Fitted{Formula: constant(1)}
	for i, column := range known {
		f := fitPieces(evidence[i], column, fewPieces)
		if f == nil {
			return nil
		}
		all.Formula = all.with(Mul, f.Formula)
		all.Doubts = append(all.Doubts, f.Doubts...)
	}
	if !all.gives(cells) {
		return nil
	}
	return all
}
