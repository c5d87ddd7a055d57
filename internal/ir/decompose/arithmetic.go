package decompose

import "github.com/volute-ml/volute/internal/ir"

// Arithmetic is a recurrent stack's own way to multiply and to keep its state.
type Arithmetic struct {
	// Multiply returns the product of x by one of a pass's matrices.
	Multiply func(w ir.Weight, pass int, x *ir.Value) *ir.Value
	// Store, unless nil, returns h as the next step finds it.
	Store func(h *ir.Value) *ir.Value
}

func (a Arithmetic) product(w ir.Weight, pass int, rows ir.Slice) linear {
	return func(x *ir.Value) *ir.Value { return a.Multiply(w, pass, x).Slice(x.Rank()-1, rows.Start, rows.Count) }
}

func (a Arithmetic) stored(h *ir.Value) *ir.Value {
	if a.Store == nil {
		return h
	}
	return a.Store(h)
}

// RNNWith returns the results of an [ir.RNN] under another arithmetic.
func RNNWith(r ir.Recurrence, in []*ir.Value, a Arithmetic) []*ir.Value {
	ir.Apply(ir.RNN{Recurrence: r}, in...) // checks the operands
	return stack{r, a, in}.run(stack.oneByOne)
}
