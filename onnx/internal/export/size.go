package export

import (
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/formula"
)

// size is one number as each of the traces has it.
type size []int

func (s size) fixed() bool { return slices.Min(s) == slices.Max(s) }

func (s size) minus(t size) size {
	out := make(size, len(s))
	for i := range s {
		out[i] = s[i] - t[i]
	}
	return out
}

// place is an axis of a tensor in the file.
type place struct {
	tensor string
	axis   int
}

// sizes is the dynamic extents that a graph has met, and what it has made of them.
type sizes struct {
	known   []*formula.Formula
	places  []place // of the known
	found   []explained
	written map[*formula.Formula]string
}

type explained struct {
	size    size
	formula *formula.Formula
}

// inherited returns the sizes for a subgraph to add to.
func (z *sizes) inherited() sizes {
	return sizes{slices.Clip(z.known), slices.Clip(z.places), slices.Clip(z.found), maps.Clone(z.written)}
}

func (z *sizes) knows(s size) bool {
	return slices.ContainsFunc(z.known, func(f *formula.Formula) bool { return slices.Equal(f.Table, s) })
}

func (z *sizes) learn(s size, at place) {
	if !s.fixed() && !z.knows(s) {
		z.known = append(z.known, formula.Column(len(z.known), s))
		z.places = append(z.places, at)
	}
}

// explain returns a formula for s, or nil.
func (e *emitter) explain(s size) *formula.Formula {
	for _, found := range e.sizes.found {
		if slices.Equal(found.size, s) {
			return found.formula
		}
	}
	fitted := formula.Fit(formula.Cells(s), e.sizes.known)
	if fitted == nil {
		return nil
	}
	e.doubt(fitted)
	e.sizes.found = append(e.sizes.found, explained{s, fitted.Formula})
	return fitted.Formula
}

// formula returns the name of an int64[1] that holds f.
func (e *emitter) formula(f *formula.Formula) string {
	name, written := e.sizes.written[f]
	if written {
		return name
	}
	in := collect(f.Operands, e.formula)
	switch f.Op {
	case formula.Known:
		at := e.sizes.places[f.Number]
		name = e.node("Shape", attributes{"start": at.axis, "end": at.axis + 1}, at.tensor)
	case formula.Constant:
		name = e.ints(f.Number)
	case formula.Lookup:
		name = e.node("Gather", nil, e.ints(f.Table...), in[0])
	case formula.UpTo:
		name = e.node("Where", nil, e.node("LessOrEqual", nil, in[0], e.ints(f.Number)), in[1], in[2])
	default:
		name = e.node(string(f.Op), nil, in...)
	}
	e.sizes.written[f] = name
	return name
}

const sizeAdvice = "compute it from the shapes with +, -, *, /, %, min and max"

// size returns the name of an int64[1] that holds s, which n needs.
func (e *emitter) size(n *ir.Node, s size) string {
	if s.fixed() {
		return e.ints(s[0])
	}
	f := e.explain(s)
	if f == nil {
		failVaries(n, "a size", sizeAdvice)
	}
	return e.formula(f)
}

// sizeList is [emitter.size] for a vector.
func (e *emitter) sizeList(n *ir.Node, list []size) string {
	if !slices.ContainsFunc(list, func(s size) bool { return !s.fixed() }) {
		return e.ints(collect(list, func(s size) int { return s[0] })...)
	}
	return e.node("Concat", attributes{"axis": 0}, collect(list, func(s size) string { return e.size(n, s) })...)
}

// count is [emitter.size] for a scalar.
func (e *emitter) count(n *ir.Node, s size) string { return e.node("Squeeze", nil, e.size(n, s)) }
