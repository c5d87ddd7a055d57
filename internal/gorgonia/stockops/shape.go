package stockops

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func repeat(c call) *ir.Value {
	x, axis := c.in(0), c.int("along")
	for x.Rank() < c.result.Rank() {
		x = compose.Unsqueeze(x, -1)
	}
	if x.Shape[axis] == 1 {
		return x.Broadcast(c.result.Shape...)
	}
	return compose.Repeat(x, axis, c.result.Shape[axis]/x.Shape[axis])
}

func concat(c call) *ir.Value {
	parts := make([]*ir.Value, len(c.children))
	for i := range parts {
		parts[i] = c.in(i)
	}
	return ir.Join(compose.Axis(c.int("axis"), parts[0].Rank()), parts...)
}

func at(c call) *ir.Value {
	x := c.in(0)
	for axis, position := range c.ints("coordinates") {
		x = x.Slice(axis, position, 1)
	}
	return x
}

func diagonal(c call) *ir.Value {
	x := compose.Reshape(c.in(0), -1)
	return compose.Masked(x, compose.OneHot(compose.Positions(ir.Int32, x.Shape, 0), x.Shape[0]))
}

// sliceOf returns what a slice op takes now: gorgonia.UnsafeLet can change that.
func sliceOf(n *gorgonia.Node) ir.Slice {
	axis := private[int](n.Op(), "along")
	start, end, step, err := tensor.SliceDetails(private[tensor.Slice](n.Op(), "Slice"), Children(n)[0].Shape()[axis])
	if err != nil {
		panic(err)
	}
	step = max(step, 1) // a single index has none
	return ir.Slice{Axis: axis, Start: start, Count: intmath.CeilDiv(end-start, step), Step: step}
}

func slice(c call, x *ir.Value) *ir.Value {
	s := sliceOf(c.node)
	start := c.session.movingStart(c.node)
	if start == nil {
		return ir.Apply(s, x)[0]
	}
	offsets := compose.Scale(compose.Positions(start.DType, ir.Shape{s.Count}, 0), float64(s.Step))
	return compose.Take(x, ir.Add.Of(start, offsets), s.Axis, "")
}

func byIndices(c call, x *ir.Value) *ir.Value {
	return compose.Take(x, compose.Reshape(c.in(len(c.children)-1), -1), c.int("axis"), "index")
}
