package hostmem

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Collect gives all garbage back to the system. One cycle of the collector does not: a tensor's
// elements and a [Block] go only once a cleanup has run, and a sync.Pool keeps a tensor for two.
func Collect() {
	runtime.GC()
	runtime.GC()
	awaitCleanups()
	debug.FreeOSMemory()
}

// awaitCleanups waits for the cleanups that are queued now. Those of other packages may block,
// so it gives up in the end.
func awaitCleanups() {
	const patience = time.Second
	counts := []metrics.Sample{{Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/cleanups/executed:cleanups"}}
	metrics.Read(counts)
	queued := counts[0].Value.Uint64()
	for start := time.Now(); counts[1].Value.Uint64() < queued && time.Since(start) < patience; {
		runtime.Gosched()
		metrics.Read(counts)
	}
}
