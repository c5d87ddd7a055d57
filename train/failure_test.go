package train_test

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/train"
)

var nan = float32(math.NaN())

func savedSlope(t *testing.T, dir string, step int) float64 {
	s := newSlope()
	require.NoError(t, checkpoint.Load(filepath.Join(dir, stepFile(step)), []*graph.Parameter{s.weight}))
	return s.value(t)
}

func TestStepTellsOfAFailureSoonAndSavesTheGoodSteps(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, precision := range []device.Precision{device.F32, device.F16} {
			for bad := 2; bad <= 9; bad++ {
				dir := t.TempDir()
				trainer := newSlope().start(t, d, train.Config{
					Config:      graph.Config{Precision: precision},
					Optimizer:   train.SGD{Rate: 1},
					Checkpoints: train.Checkpoints{Dir: dir},
				})
				var err error
				for step := 1; err == nil && step <= bad+7; step++ {
					x := floats(1)
					if step == bad {
						x = floats(nan)
					}
					err = trainer.Step(t.Context(), x)
				}
				var failure *train.NonFiniteError
				require.ErrorAs(t, err, &failure)
				assert.Equal(t, bad, failure.Step)
				assert.InDelta(t, 1-bad, savedSlope(t, dir, bad-1), 0)
			}
		}
	})
}

func TestStepTellsOfAnIndexOutOfRangeSoon(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		m := nn.NewModule(0)
		table := m.Embedding("table", 3, 1)
		trainer, err := train.New(d, m.Parameters(), func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Mean(table.Forward(ops.Cast(x, tensor.Int32)))
		}, train.Config{})
		require.NoError(t, err)
		defer trainer.Close()
		err = trainer.Step(t.Context(), floats(9))
		for step := 0; err == nil && step < 7; step++ {
			err = trainer.Step(t.Context(), floats(1))
		}
		require.ErrorContains(t, err, "9 is out of range")
	})
}

func TestALoopOfStepSavesCheckpoints(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		dir := t.TempDir()
		trainer := newSlope().start(t, d, train.Config{Optimizer: train.SGD{Rate: 1}, Checkpoints: train.Checkpoints{Dir: dir, Every: 10}})
		for range 43 {
			require.NoError(t, trainer.Step(t.Context(), floats(1)))
		}
		assert.Equal(t, []string{stepFile(20), stepFile(30), stepFile(40)}, saved(t, dir))
		require.NoError(t, trainer.Close())
		assert.InDelta(t, -43, savedSlope(t, dir, 43), 0)
	})
}

func TestFitSavesTheStepsBeforeAFailure(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		const bad = 42
		start := func(dir string) (*train.Trainer, *graph.Parameter) {
			weight := graph.NewParameter("weight", floats(0, 0, 0, 0))
			trainer, err := train.New(d, []*graph.Parameter{weight}, func(x *gorgonia.Node) *gorgonia.Node {
				return ops.Sum(ops.Mul(x, ops.Dropout(weight.Node(x.Graph()), 0.5)))
			}, train.Config{Optimizer: train.SGD{Rate: 1}, ReportEvery: 1000, Checkpoints: train.Checkpoints{Dir: dir}})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, trainer.Close()) })
			return trainer, weight
		}
		spoilt := true
		loader := data.Loader{Examples: 100, BatchSize: 1, Collate: func(indices []int) (data.Batch, error) {
			if spoilt && indices[0] == bad-1 {
				return data.Batch{floats(nan)}, nil
			}
			return data.Batch{floats(float32(indices[0]))}, nil
		}}
		dir := t.TempDir()
		trainer, _ := start(dir)
		err := drain(trainer.FitFrom(t.Context(), loader.From))
		require.ErrorContains(t, err, "stopped after step 41, which is saved in "+dir+": the loss is NaN at step 42")
		assert.Equal(t, []string{stepFile(bad - 1)}, saved(t, dir))
		require.NoError(t, trainer.Close())

		trainer, _ = start("")
		require.ErrorAs(t, drain(trainer.FitFrom(t.Context(), loader.From)), new(*train.NonFiniteError))
		assert.Equal(t, 100-bad, take(t, trainer.FitFrom(t.Context(), loader.From), 0), "going on loses only the bad batch")

		spoilt = false
		var ends []weights
		for _, dir := range []string{dir, ""} {
			trainer, weight := start(dir)
			require.NoError(t, drain(trainer.FitFrom(t.Context(), loader.From)))
			ends = append(ends, modeltest.Values(t, weight))
		}
		assert.Equal(t, ends[1], ends[0], "with the batch mended, the run ends as an unbroken one")
	})
}

