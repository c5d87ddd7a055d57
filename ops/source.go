package ops

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// The 16-bit element types, for [Cast] and for tensors. Mixed precision needs
// neither: see graph.Config.
var (
	Float16  = tensors.Dtype(ir.Float16)
	BFloat16 = tensors.Dtype(ir.BFloat16)
)

func source(g *gorgonia.ExprGraph, name string, build func() *ir.Value) *gorgonia.Node {
	return nodes.Op{Name: name, Build: nodes.Single(func([]*ir.Value) *ir.Value { return build() })}.In(g)[0]
}

// number returns x as a d, which must hold it exactly unless it is a float.
func number(d ir.DType, x float64) *ir.Value {
	if !d.IsFloat() && ir.ArrayOf(ir.TypeOf(d), x).Float(0) != x {
		ir.Failf("%v cannot hold %v; cast first", d, x)
	}
	return ir.Float(d, x)
}

// Full returns a tensor of the given shape, or a scalar, filled with value. It
// has like's element type and graph.
func Full(like *gorgonia.Node, value float64, shape ...int) *gorgonia.Node {
	if like == nil || nodes.Err(like) != nil {
		return unary("Full", like, nil) // which reports it
	}
	return source(like.Graph(), "Full", func() *ir.Value {
		return number(nodes.TypeOf(like).DType, value).Broadcast(slices.Clone(shape)...)
	})
}

// Constant returns a copy of t as a node.
func Constant(g *gorgonia.ExprGraph, t tensor.Tensor) *gorgonia.Node {
	return source(g, "Constant", func() *ir.Value {
		a, err := tensors.Array(t)
		if err != nil {
			panic(err)
		}
		return ir.Constant(tensors.Clone(a))
	})
}

// Range returns the int32 vector 0, 1, …, n-1.
func Range(g *gorgonia.ExprGraph, n int) *gorgonia.Node {
	return source(g, "Range", func() *ir.Value { return ir.Apply(ir.Iota{DType: ir.Int32, N: n})[0] })
}

// Uniform returns float32 random numbers in [0, 1), drawn anew at every run.
func Uniform(g *gorgonia.ExprGraph, shape ...int) *gorgonia.Node {
	return source(g, "Uniform", func() *ir.Value { return ir.Apply(ir.Random{Shape: slices.Clone(shape)})[0] })
}
