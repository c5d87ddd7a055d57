package ir

import "slices"

// Guard returns the scan with a body that runs step only while the first state, a Bool
// scalar, is true. From then on it keeps the states and yields zeros.
func (op Scan) Guard(step *Body) Scan {
	types := Types(step.In)
	idle := Trace(types, func(in []*Value) []*Value {
		results := slices.Clone(in[:op.Carried])
		for _, v := range step.Out[op.Carried:] {
			results = append(results, Zeros(v.Type))
		}
		return results
	})
	op.Body = Trace(types, func(in []*Value) []*Value { return Apply(If{Then: step, Else: idle}, in...) })
	return op
}

// Guarded returns the step of a scan such as [Scan.Guard] makes, and nil for any other.
func (op Scan) Guarded() *Body {
	if op.Carried == 0 {
		return nil
	}
	n := op.Body.Out[0].Node
	branch, ok := n.Op.(If)
	if !ok || !slices.Equal(n.In, op.Body.In) || !slices.Equal(n.Out, op.Body.Out) {
		return nil
	}
	idle := branch.Else
	keeps := slices.Equal(idle.Out[:op.Carried], idle.In[:op.Carried])
	yields := slices.ContainsFunc(idle.Out[op.Carried:], func(v *Value) bool { return !isZeros(v) })
	if !keeps || yields {
		return nil
	}
	return branch.Then
}

func isZeros(v *Value) bool {
	for IsMovement(v.Node.Op) {
		v = v.Node.In[0]
	}
	scalar, ok := v.Node.Op.(Scalar)
	return ok && scalar.Bits == 0
}
