package ops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// WeightNorm returns gain·direction/‖direction‖. The gain has the direction's rank, and the
// norm is over the axes on which it has one element.
func WeightNorm(direction, gain *gorgonia.Node) *gorgonia.Node {
	return binary("WeightNorm", direction, gain, func(direction, gain *ir.Value) *ir.Value {
		joint, err := ir.BroadcastShapes(direction.Shape, gain.Shape)
		if err != nil || gain.Rank() != direction.Rank() || !joint.Equal(direction.Shape) {
			ir.Failf("the gain must have the direction's shape, with 1 for each axis of the norm")
		}
		axes := slices.DeleteFunc(ir.Axes(gain.Rank()), func(axis int) bool { return gain.Shape[axis] != 1 })
		wide := floats(direction).Cast(direction.DType.Compute())
		length := func(x *ir.Value) *ir.Value { return ir.Sqrt.Of(compose.Sum(compose.Square(x), axes...)) }
		norm := compose.Rescaled(length, wide, axes...)
		return ir.Mul.Of(wide, ir.Div.Of(floats(gain).Cast(wide.DType), norm)).Cast(direction.DType)
	})
}
