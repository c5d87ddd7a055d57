package train_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

func floats(values ...float32) *tensor.Dense {
	return tensor.New(tensor.WithShape(len(values)), tensor.WithBacking(values))
}

// slope is a model whose one weight starts at 0 and has the mean input as its gradient.
type slope struct{ weight *graph.Parameter }

func newSlope() slope { return slope{graph.NewParameter("weight", floats(0))} }

func (s slope) loss(x *gorgonia.Node) *gorgonia.Node {
	return ops.Mean(ops.Mul(x, s.weight.Node(x.Graph())))
}

func (s slope) value(t *testing.T) float64 { return modeltest.Values(t, s.weight)[0].Float(0) }

func (s slope) start(t *testing.T, d *device.Device, config train.Config) *train.Trainer {
	trainer, err := train.New(d, []*graph.Parameter{s.weight}, s.loss, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, trainer.Close()) })
	return trainer
}

func TestSchedulesSetTheRateOfEachUpdate(t *testing.T) {
	for name, c := range map[string]struct {
		schedule train.Schedule
		want     []float64
	}{
		"none":      {nil, []float64{1, 1}},
		"cosine":    {train.Cosine(3, 0.2), []float64{1, 0.8, 0.4, 0.2, 0.2}},
		"linear":    {train.Linear(4, 0.2), []float64{1, 0.8, 0.6, 0.4, 0.2, 0.2}},
		"staircase": {train.Staircase(3, 0.5), []float64{1, 1, 1, 0.5, 0.5, 0.5, 0.25}},
		"warm-up":   {train.WarmUp(4, nil), []float64{0.25, 0.5, 0.75, 1, 1}},
		"both":      {train.WarmUp(2, train.Linear(2, 0)), []float64{0.5, 1, 1, 0.5, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				s, total := newSlope(), 0.0
				trainer := s.start(t, d, train.Config{Optimizer: train.SGD{Rate: 2}, Schedule: c.schedule, Accumulate: 2})
				for update, factor := range c.want {
					require.NoError(t, trainer.Step(t.Context(), floats(1)))
					require.NoError(t, trainer.Step(t.Context(), floats(1)))
					metrics, err := trainer.Metrics()
					require.NoError(t, err)
					total -= 2 * factor
					assert.Equal(t, update+1, metrics.Updates)
					assert.InDelta(t, 2*factor, metrics.Rate, 1e-6)
					assert.InDelta(t, total, s.value(t), 1e-5)
				}
			})
		})
	}
}

func TestAStaircaseFallsAtExactlyItsSteps(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, every := range []int{41, 47, 1000, 30011} {
			n := float32(every)
			f := modeltest.Compile(t, d, (func(*gorgonia.Node) *gorgonia.Node)(train.Staircase(every, 0.5)), graph.Config{})
			got := modeltest.Call(t, f, modeltest.Arrays(t, floats(n-1, n, 3*n-1, 3*n))...)
			assert.InDeltaSlice(t, []float64{1, 0.5, 0.25, 0.125}, got[0].Floats(), 1e-6)
		}
	})
}

func TestAccumulatedBatchesMakeTheUpdateOfOneLargeBatch(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		run := func(accumulate, batchSize int) weights {
			trainer, parameters := job{Accumulate: accumulate}.start(t, d)
			batches := tagged(5)
			batches.BatchSize = batchSize
			require.NoError(t, drain(trainer.Fit(t.Context(), batches.All())))
			return modeltest.Values(t, parameters...)
		}
		near(t, run(1, 23), run(4, 7), 1e-5)
	})
}

func TestFrozenParametersStayAsTheyAre(t *testing.T) {
	j := job{Steps: 3}
	m, loss := j.model()
	m.Sub("lstm").Freeze()
	before := modeltest.Values(t, m.Parameters()...)
	trainer, err := train.New(testdevice.Open(t, "cpu"), m.Parameters(), loss, j.config())
	require.NoError(t, err)
	defer trainer.Close()
	require.NoError(t, fit(t.Context(), trainer))
	for i, p := range m.Parameters() {
		assert.Equal(t, p.Frozen(), assert.ObjectsAreEqual(before[i], modeltest.Values(t, p)[0]), p.Name())
	}
}

func TestOnlyTrainingDropsOutAndKeepsStatistics(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	evaluate := func(j job, batchSize int) float64 {
		m, loss := j.model()
		before, batches := modeltest.Values(t, m.Parameters()...), tagged(1)
		evaluator, err := train.NewEvaluator(d, loss, graph.Config{})
		require.NoError(t, err)
		defer evaluator.Close()
		batches.BatchSize = batchSize
		means, err := evaluator.Run(t.Context(), batches.All())
		require.NoError(t, err)
		assert.Equal(t, before, modeltest.Values(t, m.Parameters()...))
		return means[0]
	}
	assert.InDelta(t, evaluate(job{Norm: true}, 23), evaluate(job{Norm: true, Dropout: 0.5}, 7), 1e-6, "whatever the batches")

	plain, dropped := modeltest.Values(
		t,
		job{Steps: 2, Norm: true}.run(t, d)...), modeltest.Values(
		t,
		job{Steps: 2, Norm: true, Dropout: 0.5}.run(t, d)...)
	assert.NotEqual(t, plain, dropped)
	assert.EqualValues(t, 2, plain[len(plain)-1].Int(0), "num_batches_tracked")
}

