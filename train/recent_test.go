package train

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"
)

func TestRecentBatchesOutliveTheCallersBuffers(t *testing.T) {
	const steps = 40
	for buffers := 1; buffers <= steps; buffers++ {
		var r recent
		pool := make([]*tensor.Dense, buffers)
		for i := range pool {
			pool[i] = tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(2))
		}
		for step := 1; step <= steps; step++ {
			x := pool[step%buffers]
			x.Float32s()[0] = float32(step)
			r.hold(step, []tensor.Tensor{x})
			for earlier := max(step-2*stepsPerLook+1, 1); earlier <= step; earlier++ {
				batch, held := r.batch(earlier)
				require.True(t, held)
				require.InDelta(t, earlier, batch[0].Float(0), 0, "with %d buffers", buffers)
			}
		}
		assert.Equal(t, buffers < inFlight, r.slots[0].copied, "with %d buffers", buffers)
		batch := []tensor.Tensor{pool[0]}
		assert.Zero(t, testing.AllocsPerRun(100, func() { r.hold(steps, batch) }))
	}
}
