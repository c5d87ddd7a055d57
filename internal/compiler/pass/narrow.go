package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// narrow applies mixed precision to a float32 graph. Each heavy op says which
// operands it takes in 16 bits. What lies between such ops is stored in 16 bits but
// computed in float32; sums and functions of a wide range are stored in float32 too.
func narrow(roots []*ir.Value, half ir.DType) []*ir.Value {
	wanted := wantedNarrow(ir.Sorted(roots...))
	out := ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		// narrowed reports whether an operand has gone from float32 to 16 bits.
		narrowed := func(i int) bool { return in[i] != nil && in[i].DType != n.In[i].DType }
		castAll := func(to ir.DType) []*ir.Value {
			for i, v := range n.In {
				if v != nil && v.DType == ir.Float32 {
					in[i] = in[i].Cast(to)
				}
			}
			return n.With(in...)
		}
		switch op := n.Op.(type) {
		case ir.Narrower:
			return narrowOperands(n, op, in, half)
		case ir.Scan:
			if !holdsNested(op) || runsChunks(op) {
				return narrowScan(n, op, in, half, wanted)
			}
		case ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice:
			return nil
		case ir.Concat:
			wide := slices.ContainsFunc(ir.Axes(len(in)), func(i int) bool { return !narrowed(i) && !isConstant(in[i], 0) })
			if wanted[n.Out[0]] || !wide {
				return castAll(half)
			}
		case ir.Map:
			mixed := slices.ContainsFunc(ir.Axes(len(in)), narrowed)
			follows := !hasWideRange(op.Fn) && slices.ContainsFunc(ir.Axes(len(in)), func(i int) bool {
				return narrowed(i) && in[i].Shape.Size() == n.Out[0].Shape.Size()
			})
			switch {
			case op.To != 0 || op.Fn == ir.Uniform: // its type is chosen
			case n.Out[0].DType == ir.Float32 && (follows || wanted[n.Out[0]]):
				op.To = half
			case mixed:
				op.To = ir.Float32
			}
			return ir.Apply(op, in...)
		}
		return castAll(ir.Float32)
	})
	for i, v := range roots {
		out[i] = out[i].Cast(v.DType)
	}
	return out
}

// narrowOperands applies op to operands of the types that it asks for.
func narrowOperands(n *ir.Node, op ir.Narrower, in []*ir.Value, half ir.DType) []*ir.Value {
	types := ir.Types(n.In)
	for i, t := range types {
		if t.DType != ir.Float32 {
			continue
		}
		switch op.Narrowing(types, i) {
		case ir.Narrows:
			in[i] = in[i].Cast(half)
		case ir.StaysWide:
			in[i] = in[i].Cast(ir.Float32)
		case ir.Follows:
		}
	}
	return n.With(in...)
}

func hasWideRange(fn ir.Fn) bool {
	return slices.Contains([]ir.Fn{ir.Exp, ir.Expm1, ir.Log, ir.Log1p, ir.Pow, ir.Div, ir.Tan, ir.Sinh, ir.Cosh}, fn)
}

// wantedNarrow returns the values that a kernel reads in 16 bits. Their other
// users read that copy too, or both would have to be stored.
func wantedNarrow(nodes []*ir.Node) map[*ir.Value]bool {
	wanted := map[*ir.Value]bool{}
	exact := map[*ir.Value]bool{}
	want := func(v *ir.Value) { wanted[v] = wanted[v] || !exact[v] }
	for _, n := range slices.Backward(nodes) {
		switch op := n.Op.(type) {
		case ir.Narrower:
			types := ir.Types(n.In)
			for i, v := range n.In {
				if op.Narrowing(types, i) == ir.Narrows {
					want(v)
				}
			}
		case ir.Reshape, ir.Transpose, ir.Concat:
			for _, v := range n.In {
				if wanted[n.Out[0]] {
					want(v)
				}
			}
		case ir.Identity:
			exact[n.In[0]] = op.Exact
		}
	}
	return wanted
}
