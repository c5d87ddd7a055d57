package refcache_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/runtime/refcache"
)

func TestOnlyWhatIsIdleIsEvicted(t *testing.T) {
	var freed []int
	c := refcache.New[int](2, func(v int) { freed = append(freed, v) })
	for key := range 5 {
		_, err := c.Acquire(key, func() (int, error) { return key, nil })
		require.NoError(t, err)
	}
	for _, key := range []int{3, 1} {
		c.Release(key)
	}
	_, found := c.Lookup(3)
	require.True(t, found)
	c.Release(3)
	assert.Empty(t, freed)

	c.Release(4)
	assert.Equal(t, []int{1}, freed, "the longest unused goes first")
	assert.ElementsMatch(t, []int{0, 2, 3, 4}, c.Values())

	c.Release(0)
	c.Release(2)
	c.Drain()
	assert.Equal(t, []int{1, 3, 4, 0, 2}, freed)
}

func TestManyCallersBuildOnceAndFailuresAreForgotten(t *testing.T) {
	var built, freed atomic.Int32
	c := refcache.New[string](1, func(int) { freed.Add(1) })
	failure := errors.New("no")
	_, err := c.Acquire("key", func() (int, error) { return 0, failure })
	require.ErrorIs(t, err, failure)

	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			value, err := c.Acquire("key", func() (int, error) { return 6 + int(built.Add(1)), nil })
			if assert.NoError(t, err) {
				assert.Equal(t, 7, value)
			}
			c.Release("key")
		})
	}
	callers.Wait()
	c.Drain()
	assert.EqualValues(t, 1, built.Load())
	assert.EqualValues(t, 1, freed.Load())
}
