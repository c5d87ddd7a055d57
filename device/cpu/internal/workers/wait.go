package workers

import (
	"runtime"
	"sync/atomic"
	"time"
)

// share is one worker's part of the pool.
type share struct {
	progress atomic.Uint64 // a loop, with the number of its chunks taken from this share
	_        cacheLine
	asleep   atomic.Bool
	alarm    chan struct{}
	_        cacheLine
}

const pollsPerYield = 32

// poll spins for about a microsecond, and reports whether ready came true.
func poll(ready func() bool) bool {
	for range 32 {
		if ready() {
			return true
		}
		relax()
	}
	return false
}

// await returns once ready is true. Whoever makes it so must then call wake.
func (s *share) await(ready func() bool) {
	var start time.Time
	for {
		for range pollsPerYield {
			if poll(ready) {
				return
			}
		}
		patience := spinWhileIdle
		if running.Load() > 0 {
			patience = spinWhileRunning
		}
		if start.IsZero() {
			start = time.Now()
		} else if time.Since(start) > patience {
			s.sleep(ready)
			return
		}
		yield()
	}
}

// yield lets other goroutines and threads come before spinning.
func yield() {
	runtime.Gosched()
	yieldCore()
}

// sleep is await without the spinning.
func (s *share) sleep(ready func() bool) {
	for s.asleep.Store(true); !ready(); s.asleep.Store(true) {
		<-s.alarm
	}
	s.asleep.Store(false)
}

func (s *share) wake() {
	if s.asleep.Load() && s.asleep.CompareAndSwap(true, false) {
		select {
		case s.alarm <- struct{}{}:
		default:
		}
	}
}
