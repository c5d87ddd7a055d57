package export

import (
	"fmt"
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// size is one number as each of the traces has it.
type size []int

func (s size) fixed() bool { return slices.Min(s) == slices.Max(s) }
func (s size) key() string { return fmt.Sprint([]int(s)) }

func (s size) with(t size, f func(a, b int) int) size {
	out := make(size, len(s))
	for i := range s {
		out[i] = f(s[i], t[i])
	}
	return out
}

func add(a, b int) int { return a + b }
func sub(a, b int) int { return a - b }
func mul(a, b int) int { return a * b }

// term is a size, with a way to have the graph compute it as an int64[1].
type term struct {
	size
	write func(e *emitter) string
}

// sizes is the dynamic extents that a graph has met.
type sizes struct {
	known   []term
	written map[string]string // by a size's key
}

func (z *sizes) learn(s size, tensor string, axis int) {
	if !s.fixed() && !slices.ContainsFunc(z.known, func(t term) bool { return slices.Equal(t.size, s) }) {
		z.known = append(z.known, term{s, func(e *emitter) string {
			return e.node("Shape", attributes{"start": axis, "end": axis + 1}, tensor)
		}})
	}
}

func (e *emitter) term(t term) string {
	if e.sizes.written[t.key()] == "" {
		e.sizes.written[t.key()] = t.write(e)
	}
	return e.sizes.written[t.key()]
}

func (t term) combined(op string, f func(a, b int) int, u term) term {
	return term{t.with(u.size, f), func(e *emitter) string { return e.node(op, nil, e.term(t), e.term(u)) }}
}

func (t term) constant(c int) term {
	return term{slices.Repeat(size{c}, len(t.size)), func(e *emitter) string { return e.ints(c) }}
}

// candidates yields what a size might be an affine function of, simplest first.
func (z *sizes) candidates(yield func(term) bool) {
	all := slices.Clone(z.known)
	for i, a := range z.known {
		for _, b := range z.known[:i+1] {
			all = append(all, a.combined("Mul", mul, b), a.combined("Add", add, b), a.combined("Sub", sub, b))
		}
	}
	for _, t := range all {
		if !yield(t) {
			return
		}
	}
	const largestDivisor = 64
	for _, a := range z.known {
		for _, t := range all[len(z.known):] {
			if !yield(t.combined("Mul", mul, a)) {
				return
			}
		}
		for d := 2; d <= largestDivisor; d++ {
			div := func(t term) term { return t.combined("Div", func(a, b int) int { return a / b }, a.constant(d)) }
			if !yield(div(a)) || !yield(div(a.combined("Add", add, a.constant(d-1)))) {
				return
			}
		}
	}
}

// fitted returns scale·t + offset, if that is s for whole numbers.
func (t term) fitted(s size) (term, bool) {
	other := slices.IndexFunc(t.size, func(v int) bool { return v != t.size[0] })
	if other < 0 {
		return t, false
	}
	if scale := (s[other] - s[0]) / (t.size[other] - t.size[0]); scale != 1 {
		t = t.combined("Mul", mul, t.constant(scale))
	}
	if offset := s[0] - t.size[0]; offset != 0 {
		t = t.combined("Add", add, t.constant(offset))
	}
	return t, slices.Equal(t.size, s)
}

// size returns the name of an int64[1] that holds s, which n needs.
func (e *emitter) size(n *ir.Node, s size) string {
	if s.fixed() {
		return e.ints(s[0])
	}
	for candidate := range e.sizes.candidates {
		if t, ok := candidate.fitted(s); ok {
			return e.term(t)
		}
	}
	failVaries(n, "a size")
	return ""
}

// sizeList is [emitter.size] for a vector.
func (e *emitter) sizeList(n *ir.Node, list []size) string {
	if !slices.ContainsFunc(list, func(s size) bool { return !s.fixed() }) {
		return e.ints(collect(list, func(s size) int { return s[0] })...)
	}
	return e.node("Concat", attributes{"axis": 0}, collect(list, func(s size) string { return e.size(n, s) })...)
}

// count is [emitter.size] for a scalar of any type.
func (e *emitter) count(n *ir.Node, s size, d ir.DType) string {
	return e.cast(e.node("Squeeze", nil, e.size(n, s)), d)
}

// scalar writes a constant that changes with the sizes: a count, or one over it.
func (e *emitter) scalar(s site) string {
	d := s[0].Out[0].DType
	values := collect(s, func(n *ir.Node) float64 { return n.Op.(ir.Scalar).Array().Float(0) })
	if !slices.ContainsFunc(values, func(v float64) bool { return v != math.Trunc(v) }) {
		return e.count(s[0], collect(values, func(v float64) int { return int(v) }), d)
	}
	counts := collect(values, func(v float64) int {
		count := math.Round(1 / v)
		if !(math.Abs(count*v-1) < 1e-6) {
			failVaries(s[0], "a constant")
		}
		return int(count)
	})
	return e.node("Reciprocal", nil, e.count(s[0], counts, d))
}
