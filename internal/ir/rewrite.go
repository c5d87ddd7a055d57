package ir

import "slices"

// Rewrite rebuilds the graph behind roots, and returns their new values. It
// calls rule for each node, operands first, with the operands' new values. The
// rule returns the node's new results, or nil to keep its op. New nodes take the
// old one's site.
func Rewrite(roots []*Value, rule func(n *Node, in []*Value) []*Value) []*Value {
	order := Sorted(roots...)
	results := make(map[*Node][]*Value, len(order))
	translate := func(values []*Value) []*Value {
		out := make([]*Value, len(values))
		for i, v := range values {
			if v != nil {
				out[i] = results[v.Node][v.Index]
			}
		}
		return out
	}
	for _, n := range order {
		in := translate(n.In)
		out := rule(n, in)
		if out == nil {
			out = n.With(in...)
		}
		Stamp(n.Site, out...)
		results[n] = out
	}
	return translate(roots)
}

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
	bound := make(map[*Node]*Value, len(b.In))
	for i, v := range b.In {
		if v != nil {
			bound[v.Node] = operands[i]
		}
	}
	return Rewrite(b.Out, func(n *Node, in []*Value) []*Value {
		if v, ok := bound[n]; ok {
			return Apply(Identity{}, v)
		}
		return Apply(n.Op, in...)
	})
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
func Uses(nodes []*Node, roots []*Value) map[*Value]int {
	uses := make(map[*Value]int, len(nodes))
	for _, n := range nodes {
		for _, v := range n.In {
			uses[v]++
		}
	}
	for _, v := range roots {
		uses[v]++
	}
	return uses
}
