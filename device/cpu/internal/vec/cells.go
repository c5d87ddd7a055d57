package vec

// Cells holds the elementwise parts of the usual recurrent cells, on float32.
// Each works on rows×cols units, at least one.
//
// The gates come as sums, before their activations. A gradient kernel computes
// the activations again, which is cheaper than storing them, and replaces each
// sum by its gradient.
type Cells struct {
	// LSTM advances c and sets h.
	LSTM func(rows, cols int, i, f, g, o, c, h Rows)
	// LSTMGrad takes the c from before the step, and moves dc back over it.
	LSTMGrad func(rows, cols int, i, f, g, o, c, dh, dc Rows)
	// GRU takes the input's and the state's part of each gate, and sets next.
	GRU func(rows, cols int, xr, xz, xn, hr, hz, hn, h, next Rows)
	// GRUGrad leaves in dh the part of the gradient that bypasses the gates.
	GRUGrad func(rows, cols int, xr, xz, xn, hr, hz, hn, h, dh Rows)
}
