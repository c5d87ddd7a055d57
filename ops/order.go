package ops

import (
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// TopK returns the k largest elements along an axis, from the largest down, and their
// int64 positions. Equals keep their order, and NaN counts as the largest.
func TopK(x *gorgonia.Node, axis, k int) (values, positions *gorgonia.Node) {
	return ordered("TopK", x, func(x *ir.Value) (_, _ *ir.Value) { return compose.TopK(x, axis, k, true) })
}

// Sort returns the elements along an axis from the smallest up, and their int64
// positions. Equals keep their order, and NaN counts as the largest.
func Sort(x *gorgonia.Node, axis int) (values, positions *gorgonia.Node) {
	return ordered("Sort", x, func(x *ir.Value) (_, _ *ir.Value) { return sorted(x, axis, false) })
}

// SortDescending is [Sort] from the largest down.
func SortDescending(x *gorgonia.Node, axis int) (values, positions *gorgonia.Node) {
	return ordered("SortDescending", x, func(x *ir.Value) (_, _ *ir.Value) { return sorted(x, axis, true) })
}

func sorted(x *ir.Value, axis int, descending bool) (values, positions *ir.Value) {
	return compose.TopK(x, axis, x.Shape[compose.Axis(axis, x.Rank())], descending)
}

func ordered(name string, x *gorgonia.Node, order func(*ir.Value) (_, _ *ir.Value)) (values, positions *gorgonia.Node) {
	out := nodes.Op{Name: name, Results: 2, Build: func(in []*ir.Value) []*ir.Value {
		values, positions := order(in[0])
		return []*ir.Value{values, positions}
	}}.On(x)
	return out[0], out[1]
}

// Sample draws an int64 class for each row of logits […, classes], with the
// probabilities that [Softmax] gives, anew at every run. A row with a NaN, or of only -Inf, is an error.
func Sample(logits *gorgonia.Node) *gorgonia.Node {
	return nodes.Compose("Sample", 1, []*gorgonia.Node{logits}, func() []*gorgonia.Node {
		shape := nodes.TypeOf(logits).Shape
		return []*gorgonia.Node{binary("Sample", logits, Uniform(logits.Graph(), shape...), gumbelMax)}
	})[0]
}

// gumbelMax picks the largest of the logits plus Gumbel noise.
func gumbelMax(logits, uniform *ir.Value) *ir.Value {
	const aboveZero = 0x1p-25 // infinite noise would tie with the logits that are masked
	logits = floats(logits).Cast(logits.DType.Compute())
	uniform = ir.Max.Of(uniform, uniform.Like(aboveZero)).Cast(logits.DType)
	noisy := ir.Sub.Of(logits, ir.Log.Of(ir.Neg.Of(ir.Log.Of(uniform))))
	class := compose.ArgBest(ir.Max, noisy, -1, false)
	// Taking the class from the list of them is what refuses a row without probabilities.
	possible := ir.Less.Of(noisy.Like(math.Inf(-1)), compose.Reduce(ir.Max, noisy, -1))
	all := compose.Positions(class.DType, noisy.Shape[noisy.Rank()-1:], 0)
	class = compose.Take(all, ir.Select.Of(possible, class, class.Like(-1)), 0, "a row's logits hold NaN or are all -Inf, so its class")
	return compose.Squeeze(class, -1)
}
