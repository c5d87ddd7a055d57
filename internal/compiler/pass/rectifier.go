package pass

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// foldRectifiers moves the relatives of ReLU that follow a product into its kernel.
// It comes after foldEpilogues, since they end the epilogue.
func foldRectifiers(roots []*ir.Value, options Options) []*ir.Value {
	nodes := ir.Sorted(roots...)
	isRectifier := func(n *ir.Node) bool {
		x, _, _ := rectifierOf(n)
		return x != nil
	}
	if !slices.ContainsFunc(nodes, isRectifier) {
		return roots
	}
	uses := ir.Uses(nodes, roots)
	f := newFolder(options)
	var rewritten ir.Table[*ir.Value]
	return ir.RewriteSorted(nodes, roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		out := n.With(in...)
		if x, rectifier, afterReLU := rectifierOf(n); x != nil && x.Equal(n.Out[0].Type) && usedOnlyBy(n, x, uses) {
			f.shared.Set(rewritten.Get(x), false)
			p := f.anyProduct(rewritten.Get(x))
			if p != nil && p.bend(rectifier, afterReLU) && options.runs(p.op, p.in) {
				out = one(p.build())
			}
		}
		for i, v := range out {
			rewritten.Set(n.Out[i], v)
			f.shared.Set(v, uses.Get(n.Out[i]) > 1)
		}
		return out
	})
}

// bend ends the product with a rectifier, if it ends in a plain ReLU just when that
// is expected.
func (p *product) bend(r ir.Rectifier, afterReLU bool) bool {
	if relu, before := p.op.Ending(); relu != afterReLU || before != (ir.Rectifier{}) {
		return false
	}
	p.op = p.op.Rectified(r)
	return true
}

// rectifierOf returns the value x of which n ends a rectifier, or nil. The rectifier
// may count on x being a ReLU's result.
func rectifierOf(n *ir.Node) (x *ir.Value, r ir.Rectifier, afterReLU bool) {
	if _, ok := n.Op.(ir.Map); !ok || !n.Out[0].DType.IsFloat() {
		return nil, r, false
	}
	v := n.Out[0]
	if x, ceiling := cappedAt(v); x != nil && ceiling > 0 {
		if inner := flooredAtZero(x); inner != nil {
			return inner, ir.Rectifier{Ceiling: ceiling}, false
		}
		return x, ir.Rectifier{Ceiling: ceiling}, true
	}
	if in := v.Node.In; isMap(v, ir.Select) && isLess(in[0], isZero, is(in[1])) {
		if x, slope := unscaled(in[2]); x == in[1] && slope > 0 && slope < 1 {
			return x, ir.Rectifier{Leak: slope}, false
		}
	}
	return hardSwishOf(v), ir.Rectifier{HardSwish: true}, false
}

// hardSwishOf returns x if v is x·min(max(x/6 + ½, 0), 1), wherever the sixth is taken.
func hardSwishOf(v *ir.Value) *ir.Value {
	v, outer := unscaled(v)
	if !isMap(v, ir.Mul) {
		return nil
	}
	rounding := 0x1p-21
	if v.DType == ir.Float64 {
		rounding = 0x1p-50
	}
	near := func(x, want float64) bool { return math.Abs(x/want-1) < rounding }
	for i, x := range v.Node.In {
		gate, inner := unscaled(v.Node.In[1-i])
		floored, ceiling := cappedAt(gate)
		line := flooredAtZero(floored)
		if line == nil {
			continue
		}
		line, offset := withConstant(line, ir.Add, 0)
		line, slope := unscaled(line)
		if line == x && near(outer*inner*ceiling, 1) && near(offset, ceiling/2) && near(slope, ceiling/6) {
			return x
		}
	}
	return nil
}

// withConstant splits v into the operands of a commutative fn, one of them constant.
// If it cannot, it returns v and fn's neutral number.
func withConstant(v *ir.Value, fn ir.Fn, neutral float64) (*ir.Value, float64) {
	for i := 0; isMap(v, fn) && i < 2; i++ {
		if c, ok := uniform(v.Node.In[i]); ok {
			return v.Node.In[1-i], c
		}
	}
	return v, neutral
}

// unscaled splits v into a value and a constant factor.
func unscaled(v *ir.Value) (*ir.Value, float64) {
	if isMap(v, ir.Div) {
		if c, ok := uniform(v.Node.In[1]); ok {
			return v.Node.In[0], 1 / c
		}
	}
	return withConstant(v, ir.Mul, 1)
}

// cappedAt returns x if v is the lesser of x and a constant, and otherwise nil.
func cappedAt(v *ir.Value) (x *ir.Value, ceiling float64) {
	if x, ceiling = withConstant(v, ir.Min, 0); x != v {
		return x, ceiling
	}
	if in := v.Node.In; isMap(v, ir.Select) && isLess(in[0], is(in[1]), is(in[2])) {
		if ceiling, ok := uniform(in[1]); ok {
			return in[2], ceiling
		}
	}
	return nil, 0
}

// flooredAtZero returns x if v is the greater of x and 0, and otherwise nil.
func flooredAtZero(v *ir.Value) *ir.Value {
	switch {
	case v == nil:
	case isMap(v, ir.ReLU):
		return v.Node.In[0]
	case isMap(v, ir.Select) && isZero(v.Node.In[1]) && isLess(v.Node.In[0], is(v.Node.In[2]), isZero):
		return v.Node.In[2]
	}
	return nil
}

func isZero(v *ir.Value) bool { return isConstant(v, 0) }

func is(want *ir.Value) func(*ir.Value) bool { return func(v *ir.Value) bool { return v == want } }

func isLess(v *ir.Value, left, right func(*ir.Value) bool) bool {
	return isMap(v, ir.Less) && left(v.Node.In[0]) && right(v.Node.In[1])
}

// usedOnlyBy reports whether x, and all between it and n, serve nothing but n.
func usedOnlyBy(n *ir.Node, x *ir.Value, uses *ir.Table[int]) bool {
	within := map[*ir.Value]int{}
	var visit func(*ir.Node)
	visit = func(n *ir.Node) {
		for _, v := range n.In {
			if _, constant := uniform(v); constant {
				continue
			}
			if within[v]++; within[v] == 1 && v != x {
				visit(v.Node)
			}
		}
	}
	visit(n)
	for v, count := range within {
		if uses.Get(v) != count {
			return false
		}
	}
	return true
}
