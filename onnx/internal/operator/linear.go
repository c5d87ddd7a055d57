package operator

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var linearOperators = []Operator{
	op("MatMul", 1, 2, 2, plain(func(c *Call) *ir.Value { return compose.MatMul(c.in[0], c.in[1]) })),
	op("Gemm", 7, 2, 3, gemm),
	op("Einsum", 12, 1, many, einsum),
}

// matrix returns a factor of Gemm the right way round.
func matrix(factor *ir.Value, transposed bool) *ir.Value {
	checkRank("a factor", factor, 2)
	if transposed {
		return factor.Transpose(1, 0)
	}
	return factor
}

func gemm(n *Node) Bound {
	alpha, beta := n.float("alpha", 1), n.float("beta", 1)
	transA := n.flag("transA", false)
	transB := n.flag("transB", false)
	return single(func(c *Call) *ir.Value {
		y := compose.MatMul(matrix(c.in[0], transA), matrix(c.in[1], transB))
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
