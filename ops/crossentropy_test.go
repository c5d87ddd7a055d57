package ops_test

import (
	"testing"

	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

func crossEntropyWith(smoothing float64, weights ...float64) func(logits, target node) node {
	return func(logits, target node) node {
		return ops.CrossEntropyWith(logits, target, ops.CrossEntropyConfig{Weights: weights, Smoothing: smoothing})
	}
}

func TestCrossEntropyWithWeightsSmoothingAndSoftTargets(t *testing.T) {
	logits := floats(2, 2, 3).Within(-4, 4)
	labels := ints(3, 2, 2).Holding(1, ops.Ignore, 2, 0)
	soft := floats(2, 2, 3).Within(0, 0.6)
	const (
		ofLabels = "F.cross_entropy(x[0].movedim(-1, 1), x[1], "
		ofSoft   = "F.cross_entropy(x[0].movedim(-1, 1), x[1].movedim(-1, 1), "
		weighted = "torch.tensor([0.125, 0.5, 0.25]).double(), " // which add up to less than 1
	)
	pytorch.Check(
		t,
		modeltest.New("weights", crossEntropyWith(0, 0.125, 0.5, 0.25), ofLabels+weighted+")", logits, labels),
		modeltest.New("smoothing", crossEntropyWith(0.1), ofLabels+"label_smoothing=0.1)", logits, labels).AlsoMixed(),
		modeltest.New("both", crossEntropyWith(0.2, 0.125, 0.5, 0.25), ofLabels+weighted+"label_smoothing=0.2)", logits, labels),
		modeltest.New("soft", crossEntropyWith(0), ofSoft+")", logits, soft),
		modeltest.New("soft-both", crossEntropyWith(0.2, 0.125, 0.5, 0.25), ofSoft+weighted+"label_smoothing=0.2)", logits, soft),
		modeltest.New(
			"soft-masked",
			crossEntropyWith(0),
			"F.cross_entropy(x[0][:2], x[1][:2])",
			vector(1, 2, -inf),
			vector(0.25, 0.75, 0),
		).AtCorners(),
	)
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("there are 2 weights for 3 classes", crossEntropyWith(0, 1, 1), logits, labels),
		modeltest.Wrong("class 1 has the weight -1", crossEntropyWith(0, 1, -1, 1), logits, labels),
		modeltest.Wrong("the smoothing is 2", crossEntropyWith(2), logits, labels),
		modeltest.Wrong("labels must be integers", crossEntropyWith(0), logits, floats(2, 2)),
	)
}

func TestWeightNorm(t *testing.T) {
	pytorch.Check(t, modeltest.New("filter", ops.WeightNorm, "torch._weight_norm(x[0], x[1], 0)", floats(3, 2, 4), floats(3, 1, 1)))
}
