package train_test

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

const censusSize = 100

// census is a model with a weight for each example, which counts the steps on it.
type census struct {
	*train.Trainer
	counts *graph.Parameter
}

func newCensus(t *testing.T, d *device.Device, dir string) census {
	counts := nn.NewModule(0).Parameter("counts", nn.Constant(0), censusSize, 1)
	trainer, err := train.New(d, []*graph.Parameter{counts}, func(indices *gorgonia.Node) *gorgonia.Node {
		return ops.Neg(ops.Sum(ops.Embedding(counts.Node(indices.Graph()), indices)))
	}, train.Config{
		Config:      graph.Config{Tuning: autotune.Config{Mode: autotune.Off}},
		Optimizer:   train.SGD{Rate: 1},
		Checkpoints: train.Checkpoints{Dir: dir},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, trainer.Close()) })
	return census{trainer, counts}
}

// seen returns how many examples have been seen each number of times.
func (c census) seen(t *testing.T) map[int]int {
	examples := map[int]int{}
	for _, times := range modeltest.Values(t, c.counts)[0].Floats() {
		examples[int(times)]++
	}
	return examples
}

func indexBatch(indices []int) (data.Batch, error) {
	return data.Batch{tensor.New(tensor.WithShape(len(indices)), tensor.WithBacking(slices.Clone(indices)))}, nil
}

func numbered(batchSize int) data.Loader {
	return data.Loader{Examples: censusSize, BatchSize: batchSize, Collate: indexBatch, Shuffle: true, Prefetch: 2}
}

// anonymous hides that batches are a loader's.
func anonymous(batches data.Batches) data.Batches {
	return func(yield func(data.Batch, error) bool) {
		for batch, err := range batches {
			if !yield(slices.Clip(batch), err) {
				return
			}
		}
	}
}

// feed is a way to train on a loader.
type feed func(t *testing.T, trainer *train.Trainer, l data.Loader) iter.Seq2[int, error]

var loaderFeeds = map[string]feed{
	"Fit": func(t *testing.T, trainer *train.Trainer, l data.Loader) iter.Seq2[int, error] {
		return trainer.Fit(t.Context(), l.All())
	},
	"FitFrom": func(t *testing.T, trainer *train.Trainer, l data.Loader) iter.Seq2[int, error] {
		return trainer.FitFrom(t.Context(), l.From)
	},
}

var otherFeeds = map[string]feed{
	"Fit on any batches": func(t *testing.T, trainer *train.Trainer, l data.Loader) iter.Seq2[int, error] {
		return trainer.Fit(t.Context(), anonymous(l.All()))
	},
	"FitFrom on any batches": func(t *testing.T, trainer *train.Trainer, l data.Loader) iter.Seq2[int, error] {
		return trainer.FitFrom(t.Context(), func(position int) data.Batches { return anonymous(l.From(position)) })
	},
}

func eachFeed(t *testing.T, test func(*testing.T, *device.Device, feed), sets ...map[string]feed) {
	d := testdevice.Open(t, "cpu")
	for _, feeds := range sets {
		for name, f := range feeds {
			t.Run(name, func(t *testing.T) { test(t, d, f) })
		}
	}
}

// take makes up to limit steps, and returns how many there were.
func take(t *testing.T, steps iter.Seq2[int, error], limit int) (taken int) {
	for _, err := range steps {
		require.NoError(t, err)
		taken++
		if taken == limit {
			break
		}
	}
	return taken
}

// interrupted returns the folder of a run that stopped after some steps.
func interrupted(t *testing.T, d *device.Device, f feed, l data.Loader, steps int) string {
	dir := t.TempDir()
	c := newCensus(t, d, dir)
	take(t, f(t, c.Trainer, l), steps)
	require.NoError(t, c.Close())
	return dir
}

func TestResumingAtOtherBatchSizesSeesEachExampleOnce(t *testing.T) {
	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		for seed := range uint64(4) {
			random := rand.New(rand.NewPCG(seed, 0))
			dir := t.TempDir()
			for done := false; !done; {
				l := numbered([]int{5, 7, 10, 20, 33}[random.IntN(5)])
				l.Epochs = 3
				c := newCensus(t, d, dir)
				take(t, f(t, c.Trainer, l), 1+random.IntN(6))
				done = c.Skipped()
				if done {
					assert.Equal(t, map[int]int{3: censusSize}, c.seen(t))
				}
				require.NoError(t, c.Close())
			}
		}
	}, loaderFeeds)
}

