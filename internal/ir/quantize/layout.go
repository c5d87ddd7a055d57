package quantize

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// sinkTransposes moves transposes past the work that does not mind them, until they
// meet their inverses. What lies between two convolutions is then channels-last, as
// the kernels on bytes need it.
func sinkTransposes(roots []*ir.Value, fixed func(*ir.Value) bool) []*ir.Value {
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if len(n.Out) == 0 || fixed(n.Out[0]) {
			return nil
		}
		if op, ok := n.Op.(ir.Transpose); ok {
			return one(transposed(in[0], op.Perm))
		}
		at := slices.IndexFunc(n.In, func(v *ir.Value) bool { return leads(n, v, in) && !fixed(v) })
		if at < 0 {
			return nil
		}
		perm := in[at].Node.Op.(ir.Transpose).Perm
		op := beforeTranspose(n.Op, perm)
		if op == nil {
			return nil
		}
		for i, v := range in {
			in[i] = untransposed(v, perm)
		}
		return one(ir.Apply(op, in...)[0].Transpose(perm...))
	})
}

// leads reports whether n's operand v, which has become one of in, is transposed and
// decides the layout of the result.
func leads(n *ir.Node, v *ir.Value, in []*ir.Value) bool {
	if v == nil {
		return false
	}
	if _, ok := in[slices.Index(n.In, v)].Node.Op.(ir.Transpose); !ok {
		return false
	}
	return !isElementwise(n.Op) || v.Shape.Equal(n.Out[0].Shape)
}

func isElementwise(op ir.Op) bool {
	switch op.(type) {
	case ir.Map, ir.Quantize, ir.Dequantize:
		return true
	default:
		return false
	}
}

// beforeTranspose returns what does op's work before a transpose instead of after, or nil.
func beforeTranspose(op ir.Op, perm []int) ir.Op {
	switch op := op.(type) {
	case ir.Concat:
		return ir.Concat{Axis: perm[op.Axis]}
	case ir.Slice:
		op.Axis = perm[op.Axis]
		return op
	}
	if isElementwise(op) {
		return op
	}
	return nil
}

// untransposed returns what a transpose turns into v, but for broadcasting.
func untransposed(v *ir.Value, perm []int) *ir.Value {
	if v.Rank() == 0 {
		return v
	}
	leading := slices.Repeat([]int{1}, len(perm)-v.Rank())
	return transposed(v.Reshape(slices.Concat(leading, v.Shape)...), ir.Inverse(perm))
}

// transposed joins two transposes into one.
func transposed(v *ir.Value, perm []int) *ir.Value {
	if before, twice := v.Node.Op.(ir.Transpose); twice {
		return v.Node.In[0].Transpose(ir.Permute(before.Perm, perm)...)
	}
	return v.Transpose(perm...)
}

func one(v *ir.Value) []*ir.Value { return []*ir.Value{v} }
