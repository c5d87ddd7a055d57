package grad

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// The rules in this file see no epilogue: the compiler adds those later.

func (b backward) matMul(op ir.MatMul) []*ir.Value {
	product := func(x *ir.Value, transX bool, y *ir.Value, transY bool) *ir.Value {
		return ir.Apply(ir.MatMul{TransA: transX, TransB: transY, Wide: op.Wide}, x, y, nil, nil)[0]
	}
	dy, left, right := b.dy[0], b.In[0], b.In[1]
	dLeft, dRight := product(dy, false, right, !op.TransB), product(left, !op.TransA, dy, false)
	if op.TransA {
		dLeft = product(right, op.TransB, dy, true)
	}
	if op.TransB {
		dRight = product(dy, true, left, op.TransA)
	}
	return values(dLeft, dRight)
}

func convolve(c ir.Convolution, x, filter *ir.Value) *ir.Value {
	return ir.Apply(ir.Conv{Convolution: c}, x, filter, nil, nil)[0]
}

func dataGrad(c ir.Convolution, dy, filter *ir.Value) *ir.Value {
	return ir.Apply(ir.ConvDataGrad{Convolution: c}, dy, filter)[0]
}

func filterGrad(c ir.Convolution, x, dy *ir.Value) *ir.Value {
	return ir.Apply(ir.ConvFilterGrad{Convolution: c}, x, dy)[0]
}

func (b backward) pool(op ir.Pool) []*ir.Value {
	var taps *ir.Value
	if op.Fn == ir.Max {
		taps = b.saved()[1]
	}
	return ir.Apply(ir.PoolGrad{Pooling: op.Pooling}, b.dy[0], taps)
}

func (b backward) scatter(op ir.Scatter) []*ir.Value {
	dy, updates, indices := b.dy[0], b.In[0], b.In[1]
	gather := func(v *ir.Value) *ir.Value { return ir.Apply(ir.Gather{}, v, indices)[0] }
	replace := func(v, base *ir.Value) *ir.Value { return ir.Apply(ir.Scatter{N: op.N}, v, indices, base)[0] }
	switch op.Combine {
	case ir.Add:
		return values(gather(dy), nil, dy)
	case 0: // only the last update of an element counts
		order := compose.Positions(ir.Int32, indices.Shape, 1).Broadcast(indices.Shape...)
		last := ir.Equal.Of(gather(replace(order, nil)), order)
		return values(compose.Masked(gather(dy), last), nil, replace(ir.Zeros(updates.Type), dy))
	default:
		return b.undefined()
	}
}

func (b backward) crossEntropy() *ir.Value {
	logits, labels, logSum := b.In[0], b.In[1], b.Out[1]
	column := func(v *ir.Value) *ir.Value { return compose.Unsqueeze(v, 1) }
	softmax := ir.Exp.Of(sub(logits.Cast(logSum.DType), column(logSum)))
	dx := ir.Zeros(softmax.Type)
	if dLoss := b.dy[0]; dLoss != nil {
		// The error is recomputed from the logits, so the probabilities are never stored.
		miss := ir.Select.Of(compose.OneHot(labels, logits.Shape[1]), shift(softmax, -1), softmax)
		dx = compose.Masked(mul(miss, column(dLoss)), column(ir.LessEqual.Of(labels.Like(0), labels)))
	}
	if dLogSum := b.dy[1]; dLogSum != nil {
		dx = add(dx, mul(softmax, column(dLogSum)))
	}
	return dx.Cast(logits.DType)
}

func (b backward) rnn(op ir.RNN) []*ir.Value {
	forward := b.withReserve(op.Train)
	rest := values(forward[0], forward[len(forward)-1], OrZeros(b.dy[0], forward[0]), b.dy[1], nil)
	if op.Cell == ir.LSTM {
		rest[ir.RNNGradDCell] = b.dy[2]
	}
	return yielded(ir.Apply(ir.RNNGrad{Recurrence: op.Recurrence, SkipInput: !b.want[ir.RNNInput]}, slices.Concat(b.In, rest)...))
}

func (b backward) attention(op ir.Attention) []*ir.Value {
	gradient := ir.AttentionGrad{Attending: op.Attending, OfBias: b.want[ir.AttentionBias]}
	return yielded(ir.Apply(gradient, slices.Concat(b.In, b.withReserve(op.Train), b.dy[:1])...))
}

// withReserve returns the node's results and a reserve. If it has one already, an earlier
// gradient uses that up.
func (b backward) withReserve(has bool) []*ir.Value {
	if has {
		return ir.Apply(b.Op, b.In...)
	}
	return b.saved()
}

// yielded returns an adjoint's results, with nil for those that it does not yield.
func yielded(results []*ir.Value) []*ir.Value {
	gradients := slices.Clone(results)
	for i, v := range gradients {
		if !v.Present() {
			gradients[i] = nil
		}
	}
	return gradients
}
