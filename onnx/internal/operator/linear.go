package operator

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var linearOperators = []Operator{
	op("MatMul", 1, 2, 2, plain(func(c *Call) *ir.Value { return compose.MatMul(c.in[0], c.in[1]) })),
	op("Gemm", 7, 2, 3, gemm),
	op("Einsum", 12, 1, many, einsum),
}

func gemm(n *Node) Bound {
	alpha, beta := n.float("alpha", 1), n.float("beta", 1)
	transposed := []bool{n.flag("transA", false), n.flag("transB", false)}
	return single(func(c *Call) *ir.Value {
		factors := slices.Clone(c.in[:2])
		for i, factor := range factors {
			if checkRank("a factor", factor, 2); transposed[i] {
				factors[i] = factor.Transpose(1, 0)
			}
		}
		y := compose.MatMul(factors[0], factors[1])
		check(y.DType.IsFloat() || alpha == math.Trunc(alpha) && beta == math.Trunc(beta), "alpha and beta must be whole for %v", y.DType)
		addend := c.optional(2)
		if addend == nil || beta == 0 {
			return times(y, alpha)
		}
		sum := ir.Add.Of(times(y, alpha), times(addend, beta))
		check(sum.Shape.Equal(y.Shape), "C %v does not broadcast to %v", addend.Shape, y.Shape)
		return sum
	})
}

func einsum(n *Node) Bound {
	equation, err := compose.ParseEquation(n.text(n.needs("equation"), ""), len(n.proto.Inputs))
	if err != nil {
		n.failf("%v", err)
	}
	return single(func(c *Call) *ir.Value { return equation.Of(c.in...) })
}
