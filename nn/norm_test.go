package nn_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

func TestBatchNormLeavesOutPadding(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		norm := nn.NewModule(0).BatchNorm("norm", 1)
		norm.Momentum = 1
		f := modeltest.Compile(t, d, func(x, lengths *gorgonia.Node) *gorgonia.Node {
			graph.SetTraining(x.Graph(), true)
			return norm.ForwardMasked(x, ops.Transpose(ops.LengthMask(lengths, 3), 1, 0))
		}, graph.Config{})
		x := modeltest.Floats(2, 1, 3).Holding(2, 4, 6, 8, 0, math.NaN())
		y := modeltest.Call(t, f, modeltest.Draw("", x, modeltest.Lengths(3, 1))...)[0]
		unit := 1 / math.Sqrt(5)
		assert.InDeltaSlice(t, []float64{-3 * unit, -unit, unit, 3 * unit, 0, 0}, y.Floats(), 1e-5)

		modeltest.Call(t, f, modeltest.Draw("", x, modeltest.Lengths(0, 0))...) // which has no statistics to give
		statistics := modeltest.Values(t, norm.RunningMean, norm.RunningVariance)
		assert.InDelta(t, 5, statistics[0].Float(0), 1e-5)
		assert.InDelta(t, 20.0/3, statistics[1].Float(0), 1e-5)
	})
}

func TestMaskedBatchNormIsPyTorchsOnThePackedRows(t *testing.T) {
	const packed = "F.batch_norm(x[0][x[1]], None, None, x[2], x[3], True)"
	pytorch.Check(t, modeltest.New("channels-last", func(x, mask, scale, bias *gorgonia.Node) *gorgonia.Node {
		y, _, _ := conv.BatchNormMasked(x, mask, scale, bias, conv.NormConfig{ChannelsLast: true})
		return y
	}, "torch.zeros_like(x[0]).index_put((x[1],), "+packed+")",
		modeltest.Floats(2, 4, 3), modeltest.Bools(2, 4).Holding(1, 1, 1, 0, 1, 1, 0, 0), modeltest.Floats(3), modeltest.Floats(3)))
}

func TestAModuleFreezesItsStatisticsAndThawsItsWeights(t *testing.T) {
	m := nn.NewModule(0)
	body := m.Sub("body").BatchNorm("norm", 2)
	head := m.Sub("bodyguard").BatchNorm("norm", 2)
	m.Sub("body").FreezeStatistics(true)
	assert.True(t, body.KeepStatistics)
	assert.False(t, head.KeepStatistics)

	m.Freeze()
	m.Sub("body").Unfreeze()
	assert.False(t, body.Weight.Frozen())
	assert.True(t, body.RunningMean.Frozen())
	assert.True(t, head.Weight.Frozen())
}

func TestWeightNormStartsAsTheWeightThatWasDrawn(t *testing.T) {
	layer := nn.NewModule(0).Conv("", nn.ConvConfig{In: 2, Out: 3, Kernel: []int{4}, WeightNorm: true})
	weight := modeltest.Exact(t, func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{ops.WeightNorm(layer.Weight.Node(g), layer.Gain.Node(g))}
	})
	modeltest.Agree(t, weight, modeltest.Values(t, layer.Weight), 1e-6, "the direction")
}
