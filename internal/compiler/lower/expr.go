package lower

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// expr computes one element from its index. Expressions share subexpressions,
// and never change but for their notes.
type expr struct {
	fn      ir.Fn
	dtype   ir.DType         // as in ir.Instr
	args    []*expr          // of a Load, its position on each of the lookups
	buffer  *Buffer          // of a Load
	view    view.View        // of a Load or an Index
	bits    uint64           // of a Const
	reduce  ir.Fn            // of a Fold
	lookups []ir.Indirection // of a Load, without their registers

	notes
}

// notes is what the walk at hand knows of an expression. Every op walks its whole
// expression, and keeping this in maps would be most of the cost of lowering.
type notes struct {
	walked   uint64 // the number of the last walk that came here
	copied   *expr  // by withLeaves
	register int32  // in the loop that is being built
	varies   bool   // from element to element, for cost
}

var walks atomic.Uint64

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

// isIndexed reports whether e has a view.
func (e *expr) isIndexed() bool { return e.fn == ir.Load || e.fn == ir.Index }

// stored reports whether t is a view of memory.
func (t tensor) stored() bool { return t.fn == ir.Load && t.isLeaf() && t.buffer.Type.DType == t.DType }

// walk visits each distinct subexpression, arguments first. Visit must not walk them too.
func (e *expr) walk(visit func(*expr)) { e.descend(walks.Add(1), visit) }

func (e *expr) descend(walk uint64, visit func(*expr)) {
	e.walked = walk
	for _, arg := range e.args {
		if arg.walked != walk {
			arg.descend(walk, visit)
		}
	}
	visit(e)
}

// steps returns how many instructions e takes.
func (e *expr) steps() (steps int) {
	e.walk(func(*expr) { steps++ })
	return steps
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
	e.walk(func(old *expr) {
		if old.fn == ir.Const {
			old.copied = old
			return
		}
		fresh := *old
		fresh.notes = notes{}
		fresh.args = make([]*expr, len(old.args))
		for i, arg := range old.args {
			fresh.args[i] = arg.copied
		}
		if old.isIndexed() {
			edit(&fresh)
		}
		old.copied = &fresh
	})
	return e.copied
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
		if e.lookups != nil {
			if v := e.roughView(); v.Reach(t.Shape) == t.Shape.Size() && !slices.IsSorted(v.Order()) {
				return v.Order()
			}
		} else if e.view.Reach(t.Shape) == t.Shape.Size() && !e.view.IsDense(t.Shape) {
			return e.view.Order()
		}
	}
	return ir.Axes(t.Rank())
}

// cost is what evaluating a tensor once takes.
type cost struct {
	work  int // roughly, additions for each element, but for those on broadcast values alone
	bytes int // read in all
}

// slowFnWork is the work of a function such as the exponential.
const slowFnWork = 10

func (t tensor) cost() (c cost) {
	read := map[*Buffer]int{}
	t.walk(func(e *expr) {
		e.varies = slices.ContainsFunc(e.args, func(arg *expr) bool { return arg.varies })
		switch {
		case e.lookups != nil:
			read[e.buffer] += t.Shape.Size() * e.buffer.Type.DType.Size()
			e.varies = true
			c.work += slowFnWork
		case e.fn == ir.Load:
			read[e.buffer] += e.view.Reach(t.Shape) * e.buffer.Type.DType.Size()
			fallthrough
		case e.fn == ir.Index:
			e.varies = e.view.Reach(t.Shape) == t.Shape.Size()
		case !e.varies:
		case e.fn >= ir.Sqrt && e.fn < ir.Add, e.fn == ir.Pow, e.fn == ir.Rem, e.fn == ir.Uniform:
			c.work += slowFnWork
		default:
			c.work++
		}
	})
	for b, bytes := range read {
		c.bytes += min(bytes, b.Type.Bytes())
	}
	return c
}
