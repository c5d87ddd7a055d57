package hostmem

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABlockLastsWhileItIsReachable(t *testing.T) {
	before := mapped.Load()
	block, err := NewBlock(smallestMapped)
	require.NoError(t, err)
	end := block.Bytes[smallestMapped-1:]
	keeper := BlockOf(end)
	require.Same(t, block, keeper)
	assert.Nil(t, BlockOf(make([]byte, smallestMapped)))
	assert.Nil(t, BlockOf(nil))

	runtime.GC()
	end[0] = 1
	assert.Greater(t, mapped.Load(), before)
	runtime.KeepAlive(keeper)
	assert.Eventually(t, func() bool {
		runtime.GC()
		return mapped.Load() <= before
	}, time.Minute, time.Millisecond)
}

func TestDroppedBlocksDoNotPileUp(t *testing.T) {
	const size, count = 16 << 20, 200
	var most int64
	for range count {
		_, err := NewBlock(size)
		require.NoError(t, err)
		most = max(most, mapped.Load())
	}
	assert.Less(t, most, int64(size*count/4))
}
