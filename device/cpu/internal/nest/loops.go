package nest

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Rewritten returns a copy of a loop with other accesses, those of its indices included.
func Rewritten(l ir.Loop, rewrite func(a ir.Access, fn ir.Fn) ir.Access) ir.Loop {
	l.Body = slices.Clone(l.Body)
	for i, instr := range l.Body {
		if instr.Fn == ir.Load || instr.Fn == ir.Index {
			l.Body[i].Access = rewrite(instr.Access, instr.Fn)
		}
	}
	l.Stores = slices.Clone(l.Stores)
	for i, s := range l.Stores {
		l.Stores[i].Access = rewrite(s.Access, 0)
	}
	return l
}

// Accesses returns a loop's loads and then its stores.
func Accesses(l ir.Loop) (all []ir.Access) {
	for _, instr := range l.Body {
		if instr.Fn == ir.Load {
			all = append(all, instr.Access)
		}
	}
	for _, s := range l.Stores {
		all = append(all, s.Access)
	}
	return all
}

// Copy returns the loop that copies elements of type d, or of types that compute as d does.
func Copy(d ir.DType, shape ir.Shape, to, from ir.Access) ir.Loop {
	return ir.Loop{
		Shape:  shape,
		Body:   []ir.Instr{{Fn: ir.Load, DType: d.Compute(), Access: from}},
		Stores: []ir.Store{{Access: to}},
	}
}

// compact returns the extents on which an access moves, and strides that pack those elements.
func compact(shape ir.Shape, a ir.Access) (distinct ir.Shape, strides []int) {
	distinct = slices.Clone(shape)
	for axis, stride := range a.Strides {
		if stride == 0 {
			distinct[axis] = 1
		}
	}
	strides = distinct.Strides()
	for axis, extent := range distinct {
		if extent == 1 {
			strides[axis] = 0
		}
	}
	return distinct, strides
}

func skipsAlong(axis int) func(ir.Access) bool {
	return func(a ir.Access) bool { return a.Strides[axis] != 0 && a.Strides[axis] != 1 }
}

// merged returns a loop with its neighbouring axes made one where they can be, and with at
// least two axes, of which only the leading ones may have an extent of 1.
func merged(l ir.Loop) ir.Loop {
	var kept []int
	accesses := Accesses(l)
	l.Shape = slices.Clone(l.Shape)
	for axis, extent := range l.Shape {
		if extent == 1 {
			continue
		}
		if len(kept) > 0 {
			outer := kept[len(kept)-1]
			gap := func(a ir.Access) bool { return a.Strides[outer] != extent*a.Strides[axis] }
			if !slices.ContainsFunc(accesses, gap) && (l.Reduced == nil || l.Reduced[outer] == l.Reduced[axis]) {
				l.Shape[axis] *= l.Shape[outer]
				kept = kept[:len(kept)-1]
			}
		}
		kept = append(kept, axis)
	}
	for len(kept) < 2 {
		kept = slices.Insert(kept, 0, newAxis)
	}
	return withAxes(l, kept)
}

// newAxis stands for an axis of one point.
const newAxis = -1

// withAxes returns a loop with some of its axes, in another order.
func withAxes(l ir.Loop, axes []int) ir.Loop {
	l.Shape = picked(l.Shape, axes, 1)
	if l.Reduced != nil {
		l.Reduced = picked(l.Reduced, axes, false)
	}
	return Rewritten(l, func(a ir.Access, _ ir.Fn) ir.Access {
		a.Strides = picked(a.Strides, axes, 0)
		return a
	})
}

func picked[T any](byAxis []T, axes []int, ofNew T) []T {
	out := slices.Repeat([]T{ofNew}, len(axes))
	for i, axis := range axes {
		if axis != newAxis {
			out[i] = byAxis[axis]
		}
	}
	return out
}

// Pruned returns a loop without the instructions that no store needs.
func Pruned(l ir.Loop) ir.Loop {
	old, renumbered := l.Body, map[int]int{}
	l.Body = nil
	var keep func(r int) int
	keep = func(r int) int {
		if _, done := renumbered[r]; !done {
			instr := old[r]
			for i, arg := range instr.Args[:instr.Fn.Arity()] {
				instr.Args[i] = keep(arg)
			}
			renumbered[r] = len(l.Body)
			l.Body = append(l.Body, instr)
		}
		return renumbered[r]
	}
	l.Stores = slices.Clone(l.Stores)
	for i, s := range l.Stores {
		l.Stores[i].Register = keep(s.Register)
	}
	return l
}