func TestTrainingGoesOnAfterAStepThatFailed(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		s := newSlope()
		trainer := s.start(t, d, train.Config{Optimizer: train.SGD{Rate: 1}})
		steps := func(inputs ...float32) {
			for _, x := range inputs {
				require.NoError(t, trainer.Step(t.Context(), floats(x)))
			}
		}
		steps(1, nan, 10)
		_, err := trainer.Metrics()
		require.ErrorContains(t, err, "at step 2")
		steps(100, nan)
		require.ErrorContains(t, trainer.Close(), "at step 3", "nobody else has been told")
		assert.InDelta(t, -101, s.value(t), 0)
		require.ErrorIs(t, trainer.Step(t.Context(), floats(1)), graph.ErrClosed)
	})
}

func TestAnOverflowingLossScaleSkipsUpdatesUntilItFits(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		s := newSlope()
		trainer := s.start(t, d, train.Config{Config: graph.Config{Precision: device.F16}, Optimizer: train.SGD{Rate: 1e-30}})
		for range 20 { // the scaled gradient's square fits float32 from a scale of 2⁴ down
			require.NoError(t, trainer.Step(t.Context(), floats(1e18)))
		}
		metrics, err := trainer.Metrics()
		require.NoError(t, err)
		assert.Equal(t, [2]int{20, 8}, [2]int{metrics.Step, metrics.Updates})
		assert.InEpsilon(t, -8e-12, s.value(t), 1e-5)
	})
}

func TestWeightsThatOverflowAreNotSaved(t *testing.T) {
	trainer := newSlope().start(t, testdevice.Open(t, "cpu"), train.Config{Optimizer: train.SGD{Rate: 1e30}})
	require.NoError(t, trainer.Step(t.Context(), floats(1e18)))
	require.ErrorContains(t, trainer.Save(t.TempDir()+"/checkpoint"), "weight holds -Inf after step 1")
}

func TestMistakesAreErrors(t *testing.T) {
	d, s := testdevice.Open(t, "cpu"), newSlope()
	attempt := func(parameters []*graph.Parameter, loss func(*gorgonia.Node) *gorgonia.Node, config train.Config) error {
		trainer, err := train.New(d, parameters, loss, config)
		if err != nil {
			return err
		}
		defer trainer.Close()
		return drain(trainer.Fit(t.Context(), func(yield func(data.Batch, error) bool) { yield(data.Batch{floats(1, 2)}, nil) }))
	}
	own, twin := []*graph.Parameter{s.weight}, newSlope().weight
	for message, config := range map[string]train.Config{
		"the learning rate is -1": {Optimizer: train.SGD{Rate: -1}},
		"Beta2 is 1":              {Optimizer: train.Adam{Beta2: 1}},
		"ClipNorm is NaN":         {ClipNorm: math.NaN()},
		"Accumulate is -1":        {Accumulate: -1},
		"Cosine needs at least 1": {Schedule: train.WarmUp(1, train.Cosine(0, 0))},
		"but no Dir":              {Checkpoints: train.Checkpoints{Every: 1}},
	} {
		require.ErrorContains(t, attempt(own, s.loss, config), message)
	}
	for message, parameters := range map[string][]*graph.Parameter{
		"no parameter that can be trained": nil,
		"a parameter is nil":               {nil},
		"neither frozen nor given":         {twin},
		"two parameters are named":         {s.weight, twin},
		"that checkpoints reserve":         {graph.NewParameter("volute.step", floats(0))},
		"is empty":                         {s.weight, nn.NewModule(0).Parameter("bad", nn.Constant(0), 0)},
	} {
		require.ErrorContains(t, attempt(parameters, s.loss, train.Config{Checkpoints: train.Checkpoints{Dir: t.TempDir()}}), message)
	}
	require.ErrorContains(t, attempt(own, nil, train.Config{}), "the loss is nil")
	require.ErrorContains(t, attempt(own, ops.Square, train.Config{}), "take its mean")
	assert.Zero(t, s.value(t))
}

