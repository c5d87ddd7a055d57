package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var lossOperators = []Operator{
	op("NegativeLogLikelihoodLoss", 12, 2, 3, func(n *Node) Bound {
		l := readLikelihood(n)
		return single(func(c *Call) *ir.Value { return l.loss(c.in[0], c.in[1], c.optional(2)) })
	}),
	op("SoftmaxCrossEntropyLoss", 12, 2, 3, func(n *Node) Bound {
		l := readLikelihood(n)
		return several(func(c *Call) []*ir.Value {
			logProbs := compose.LogSoftmax(c.in[0], 1)
			return []*ir.Value{l.loss(logProbs, c.in[1], c.optional(2)), logProbs}
		})
	}).yields(2),
}

type likelihood struct {
	reduction string
	ignores   bool
	ignored   int
}

func readLikelihood(n *Node) likelihood {
	ignores := n.has("ignore_index")
	return likelihood{n.oneOf("reduction", "mean", "sum", "none"), ignores, n.int("ignore_index", 0)}
}

func (l likelihood) loss(logProbs, labels, classWeights *ir.Value) *ir.Value {
	checkMinRank("the input", logProbs, 2)
	checkShape("the target", labels, slices.Delete(slices.Clone(logProbs.Shape), 1, 2)...)
	checkShape("the weight", classWeights, logProbs.Shape[1])
	labels = compose.Indices(labels).Cast(ir.Int64)
	counted := ir.Int(ir.Bool, 1).Broadcast(labels.Shape...)
	if l.ignores {
		counted = ir.Not.Of(ir.Equal.Of(labels, ir.Int(ir.Int64, int64(l.ignored))))
		labels = compose.Masked(labels, counted)
	}
	weights := counted.Cast(logProbs.DType)
	if classWeights != nil {
		weights = compose.Masked(compose.Take(classWeights, labels, 0, "label"), counted)
	}
	picked := compose.Squeeze(compose.TakeAlong(logProbs, compose.Unsqueeze(labels, 1), 1, "label"), 1)
	losses := compose.Masked(ir.Neg.Of(ir.Mul.Of(picked, weights)), counted)
	switch l.reduction {
	case "none":
		return losses
	case "sum":
		return compose.Total(losses)
	default:
		return ir.Div.Of(compose.Total(losses), compose.Total(weights))
	}
}