func TestResumingAtAnotherBatchSizeUnderDropLastAndPrefetch(t *testing.T) {
	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		l := numbered(15)
		l.DropLast = true
		c := newCensus(t, d, interrupted(t, d, f, numbered(10), 5))
		assert.Equal(t, 3, take(t, f(t, c.Trainer, l), 0))
		assert.Equal(t, map[int]int{0: 5, 1: 95}, c.seen(t))

		c = newCensus(t, d, interrupted(t, d, f, numbered(10), 1))
		take(t, c.Fit(t.Context(), data.Prefetch(numbered(3).All(), 4)), 0)
		assert.Equal(t, map[int]int{1: censusSize}, c.seen(t))
	}, loaderFeeds)
}

func TestResumingInOtherDataIsRefusedByName(t *testing.T) {
	byLength := func(l *data.Loader) { l.Length = func(i int) int { return i % 7 } }
	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		dir := interrupted(t, d, f, numbered(10), 5)
		for message, change := range map[string]func(*data.Loader){
			"Seed was 0 and is now 1":         func(l *data.Loader) { l.Seed = 1 },
			"Shuffle was true":                func(l *data.Loader) { l.Shuffle = false },
			"Examples was 100 and is now 40":  func(l *data.Loader) { l.Examples = 40 },
			"use of Length was false and is ": byLength,
		} {
			l := numbered(10)
			change(&l)
			c := newCensus(t, d, dir)
			require.ErrorContains(t, drain(f(t, c.Trainer, l)), message)
			assert.Equal(t, map[int]int{0: 50, 1: 50}, c.seen(t))
			require.NoError(t, c.Close())
		}

		sorted := numbered(7)
		byLength(&sorted)
		sorted.Epochs = 2
		within := newCensus(t, d, interrupted(t, d, f, sorted, 5))
		between := newCensus(t, d, interrupted(t, d, f, sorted, sorted.PerEpoch()))
		sorted.BatchSize = 20
		require.ErrorContains(t, drain(f(t, within.Trainer, sorted)), "BatchSize was 7 and is now 20")
		sorted.Seed = 1
		require.NoError(t, drain(f(t, between.Trainer, sorted)))
		assert.Equal(t, map[int]int{2: censusSize}, between.seen(t))
	}, loaderFeeds)

	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		c := newCensus(t, d, interrupted(t, d, f, numbered(10), 5))
		require.ErrorContains(t, drain(f(t, c.Trainer, numbered(20))), "shapes were [[10]] and are now [[20]]")
		reseeded := numbered(10)
		reseeded.Seed = 1
		require.ErrorContains(t, drain(f(t, c.Trainer, reseeded)), "the first batch holds other examples")
		c.RestartData()
		assert.Equal(t, 10, take(t, f(t, c.Trainer, reseeded), 0))
		assert.Equal(t, map[int]int{1: 50, 2: 50}, c.seen(t))
	}, otherFeeds)
}

func TestALoopOverEpochsTrainsEachOnceAndTellsWhichWereSkipped(t *testing.T) {
	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		for _, reseeds := range []bool{false, true} {
			// run stops the program at a position, unless that is 0.
			run := func(dir string, stop int) (steps []int) {
				c := newCensus(t, d, dir)
				defer c.Close()
				for epoch := range 3 {
					l := numbered(10)
					if reseeds {
						l.Seed = uint64(epoch)
					}
					limit := stop - c.Position()
					if limit == 10 {
						limit = 0 // let the batches end
					}
					taken := take(t, f(t, c.Trainer, l), limit)
					assert.Equal(t, taken == 0, c.Skipped())
					steps = append(steps, taken)
					if c.Position() == stop {
						return steps
					}
				}
				assert.Equal(t, map[int]int{3: censusSize}, c.seen(t))
				return steps
			}
			assert.Equal(t, []int{10, 10, 10}, run("", 0))
			dir := t.TempDir()
			assert.Equal(t, []int{10}, run(dir, 10))
			assert.Equal(t, []int{0, 4}, run(dir, 14))
			assert.Equal(t, []int{0, 6, 10}, run(dir, 0))
			assert.Equal(t, []int{0, 0, 0}, run(dir, 0))
		}
	}, loaderFeeds, otherFeeds)
}

func TestAFinishedRunGoesOnWithMoreEpochs(t *testing.T) {
	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		l := numbered(10)
		c := newCensus(t, d, interrupted(t, d, f, l, 0))
		l.Epochs = 3
		assert.Equal(t, 20, take(t, f(t, c.Trainer, l), 0))
		assert.Equal(t, map[int]int{3: censusSize}, c.seen(t))
	}, loaderFeeds, otherFeeds)
}

func TestGoingBackToTheBestSkipsNoLaterEpoch(t *testing.T) {
	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		c := newCensus(t, d, "")
		best := filepath.Join(t.TempDir(), "best.safetensors")
		for epoch := range 5 {
			assert.Equal(t, 10, take(t, f(t, c.Trainer, numbered(10)), 0))
			switch epoch {
			case 1:
				require.NoError(t, c.Save(best))
			case 2:
				require.NoError(t, c.Load(best))
			}
		}
		assert.Equal(t, map[int]int{4: censusSize}, c.seen(t))
	}, loaderFeeds, otherFeeds)
}

