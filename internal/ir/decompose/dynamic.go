package decompose

import "github.com/volute-ml/volute/internal/ir"

// Products returns the product of x by a pass's input or recurrent weights.
type Products func(w ir.Weight, pass int, x *ir.Value) *ir.Value

func (p Products) product(w ir.Weight, pass int, rows ir.Slice) linear {
	return func(x *ir.Value) *ir.Value { return p(w, pass, x).Slice(x.Rank()-1, rows.Start, rows.Count) }
}

func (Products) stored(h *ir.Value) *ir.Value { return h }

// RNNWith returns the results of an [ir.RNN] that multiplies in a way of its own.
func RNNWith(r ir.Recurrence, in []*ir.Value, products Products) []*ir.Value {
	ir.Apply(ir.RNN{Recurrence: r}, in...) // checks the operands
	return stack{r, products, in}.run()
}
