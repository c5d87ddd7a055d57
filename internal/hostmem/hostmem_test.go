package hostmem

import (
	"bytes"
	"math"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCallersAtOnceLeaveNothingCounted(t *testing.T) {
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 8 {
				assert.ErrorIs(t, Check(-1), ErrOutOfMemory) //nolint:testifylint // require cannot stop another goroutine
				if pages, err := Map(checkEvery / 4); assert.NoError(t, err) {
					Unmap(pages)
				}
			}
		})
	}
	callers.Wait()
	assert.Zero(t, pending.Load())
	assert.Zero(t, mapped.Load())
}

func TestReadAllStopsAtTheEndOrTheLimit(t *testing.T) {
	content := bytes.Repeat([]byte("0123456"), 40_000)
	for limit, want := range map[int][]byte{math.MaxInt: content, 100_000: content[:100_000]} {
		got, err := ReadAll(iotest.DataErrReader(bytes.NewReader(content)), limit)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := ReadAll(iotest.TimeoutReader(bytes.NewReader(content)), math.MaxInt)
	assert.ErrorIs(t, err, iotest.ErrTimeout)
}
