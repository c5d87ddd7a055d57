package cuda

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
)

// One core copies a few gigabytes a second, a fraction of what the bus carries, and a small
// model's GPU would wait for it. So large transfers are shared among cores, which a GPU leaves idle.

const (
	// copyPiece is how much a core takes at a time.
	copyPiece = 32 << 10
	// A transfer gets a helper for so many bytes, and for so many cores.
	bytesPerHelper = 256 << 10
	coresPerHelper = 4
	maxHelpers     = 4
	// A helper stays awake this long, since waking takes longer than a small batch's copy.
	helperPatience = 200 * time.Microsecond
)

// transfer is a copy between pinned memory and the parts of a buffer.
type transfer struct {
	staged []byte
	offset int  // in the buffer, of what is staged
	reads  bool // whether the parts take the bytes
}

// move copies the staged bytes from start to end.
func (t transfer) move(parts driver.Parts, start, end int) {
	if t.reads {
		parts.Take(t.staged[start:end], t.offset+start)
	} else {
		parts.Join(t.staged[start:end], t.offset+start)
	}
}

// crew shares one transfer at a time between its caller and some helpers.
type crew struct {
	mu       sync.Mutex // held for a transfer
	transfer transfer
	parts    driver.Parts
	// These count its pieces.
	unclaimed, unfinished atomic.Int64

	helpers atomic.Int64
}

var copiers crew

// run makes a transfer. It allocates nothing once it has met as many parts.
func (c *crew) run(t transfer, parts driver.Parts) {
	wanted := min(len(t.staged)/bytesPerHelper, runtime.GOMAXPROCS(0)/coresPerHelper, maxHelpers)
	if wanted == 0 || !c.mu.TryLock() {
		t.move(parts, 0, len(t.staged))
		return
	}
	defer c.mu.Unlock()
	c.transfer = t
	c.parts = append(c.parts[:0], parts...)
	defer clear(c.parts)
	pieces := int64(intmath.CeilDiv(len(t.staged), copyPiece))
	c.unfinished.Store(pieces)
	c.unclaimed.Store(pieces)
	for c.helpers.Load() < int64(wanted) {
		c.helpers.Add(1)
		go helpCopiers()
	}
	c.work()
	for c.unfinished.Load() > 0 {
		runtime.Gosched()
	}
}

// work copies pieces until none is unclaimed, and reports whether it got any.
func (c *crew) work() (worked bool) {
	for left := c.unclaimed.Load(); left > 0; left = c.unclaimed.Load() {
		if c.unclaimed.CompareAndSwap(left, left-1) {
			start := int(left-1) * copyPiece
			c.transfer.move(c.parts, start, min(start+copyPiece, len(c.transfer.staged)))
			c.unfinished.Add(-1)
			worked = true
		}
	}
	return worked
}

// helpCopiers works until there has been nothing to do for a while. It is no method, since
// starting one would allocate.
func helpCopiers() {
	defer copiers.helpers.Add(-1)
	for last := time.Now(); time.Since(last) < helperPatience; {
		if copiers.work() {
			last = time.Now()
		}
	}
}
