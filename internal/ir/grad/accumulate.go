package grad

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// accumulator adds up what the users of each value pass back.
type accumulator struct{ sums ir.Table[sum] }

type sum struct {
	whole *ir.Value
	// pieces are the gradients of slices. Padding each to the full size would
	// make cutting a sequence into its steps quadratic.
	pieces []piece
}

type piece struct {
	axis, start int
	gradient    *ir.Value
}

func (p piece) end() int { return p.start + p.gradient.Shape[p.axis] }

func (a *accumulator) add(v, gradient *ir.Value) {
	s := a.sums.At(v)
	if s.whole != nil {
		gradient = ir.Add.Of(s.whole, gradient)
	}
	s.whole = gradient
}

// move passes on all that came back to one value, with the pieces still apart.
func (a *accumulator) move(from, to *ir.Value) {
	s := a.sums.Get(from)
	if s.whole != nil {
		a.add(to, s.whole)
	}
	a.sums.At(to).pieces = append(a.sums.At(to).pieces, s.pieces...)
}

func (a *accumulator) addSlice(v *ir.Value, op ir.Slice, dy *ir.Value) {
	if op.Count == 0 {
		return
	}
	if op.Step < 0 {
		dy, op.Start, op.Step = compose.Flip(dy, op.Axis), op.Start+(op.Count-1)*op.Step, -op.Step
	}
	if op.Step > 1 && op.Count > 1 {
		spaced := compose.Pad(compose.Unsqueeze(dy, op.Axis+1), op.Axis+1, 0, op.Step-1, dy.Like(0))
		dy = spaced.Reshape(dy.Shape.With(op.Axis, op.Count*op.Step)...).Slice(op.Axis, 0, (op.Count-1)*op.Step+1)
	}
	s := a.sums.At(v)
	s.pieces = append(s.pieces, piece{op.Axis, op.Start, dy})
}

// total returns v's gradient, or nil if nothing came back.
func (a *accumulator) total(v *ir.Value) *ir.Value {
	if v == nil {
		return nil
	}
	s := a.sums.At(v)
	slices.SortStableFunc(s.pieces, func(p, q piece) int {
		return cmp.Or(cmp.Compare(p.axis, q.axis), cmp.Compare(p.start, q.start), cmp.Compare(p.end(), q.end()))
	})
	s.pieces = addAlike(s.pieces)
	for len(s.pieces) > 0 {
		var joined *ir.Value
		joined, s.pieces = tile(v, s.pieces)
		a.add(v, joined)
	}
	return s.whole
}

// addAlike adds up the sorted pieces that cover the same elements.
func addAlike(pieces []piece) []piece {
	var distinct []piece
	for _, p := range pieces {
		last := len(distinct) - 1
		if last >= 0 && distinct[last].axis == p.axis && distinct[last].start == p.start && distinct[last].end() == p.end() {
			distinct[last].gradient = ir.Add.Of(distinct[last].gradient, p.gradient)
		} else {
			distinct = append(distinct, p)
		}
	}
	return distinct
}

// tile joins as many of the sorted pieces as do not overlap, with zeros between
// them, and returns the others.
func tile(v *ir.Value, pieces []piece) (joined *ir.Value, rest []piece) {
	axis, at := pieces[0].axis, 0
	gap := func(end int) *ir.Value { return v.Like(0).Broadcast(v.Shape.With(axis, end-at)...) }
	var parts []*ir.Value
	for _, p := range pieces {
		if p.axis != axis || p.start < at {
			rest = append(rest, p)
			continue
		}
		parts, at = append(parts, gap(p.start), p.gradient), p.end()
	}
	return ir.Join(axis, append(parts, gap(v.Shape[axis]))...), rest
}

func (b backward) concat(op ir.Concat) []*ir.Value {
	parts, at := make([]*ir.Value, len(b.In)), 0
	for i, v := range b.In {
		parts[i] = b.dy[0].Slice(op.Axis, at, v.Shape[op.Axis])
		at += v.Shape[op.Axis]
	}
	return parts
}
