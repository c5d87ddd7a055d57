package onnx_test

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

const draws = 20_000

func floatAttr(name string, v float32) *pb.Attribute {
	return &pb.Attribute{Name: name, Kind: pb.Attribute_FLOAT, Float: &v}
}

func shapeAttr(extents ...int64) *pb.Attribute {
	return &pb.Attribute{Name: "shape", Kind: pb.Attribute_INTS, Ints: extents}
}

func draw(t *testing.T, session *onnx.Session) []float64 {
	t.Helper()
	got, err := session.Run(t.Context(), nil)
	require.NoError(t, err)
	return array(t, got["y"]).Floats()
}

// assertFrequency allows five standard deviations.
func assertFrequency(t *testing.T, want float64, sample []float64, holds func(float64) bool) {
	t.Helper()
	n := float64(len(sample))
	missed := len(slices.DeleteFunc(slices.Clone(sample), holds))
	assert.InDelta(t, want, 1-float64(missed)/n, 5*math.Sqrt(want*(1-want)/n))
}

func TestRandomOperatorsHaveTheirDistributions(t *testing.T) {
	normal := map[float64]float64{-3: 0.02275, 1: 0.5, 3: 0.84134} // of mean 1 and deviation 2
	uniform := map[float64]float64{1.999: 0, 3: 0.25, 5: 0.75, 6: 1}
	like := constant("x", tensorOf(ir.Float32, []int{draws}, slices.Repeat([]float64{0.3}, draws)...))
	logits := constant("logits", tensorOf(ir.Float32, []int{1, 4}, 100, math.Inf(-1), 100+math.Log(3), math.Inf(-1)))
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		for n, atMost := range map[*pb.Node]map[float64]float64{
			node("y = RandomNormal", shapeAttr(draws), floatAttr("mean", 1), floatAttr("scale", 2)):           normal,
			node("y = RandomNormalLike x", floatAttr("mean", 1), floatAttr("scale", 2), floatAttr("seed", 7)): normal,
			node("y = RandomUniform", shapeAttr(draws), floatAttr("low", 2), floatAttr("high", 6)):            uniform,
			node("y = RandomUniformLike x", floatAttr("low", 2), floatAttr("high", 6)):                        uniform,
			node("y = Bernoulli x"): {0: 0.7, 1: 1},
			node("y = Multinomial logits", intAttr("sample_size", draws)): {0: 0.25, 1: 0.25, 2: 1},
		} {
			session := open(t, dev, parse(t, graphOf("", "y", like, logits, n)))
			sample := draw(t, session)
			for bound, want := range atMost {
				assertFrequency(t, want, sample, func(x float64) bool { return x <= bound })
			}
			assert.NotEqual(t, sample, draw(t, session), "%s drew the same again", n.Op)
		}
	})
}

func TestSeedsDecideTheDraws(t *testing.T) {
	first := func(sessionSeed uint64, nodeSeed float32) []float64 {
		config := untuned
		config.Seed = sessionSeed
		model := parse(t, graphOf("", "y", node("y = RandomUniform", shapeAttr(1), floatAttr("seed", nodeSeed))))
		session, err := model.Open(testdevice.Open(t, "cpu"), config)
		require.NoError(t, err)
		defer session.Close()
		return draw(t, session)
	}
	drawn := first(1, 1)
	assert.Equal(t, drawn, first(1, 1))
	assert.NotEqual(t, drawn, first(2, 1))
	assert.NotEqual(t, drawn, first(1, 2))
}

func TestEachIterationDrawsAnew(t *testing.T) {
	const iterations = 30
	body := graphOf("i go", "go u", node("u = RandomUniform", shapeAttr(1)))
	g := graphOf("", "y", constant("n", scalar(ir.Int64, iterations)), node("y = Loop n,", graphAttr("body", body)))
	sample := draw(t, openOnCPU(t, g))
	slices.Sort(sample)
	assert.Len(t, slices.Compact(sample), iterations)
}

func TestAPublishedPolicySamplesByItsProbabilities(t *testing.T) {
	probabilities := []string{"50", "60", "70", "80"} // of each of its four choices
	path := filepath.Join(fromEnv(t, "VOLUTE_SHARED"), "onnx", "random", "model.onnx")
	model, err := onnx.Load(path, onnx.Until(append(probabilities, "discrete_actions")...))
	require.NoError(t, err)
	const width = 11
	observation := array(t, random(rand.New(rand.NewPCG(1, 0)), width)).Floats()
	inputs := onnx.Tensors{
		"obs_0":        tensorOf(ir.Float32, []int{draws, width}, slices.Repeat(observation, draws)...),
		"action_masks": tensorOf(ir.Float32, []int{draws, width}, slices.Repeat([]float64{1}, draws*width)...),
	}
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		got, err := open(t, dev, model).Run(t.Context(), inputs)
		require.NoError(t, err)
		actions := array(t, got["discrete_actions"])
		for choice, name := range probabilities {
			sample := make([]float64, draws)
			for i := range sample {
				sample[i] = actions.Float(i*len(probabilities) + choice)
			}
			p := array(t, got[name])
			for action := range p.Shape[1] {
				assertFrequency(t, p.Float(action), sample, func(x float64) bool { return x == float64(action) })
			}
		}
	})
}
