package nn

import (
	"math"
	"math/rand/v2"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/ops"
)

// normalizedWeight makes a weight as a direction and a gain for each slice along its first
// axis. The gains start as the slices' norms, so that the weight starts as drawn.
func (m *Module) normalizedWeight(init Init, shape ir.Shape, order []int) (direction, gain *graph.Parameter) {
	direction = m.parameter("weight_v", init, shape, order)
	drawn, err := (*variables.Parameter)(direction).Load()
	if err != nil {
		return direction, m.fail(m.prefix+"weight_g", err)
	}
	next := 0
	normOfNextSlice := func(*rand.Rand) float64 {
		squares := 0.0
		for range shape[1:].Size() {
			squares += drawn.Float(next) * drawn.Float(next)
			next++
		}
		return math.Sqrt(squares)
	}
	gainShape := slices.Repeat([]int{1}, len(shape))
	gainShape[0] = shape[0]
	return direction, m.Parameter("weight_g", normOfNextSlice, gainShape...)
}

// weightBeside returns a layer's weight in x's graph. The gain is nil but under weight norm.
func weightBeside(x *gorgonia.Node, weight, gain *graph.Parameter) *gorgonia.Node {
	if gain == nil || x == nil {
		return beside(x, weight)
	}
	return ops.WeightNorm(beside(x, weight), beside(x, gain))
}
