package data_test

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/internal/runtime/origin"
)

func TestWorkersMakeTheSameBatchesSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 4
		var running, most atomic.Int64
		slow := func(indices []int, random func(int) *rand.Rand) (data.Batch, error) {
			defer running.Add(-1)
			for now := running.Add(1); most.Load() < now; {
				most.CompareAndSwap(now-1, now)
			}
			draw := random(indices[0]).IntN(1000)
			time.Sleep(time.Duration(draw) * time.Millisecond)
			return indexBatch(append([]int{draw}, indices...))
		}
		l := data.Loader{Examples: 50, BatchSize: 3, Epochs: 3, Shuffle: true, Augment: slow}
		start := time.Now()
		want := indices(t, l.From(5))
		alone := time.Since(start)
		wantLast := must(t, l.From(len(want)))[0]

		l.Workers = workers
		start = time.Now()
		assert.Equal(t, want, indices(t, l.From(5)))
		assert.Less(t, time.Since(start), alone/2)
		assert.EqualValues(t, workers, most.Load())
		assert.Equal(t, origin.Of(wantLast).End, origin.Of(must(t, l.From(len(want)))[0]).End)

		for range l.All() {
			break
		}
		assert.Zero(t, running.Load())
	})
}

func TestAWorkersErrorComesInItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := errors.New("broken")
		collate := func(indices []int) (data.Batch, error) {
			if indices[0] >= 2 {
				return nil, broken
			}
			time.Sleep(time.Second)
			return indexBatch(indices)
		}
		batches, err := collect(data.Loader{Examples: 9, BatchSize: 1, Workers: 4, Collate: collate}.All())
		assert.Len(t, batches, 2)
		require.EqualError(t, err, broken.Error())
	})
}