// These names are part of the format, whatever becomes of the fields behind them.
func TestThePlaceInTheDataKeepsItsFormat(t *testing.T) {
	dir := t.TempDir()
	c := newCensus(t, testdevice.Open(t, "cpu"), dir)
	notes := func() string {
		f, err := checkpoint.Read(filepath.Join(dir, stepFile(c.Position())))
		require.NoError(t, err)
		return f.Metadata["volute.trainer"]
	}
	l := numbered(10)
	take(t, c.Fit(t.Context(), l.All()), 0)
	take(t, c.Fit(t.Context(), l.All()), 2)
	assert.JSONEq(t, `{"Data": {"Passes": 1,
		"Earlier": [{"From": 0, "Pass": {"Batches": 10, "Examples": 100, "Cut": {"BatchSize": 10, "DropLast": false}, "Ended": true}}],
		"Current": {"Batches": 2, "Examples": 20, "Cut": {"BatchSize": 10, "DropLast": false}, "Ended": false},
		"First": {"Loader": {"BatchSize": 10, "DropLast": false, "Examples": 100, "Shuffle": true, "Seed": 0, "ByLength": false}}}}`, notes())

	l.Shuffle = false
	take(t, c.Fit(t.Context(), anonymous(l.All())), 1)
	assert.Contains(t, notes(), `"First":{"Tensors":[{"Shape":"[10]","Checksum":1585833124}],"Ranks":1}`)
}

func TestTooFewBatchesAreAnError(t *testing.T) {
	eachFeed(t, func(t *testing.T, d *device.Device, f feed) {
		l := numbered(10)
		l.Shuffle = false
		c := newCensus(t, d, interrupted(t, d, f, l, 5))
		l.Examples = 30
		require.ErrorContains(t, drain(f(t, c.Trainer, l)), "it ends before the 5 batches")
	}, otherFeeds)

	c := newCensus(t, testdevice.Open(t, "cpu"), "")
	require.ErrorContains(t, drain(c.Fit(t.Context(), func(func(data.Batch, error) bool) {})), "there are no batches")
}

func TestALoopOfStepResumes(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	steps := func(c census, batches data.Batches, until int) error {
		for batch, err := range batches {
			if err == nil {
				err = c.Step(t.Context(), batch...)
			}
			if err != nil || c.Position() == until {
				return err
			}
		}
		return nil
	}
	dir := t.TempDir()
	for _, until := range []int{2, 4} {
		c := newCensus(t, d, dir)
		require.NoError(t, steps(c, numbered(10).From(c.Position()), until))
		require.NoError(t, c.Close())
	}
	c := newCensus(t, d, dir)
	require.ErrorContains(t, steps(c, numbered(20).From(c.Position()), 0), "BatchSize was 10 and is now 20")
	require.ErrorContains(t, steps(c, numbered(50).From(c.Position()), 0), "BatchSize was 10 and is now 50", "past the end")
	take(t, c.FitFrom(t.Context(), numbered(5).From), 2)
	require.NoError(t, c.Close())

	c = newCensus(t, d, dir)
	require.ErrorContains(t, steps(c, numbered(5).From(c.Position()), 0), "has changed earlier in this run")
	require.NoError(t, drain(c.FitFrom(t.Context(), numbered(25).From)))
	assert.Equal(t, map[int]int{1: censusSize}, c.seen(t))
	require.NoError(t, c.Close())

	c = newCensus(t, d, dir)
	require.NoError(t, steps(c, numbered(50).From(c.Position()), 0), "a finished run has nothing left at any size")
}

func TestResumingWithTheOtherAdamIsRefused(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	j := job{Steps: 2, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}
	j.run(t, d)
	m, loss := j.model()
	config := j.config()
	config.Optimizer = train.Adam{WeightDecay: 0.01}
	_, err := train.New(d, m.Parameters(), loss, config)
	require.ErrorContains(t, err, "the optimizer was AdamW and is now Adam")
}

