package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// inKernelOrder returns the results of a scan that runs step by step, by one whose states and
// sequences have their axes in the order that its kernels want, as a convolution wants its
// channels last. They are then transposed once at most, and not at every step.
func inKernelOrder(op ir.Scan, in []*ir.Value, apply func(ir.Nested, []*ir.Value) []*ir.Value) []*ir.Value {
	orders := kernelOrders(op)
	if len(orders) == 0 {
		return apply(op, in)
	}
	old := op.Body
	in = slices.Clone(in)
	types := ir.Types(old.In)
	for i, v := range old.In[:op.Shared()] {
		in[i] = reordered(in[i], orders[v])
		types[i] = reordered(v, orders[v]).Type
	}
	op.Body = ir.Trace(types, func(given []*ir.Value) []*ir.Value {
		for i, v := range old.In[:op.Shared()] {
			given[i] = reordered(given[i], ir.Inverse(orders[v]))
		}
		out := old.On(given...)
		for i, v := range old.Out {
			out[i] = reordered(out[i], orders[v])
		}
		return out
	})
	out := slices.Clone(apply(op, in))
	for i, v := range old.Out {
		out[i] = reordered(out[i], ir.Inverse(orders[v]))
	}
	return out
}

// reordered transposes v's last axes.
func reordered(v *ir.Value, order []int) *ir.Value {
	perm := ir.Axes(v.Rank())
	first := v.Rank() - len(order)
	for i, axis := range order {
		perm[first+i] = first + axis
	}
	return v.Transpose(perm...)
}

// kernelOrders returns an order of the axes for each value of a step that only elementwise ops,
// slices and joins part from a kernel's transposed operand or result.
func kernelOrders(op ir.Scan) map[*ir.Value][]int {
	nodes := ir.Sorted(op.Body.Out...)
	alike := map[*ir.Value][]*ir.Value{}
	relate := func(a, b *ir.Value) {
		if a.Rank() == b.Rank() {
			alike[a] = append(alike[a], b)
			alike[b] = append(alike[b], a)
		}
	}
	for i, state := range op.Body.In[:op.Carried] {
		relate(state, op.Body.Out[i])
	}
	for _, n := range nodes {
		switch n.Op.(type) {
		case ir.Map, ir.Slice, ir.Concat, ir.Identity:
			for _, v := range n.In {
				relate(v, n.Out[0])
			}
		}
	}

	orders := map[*ir.Value][]int{}
	var spread func(v *ir.Value, order []int)
	spread = func(v *ir.Value, order []int) {
		if orders[v] != nil {
			return
		}
		orders[v] = order
		for _, other := range alike[v] {
			spread(other, order)
		}
	}
	for _, n := range nodes {
		for _, v := range n.In {
			if v == nil {
				continue
			}
			for isMap(v, ir.Cast) {
				v = v.Node.In[0]
			}
			if t, ok := v.Node.Op.(ir.Transpose); ok && wantsOrder(n.Op) {
				spread(v.Node.In[0], t.Perm)
			}
			if t, ok := n.Op.(ir.Transpose); ok && wantsOrder(v.Node.Op) {
				spread(n.Out[0], ir.Inverse(t.Perm))
			}
		}
	}
	return orders
}

// wantsOrder reports whether op is a kernel that cannot transpose by itself.
func wantsOrder(op ir.Op) bool {
	_, isKernel := op.(ir.Kernel)
	_, transposes := op.(ir.Transposer)
	return isKernel && !transposes
}