func TestAHugeFiniteGradientIsClipped(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, precision := range []device.Precision{device.F32, device.BF16, device.F16} {
			for _, size := range []float32{1e3, 1e18, 1e20, 1e30} {
				for _, accumulate := range []int{1, 2} {
					weight := graph.NewParameter("weight", floats(0, 0, 0))
					trainer, err := train.New(d, []*graph.Parameter{weight}, func(x *gorgonia.Node) *gorgonia.Node {
						return ops.Mean(ops.Sum(ops.Mul(x, weight.Node(x.Graph()))))
					}, train.Config{Config: graph.Config{Precision: precision}, Optimizer: train.SGD{Rate: 1}, ClipNorm: 1, Accumulate: accumulate})
					require.NoError(t, err)
					for range accumulate {
						require.NoError(t, trainer.Step(t.Context(), floats(3*size, -4*size, 1e-4)))
					}
					metrics, err := trainer.Metrics()
					require.NoError(t, err)
					require.NoError(t, trainer.Close())
					assert.InEpsilon(t, 5*size, metrics.GradientNorm, 1e-5)
					assert.InDeltaSlice(t, []float64{-0.6, 0.8, 0}, modeltest.Values(t, weight)[0].Floats(), 1e-5)
				}
			}
		}
	})
}

// normalized trains a convolution and batch normalization on the batches with some
// numbers. Those that are spoilt have one huge input.
func normalized(
	t *testing.T,
	d *device.Device,
	precision device.Precision,
	numbers []int,
	huge float32,
	spoilt func(int) bool,
) (weights, error) {
	m := nn.NewModule(1)
	filter := m.Conv("filter", nn.ConvConfig{In: 2, Out: 4, Kernel: []int{3, 3}, Padding: conv.Pad(1)})
	norm := m.BatchNorm("norm", 4)
	trainer, err := train.New(d, m.Parameters(), func(x *gorgonia.Node) *gorgonia.Node {
		return ops.Mean(ops.ReLU(norm.Forward(filter.Forward(x))))
	}, train.Config{Config: job{Precision: precision}.config().Config, Optimizer: train.SGD{Rate: 0.1}})
	require.NoError(t, err)
	defer trainer.Close()
	err = drain(trainer.Fit(t.Context(), func(yield func(data.Batch, error) bool) {
		for _, number := range numbers {
			random := rand.New(rand.NewPCG(uint64(number), 0))
			x := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(4, 2, 6, 6))
			for i := range x.Float32s() {
				x.SetF32(i, random.Float32())
			}
			if spoilt(number) {
				x.SetF32(50, huge)
			}
			if !yield(data.Batch{x}, nil) {
				return
			}
		}
	}))
	return modeltest.Values(t, m.Parameters()...), err
}

func TestABatchThatOverflowsInTheForwardPass(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		var all []int
		for number := range 30 {
			all = append(all, number+1)
		}
		often := func(number int) bool { return number%3 == 2 }
		want, err := normalized(t, d, device.F16, slices.DeleteFunc(slices.Clone(all), often), 1e5, often)
		require.NoError(t, err)
		got, err := normalized(t, d, device.F16, all, 1e5, often)
		require.NoError(t, err)
		assert.Equal(t, want, got, "is skipped under F16")

		_, err = normalized(t, d, device.F16, all, 1e5, func(number int) bool { return number > 10 })
		require.ErrorContains(t, err, "at step 18", "unless all do")

		_, err = normalized(t, d, device.F32, all, 1e25, often)
		require.ErrorContains(t, err, "at step 2", "and never reaches the running statistics")
	})
}
