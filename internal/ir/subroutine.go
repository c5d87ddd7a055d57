package ir

import (
	"fmt"
	"slices"
)

// Subroutine stands for a body that many traces share, so that each pays for one node.
// It must be inlined before a graph is differentiated or compiled.
type Subroutine struct{ Body *Body }

// Name implements [Op].
func (Subroutine) Name() string { return "Subroutine" }

// Infer implements [Op].
func (op Subroutine) Infer(in []Type) ([]Type, error) {
	if err := arity(in, len(op.Body.In), len(op.Body.In)); err != nil {
		return nil, err
	}
	for i, v := range op.Body.In {
		if !in[i].Equal(v.Type) {
			return nil, fmt.Errorf("operand %d must be %v", i, v.Type)
		}
	}
	return Types(op.Body.Out), nil
}

// Call returns the body's results on operands, as those of a [Subroutine] unless that would
// hide random numbers, indices or loops from the passes that come before compiling.
func (b *Body) Call(operands ...*Value) []*Value {
	if len(b.Out) == 0 || (Randoms | BoundedOps | NestedOps | Subroutines).Under(b.Out...) {
		return b.Copy(operands...)
	}
	return slices.Clone(Apply(Subroutine{b}, operands...))
}

// InlineSubroutines returns roots with a copy of its body in the place of each [Subroutine].
func InlineSubroutines(roots []*Value) []*Value {
	if !Subroutines.Under(roots...) {
		return roots
	}
	return Rewrite(roots, func(n *Node, in []*Value) []*Value {
		if op, ok := n.Op.(Subroutine); ok {
			return op.Body.Copy(in...)
		}
		return nil
	})
}
