package train_test

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

type weights = []ir.Array

// read returns the job's weights from a file.
func (j job) read(t *testing.T, path string) weights {
	m, _ := j.model()
	require.NoError(t, checkpoint.Load(path, m.Parameters()))
	return modeltest.Values(t, m.Parameters()...)
}

// near checks and returns the largest difference between two models' weights.
func near(t *testing.T, want, got weights, tolerance float64) (most float64) {
	t.Helper()
	require.Len(t, got, len(want))
	for i := range want {
		for k, x := range want[i].Floats() {
			most = max(most, math.Abs(x-got[i].Float(k)))
		}
	}
	assert.LessOrEqual(t, most, tolerance)
	return most
}

// saved lists a folder, but for hidden files.
func saved(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names
}

func TestAResumedRunIsTheUnbrokenOne(t *testing.T) {
	for _, precision := range []device.Precision{device.F32, device.F16} {
		t.Run(precision.String(), func(t *testing.T) {
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				j := job{Steps: 30, Accumulate: 3, Dropout: 0.3, Norm: true, Precision: precision}
				want := modeltest.Values(t, j.run(t, d)...)
				j.Steps, j.Checkpoints.Dir = 13, t.TempDir()
				j.run(t, d)
				j.Steps, j.Seed = 30, 99 // the checkpoint decides the weights and the masks
				assert.Equal(t, want, modeltest.Values(t, j.run(t, d)...))
			})
		})
	}
}

func TestACheckpointMovesBetweenDevices(t *testing.T) {
	cpu, gpu := testdevice.Open(t, "cpu"), testdevice.Open(t, testdevice.GPU())
	j := job{Accumulate: 3, Dropout: 0.3, Norm: true, Steps: 15}
	want := modeltest.Values(t, j.run(t, cpu)...)
	j.Steps, j.Checkpoints.Dir = 0, t.TempDir()
	for _, d := range []*device.Device{cpu, gpu, cpu} {
		j.Steps += 5
		j.run(t, d)
	}
	near(t, want, j.read(t, filepath.Join(j.Checkpoints.Dir, stepFile(15))), 1e-4)
}

func TestFitPassesOverTheBatchesBeforeACheckpoint(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	epochs := func(j job, leaveAt int) weights {
		trainer, parameters := j.start(t, d)
		defer trainer.Close()
		for epoch := range uint64(3) {
			batches := tagged(1)
			batches.Seed = epoch
			for step, err := range trainer.Fit(t.Context(), batches.All()) {
				if require.NoError(t, err); step == 3 {
					require.NoError(t, trainer.ScaleRate(0.5))
				} else if step == leaveAt {
					return nil
				}
			}
		}
		assert.Equal(t, 12, trainer.Position())
		return modeltest.Values(t, parameters...)
	}
	j := job{Checkpoints: train.Checkpoints{Dir: t.TempDir()}}
	epochs(j, 6)
	assert.Equal(t, []string{stepFile(4), stepFile(6)}, saved(t, j.Checkpoints.Dir))
	assert.Equal(t, epochs(job{}, 0), epochs(j, 0))
}

// The two files were written by the first version of the format, after steps 7 and
// 12. They must never be written again: every later version has to read them.
func TestAVersion1CheckpointStillResumes(t *testing.T) {
	j := job{Steps: 12, Hidden: 4, Accumulate: 2, Dropout: 0.3, Norm: true, Seed: 99}
	trainer, parameters := j.start(t, testdevice.Open(t, "cpu"))
	require.NoError(t, trainer.Load("testdata/version1-step7.safetensors"))
	assert.Equal(t, 7, trainer.Position())
	require.NoError(t, fit(t.Context(), trainer))
	near(t, j.read(t, "testdata/version1-step12.safetensors"), modeltest.Values(t, parameters...), 1e-5)
}

func TestTheLastAndTheBestAreKept(t *testing.T) {
	d, dir := testdevice.Open(t, "cpu"), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "step-1.txt"), nil, 0o666))
	var best weights
	for _, steps := range []int{5, 9} { // the second process must know the first one's best
		trainer, parameters := job{Steps: steps, Checkpoints: train.Checkpoints{Dir: dir, Every: 2, Keep: 2}}.start(t, d)
		for step, err := range trainer.FitFrom(t.Context(), tagged(data.Forever).From) {
			require.NoError(t, err)
			better, err := trainer.SaveIfBest([]float64{0, math.NaN(), 3, 4, 2, 2, 2.5, 3, 5, 2}[step])
			require.NoError(t, err)
			if assert.Equal(t, step == 2 || step == 4, better, "step %d", step); better {
				best = modeltest.Values(t, parameters...)
			}
		}
		require.NoError(t, trainer.Close())
	}
	assert.Equal(t, []string{"best.safetensors", stepFile(8), stepFile(9), "step-1.txt"}, saved(t, dir))
	assert.Equal(t, best, job{}.read(t, filepath.Join(dir, "best.safetensors")))
}

func TestCheckpointsFollowTheClock(t *testing.T) {
	j := job{Steps: 3, Checkpoints: train.Checkpoints{Dir: t.TempDir(), Interval: time.Nanosecond}}
	trainer, _ := j.start(t, testdevice.Open(t, "cpu"))
	for _, err := range trainer.FitFrom(t.Context(), tagged(1).From) {
		require.NoError(t, err)
		time.Sleep(time.Millisecond)
	}
	assert.Subset(t, saved(t, j.Checkpoints.Dir), []string{stepFile(3)})
	assert.Greater(t, len(saved(t, j.Checkpoints.Dir)), 1)
}

