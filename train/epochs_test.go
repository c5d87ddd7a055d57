package train_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// ones has two batches an epoch, each of which gives a slope the gradient 1.
func ones(epochs int) data.Loader {
	collate := func([]int) (data.Batch, error) { return data.Batch{floats(1)}, nil }
	return data.Loader{Examples: 2, BatchSize: 1, Epochs: epochs, Collate: collate}
}

// scripted gives each of those epochs its score.
func scripted(trainer *train.Trainer, scores ...float64) func(context.Context) (map[string]float64, error) {
	return func(context.Context) (map[string]float64, error) {
		m, err := trainer.Metrics()
		return map[string]float64{"loss": scores[m.Step/2-1]}, err
	}
}

func TestPatiencePlateauAndTheBestFollowTheScores(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		s := newSlope()
		dir := t.TempDir()
		trainer := s.start(t, d, train.Config{Optimizer: train.SGD{Rate: 1}, Checkpoints: train.Checkpoints{Dir: dir}})
		var seen []float64
		best, err := trainer.FitEpochs(t.Context(), ones(data.Forever), train.Validation{
			Measure:     scripted(trainer, math.NaN(), 5, 4.95, 4, 3.95, math.Inf(1), 4, 7, 9, 0),
			MinChange:   0.1,
			Patience:    5,
			Plateau:     train.Plateau{Patience: 2, Factor: 0.5, Floor: 0.375},
			RestoreBest: true,
			After: func(train.Epoch) error {
				seen = append(seen, s.value(t))
				return nil
			},
		})
		require.NoError(t, err)
		assert.Equal(t, []float64{-2, -4, -6, -8, -10, -12, -13, -14, -14.75}, seen)
		assert.Equal(t, train.Epoch{Number: 5, Step: 10, Scores: map[string]float64{"loss": 3.95}, Best: true}, best)
		assert.InDelta(t, -10, s.value(t), 0)

		saved := newSlope()
		require.NoError(t, checkpoint.Load(filepath.Join(dir, "best.safetensors"), []*graph.Parameter{saved.weight}))
		assert.InDelta(t, -10, saved.value(t), 0)
	})
}

func TestValidationSeesTheAverageAndTheNamedOutputs(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		s := newSlope()
		loss := func(in []*gorgonia.Node) []*gorgonia.Node {
			return []*gorgonia.Node{s.loss(in[0]), ops.Watch("depth", ops.Neg(s.loss(in[0]))), ops.Less(in[0], ops.Full(in[0], 2))}
		}
		var log strings.Builder
		trainer, err := train.New(
			d,
			[]*graph.Parameter{s.weight},
			loss,
			train.Config{Optimizer: train.SGD{Rate: 1}, Average: 0.75, Progress: &log},
		)
		require.NoError(t, err)
		defer trainer.Close()
		last, err := trainer.FitEpochs(t.Context(), ones(3), train.Validation{Batches: ones(1).All(), By: "depth", Maximize: true})
		require.NoError(t, err)

		want := (1.0 + 2 + 3 + 4) / 4
		want = 0.75*want + 0.25*5
		want = 0.75*want + 0.25*6
		assert.InDeltaMapValues(t, map[string]float64{"loss": -want, "depth": want, "output2": 1}, last.Scores, 1e-6)
		assert.True(t, last.Best)
		assert.InDelta(t, -want, s.value(t), 1e-6)
		assert.Contains(t, log.String(), "epoch 1  step 2  val_depth 1.5000  val_loss -1.5000")
		assert.Contains(t, log.String(), "loss -0.5000  depth 0.5000  output2 1.0000")
		m, err := trainer.Metrics()
		require.NoError(t, err)
		assert.Equal(t, map[string]float64{"depth": 2.5, "output2": 1}, m.Outputs)
	})
}

func TestCallsOfFitEpochsResumeAfterAnyValidation(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	interrupted := errors.New("interrupted")
	type outcome struct {
		Told    []int
		Results [2]train.Epoch
		Weight  float64
	}
	run := func(dir string, failAt int) (o outcome, err error) {
		s := newSlope()
		config := train.Config{Optimizer: train.SGD{Rate: 1}, Average: 0.5, State: &o.Told, Checkpoints: train.Checkpoints{Dir: dir}}
		trainer := s.start(t, d, config)
		defer trainer.Close()
		for call := range o.Results {
			o.Results[call], err = trainer.FitEpochs(t.Context(), ones(9), train.Validation{
				Measure:     scripted(trainer, 3, 2, 4, 5, 9, 8, 8, 8),
				Patience:    2,
				Plateau:     train.Plateau{Patience: 1, Factor: 0.5},
				RestoreBest: true,
				After: func(e train.Epoch) error {
					if e.Step == failAt {
						return interrupted
					}
					o.Told = append(o.Told, e.Step)
					return nil
				},
			})
			if err != nil {
				return o, err
			}
		}
		o.Weight = s.value(t)
		return o, nil
	}
	want, err := run(t.TempDir(), 0)
	require.NoError(t, err)
	require.Equal(t, []int{2, 4, 6, 8, 10, 12, 14, 16}, want.Told)
	for _, step := range want.Told {
		dir := t.TempDir()
		_, err := run(dir, step)
		require.ErrorIs(t, err, interrupted)
		for range 2 { // the second finds all done
			got, err := run(dir, 0)
			require.NoError(t, err)
			assert.Equal(t, want, got, "interrupted at step %d", step)
		}
	}
}