func TestTrainingThatCouldNotDoItsJobIsRefused(t *testing.T) {
	type node = *gorgonia.Node
	s := newSlope()
	frozen := nn.NewModule(1)
	norm := frozen.BatchNorm("norm", 1)
	frozen.Freeze()
	product := func(x node) node { return ops.Mul(x, s.weight.Node(x.Graph())) }
	for name, c := range map[string]struct {
		loss    func(node) node
		config  train.Config
		message string
	}{
		"an accumulated sum": {func(x node) node { return ops.Sum(product(x)) }, train.Config{Accumulate: 2}, "no mean"},
		"detached":           {func(x node) node { return ops.Mean(ops.Detach(product(x))) }, train.Config{}, "no gradient"},
		"rounded":            {func(x node) node { return ops.Mean(ops.Round(product(x))) }, train.Config{}, "no gradient"},
		"an accuracy": {
			func(x node) node { return ops.Mean(ops.Cast(ops.Less(product(x), x), tensor.Float32)) }, train.Config{}, "no gradient",
		},
		"a dropped result": {func(x node) node { product(x); return ops.Mean(x) }, train.Config{}, "no gradient"},
		"all masked": {
			func(x node) node { return ops.MaskedMean(product(x), ops.Less(x, x)) }, train.Config{}, "2 steps have trained nothing",
		},
		"an unlisted statistic": {
			func(x node) node { return s.loss(norm.Forward(ops.Stack(0, x, ops.Neg(x)))) },
			train.Config{Checkpoints: train.Checkpoints{Dir: t.TempDir()}}, "which checkpoints would lack",
		},
		"too few batches": {s.loss, train.Config{Accumulate: 3}, "2 steps have made no update"},
		"too few steps":   {s.loss, train.Config{Accumulate: 3, Steps: 2}, "2 Steps would make no update"},
	} {
		trainer, err := train.New(testdevice.Open(t, "cpu"), []*graph.Parameter{s.weight}, c.loss, c.config)
		if err == nil {
			_, err = trainer.FitEpochs(t.Context(), ones(1), train.Validation{Measure: scripted(trainer, 1)})
			require.NoError(t, trainer.Close())
		}
		assert.ErrorContains(t, err, c.message, name)
	}
}

func TestTheMeanLossOfManyStepsDoesNotDrift(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		s := newSlope()
		loss := func(in []*gorgonia.Node) []*gorgonia.Node {
			level := ops.Add(s.loss(ops.Scale(in[0], 0)), ops.Mean(in[0]))
			return []*gorgonia.Node{level, in[0], ops.Log(ops.Scale(in[0], 0))}
		}
		trainer, err := train.New(d, []*graph.Parameter{s.weight}, loss, train.Config{})
		require.NoError(t, err)
		defer trainer.Close()
		batch := floats(0.1)
		for range 10_000 {
			require.NoError(t, trainer.Step(t.Context(), batch))
		}
		m, err := trainer.Metrics()
		require.NoError(t, err)
		assert.InEpsilon(t, 0.1, m.Loss, 1e-6)
		assert.InEpsilon(t, 0.1, m.Outputs["output1"], 1e-6)
		assert.True(t, math.IsInf(m.Outputs["output2"], -1))
	})
}

func TestAnAverageThatBeginsLateIsThatOfTheLaterUpdates(t *testing.T) {
	s := newSlope()
	config := train.Config{Optimizer: train.SGD{Rate: 1}, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}
	var trainer *train.Trainer
	for _, run := range []struct {
		average float64
		steps   int
	}{{0, 100}, {1, 2}, {1, 3}} {
		if trainer != nil {
			require.NoError(t, trainer.Close())
		}
		config.Average = run.average
		trainer = s.start(t, testdevice.Open(t, "cpu"), config)
		for range run.steps {
			require.NoError(t, trainer.Step(t.Context(), floats(1)))
		}
	}
	require.NoError(t, trainer.UseAverage())
	assert.InDelta(t, -103, s.value(t), 1e-4)
}

func TestTrainingOutdatesAQuantization(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	m := nn.NewModule(1)
	first, second := m.Linear("first", 1, 4), m.Linear("second", 4, 1)
	model := func(x *gorgonia.Node) *gorgonia.Node { return second.Forward(first.Forward(ops.Unsqueeze(x, 1))) }
	loss := func(x *gorgonia.Node) *gorgonia.Node {
		return ops.Mean(ops.SquaredError(model(x), ops.Full(x, 50, 1, 1)))
	}
	trainer, err := train.New(cpu, m.Parameters(), loss, train.Config{Optimizer: train.SGD{Rate: 0.002}})
	require.NoError(t, err)
	defer trainer.Close()
	f := modeltest.Compile(t, cpu, model, graph.Config{})
	_, err = nn.Quantize(t.Context(), cpu, model, ones(1).All(), nn.QuantizeConfig{})
	require.NoError(t, err)
	modeltest.Call(t, f, modeltest.Arrays(t, floats(1))...)
	for range 200 {
		require.NoError(t, trainer.Step(t.Context(), floats(1)))
	}
	assert.InDelta(t, 50, modeltest.Call(t, f, modeltest.Arrays(t, floats(1))...)[0].Float(0), 1e-3)
}
