package train_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/train"
)

func TestASteadyStepAllocatesNothingAndDoesNotWait(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for name, w := range map[string]twin{"lstm": lstmTwin(0.2), "cnn": cnnTwin} {
			for _, precision := range []device.Precision{device.F32, device.F16} {
				t.Run(name+"/"+precision.String(), func(t *testing.T) {
					trainer, _ := w.start(t, d, ir.Float32, train.Config{Config: graph.Config{Precision: precision}, ClipNorm: 1})
					batch, ctx := modeltest.Tensors(w.batchAt(0)...), t.Context()
					var err error
					step := func() {
						if err == nil {
							err = trainer.Step(ctx, batch...)
						}
					}
					step()
					step()
					before := d.Stats()
					assert.Zero(t, testing.AllocsPerRun(1000, step), "allocations on the heap")
					after := d.Stats()
					require.NoError(t, err)
					assert.Equal(t, before.Allocations, after.Allocations)
					assert.Equal(t, before.Syncs, after.Syncs)
					assert.Equal(t, before.LiveBytes, after.LiveBytes)
					metrics, err := trainer.Metrics()
					require.NoError(t, err)
					assert.Equal(t, 1003, metrics.Step)
				})
			}
		}
	})
}

// weightsAfterTraining returns a digest of both twins' weights after 50 steps.
func weightsAfterTraining(t *testing.T, d *device.Device, tuning autotune.Config) string {
	digest := sha256.New()
	for _, w := range []twin{lstmTwin(0.2), cnnTwin} {
		trainer, parameters := w.start(t, d, ir.Float32, train.Config{Config: graph.Config{Tuning: tuning}, ClipNorm: 1})
		for step := range 50 {
			require.NoError(t, trainer.Step(t.Context(), modeltest.Tensors(w.batchAt(step)...)...))
		}
		for _, a := range modeltest.Values(t, parameters...) {
			digest.Write(a.Data)
		}
	}
	return fmt.Sprintf("weights=%x", digest.Sum(nil))
}

// The test starts copies of itself: one with an empty cache, and one that finds
// the first one's.
func TestDeterministicProcessesAgreeToTheBit(t *testing.T) {
	const deviceVariable, cacheVariable = "VOLUTE_TEST_DEVICE", "VOLUTE_TEST_TUNING"
	if name := os.Getenv(deviceVariable); name != "" {
		fmt.Println(weightsAfterTraining(t, testdevice.Open(t, name), autotune.Config{Deterministic: true, CacheDir: os.Getenv(cacheVariable)}))
		return
	}
	pattern := "-test.run=^" + t.Name() + "$"
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		want, folder := weightsAfterTraining(t, d, autotune.Config{Deterministic: true, Mode: autotune.Off}), t.TempDir()
		for range 2 {
			process := exec.CommandContext(t.Context(), os.Args[0], pattern)
			process.Env = append(os.Environ(), deviceVariable+"="+d.Info().Name, cacheVariable+"="+folder)
			output, err := process.CombinedOutput()
			require.NoError(t, err, "%s", output)
			assert.Equal(t, want, string(regexp.MustCompile(`weights=\w+`).Find(output)))
		}
	})
}