func TestTheBestByAnotherScoreIsSetAside(t *testing.T) {
	s, dir := newSlope(), t.TempDir()
	scores := func(context.Context) (map[string]float64, error) {
		return map[string]float64{"accuracy": 0.9, "errors": 5}, nil
	}
	for i, v := range []train.Validation{{Measure: scores, By: "accuracy", Maximize: true}, {Measure: scores, By: "errors"}} {
		config := train.Config{Optimizer: train.SGD{Rate: 1}, Checkpoints: train.Checkpoints{Dir: dir}}
		trainer := s.start(t, testdevice.Open(t, "cpu"), config)
		if i > 0 {
			trainer.RestartData()
		}
		_, err := trainer.FitEpochs(t.Context(), ones(1), v)
		require.NoError(t, err)
		require.NoError(t, trainer.Close())
	}
	for name, want := range map[string]float64{"best-by-highest-accuracy": -2, "best": -4} {
		require.NoError(t, checkpoint.Load(filepath.Join(dir, name+".safetensors"), []*graph.Parameter{s.weight}))
		assert.InDelta(t, want, s.value(t), 0, name)
	}
}

func TestBadValidationsAreRefused(t *testing.T) {
	trainer := newSlope().start(t, testdevice.Open(t, "cpu"), train.Config{})
	held := ones(1).All()
	for message, v := range map[string]train.Validation{
		"neither Batches nor Measure":      {},
		"is negative":                      {Batches: held, Patience: -1},
		"but no Patience":                  {Batches: held, Plateau: train.Plateau{Factor: 0.5}},
		"the Factor 2":                     {Batches: held, Plateau: train.Plateau{Patience: 1, Factor: 2}},
		"would never end":                  {Batches: held},
		`Validation.By to one of ["loss"]`: {Batches: held, Patience: 1, By: "accuracy"},
	} {
		_, err := trainer.FitEpochs(t.Context(), ones(data.Forever), v)
		assert.ErrorContains(t, err, message)
	}
}

func TestGroupsHaveTheirOwnRateDecayAndStart(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, stop := range []int{2, 3, 4, 6} {
			dir := t.TempDir()
			var plain, decayed, late slope
			for _, steps := range []int{stop, 6} {
				plain = newSlope()
				decayed = slope{graph.NewParameter("decayed", floats(0))}
				late = slope{graph.NewParameter("late", floats(0))}
				loss := func(x *gorgonia.Node) *gorgonia.Node {
					return ops.Add(plain.loss(x), ops.Add(decayed.loss(x), late.loss(x)))
				}
				trainer, err := train.New(d, []*graph.Parameter{plain.weight, decayed.weight, late.weight}, loss, train.Config{
					Optimizer: train.SGD{Rate: 1},
					Groups: []train.Group{
						{Parameters: []*graph.Parameter{decayed.weight}, Optimizer: train.SGD{Rate: 0.5, WeightDecay: 1}},
						{Parameters: []*graph.Parameter{late.weight}, Optimizer: train.Adam{Rate: 1}, Schedule: train.Staircase(4, 0.5), FrozenFor: 3},
					},
					Steps:       steps,
					Checkpoints: train.Checkpoints{Dir: dir},
				})
				require.NoError(t, err)
				require.NoError(t, drain(trainer.FitFrom(t.Context(), ones(3).From)))
				require.NoError(t, trainer.Close())
			}
			assert.InDelta(t, -6, plain.value(t), 1e-6)
			assert.InDelta(t, -1+1.0/64, decayed.value(t), 1e-6)
			assert.InDelta(t, -2, late.value(t), 1e-5, "Adam's steps on a steady gradient are its rates: 1, 0.5 and 0.5")
		}
	})
}

func TestBadGroupsAndStatesAreRefused(t *testing.T) {
	s := newSlope()
	own := []*graph.Parameter{s.weight}
	for message, config := range map[string]train.Config{
		"group 0: it has 0 parameters": {Groups: []train.Group{{}}},
		"is not given to the trainer":  {Groups: []train.Group{{Parameters: []*graph.Parameter{newSlope().weight}}}},
		"in an earlier group too":      {Groups: []train.Group{{Parameters: own}, {Parameters: own}}},
		"the learning rate is -1":      {Groups: []train.Group{{Parameters: own, Optimizer: train.SGD{Rate: -1}}}},
		"the Average is 2":             {Average: 2},
		"want a pointer":               {State: 3},
		"the State cannot be saved":    {State: new(func())},
	} {
		_, err := train.New(testdevice.Open(t, "cpu"), own, s.loss, config)
		assert.ErrorContains(t, err, message)
	}
}
