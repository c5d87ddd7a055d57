package fused

import (
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// cut says how to split a reduction whose groups are too few to share among
// cores, or so long that rounding errors would build up: into pieces of an
// extent along an axis. The extent is 0 if the loop is best left whole.
//
// The answer does not depend on the number of cores, and so neither do sums.
func (l *loop) cut() (axis, extent int) {
	const shortestChain, longestChain, enoughGroups = 16, 256, 32
	chain := min(max(l.tiles/enoughGroups, shortestChain), longestChain)
	if l.chain < 2*chain {
		return 0, 0
	}
	var longest leg
	for _, leg := range l.walk {
		if l.reduces(leg.axis) && leg.tiles > longest.tiles {
			longest = leg
		}
	}
	return longest.axis, max(longest.tiles*chain/l.chain, 1) * longest.step
}

// splitReduction returns loops that reduce pieces of an axis to partial results
// in the workspace, and the loop that reduces those.
func (k *Kernel) splitReduction(l ir.Loop, axis, extent int) (pieces []ir.Loop, total ir.Loop) {
	whole, rest := l.Shape[axis]/extent, l.Shape[axis]%extent
	total.Shape, total.Reduced = ir.Shape{whole + min(rest, 1)}, []bool{true}
	for a, n := range l.Shape {
		if !l.Reduced[a] {
			total.Shape, total.Reduced = append(total.Shape, n), append(total.Reduced, false)
		}
	}
	dense := total.Shape.Strides()

	partials := make([]ir.Store, len(l.Stores))
	for i, s := range l.Stores {
		t := ir.Type{DType: k.types[s.Access.Operand].DType.Compute(), Shape: total.Shape}
		toPartial := ir.Access{Operand: k.addPartial(t), Strides: make([]int, 1+len(l.Shape))}
		toPartial.Strides[0] = dense[0]
		toResult := ir.Access{Operand: s.Access.Operand, Offset: s.Access.Offset, Strides: []int{0}}
		for a, reduced := range l.Reduced {
			if !reduced {
				toPartial.Strides[1+a] = dense[len(toResult.Strides)]
				toResult.Strides = append(toResult.Strides, s.Access.Strides[a])
			}
		}
		partials[i] = ir.Store{Register: s.Register, Access: toPartial, Reduce: s.Reduce}
		load := ir.Instr{Fn: ir.Load, DType: t.DType, Access: ir.Access{Operand: toPartial.Operand, Strides: dense}}
		total.Body = append(total.Body, load)
		total.Stores = append(total.Stores, ir.Store{Register: i, Access: toResult, Reduce: s.Reduce})
	}

	// piece reduces count runs of n elements, from the first-th piece on.
	piece := func(first, count, n int) ir.Loop {
		p := ir.Loop{
			Shape:   slices.Concat(ir.Shape{count}, l.Shape.With(axis, n)),
			Reduced: slices.Concat([]bool{false}, l.Reduced),
			Body:    slices.Clone(l.Body),
			Stores:  slices.Clone(partials),
		}
		for i, instr := range p.Body {
			if instr.Fn == ir.Load || instr.Fn == ir.Index {
				a, step := &p.Body[i].Access, instr.Access.Strides[axis]*extent
				a.Offset, a.Strides = a.Offset+first*step, slices.Concat([]int{step}, a.Strides)
			}
		}
		for i := range p.Stores {
			p.Stores[i].Access.Offset = first * dense[0]
		}
		return p
	}
	pieces = append(pieces, piece(0, whole, extent))
	if rest > 0 {
		pieces = append(pieces, piece(whole, 1, rest))
	}
	return pieces, total
}

func (k *Kernel) addPartial(t ir.Type) (operand int) {
	k.types = append(k.types, t)
	k.partials = append(k.partials, k.workspace)
	k.workspace += intmath.RoundUp(t.Bytes(), cacheLine)
	return len(k.types) - 1
}
