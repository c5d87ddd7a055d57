package tensors

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"gorgonia.org/tensor"
)

// keeping returns a zero tensor that some elements outlast by a cycle of the collector.
// Dense.Data holds them for a moment by an integer alone, so they could be freed
// if that is the last use of the tensor.
func keeping(elements []byte) *tensor.Dense {
	if cap(elements) > smallBytes {
		keepPace(len(elements))
		t := new(tensor.Dense)
		runtime.AddCleanup(t, release, elements)
		return t
	}
	b := batches.Get().(*batch)
	t := &b.tensors[b.used]
	b.elements[b.used] = elements
	b.used++
	if b.used < batchSize {
		batches.Put(b)
	}
	return t
}

// A cleanup costs as much as the rest of a small tensor, so those share one. They then
// live and die together, which the limits keep to a few pages.
const (
	smallBytes = 4 << 10
	batchSize  = 8
)

type batch struct {
	tensors  [batchSize]tensor.Dense
	elements *[batchSize][]byte
	used     int
}

var batches = sync.Pool{New: func() any {
	b := &batch{elements: new([batchSize][]byte)}
	runtime.AddCleanup(b, releaseAll, b.elements)
	return b
}}

func releaseAll(elements *[batchSize][]byte) {
	for _, e := range elements {
		release(e)
	}
}

// The collector counts kept elements as live, and waits the longer for its next cycle.
// A loop that makes little else would so keep more at each cycle, without bound. An
// extra cycle after they have been let go gives the collector the true figure again.
const (
	releasedLimit = 32 << 20 // bytes, below which that is not worth a cycle
	releaseTime   = 5 * time.Millisecond
)

var (
	released   atomic.Int64 // bytes, since the last extra cycle
	collecting atomic.Bool
)

func release(elements []byte) {
	if released.Add(int64(len(elements))) >= releasedLimit && collecting.CompareAndSwap(false, true) {
		time.AfterFunc(releaseTime, collect)
	}
}

// collect runs a cycle if what has been released is much of the heap.
func collect() {
	defer collecting.Store(false)
	if released.Load() > liveBytes()/2 {
		released.Store(0)
		runtime.GC()
	}
}

func liveBytes() int64 {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	return int64(live[0].Value.Uint64())
}

// A cycle beside a caller that makes gigabytes a second lets a small heap grow severalfold
// before it ends. On such a heap a cycle is brief, so that caller runs it.
const (
	smallHeap = 32 << 20
	paceBytes = 8 << 20
)

var unpaced atomic.Int64 // bytes kept since keepPace last looked at the heap

func keepPace(size int) {
	if unpaced.Add(int64(size)) < paceBytes {
		return
	}
	unpaced.Store(0)
	if live := liveBytes(); live < smallHeap && released.Load() > live/2 {
		released.Store(0)
		runtime.GC()
	}
}