func TestAThawedParameterStartsAsUnderANewOptimizer(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, accumulate := range []int{1, 2} {
			dir := t.TempDir()
			// run makes 40 batches with one parameter frozen, or none.
			run := func(frozen string) (a, b float64) {
				m := nn.NewModule(0)
				first := m.Sub("a").Parameter("weight", nn.Constant(0), 1)
				second := m.Sub("b").Parameter("weight", nn.Constant(0), 1)
				m.Sub(frozen).Freeze()
				trainer, err := train.New(d, m.Parameters(), func(x *gorgonia.Node) *gorgonia.Node {
					return ops.Mean(ops.Mul(x, ops.Add(first.Node(x.Graph()), second.Node(x.Graph()))))
				}, train.Config{Optimizer: train.Adam{Rate: 1}, Accumulate: accumulate, Checkpoints: train.Checkpoints{Dir: dir}})
				require.NoError(t, err)
				for range 40 {
					require.NoError(t, trainer.Step(t.Context(), floats(-1)))
				}
				require.NoError(t, trainer.Close())
				values := modeltest.Values(t, first, second)
				return values[0].Float(0), values[1].Float(0)
			}
			// Under a steady gradient, Adam moves a weight by the rate at each update.
			updates := float64(40 / accumulate)
			for _, c := range []struct {
				frozen string
				a, b   float64
			}{{"a", 0, 1}, {"none", 1, 2}, {"none", 2, 3}, {"b", 3, 3}, {"a", 3, 4}} {
				a, b := run(c.frozen)
				assert.InDeltaSlice(t, []float64{c.a * updates, c.b * updates}, []float64{a, b}, 0.01, fmt.Sprint(accumulate, c))
			}
		}
	})
}

func TestTrainingResumesWithAnotherBatchForItsMemory(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		dir := t.TempDir()
		for run, batch := range []int{4, 1, 0, 2} {
			m := nn.NewModule(0)
			lstm := m.RNN("lstm", rnn.Config{Input: 2, Hidden: 4})
			loss := func(x *gorgonia.Node) *gorgonia.Node { return ops.Mean(lstm.Forward(x).Output) }
			if batch > 0 {
				memory := m.Memory("memory", lstm.Config, batch)
				loss = func(x *gorgonia.Node) *gorgonia.Node { return ops.Mean(lstm.Continue(x, nil, memory).Output) }
			}
			trainer, err := train.New(d, m.Parameters(), loss, train.Config{Checkpoints: train.Checkpoints{Dir: dir}})
			require.NoError(t, err)
			assert.Equal(t, run, trainer.Position())
			require.NoError(t, trainer.Step(t.Context(), tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(3, max(batch, 1), 2))))
			require.NoError(t, trainer.Close())
		}
	})
}

// The first release wrote the file, half-way through the second call of Fit and an
// update, with the LSTM frozen. It must never be written again.
func TestAVersion1CheckpointResumesALoopOverEpochs(t *testing.T) {
	const path = "testdata/version1-frozen-step6.safetensors"
	d := testdevice.Open(t, "cpu")
	run := func(resumes, frozen bool) (steps []int, _ weights) {
		j := job{Hidden: 4, Accumulate: 4, Dropout: 0.3, Norm: true}
		m, loss := j.model()
		if frozen {
			m.Sub("lstm").Freeze()
		}
		trainer, err := train.New(d, m.Parameters(), loss, j.config())
		require.NoError(t, err)
		defer trainer.Close()
		if resumes {
			require.NoError(t, trainer.Load(path))
		}
		for range 3 {
			steps = append(steps, take(t, trainer.Fit(t.Context(), tagged(1).All()), 0))
		}
		return steps, modeltest.Values(t, m.Parameters()...)
	}
	_, unbroken := run(false, true)
	steps, resumed := run(true, true)
	assert.Equal(t, []int{0, 2, 4}, steps)
	near(t, unbroken, resumed, 1e-5)
	steps, thawed := run(true, false)
	assert.Equal(t, []int{0, 2, 4}, steps)
	assert.NotEqual(t, resumed[2], thawed[2], "a weight of the LSTM")
}

func TestFirstWeightsAreNotLoadedOverAResumedRun(t *testing.T) {
	cpu, s := testdevice.Open(t, "cpu"), newSlope()
	weights := []*graph.Parameter{s.weight}
	first := filepath.Join(t.TempDir(), "first.safetensors")
	require.NoError(t, checkpoint.Save(first, weights))
	config := train.Config{Optimizer: train.SGD{Rate: 1}, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}
	fit := func(trainer *train.Trainer, epochs int) error {
		return drain(trainer.Fit(t.Context(), ones(epochs).All()))
	}

	trainer := s.start(t, cpu, config)
	require.NoError(t, checkpoint.Load(first, weights))
	require.NoError(t, fit(trainer, 1))
	require.NoError(t, trainer.Close())

	trainer = s.start(t, cpu, config)
	require.NoError(t, checkpoint.Load(first, weights))
	require.ErrorContains(t, fit(trainer, 2), "load them before train.New")
	require.ErrorContains(t, trainer.Step(t.Context(), floats(1)), "load them before train.New")
	require.NoError(t, trainer.Close())

	// Between two calls that the checkpoint lies between, loading is what an unbroken run does.
	trainer = s.start(t, cpu, config)
	assert.InDelta(t, -2, s.value(t), 0)
	require.NoError(t, fit(trainer, 1))
	require.NoError(t, checkpoint.Load(first, weights))
	require.NoError(t, fit(trainer, 3))
	assert.InDelta(t, -6, s.value(t), 0)
}
