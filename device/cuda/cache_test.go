package cuda

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCacheEvictsOnlyWhatIsIdle(t *testing.T) {
	var freed []int
	d := &Device{}
	c := newCache[int](d, "things", 2, func(v int) { freed = append(freed, v) })
	use := func(key int) func() {
		value, release, err := c.acquire(key, func() (int, error) { return key, nil })
		require.NoError(t, err)
		require.Equal(t, key, value)
		return release
	}
	releaseHeld := use(0)
	for _, key := range []int{1, 2, 1, 3, 4} {
		use(key)()
	}
	assert.Equal(t, []int{2, 1}, freed)
	assert.Equal(t, map[string]int64{"things built": 5, "things alive": 3}, d.meter.read().Counters)

	releaseHeld()
	d.cleanups[0]()
	assert.Equal(t, []int{2, 1, 3, 4, 0}, freed)
}

func TestCacheBuildsOnceAndForgetsFailures(t *testing.T) {
	d := &Device{}
	c := newCache[string](d, "things", 1, func(int) {})
	failure := errors.New("no")
	_, _, err := c.acquire("key", func() (int, error) { return 0, failure })
	require.ErrorIs(t, err, failure)

	var all sync.WaitGroup
	for range 16 {
		all.Go(func() {
			value, release, err := c.acquire("key", func() (int, error) { return 7, nil })
			if assert.NoError(t, err) {
				assert.Equal(t, 7, value)
				release()
			}
		})
	}
	all.Wait()
	assert.EqualValues(t, 1, d.meter.read().Counters["things built"])
}
