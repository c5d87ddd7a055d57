// Package grad differentiates graphs in reverse mode, in time linear in their
// size. Each primitive has one rule.
package grad

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Of returns the gradient by each of wrt, given each output's gradient in seeds.
// A seed may be nil, for zeros, and so is the gradient by a value that no
// output depends on. It fails through [ir.Failf] at an op with no gradient.
//
// A node whose gradient needs saved results gains them in place, so the graph
// must be the caller's own.
func Of(outputs, seeds, wrt []*ir.Value) []*ir.Value {
	return over(ir.Sorted(outputs...), outputs, seeds, wrt)
}

// Local is [Of] where none of wrt depends on another. Its cost does not grow
// with the graph behind them.
func Local(outputs, seeds, wrt []*ir.Value) []*ir.Value {
	return over(ir.SortedAfter(wrt, outputs), outputs, seeds, wrt)
}

func over(nodes []*ir.Node, outputs, seeds, wrt []*ir.Value) []*ir.Value {
	needed := dependents(nodes, wrt)
	asked := make(map[*ir.Value]bool, len(wrt))
	for _, v := range wrt {
		asked[v] = true
	}
	var sums accumulator
	for i, v := range outputs {
		if seeds[i] != nil && needed.Get(v) {
			sums.add(v, seeds[i])
		}
	}
	for _, n := range slices.Backward(nodes) {
		b := backward{Node: n, dy: make([]*ir.Value, len(n.Out)), want: make([]bool, len(n.In))}
		for i, v := range n.In {
			b.want[i] = needed.Get(v)
		}
		if !slices.Contains(b.want, true) {
			continue
		}
		if _, ok := n.Op.(ir.Identity); ok && !asked[n.Out[0]] {
			sums.move(n.Out[0], n.In[0])
			continue
		}
		for i, v := range n.Out {
			b.dy[i] = sums.total(v)
		}
		if !slices.ContainsFunc(b.dy, func(v *ir.Value) bool { return v != nil }) {
			continue
		}
		if op, ok := n.Op.(ir.Slice); ok {
			sums.addSlice(n.In[0], op, b.dy[0])
			continue
		}
		for i, dx := range b.rule() {
			if dx != nil && b.want[i] {
				dx = compose.SumTo(dx, n.In[i].Shape)
				ir.Stamp(n.Site, dx)
				sums.add(n.In[i], dx)
			}
		}
	}
	gradients := make([]*ir.Value, len(wrt))
	for i, v := range wrt {
		gradients[i] = sums.total(v)
	}
	return gradients
}

// OrZeros returns a gradient, or for nil, zeros of v's type.
func OrZeros(gradient, v *ir.Value) *ir.Value {
	if gradient == nil {
		return ir.Zeros(v.Type)
	}
	return gradient
}

// dependents returns the floats that change with wrt.
func dependents(nodes []*ir.Node, wrt []*ir.Value) *ir.Table[bool] {
	needed := new(ir.Table[bool])
	for _, v := range wrt {
		if v != nil && v.DType.IsFloat() {
			needed.Set(v, true)
		}
	}
	for _, n := range nodes {
		if op, ok := n.Op.(ir.Identity); ok && op.StopGradient {
			continue
		}
		if slices.ContainsFunc(n.In, needed.Get) {
			for _, v := range n.Out {
				needed.Set(v, v.DType.IsFloat())
			}
		}
	}
	return needed
}

// backward is a node on the way back.
type backward struct {
	*ir.Node
	dy   []*ir.Value // each result's gradient; nil for zeros, but not all are
	want []bool      // the operands whose gradient is of use
}

// rule returns the leading operands' gradients, in which broadcasting is not
// yet undone.
func (b backward) rule() []*ir.Value {
	dy := b.dy[0]
	switch op := b.Op.(type) {
	case ir.Identity, ir.Broadcast:
		return b.dy
	case ir.Reshape:
		return values(dy.Reshape(b.In[0].Shape...))
	case ir.Transpose:
		return values(dy.Transpose(ir.Inverse(op.Perm)...))
	case ir.Concat:
		return b.concat(op)
	case ir.Map:
		return b.elementwise(op.Fn)
	case ir.Reduce:
		return values(b.reduce(op))
	case ir.Normalize:
		return b.normalize(op)
	case ir.MatMul:
		return b.matMul(op)
	case ir.Conv:
		return values(dataGrad(op.Over(b.In[0]), dy, b.In[1]), filterGrad(op.Convolution, b.In[0], dy))
	case ir.ConvDataGrad:
		return values(convolve(op.Convolution, dy, b.In[1]), filterGrad(op.Convolution, dy, b.In[0]))
	case ir.ConvFilterGrad:
		return values(dataGrad(op.Convolution, b.In[1], dy), convolve(op.Convolution, b.In[0], dy))
	case ir.Pool:
		return b.pool(op)
	case ir.PoolGrad:
		if op.Fn == ir.Add {
			return ir.Apply(ir.Pool{Pooling: op.Pooling}, dy)
		}
		return b.throughForm()
	case ir.Gather:
		return ir.Apply(ir.Scatter{N: b.In[0].Shape[1], Combine: ir.Add}, dy, b.In[1], nil)
	case ir.Scatter:
		return b.scatter(op)
	case ir.Cumulate:
		if op.Fn == ir.Add {
			return values(compose.Flip(compose.Cumulate(ir.Add, compose.Flip(dy, 1), 1), 1))
		}
		return b.throughForm()
	case ir.CrossEntropy:
		return values(b.crossEntropy())
	case ir.CTC:
		if len(b.dy) == 1 || b.dy[1] == nil {
			return values(ir.Mul.Of(b.saved()[1], compose.Along(dy, 1, 3)))
		}
		return b.throughForm() // the saved gradient's own
	case ir.Adjoint:
		return b.throughForm()
	case ir.RNN:
		return b.rnn(op)
	case ir.Attention:
		return b.attention(op)
	case ir.Custom:
		return op.Backward.Inline(slices.Concat(b.In, b.allGradients())...)
	case ir.Scan:
		if step := op.Guarded(); step != nil {
			return b.guardedScan(op, step)
		}
		return b.scan(op)
	case ir.While:
		return b.while(op)
	case ir.If:
		return b.branch(op)
	}
	return b.undefined()
}

func (b backward) undefined() []*ir.Value {
	ir.Failf("%s: %v cannot be differentiated", b.Site, b.Node)
	return nil
}

// allGradients returns dy with zeros in place of nil.
func (b backward) allGradients() []*ir.Value {
	all := make([]*ir.Value, len(b.dy))
	for i, dy := range b.dy {
		all[i] = OrZeros(dy, b.Out[i])
	}
	return all
}

// saved makes an [ir.Saver] yield what its gradient needs, and returns all its
// results.
func (b backward) saved() []*ir.Value { return b.grow(b.Op.(ir.Saver).Saving(true)) }

// grow swaps the node's op for one that has more results.
func (b backward) grow(op ir.Op) []*ir.Value {
	b.Op = op
	for _, v := range ir.Apply(op, b.In...)[len(b.Out):] {
		v.Node = b.Node
		b.Out = append(b.Out, v)
	}
	return b.Out
}

func values(v ...*ir.Value) []*ir.Value { return v }
