package hostmem

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
)

// owner is too large for the allocator to put beside other objects, which would keep it alive.
type owner [64]byte

func TestCollectFreesWhatASlowCleanupHolds(t *testing.T) {
	held := new([1 << 10]byte)
	alive := weak.Make(held)
	runtime.AddCleanup(new(owner), func(held *[1 << 10]byte) {
		time.Sleep(50 * time.Millisecond)
		runtime.KeepAlive(held)
	}, held)
	Collect()
	assert.Nil(t, alive.Value())
}

func TestCollectReturnsThoughACleanupBlocks(t *testing.T) {
	var entered atomic.Bool
	leave := make(chan struct{})
	defer close(leave)
	runtime.AddCleanup(new(owner), func(struct{}) {
		entered.Store(true)
		<-leave
	}, struct{}{})
	Collect()
	assert.True(t, entered.Load())
}
