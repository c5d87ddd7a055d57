package lower

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// expr computes one element from its index. Expressions share subexpressions,
// and never change.
type expr struct {
	fn     ir.Fn
	dtype  ir.DType // as in ir.Instr
	args   []*expr
	buffer *Buffer   // of a Load
	view   view.View // of a Load or an Index
	bits   uint64    // of a Const
}

// tensor is a value as an expression over its own shape.
type tensor struct {
	ir.Type
	*expr
}

func load(t ir.Type, b *Buffer, at view.View) tensor {
	return tensor{t, &expr{fn: ir.Load, dtype: t.DType.Compute(), buffer: b, view: at}}
}

func constant(op ir.Scalar) tensor {
	e := &expr{fn: ir.Const, dtype: op.DType.Compute(), bits: op.Bits}
	if op.DType.IsHalf() {
		e.bits = uint64(math.Float32bits(float32(op.Array().Float(0))))
	}
	return tensor{ir.TypeOf(op.DType), e}
}

func (e *expr) isLeaf() bool { return len(e.args) == 0 }

// stored reports whether t is a view of memory.
func (t tensor) stored() bool { return t.fn == ir.Load && t.buffer.Type.DType == t.DType }

// walk visits each distinct subexpression, arguments first.
func (e *expr) walk(visit func(*expr)) {
	if e.isLeaf() {
		visit(e)
		return
	}
	seen := map[*expr]bool{}
	var descend func(*expr)
	descend = func(e *expr) {
		if !seen[e] {
			seen[e] = true
			for _, arg := range e.args {
				descend(arg)
			}
			visit(e)
		}
	}
	descend(e)
}

func (e *expr) loads() (loads []*expr) {
	e.walk(func(e *expr) {
		if e.fn == ir.Load {
			loads = append(loads, e)
		}
	})
	return loads
}

// withLeaves returns a copy of e in which edit has changed each Load and Index.
func (e *expr) withLeaves(edit func(leaf *expr)) *expr {
	copies := map[*expr]*expr{}
	e.walk(func(old *expr) {
		fresh := *old
		fresh.args = make([]*expr, len(old.args))
		for i, arg := range old.args {
			fresh.args[i] = copies[arg]
		}
		if old.fn == ir.Load || old.fn == ir.Index {
			edit(&fresh)
		}
		copies[old] = &fresh
	})
	return copies[e]
}

// moved returns t with another shape, whose views move gives.
func (t tensor) moved(shape ir.Shape, move func(view.View) view.View) tensor {
	return tensor{ir.Type{DType: t.DType, Shape: shape}, t.withLeaves(func(leaf *expr) { leaf.view = move(leaf.view) })}
}

func (t tensor) transposed(perm []int) tensor {
	return t.moved(ir.Permute(t.Shape, perm), func(v view.View) view.View { return v.Transpose(perm) })
}

func (t tensor) stretched(shape ir.Shape) tensor {
	if t.Shape.Equal(shape) {
		return t
	}
	return t.moved(shape, func(v view.View) view.View { return v.Broadcast(t.Shape, shape) })
}

// reshaped returns t with another shape, if all its views allow that.
func (t tensor) reshaped(shape ir.Shape) (tensor, bool) {
	possible := true
	out := t.moved(shape, func(v view.View) view.View {
		v, ok := v.Reshape(t.Shape, shape)
		possible = possible && ok
		return v
	})
	return out, possible
}

// order returns the order of axes in which t is best traversed: that of a
// tensor which it reads whole. A transposed one goes first, since it comes from
// a kernel and the next kernel is likely to want the same.
func (t tensor) order() []int {
	for _, e := range t.loads() {
		if e.view.Reach(t.Shape) == t.Shape.Size() && !e.view.IsDense(t.Shape) {
			return e.view.Order()
		}
	}
	return ir.Axes(t.Rank())
}

// cost is what evaluating a tensor once takes.
type cost struct {
	steps int // instructions
	work  int // roughly, additions for each element, but for those on broadcast values alone
	bytes int // read in all
}

func (t tensor) cost() (c cost) {
	read, varies := map[*Buffer]int{}, map[*expr]bool{}
	t.walk(func(e *expr) {
		c.steps++
		varies[e] = slices.ContainsFunc(e.args, func(arg *expr) bool { return varies[arg] })
		switch {
		case e.fn == ir.Load:
			read[e.buffer] += e.view.Reach(t.Shape) * e.buffer.Type.DType.Size()
			fallthrough
		case e.fn == ir.Index:
			varies[e] = e.view.Reach(t.Shape) == t.Shape.Size()
		case !varies[e]:
		case e.fn >= ir.Sqrt && e.fn < ir.Add, e.fn == ir.Pow, e.fn == ir.Rem, e.fn == ir.Uniform:
			c.work += 10
		default:
			c.work++
		}
	})
	for b, bytes := range read {
		c.bytes += min(bytes, b.Type.Bytes())
	}
	return c
}
