package ops

import (
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// CrossEntropyConfig configures [CrossEntropyWith].
type CrossEntropyConfig struct {
	// Weights, unless nil, has one for each class.
	Weights []float64
	// Smoothing is the part of each target that is spread evenly over all classes.
	Smoothing float64
}

// CrossEntropyWith is [CrossEntropy] with class weights and label smoothing. The target is
// integer labels […], or probabilities of the logits' shape. As in PyTorch, the mean over
// labels is divided by the sum of their weights, and that over probabilities by their rows.
func CrossEntropyWith(logits, target *gorgonia.Node, config CrossEntropyConfig) *gorgonia.Node {
	return mean("CrossEntropy", false, func(in []*ir.Value) (terms, counted *ir.Value) {
		logits, target := floats(in[0]), in[1]
		if logits.Rank() == 0 {
			ir.Failf("the logits have no axis of classes")
		}
		if !(config.Smoothing >= 0 && config.Smoothing <= 1) {
			ir.Failf("the smoothing is %v, want a number from 0 to 1", config.Smoothing)
		}
		if target.DType.IsFloat() {
			return config.ofProbabilities(logits, target), ir.Float(ir.Bool, 1)
		}
		return config.ofLabels(logits, compose.Indices(target))
	}, logits, target)
}

// weights returns a vector with one for each of the logits' classes.
func (c CrossEntropyConfig) weights(logits *ir.Value) *ir.Value {
	t := ir.TypeOf(logits.DType.Compute(), logits.Shape[logits.Rank()-1])
	if c.Weights == nil {
		return ir.Float(t.DType, 1).Broadcast(t.Shape...)
	}
	if len(c.Weights) != t.Shape[0] {
		ir.Failf("there are %d weights for %d classes", len(c.Weights), t.Shape[0])
	}
	for class, weight := range c.Weights {
		if !(weight >= 0 && weight <= math.MaxFloat32) {
			ir.Failf("class %d has the weight %v, want a finite number of at least 0", class, weight)
		}
	}
	return ir.Constant(ir.ArrayOf(t, c.Weights...))
}

func (c CrossEntropyConfig) ofLabels(logits, labels *ir.Value) (terms, counted *ir.Value) {
	terms = crossEntropies(logits, labels)
	weights := c.weights(logits)
	present := ir.LessEqual.Of(labels.Like(0), labels)
	counted = present
	if c.Weights != nil {
		counted = compose.Masked(compose.Take(weights, compose.Masked(labels, present), 0, ""), present)
		terms = ir.Mul.Of(terms, counted)
	}
	if c.Smoothing == 0 {
		return terms, counted
	}
	kept := compose.Masked(logits, compose.Unsqueeze(present, -1)) // an ignored row may hold anything
	even := surprise(kept, compose.Scale(weights, c.Smoothing/float64(weights.Shape[0])))
	return ir.Add.Of(compose.Scale(terms, 1-c.Smoothing), compose.Masked(even, present)), counted
}

func (c CrossEntropyConfig) ofProbabilities(logits, target *ir.Value) *ir.Value {
	if !target.Shape.Equal(logits.Shape) {
		ir.Failf("a target of floats is probabilities, and must have the logits' shape; labels must be integers")
	}
	weights := c.weights(logits)
	kept := compose.Scale(target.Cast(weights.DType), 1-c.Smoothing)
	smoothed := compose.Shift(kept, c.Smoothing/float64(weights.Shape[0]))
	return surprise(logits, ir.Mul.Of(smoothed, weights))
}

// surprise returns -Σ share·log softmax(logits) over the last axis. A class that is masked
// with -∞ adds nothing where its share is 0.
func surprise(logits, shares *ir.Value) *ir.Value {
	logs := compose.LogSoftmax(logits.Cast(shares.DType), -1)
	void := ir.And.Of(ir.Equal.Of(logs, logs.Like(math.Inf(-1))), ir.Equal.Of(shares, shares.Like(0)))
	products := ir.Mul.Of(shares, compose.Masked(logs, ir.Not.Of(void)))
	return ir.Neg.Of(compose.Squeeze(compose.Sum(products, -1), -1))
}
