package fusion

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// access is a load or a store with the type in memory.
type access struct {
	ir.Access
	dtype        ir.DType
	indirections []ir.Indirection
}

// accesses returns the loads, and then the stores.
func (l loop) accesses() []access {
	var all []access
	for _, in := range l.Body {
		if in.Fn == ir.Load {
			all = append(all, access{in.Access, l.in[in.Access.Operand].dtype, in.Indirections})
		}
	}
	for _, s := range l.Stores {
		all = append(all, access{s.Access, l.out[s.Access.Operand].dtype, nil})
	}
	return all
}

func (l loop) inner() int { return len(l.Shape) - 1 }

// moves reports whether an access depends on any of the axes.
func moves(a ir.Access, axes []int) bool {
	return slices.ContainsFunc(axes, func(axis int) bool { return a.Strides[axis] != 0 })
}

// reach returns the largest count that the loop's index arithmetic meets.
func (l loop) reach() int {
	reach := l.Shape.Size()
	l.rewritten(func(a ir.Access) ir.Access {
		distance := 0
		for axis, stride := range a.Strides {
			distance += (l.Shape[axis] - 1) * abs(stride)
		}
		reach = max(reach, distance)
		return a
	})
	farthest := 0
	for _, in := range l.Body {
		distance := 0
		for _, by := range in.Indirections {
			distance += (by.Extent - 1) * abs(by.Stride)
		}
		farthest = max(farthest, distance)
	}
	return reach + farthest
}

// following marks the registers that depend on an axis.
func (l loop) following(axis int) []bool {
	follows := make([]bool, len(l.Body))
	for r, in := range l.Body {
		follows[r] = isIndexed(in) && in.Access.Strides[axis] != 0 ||
			slices.ContainsFunc(sources(in), func(source int) bool { return follows[source] })
		if in.Fn == ir.Fold && l.Row[axis] {
			follows[r] = false
		}
	}
	return follows
}

func isIndexed(in ir.Instr) bool { return in.Fn == ir.Load || in.Fn == ir.Index }

// sources returns the registers that an instruction needs.
func sources(in ir.Instr) []int {
	registers := slices.Clone(in.Args[:in.Fn.Arity()])
	for _, by := range in.Indirections {
		registers = append(registers, by.Register)
	}
	return registers
}

// worthCompiling reports whether knowing a constant saves the compiler's code
// much work. Others are arguments, since they often follow from a shape.
func (l loop) worthCompiling(r int) bool {
	return l.Body[r].Bits == 0 || slices.ContainsFunc(l.Body, func(user ir.Instr) bool {
		slow := user.Fn == ir.Pow || user.DType.IsInt() && (user.Fn == ir.Div || user.Fn == ir.Rem)
		return slow && user.Args[1] == r
	})
}

// axes returns those whose mark is as given.
func axes(marks []bool, mark bool) []int {
	return slices.DeleteFunc(ir.Axes(len(marks)), func(axis int) bool { return marks[axis] != mark })
}

func reduces(s ir.Store) bool { return s.Reduce != 0 }

// storesPoints reports whether some store does not reduce.
func (l loop) storesPoints() bool {
	return slices.ContainsFunc(l.Stores, func(s ir.Store) bool { return !reduces(s) })
}

// rewritten returns a copy of the loop with f applied to every access.
func (l loop) rewritten(f func(ir.Access) ir.Access) loop {
	l.Body, l.Stores = slices.Clone(l.Body), slices.Clone(l.Stores)
	for i, in := range l.Body {
		if isIndexed(in) {
			l.Body[i].Access = f(in.Access)
		}
	}
	for i, s := range l.Stores {
		l.Stores[i].Access = f(s.Access)
	}
	return l
}

// prepare returns loops with the effect of l that suit the GPU better.
func prepare(l loop) []loop {
	if len(l.Stores) == 0 {
		return nil
	}
	if l.Reduced != nil || l.Row != nil {
		return []loop{l}
	}
	// Scattered stores cost more than scattered loads.
	if axis := slices.Index(l.Stores[0].Access.Strides, 1); axis >= 0 && l.Stores[0].Access.Strides[l.inner()] != 1 {
		l = l.rewritten(func(a ir.Access) ir.Access {
			a.Strides = swapped(a.Strides, axis, l.inner())
			return a
		})
		l.Shape = swapped(l.Shape, axis, l.inner())
	}
	// A few odd elements must not deny a long loop its vectors.
	if n, odd := l.Shape[0], l.Shape[0]%maxVector; len(l.Shape) == 1 && n >= longLoop && odd != 0 {
		tail := l.rewritten(func(a ir.Access) ir.Access {
			a.Offset += (n - odd) * a.Strides[0]
			return a
		})
		l.Shape, tail.Shape = ir.Shape{n - odd}, ir.Shape{odd}
		return []loop{l, tail}
	}
	return []loop{l}
}

func swapped(s []int, i, j int) []int {
	s = slices.Clone(s)
	s[i], s[j] = s[j], s[i]
	return s
}

func abs(n int) int { return max(n, -n) }
