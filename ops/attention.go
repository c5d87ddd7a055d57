package ops

import (
	"cmp"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// AttentionOptions changes what the queries of [Attention] see. In the zero value each
// sees every key. A key is seen only if all the options allow it.
type AttentionOptions struct {
	// Visible is a bool tensor that is false where a query does not see a key. It
	// broadcasts to the scores, [batch, heads, queries, keys].
	Visible *gorgonia.Node
	// Bias is added to the scaled scores, to which it broadcasts. -Inf hides a key.
	Bias *gorgonia.Node
	// Lengths, an integer vector, is how many keys each row of the batch has.
	Lengths *gorgonia.Node
	// Causal hides each query's future. Where there are more keys than queries, as with
	// a cache of earlier steps, the queries are the last steps.
	Causal bool
	// Dropout is the rate at which the weights are dropped in training mode.
	Dropout float64
	// Scale multiplies the products of queries and keys. Zero means 1/√width.
	Scale float64
}

// Attention returns softmax(scale·query·keyᵀ + bias)·value, as [batch, heads, queries,
// value width]. The query is [batch, heads, queries, width], the key [batch, key heads,
// keys, width] and the value [batch, key heads, keys, value width]. With fewer key heads
// than heads, each serves as many consecutive heads. For a single head all of them, and
// the scores, may lack that axis.
//
// A hidden key has no effect, even if it or its value is NaN, and a query that sees no key
// yields zeros.
func Attention(query, key, value *gorgonia.Node, options AttentionOptions) *gorgonia.Node {
	const optional = 4
	operands := []*gorgonia.Node{query, key, value, options.Bias, options.Visible, options.Lengths}
	// The seed is a node of its own so that Gorgonia's machines, which run the gradient
	// apart from the op, drop the same weights in both.
	var seed *gorgonia.Node
	if g := nodes.GraphOf(operands...); g != nil && options.Dropout > 0 && graph.Training(g) {
		seed = Uniform(g, 2)
	}
	build := nodes.Single(func(in []*ir.Value) *ir.Value {
		return options.attend(compose.Attention{
			Query:   in[0],
			Key:     in[1],
			Value:   in[2],
			Bias:    in[3],
			Mask:    in[4],
			Lengths: in[5],
			Stream:  streamOf(in[6]),
		})
	})
	return nodes.Op{Name: "Attention", Optional: optional, Build: build}.On(append(operands, seed)...)[0]
}

func (o AttentionOptions) attend(a compose.Attention) *ir.Value {
	rank := a.Query.Rank()
	if rank != 3 && rank != 4 || a.Key.Rank() != rank || a.Value.Rank() != rank {
		ir.Failf("the query, the key and the value must all be [batch, heads, steps, width], or all [batch, steps, width]")
	}
	if rank == 3 {
		for _, v := range []**ir.Value{&a.Query, &a.Key, &a.Value, &a.Bias, &a.Mask} {
			if *v != nil && (*v).Rank() >= rank {
				*v = compose.Unsqueeze(*v, 1)
			}
		}
		return compose.Squeeze(o.attend(a), 1)
	}
	compose.CheckRate("dropout", o.Dropout)
	if math.IsNaN(o.Scale) || math.IsInf(o.Scale, 0) {
		ir.Failf("the scale is %v", o.Scale)
	}
	if a.Mask != nil && a.Mask.DType != ir.Bool {
		ir.Failf("Visible is %v, want bool; numbers to add go in Bias", a.Mask.DType)
	}
	a.Scale = cmp.Or(o.Scale, 1/math.Sqrt(float64(a.Query.Shape[3])))
	if a.Stream != nil {
		a.Dropout = o.Dropout
	}
	if a.Lengths != nil {
		a.Lengths = compose.Narrow(a.Lengths)
	}
	queries, keys := a.Query.Shape[2], a.Key.Shape[2]
	switch {
	case !o.Causal:
	case queries > keys:
		ir.Failf("causal attention has %d queries, but only %d keys", queries, keys)
	case queries == 1: // it is the last step, and sees all
	case queries == keys:
		a.Causal = true
	default:
		a.Mask = compose.Both(a.Mask, compose.UpToDiagonal(ir.Shape{queries, keys}, keys-queries))
	}
	return a.Output()
}

// streamOf names a stream of random numbers by two such numbers, and is nil for nil.
func streamOf(seed *ir.Value) *ir.Value {
	if seed == nil {
		return nil
	}
	const randomBits, halfBits = 24, 32
	halves := compose.Scale(seed, 1<<randomBits).Cast(ir.Int32).Cast(ir.Uint64)
	high := ir.Shl.Of(halves.Slice(0, 1, 1), halves.Like(halfBits))
	return ir.Or.Of(high, halves.Slice(0, 0, 1)).Reshape()
}