func TestACorruptCheckpointIsNamedAndLeftAlone(t *testing.T) {
	d, dir := testdevice.Open(t, "cpu"), t.TempDir()
	j := job{Steps: 6, Checkpoints: train.Checkpoints{Dir: dir, Every: 3}}
	want := modeltest.Values(t, j.run(t, d)...)
	last := filepath.Join(dir, stepFile(6))
	content, err := os.ReadFile(last)
	require.NoError(t, err)
	content[len(content)-100] ^= 1
	require.NoError(t, os.WriteFile(last, content, 0o666))

	err = j.refusal(d)
	require.ErrorContains(t, err, last+": the file is corrupt")
	require.ErrorContains(t, err, "move that file away to resume from "+filepath.Join(dir, stepFile(3)))
	assert.Equal(t, []string{stepFile(3), stepFile(6)}, saved(t, dir))
	require.NoError(t, os.Remove(last))
	assert.Equal(t, want, modeltest.Values(t, j.run(t, d)...))
}

func TestAFolderServesOneRun(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	j := job{Steps: 4, Checkpoints: train.Checkpoints{Dir: t.TempDir(), Every: 2}}
	trainer, _ := j.start(t, d)
	require.NoError(t, fit(t.Context(), trainer))
	require.ErrorContains(t, j.refusal(d), "another trainer is using")

	require.NoError(t, trainer.Load(filepath.Join(j.Checkpoints.Dir, stepFile(2))))
	require.ErrorContains(t, drain(trainer.Fit(t.Context(), data.Collate(data.Group(data.Stream(func(yield func(int) bool) {
		_ = yield(1) && yield(2) && yield(4)
	}), 1), tagged(1).Collate))), stepFile(4)+" is ahead of this run, which is at step 3")
	require.NoError(t, trainer.Close())

	j.Hidden = 16
	require.ErrorAs(t, j.refusal(d), new(*checkpoint.MismatchError))
}

func TestALoadThatFailsChangesNothing(t *testing.T) {
	d, path := testdevice.Open(t, "cpu"), filepath.Join(t.TempDir(), "other.safetensors")
	other, otherParameters := job{Seed: 2}.start(t, d, func(c *train.Config) { c.Optimizer = train.RMSProp{} })
	trainer, parameters := job{Steps: 5}.start(t, d)

	require.NoError(t, other.Save(path))
	require.ErrorContains(t, trainer.Load(path), "not in the file: volute.optimizer.head.bias.exp_avg")
	require.NoError(t, checkpoint.Save(path, otherParameters))
	require.ErrorContains(t, trainer.Load(path), "holds no trainer's state")
	require.ErrorIs(t, trainer.Load(path+".missing"), os.ErrNotExist)
	require.NoError(t, fit(t.Context(), trainer))
	assert.Equal(t, modeltest.Values(t, job{Steps: 5}.run(t, d)...), modeltest.Values(t, parameters...))
}

func TestWhatIsNotFiniteReachesNeitherWeightsNorCheckpoints(t *testing.T) {
	for message, spoil := range map[string]func(loss *gorgonia.Node) *gorgonia.Node{
		"the loss is NaN at step 4":          func(loss *gorgonia.Node) *gorgonia.Node { return ops.Log(ops.Neg(loss)) },
		"the loss is +Inf at step 4":         func(loss *gorgonia.Node) *gorgonia.Node { return ops.Shift(loss, math.Inf(1)) },
		"a gradient is not finite at step 4": func(loss *gorgonia.Node) *gorgonia.Node { return ops.Sqrt(ops.Sub(loss, ops.Detach(loss))) },
	} {
		t.Run(message, func(t *testing.T) {
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				j := job{Steps: 20, Norm: true, Checkpoints: train.Checkpoints{Dir: t.TempDir(), Every: 3}}
				m, loss := j.model()
				trainer, err := train.New(d, m.Parameters(), func(tokens, lengths, labels *gorgonia.Node) *gorgonia.Node {
					if tokens.Shape()[1] == 2 { // in the epoch's last batch
						return spoil(ops.Shift(loss(tokens, lengths, labels), 1))
					}
					return loss(tokens, lengths, labels)
				}, j.config())
				require.NoError(t, err)
				defer trainer.Close()
				err = fit(t.Context(), trainer)
				require.ErrorAs(t, err, new(*train.NonFiniteError))
				require.ErrorContains(t, err, message)
				assert.Equal(t, []string{stepFile(3)}, saved(t, j.Checkpoints.Dir))
				assert.Equal(t, j.read(t, filepath.Join(j.Checkpoints.Dir, stepFile(3))), modeltest.Values(t, m.Parameters()...))
			})
		})
	}
}

type monitorFunc func(step int, values map[string]float64) error

func (f monitorFunc) Record(step int, values map[string]float64) error { return f(step, values) }

func TestFitSavesWhenSomethingElseFails(t *testing.T) {
	d, broken := testdevice.Open(t, "cpu"), errors.New("broken")
	j := job{Steps: 20, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}
	trainer, _ := j.start(t, d, func(c *train.Config) {
		c.ReportEvery, c.Monitors = 5, []train.Monitor{
			monitorFunc(func(step int, _ map[string]float64) error { return map[int]error{5: broken}[step] }),
		}
	})
	require.ErrorIs(t, fit(t.Context(), trainer), broken)
	assert.Equal(t, []string{stepFile(5)}, saved(t, j.Checkpoints.Dir))

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, fit(ctx, trainer), context.Canceled)
}
