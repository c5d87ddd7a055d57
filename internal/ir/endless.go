package ir

import "slices"

// MayNotEnd reports whether n is, or holds, a loop that only its data ends.
func MayNotEnd(n *Node) bool {
	if _, ok := n.Op.(While); ok {
		return true
	}
	nested, ok := n.Op.(Nested)
	return ok && slices.ContainsFunc(nested.Bodies(), func(b *Body) bool {
		return slices.ContainsFunc(Sorted(b.Out...), MayNotEnd)
	})
}
