package pass

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// elementwise returns a simpler way to a map's result, or nil.
func (s *simplifier) elementwise(op ir.Map, in []*ir.Value) *ir.Value {
	// Work is done before a broadcast, on fewer elements.
	if slices.ContainsFunc(in, isStretched) {
		narrowest := make([]*ir.Value, len(in))
		for i, v := range in {
			narrowest[i] = unstretched(v)
		}
		return s.stretch(s.of(op, narrowest...), resultOf(op, in).Shape)
	}
	if op.Fn == ir.Cast {
		return s.cast(in[0], op.To)
	}
	if op.Fn == ir.Select && !s.last {
		return s.maskBeforePool(in[0], in[1], in[2])
	}
	if op.Fn.Arity() != 2 {
		return nil
	}
	// From here on a constant has rank 0, so the other operand has the shape.
	a, b := in[0], in[1]
	if !isScalar(a) && !isScalar(b) {
		return nil
	}
	result := resultOf(op, in)
	switch fn := op.Fn; {
	case fn == ir.Pow && isConstant(b, 2):
		return s.of(ir.Map{Fn: ir.Mul, To: op.To}, a, a)
	case fn == ir.Max && isConstant(b, 0) && result.DType.IsFloat():
		return s.of(ir.Map{Fn: ir.ReLU, To: op.To}, a)
	case a.DType == result.DType && isNeutral(fn, b):
		return a
	case b.DType == result.DType && (fn == ir.Add || fn == ir.Mul) && isNeutral(fn, a):
		return b
	}
	return nil
}

func resultOf(op ir.Map, in []*ir.Value) ir.Type {
	types, err := ir.Infer(op, ir.Types(in))
	if err != nil {
		panic(err)
	}
	return types[0]
}

func isStretched(v *ir.Value) bool { return unstretched(v) != v }

func isScalar(v *ir.Value) bool {
	_, ok := v.Node.Op.(ir.Scalar)
	return ok
}

// isNeutral reports whether fn(x, v) is x, but for the sign of a zero.
func isNeutral(fn ir.Fn, v *ir.Value) bool {
	return (fn == ir.Add || fn == ir.Sub) && isConstant(v, 0) || (fn == ir.Mul || fn == ir.Div || fn == ir.Pow) && isConstant(v, 1)
}

func (s *simplifier) cast(x *ir.Value, to ir.DType) *ir.Value {
	if x.DType == to {
		return x
	}
	// A float64 holds such a constant exactly.
	if c, ok := uniform(x); ok && to.IsFloat() && (x.DType.IsFloat() || math.Abs(c) < 1<<53) {
		return s.filled(ir.Type{DType: to, Shape: x.Shape}, c)
	}
	if isMap(x, ir.Cast) && x.DType == ir.Float32 && x.Node.In[0].DType.IsHalf() {
		return s.of(ir.Map{Fn: ir.Cast, To: to}, x.Node.In[0]) // widening lost nothing
	}
	return nil
}

// maskBeforePool moves a ReLU's gradient in front of that of the max pool which
// follows it, where there are fewer elements: only the maxima get a gradient,
// and they are the pooled image.
func (s *simplifier) maskBeforePool(mask, dx, zero *ir.Value) *ir.Value {
	spread := untransposed(dx).Node
	router, routes := spread.Op.(ir.Router)
	if !routes || spread.In[1] == nil || !isConstant(zero, 0) || !isMap(mask, ir.Less) {
		return nil
	}
	pool := spread.In[1].Node
	if !router.RoutesToMaxima(pool.Op) {
		return nil
	}
	tested := mask.Node.In[1]
	rectified := untransposed(pool.In[0])
	if !isConstant(mask.Node.In[0], 0) || !isMap(rectified, ir.ReLU) || tested != rectified && tested != rectified.Node.In[0] {
		return nil
	}
	there, _ := pool.In[0].Node.Op.(ir.Transpose)
	back, transposed := dx.Node.Op.(ir.Transpose)
	if !slices.Equal(ir.Inverse(there.Perm), back.Perm) {
		return nil
	}
	positive := s.of(ir.Map{Fn: ir.Less}, zero, pool.Out[0])
	dx = s.of(spread.Op, s.of(ir.Map{Fn: ir.Select}, positive, spread.In[0], zero), spread.In[1])
	if transposed {
		return s.of(back, dx)
	}
	return dx
}

func untransposed(v *ir.Value) *ir.Value {
	if _, ok := v.Node.Op.(ir.Transpose); ok {
		return v.Node.In[0]
	}
	return v
}

func isMap(v *ir.Value, fn ir.Fn) bool {
	op, _ := v.Node.Op.(ir.Map)
	return op.Fn == fn
}

func isEmpty(v *ir.Value) bool { return v != nil && v.Shape.Size() == 0 }

// withoutEmpties returns the results of a node with an empty operand or result,
// so that no kernel meets one. For any other node it returns nil.
func (s *simplifier) withoutEmpties(n *ir.Node, in []*ir.Value) []*ir.Value {
	if !slices.ContainsFunc(in, isEmpty) && !slices.ContainsFunc(n.Out, isEmpty) {
		return nil
	}
	out := make([]*ir.Value, len(n.Out))
	for i, v := range n.Out {
		if v.Present() && v.DType != ir.Opaque {
			out[i] = s.filled(v.Type, 0)
		}
	}
	if !slices.ContainsFunc(out, func(v *ir.Value) bool { return v != nil && !isEmpty(v) }) {
		return out
	}
	switch op := n.Op.(type) {
	case ir.Custom:
		return nil
	case ir.Concat:
		return s.apply(op, slices.DeleteFunc(slices.Clone(in), isEmpty)...)
	case ir.Reduce:
		out[0] = s.stretch(s.of(op.Fn.Identity(in[0].DType)), out[0].Shape)
	case ir.Degenerate:
		return s.degenerate(n, op, in, out)
	case ir.Scan:
		if op.Steps > 0 {
			return nil
		}
		copy(out, in[:op.Carried])
	case ir.Nested:
		return nil
	}
	return out
}

// degenerate returns what op says its results are, where those start as zeros.
func (s *simplifier) degenerate(n *ir.Node, op ir.Degenerate, in, out []*ir.Value) []*ir.Value {
	trivial, err := op.OnEmpty(ir.Types(in))
	if err != nil {
		ir.Failf("%s: %v: %w", n.Site, n, err)
	}
	if trivial.Runs {
		return nil
	}
	if trivial.Fill != 0 {
		out[0] = s.filled(out[0].Type, trivial.Fill)
	}
	for result, operand := range trivial.Kept {
		if in[operand] != nil {
			out[result] = in[operand]
		}
	}
	return out
}
