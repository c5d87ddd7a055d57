package ir

import (
	"cmp"
	"slices"
)

// Rewrite rebuilds the graph behind roots, and returns their new values. It
// calls rule for each node, operands first, with the operands' new values. The
// rule returns the node's new results, or nil to keep its op. New nodes take the
// old one's site.
func Rewrite(roots []*Value, rule func(n *Node, in []*Value) []*Value) []*Value {
	return RewriteSorted(Sorted(roots...), roots, rule)
}

// RewriteSorted is [Rewrite] for a caller that has the [Sorted] nodes already.
func RewriteSorted(nodes []*Node, roots []*Value, rule func(n *Node, in []*Value) []*Value) []*Value {
	var changed Table[*Value]
	translate := func(values []*Value) []*Value {
		out := make([]*Value, len(values))
		for i, v := range values {
			if now := cmp.Or(changed.Get(v), v); now != dropped {
				out[i] = now
			}
		}
		return out
	}
	for _, n := range nodes {
		in := translate(n.In)
		out := rule(n, in)
		if out == nil {
			out = n.With(in...)
		}
		Stamp(n.Site, out...)
		for i, v := range n.Out {
			switch {
			case i >= len(out) || out[i] == nil:
				changed.Set(v, dropped)
			case out[i] != v:
				changed.Set(v, out[i])
			}
		}
	}
	return translate(roots)
}

// dropped stands for a result that a rule has left out, and that its users see as absent.
var dropped = new(Value)

// With returns the results of n's op on other operands: n's own, if they are
// the same.
func (n *Node) With(in ...*Value) []*Value {
	if slices.Equal(in, n.In) {
		return n.Out
	}
	return Apply(n.Op, in...)
}

// Body is a graph over placeholders, to be applied to other values.
type Body struct {
	In  []*Value // nil for an absent operand
	Out []*Value
}

// Trace returns the body that build makes of operands of the given types.
func Trace(types []Type, build func(in []*Value) []*Value) *Body {
	in := Placeholders(types)
	return &Body{in, build(slices.Clone(in))}
}

// Inline returns a fresh copy of the body's results on operands of its types.
func (b *Body) Inline(operands ...*Value) []*Value {
	own := make([]*Value, len(b.In))
	for i, v := range b.In {
		if v != nil && operands[i] != nil {
			own[i] = Apply(Identity{}, operands[i])[0]
		}
	}
	return b.Copy(own...)
}

// Copy is [Body.Inline] that uses the operands themselves, so a result may be one of them.
func (b *Body) Copy(operands ...*Value) []*Value {
	var copies Table[*Value]
	for i, v := range b.In {
		if v != nil {
			copies.Set(v, operands[i])
		}
	}
	var in []*Value
	for _, n := range SortedAfter(b.In, b.Out) {
		in = in[:0]
		for _, v := range n.In {
			in = append(in, copies.Get(v))
		}
		for i, v := range n.copyOn(in) {
			copies.Set(n.Out[i], v)
		}
	}
	out := make([]*Value, len(b.Out))
	for i, v := range b.Out {
		out[i] = copies.Get(v)
	}
	return out
}

// copyOn returns the results of a new node like n on other operands.
func (n *Node) copyOn(in []*Value) []*Value {
	sameType := func(a, b *Value) bool { return a == b || a != nil && b != nil && a.Equal(b.Type) }
	var out []*Value
	if slices.EqualFunc(in, n.In, sameType) {
		out = newNode(n.Op, in, len(n.Out)).Out
		for i, v := range n.Out {
			out[i].Type = v.Type
		}
	} else {
		out = Apply(n.Op, in...)
	}
	Stamp(n.Site, out...)
	return out
}

// On returns the body's results on other operands. Unlike [Body.Inline] it shares
// the nodes that do not change.
func (b *Body) On(operands ...*Value) []*Value { return Substitute(b.Out, b.In, operands) }

// Renumbered returns the body over fresh inputs, each numbered by its place.
func (b *Body) Renumbered() *Body { return Enclose(b.In, b.Out) }

// Enclose returns the body that computes out from in, whatever makes those.
func Enclose(in, out []*Value) *Body {
	return Trace(Types(in), func(inputs []*Value) []*Value { return Substitute(out, in, inputs) })
}

// Substitute returns roots with each of old replaced by its like in replacements. It does not
// look at what lies behind those.
func Substitute(roots, old, replacements []*Value) []*Value {
	known := make(map[*Value]*Value, len(old))
	for i, v := range old {
		known[v] = replacements[i]
	}
	var translate func(values []*Value) []*Value
	translate = func(values []*Value) []*Value {
		out := make([]*Value, len(values))
		for i, v := range values {
			if _, done := known[v]; !done && v != nil {
				n := v.Node
				results := n.With(translate(n.In)...)
				Stamp(n.Site, results...)
				for k, result := range results {
					if _, replaced := known[n.Out[k]]; !replaced {
						known[n.Out[k]] = result
					}
				}
			}
			out[i] = known[v]
		}
		return out
	}
	return translate(roots)
}

// Uses counts how often each value is an operand of the nodes, or a root.
func Uses(nodes []*Node, roots []*Value) *Table[int] {
	uses := new(Table[int])
	count := func(values []*Value) {
		for _, v := range values {
			if v != nil {
				*uses.At(v)++
			}
		}
	}
	for _, n := range nodes {
		count(n.In)
	}
	count(roots)
	return uses
}
