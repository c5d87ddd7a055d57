package ops

import (
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Ignore is the label of a position that takes no part in a cross-entropy, such
// as padding. PyTorch uses the same number.
const Ignore = ir.IgnoredLabel

// mean adds an op that returns a mean and how many terms it has. They may be of
// any size, or else are logarithms, whose sum is far from overflowing.
func mean(name string, anySize bool, build func(in []*ir.Value) (terms, counted *ir.Value), operands ...*gorgonia.Node) *gorgonia.Node {
	return nodes.Op{Name: name, Results: 2, Mean: true, Build: func(in []*ir.Value) []*ir.Value {
		terms, counted := build(in)
		d := terms.DType.Compute()
		count := compose.Total(counted.Broadcast(terms.Shape...).Cast(d))
		divisor := ir.Select.Of(ir.Equal.Of(count, count.Like(0)), count.Like(1), count) // weights may add up to less than 1
		average := func(terms *ir.Value) *ir.Value {
			return ir.Div.Of(compose.Total(terms.Cast(d)), divisor)
		}
		if anySize {
			return []*ir.Value{compose.WithoutOverflow(average, terms), count}
		}
		return []*ir.Value{average(terms), count}
	}}.On(operands...)[0]
}

// MaskedMean returns the mean of x where a boolean mask holds, whatever x has
// elsewhere, or 0 if it holds nowhere. The mask covers x's leading axes.
func MaskedMean(x, mask *gorgonia.Node) *gorgonia.Node {
	return mean("MaskedMean", true, func(in []*ir.Value) (terms, counted *ir.Value) {
		x, mask := floats(in[0]), in[1]
		if mask.Rank() > x.Rank() || !mask.Shape.Equal(x.Shape[:mask.Rank()]) {
			ir.Failf("the mask must have the shape of the leading axes")
		}
		mask = compose.Unsqueeze(mask, ir.Axes(x.Rank())[mask.Rank():]...)
		return compose.Masked(x, mask), mask
	}, x, mask)
}

// Terms returns how many terms a loss is the mean of, or nil if it was not made
// by [Mean], [MaskedMean], [CrossEntropy], [CTC] or [gorgonia.Mean]. Of a scalar
// computed from several such, it takes the first that depends on the model's
// inputs. Trainers weigh batches by it.
func Terms(loss *gorgonia.Node) *gorgonia.Node { return nodes.Terms(loss) }

// CrossEntropy returns the mean of [CrossEntropies] over the labels that are not
// [Ignore], or 0 if all are.
func CrossEntropy(logits, labels *gorgonia.Node) *gorgonia.Node {
	return mean("CrossEntropy", false, func(in []*ir.Value) (terms, counted *ir.Value) {
		labels := compose.Indices(in[1])
		return crossEntropies(in[0], labels), ir.LessEqual.Of(labels.Like(0), labels)
	}, logits, labels)
}

// CrossEntropies returns -log softmax(logits)[label] for logits […, classes] and
// integer labels […]. A label that is neither a class nor [Ignore] is an error.
func CrossEntropies(logits, labels *gorgonia.Node) *gorgonia.Node {
	return binary("CrossEntropies", logits, labels, crossEntropies)
}

func crossEntropies(logits, labels *ir.Value) *ir.Value {
	if logits.Rank() != labels.Rank()+1 || !labels.Shape.Equal(logits.Shape[:labels.Rank()]) {
		ir.Failf("the labels must have the logits' shape without its last axis, the classes")
	}
	rows := labels.Shape.Size()
	flat := logits.Reshape(rows, logits.Shape[labels.Rank()])
	return ir.Apply(ir.CrossEntropy{}, flat, compose.Indices(labels).Reshape(rows))[0].Reshape(labels.Shape...)
}

// pointwise adds a loss that compares tensors element by element. They must have
// one shape: broadcasting [n,1] against [n] would train on nonsense.
func pointwise(name string, x, target *gorgonia.Node, loss func(x, target *ir.Value) *ir.Value) *gorgonia.Node {
	return binary(name, x, target, func(x, target *ir.Value) *ir.Value {
		if !floats(x).Equal(target.Type) {
			ir.Failf("the prediction and the target must have the same type and shape")
		}
		return loss(x, target)
	})
}

// SquaredError returns (x-target)², to give to [Mean] or [MaskedMean].
func SquaredError(x, target *gorgonia.Node) *gorgonia.Node {
	return pointwise("SquaredError", x, target, func(x, target *ir.Value) *ir.Value { return compose.Square(ir.Sub.Of(x, target)) })
}

// AbsoluteError returns |x-target|.
func AbsoluteError(x, target *gorgonia.Node) *gorgonia.Node {
	return pointwise("AbsoluteError", x, target, func(x, target *ir.Value) *ir.Value { return ir.Abs.Of(ir.Sub.Of(x, target)) })
}

// Huber returns half the squared error up to delta, and grows linearly from there.
func Huber(x, target *gorgonia.Node, delta float64) *gorgonia.Node {
	return pointwise("Huber", x, target, func(x, target *ir.Value) *ir.Value {
		if !(delta > 0) {
			ir.Failf("delta is %v, want a positive number", delta)
		}
		miss := ir.Abs.Of(ir.Sub.Of(x, target))
		near := compose.Clamp(miss, nil, x.Like(delta))
		return ir.Mul.Of(near, ir.Sub.Of(miss, compose.Scale(near, 0.5)))
	})
}

// BinaryCrossEntropy returns the cross-entropy of sigmoid(logits) against
// probabilities, without overflow.
func BinaryCrossEntropy(logits, target *gorgonia.Node) *gorgonia.Node {
	return pointwise("BinaryCrossEntropy", logits, target, func(x, target *ir.Value) *ir.Value {
		return ir.Sub.Of(compose.Softplus(x), ir.Mul.Of(x, target))
	})
}

// CTCConfig configures connectionist temporal classification.
type CTCConfig struct {
	Blank int // the class that stands for no label
	// ZeroInfinity counts a row whose input is too short for its target as 0
	// instead of +Inf.
	ZeroInfinity bool
}

// CTC returns the mean of [CTCLosses], each divided by its target's length.
func CTC(logProbs, targets, inputLengths, targetLengths *gorgonia.Node, config CTCConfig) *gorgonia.Node {
	return mean("CTC", false, func(in []*ir.Value) (terms, counted *ir.Value) {
		losses := config.losses(in)
		return ir.Div.Of(losses, ir.Max.Of(in[3].Cast(losses.DType), losses.Like(1))), ir.Float(ir.Bool, 1)
	}, logProbs, targets, inputLengths, targetLengths)
}

// CTCLosses returns each row's negative log-likelihood of its target, for
// log-probabilities [steps, batch, classes], padded integer targets
// [batch, longest], and the lengths [batch] of both.
func CTCLosses(logProbs, targets, inputLengths, targetLengths *gorgonia.Node, config CTCConfig) *gorgonia.Node {
	return nodes.One("CTCLosses", config.losses, logProbs, targets, inputLengths, targetLengths)
}

func (c CTCConfig) losses(in []*ir.Value) *ir.Value {
	logProbs, targets := in[0].Cast(in[0].DType.Compute()), compose.Indices(in[1])
	inputLengths, targetLengths := compose.Narrow(in[2]), compose.Narrow(in[3])
	if targets.Rank() == 2 && targetLengths.Shape.Equal(targets.Shape[:1]) { // the padding may hold anything
		targets = compose.Masked(targets, ir.Less.Of(compose.Positions(ir.Int32, targets.Shape, 1), compose.Unsqueeze(targetLengths, 1)))
	}
	losses := ir.Apply(ir.CTC{Blank: c.Blank}, logProbs, compose.Narrow(targets), inputLengths, targetLengths)[0]
	if c.ZeroInfinity {
		return compose.Masked(losses, ir.Not.Of(ir.Equal.Of(losses, losses.Like(math.Inf(1)))))
	}
	return losses
}
