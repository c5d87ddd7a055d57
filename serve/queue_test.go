package serve

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAQuickGPUTakesACrowdInHalves(t *testing.T) {
	wanted := func(queued bool, crowd int, took time.Duration) int {
		g := group{server: &Server{queued: queued}, limit: 256, queue: queue{expected: crowd, took: took}}
		return g.wanted()
	}
	const quick, slow = 300 * time.Microsecond, 3 * time.Millisecond
	assert.Equal(t, 128, wanted(true, 256, quick))
	assert.Equal(t, 256, wanted(true, 256, slow))
	assert.Equal(t, 256, wanted(false, 256, quick))
	assert.Equal(t, 256, wanted(true, 4000, quick))
	assert.Equal(t, 8, wanted(true, 8, quick))
	assert.Equal(t, 1, wanted(true, 1, time.Nanosecond))
}
