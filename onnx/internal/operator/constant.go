package operator

import (
	"cmp"
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

var constantOperators = []Operator{
	op("Constant", 1, 0, 0, func(n *Node) Bound { return Bound{Constant: readConstant(n)} }).limited("no strings"),
	op("ConstantOfShape", 9, 1, 1, constantOfShape).exactTypes(),
	op("EyeLike", 9, 1, 1, eyeLike).exactTypes(),
	op("Range", 11, 3, 3, defineRange),
}

func readConstant(n *Node) ir.Array {
	switch {
	case n.has("value"):
		return n.tensor("value")
	case n.has("value_float"):
		return ir.ArrayOf(ir.TypeOf(ir.Float32), n.float("value_float", 0))
	case n.has("value_floats"):
		values := n.floats("value_floats")
		return ir.ArrayOf(ir.TypeOf(ir.Float32, len(values)), values...)
	case n.has("value_int"):
		return int64s([]int{n.int("value_int", 0)})
	case n.has("value_ints"):
		values := n.ints("value_ints")
		return int64s(values, len(values))
	case n.has("sparse_value"):
		a, err := n.tensors.Dense(n.take("sparse_value", pb.Attribute_SPARSE_TENSOR).SparseTensor)
		if err != nil {
			n.failf("%w", err)
		}
		return a
	case len(n.unread) == 0:
		n.needs("value")
	}
	return ir.Array{}
}

func constantOfShape(n *Node) Bound {
	value := ir.NewArray(ir.TypeOf(ir.Float32))
	if n.has("value") {
		if value = n.tensor("value"); value.Shape.Size() != 1 {
			n.failf(`attribute "value" is %v, want one element`, value.Type)
		}
	}
	return single(func(c *Call) *ir.Value { return ir.Apply(ir.ScalarOf(value))[0].Broadcast(c.ints(0)...) })
}

func eyeLike(n *Node) Bound {
	d, k := n.dtype("dtype", 0), n.int("k", 0)
	return unary(func(x *ir.Value) *ir.Value {
		checkRank("the input", x, 2)
		return ir.Equal.Of(diagonals(x.Shape), ir.Int(ir.Int64, int64(k))).Cast(cmp.Or(d, x.DType))
	})
}

func defineRange(n *Node) Bound {
	if n.opset >= 27 {
		readStash(n)
	}
	return single(rangeOf)
}

func rangeOf(c *Call) *ir.Value {
	start, delta := c.scalar(0), c.scalar(2)
	check(c.float(2, 0) != 0, "the step is zero")
	span := c.float(1, 0) - c.float(0, 0)
	if start.DType == ir.Float32 {
		span = float64(float32(span))
	} else if start.DType.IsInt() && math.Abs(span) < 1<<53 {
		span = float64(c.int(1, 0) - c.int(0, 0)) // exact even where the ends are not
	}
	count := max(math.Ceil(span/c.float(2, 0)), 0)
	check(count <= ir.MaxElements, "a range of %v elements is past the limit of 2^40", count)
	steps := ir.Apply(ir.Iota{DType: ir.Int64, N: int(count)})[0].Cast(start.DType)
	return ir.Add.Of(start, ir.Mul.Of(steps, delta))
}
