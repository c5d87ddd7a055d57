package ir

import "fmt"

// Custom gives a computation a gradient of the user's. Its operands are the
// computation's Inputs inputs and then its results, which it passes on.
type Custom struct {
	Inputs int
	// Backward takes the operands and then each result's gradient. It yields
	// each input's gradient, or nil for none.
	Backward *Body
}

// Name implements [Op].
func (Custom) Name() string { return "Custom" }

// Infer implements [Op].
func (op Custom) Infer(in []Type) ([]Type, error) {
	if len(op.Backward.Out) != op.Inputs {
		return nil, fmt.Errorf("the backward function returns %d gradients for %d inputs", len(op.Backward.Out), op.Inputs)
	}
	for i, t := range Types(op.Backward.Out) {
		if err := expect(fmt.Sprint("the gradient of input ", i), t, in[i]); err != nil {
			return nil, err
		}
	}
	return in[op.Inputs:], nil
}
