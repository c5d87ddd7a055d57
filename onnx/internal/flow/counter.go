package flow

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// This file reasons about integers that follow from the number of an iteration.

// integer returns v if it is one known integer.
func (t *tracer) integer(v *ir.Value) (int, bool) {
	if !v.DType.IsInt() {
		return 0, false
	}
	a, known := t.peek(v, smallElements)
	if !known || v.Shape.Size() != 1 {
		return 0, false
	}
	return int(a.Int(0)), true
}

// linear returns v as First + Stride·x, if it is one such integer.
func (t *tracer) linear(v, x *ir.Value) (operator.Progression, bool) {
	type result struct {
		operator.Progression
		ok bool
	}
	found := map[*ir.Value]result{x: {operator.Progression{Stride: 1}, true}}
	var visit func(v *ir.Value) (operator.Progression, bool)
	visit = func(v *ir.Value) (operator.Progression, bool) {
		r, met := found[v]
		if !met {
			r.Progression, r.ok = t.linearStep(v, visit)
			found[v] = r
		}
		return r.Progression, r.ok
	}
	return visit(v)
}

// Within these bounds a progression does not overflow.
const (
	largestStride = 1 << 20
	largestFirst  = 1 << 40
)

func (t *tracer) linearStep(v *ir.Value, operand func(*ir.Value) (operator.Progression, bool)) (p operator.Progression, ok bool) {
	if v.Shape.Size() != 1 || v.DType != ir.Int64 && v.DType != ir.Int32 {
		return p, false
	}
	if known, ok := t.integer(v); ok {
		return operator.Progression{First: known}, -largestFirst <= known && known <= largestFirst
	}
	op, isMap := v.Node.Op.(ir.Map)
	if !isMap || op.Fn == ir.Cast {
		if inner := unwrapped(v); inner != nil {
			return operand(inner)
		}
		return p, false
	}
	if op.Fn.Arity() != 2 {
		return p, false
	}
	a, okA := operand(v.Node.In[0])
	b, okB := operand(v.Node.In[1])
	switch {
	case !okA || !okB:
		return p, false
	case op.Fn == ir.Add:
		p = operator.Progression{First: a.First + b.First, Stride: a.Stride + b.Stride}
	case op.Fn == ir.Sub:
		p = operator.Progression{First: a.First - b.First, Stride: a.Stride - b.Stride}
	case op.Fn == ir.Mul && a.Stride*b.Stride == 0 && min(abs(a.First), abs(b.First)) <= largestStride:
		p = operator.Progression{First: a.First * b.First, Stride: a.Stride*b.First + b.Stride*a.First}
	default:
		return p, false
	}
	return p, abs(p.First) <= largestFirst && abs(p.Stride) <= largestStride
}

func abs(n int) int { return max(n, -n) }

// unwrapped returns the single element that v only reshapes or casts, or nil.
func unwrapped(v *ir.Value) *ir.Value {
	switch op := v.Node.Op.(type) {
	case ir.Map:
		if op.Fn != ir.Cast {
			return nil
		}
	case ir.Reshape, ir.Identity, ir.Broadcast:
	default:
		return nil
	}
	return v.Node.In[0]
}

// firstFalse returns the first iteration after which a condition fails, if that
// follows from the counter alone.
func (l *rolledLoop) firstFalse(condition *ir.Value) (iteration int, known bool) {
	const never = math.MaxInt
	if a, ok := l.peek(condition, 1); ok && a.Shape.Size() == 1 {
		if a.Int(0) == 0 {
			return 0, true
		}
		return never, true
	}
	if inner := unwrapped(condition); inner != nil && inner.DType == ir.Bool {
		return l.firstFalse(inner)
	}
	op, _ := condition.Node.Op.(ir.Map)
	if op.Fn != ir.Less && op.Fn != ir.LessEqual {
		return 0, false
	}
	a, okA := l.linear(condition.Node.In[0], l.counter)
	b, okB := l.linear(condition.Node.In[1], l.counter)
	room, pace := b.First-a.First, a.Stride-b.Stride
	if op.Fn == ir.LessEqual {
		room++
	}
	switch {
	case !okA || !okB:
		return 0, false
	case room <= 0:
		return 0, true
	case pace <= 0:
		return never, true
	default:
		return (room + pace - 1) / pace, true
	}
}
