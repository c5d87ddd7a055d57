package cell

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// This file joins the gradients of gates that have weights of their own, so that the products
// after the loop read each of their factors once.

// isGradient reports whether n is one step's part of a weight's gradient: xᵀ·d.
func (r regrouping) isGradient(n *ir.Node) bool {
	if n == nil || n.Op != ir.Op(ir.MatMul{TransA: true}) || n.Out[0].Rank() != 2 {
		return false
	}
	return r.isOnlyAddedUp(n) && r.paces[n.In[0]] != ir.Invariant && r.paces[n.In[1]] == ir.Recurrent
}

// joinedWith returns the matrices that some node puts side by side with v, v included, or nil.
func (r regrouping) joinedWith(v *ir.Value) []*ir.Value {
	for _, user := range r.users[v] {
		if user != nil && user.Op == ir.Op(ir.Concat{Axis: 1}) {
			return user.In
		}
	}
	return nil
}

// joinGradients turns xᵀ·a and xᵀ·b into slices of xᵀ·[a b].
func (r regrouping) joinGradients() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if !r.isGradient(n) {
			return nil
		}
		gates := r.gatesBeside(n)
		at := slices.Index(gates, n.In[1])
		if at < 0 || len(gates) < 2 {
			return nil
		}
		start := 0
		for _, gate := range gates[:at] {
			start += gate.Shape[1]
		}
		// A layer's weights are [outputs, inputs], so this transposition mostly undoes another.
		whole := n.With(ir.Join(1, gates...), in[0], nil, nil)[0]
		return []*ir.Value{whole.Slice(0, start, n.In[1].Shape[1]).Transpose(1, 0)}
	}
}

// gatesBeside returns the gates' gradients to join with that of a product xᵀ·d. None may have to
// be stored a second time, by itself or beside others.
func (r regrouping) gatesBeside(n *ir.Node) []*ir.Value {
	x := n.In[0]
	var gates []*ir.Value
	for _, user := range r.users[x] {
		if r.isGradient(user) && user.In[0] == x {
			gates = append(gates, user.In[1])
		}
	}
	if joined := r.joinedWith(n.In[1]); joined != nil {
		if slices.ContainsFunc(joined, func(v *ir.Value) bool { return !slices.Contains(gates, v) }) {
			return nil
		}
		return joined
	}
	servesAnother := func(user *ir.Node) bool { return r.isGradient(user) && user.In[0] != x }
	return slices.DeleteFunc(gates, func(v *ir.Value) bool {
		isReduced := v.Shape.Size() < r.state.Size() // and so perhaps computed after the loop
		return isReduced || r.joinedWith(v) != nil || slices.ContainsFunc(r.users[v], servesAnother)
	})
}

// inJoinedOrder sorts weighings as their inputs are joined elsewhere, and reports whether just
// those are.
func (r regrouping) inJoinedOrder(all []weighing) bool {
	joined := r.joinedWith(all[0].input)
	place := func(w weighing) int { return slices.Index(joined, w.input) }
	slices.SortFunc(all, func(a, b weighing) int { return place(a) - place(b) })
	return slices.EqualFunc(all, joined, func(w weighing, v *ir.Value) bool { return w.input == v })
}
