package engine

import (
	"sync/atomic"
	"time"
)

// Stats is graph.Stats, which converts from it and documents it.
type Stats struct {
	Calls, PaddedCalls int64
	Waiting            int64
	Compilations       int64
	CompileTime        time.Duration
	Programs           int64
	WorkingBytes       int64
	DeviceBytes        int64
}

type counters struct {
	calls, padded atomic.Int64
	waiting       atomic.Int64 // for a compilation
	compilations  atomic.Int64
	compileTime   atomic.Int64
}

func (c *counters) ran(padded bool) {
	c.calls.Add(1)
	if padded {
		c.padded.Add(1)
	}
}

// discarded takes back a padded run that served no call.
func (c *counters) discarded() {
	c.calls.Add(-1)
	c.padded.Add(-1)
}

func (c *counters) compiled(start time.Time) {
	c.compilations.Add(1)
	c.compileTime.Add(int64(time.Since(start)))
}

func (c *counters) meanCompileTime() time.Duration {
	return time.Duration(c.compileTime.Load() / max(c.compilations.Load(), 1))
}

// Stats returns the engine's counters.
func (e *Engine) Stats() Stats {
	c := &e.counters
	stats := Stats{
		Calls:        c.calls.Load(),
		PaddedCalls:  c.padded.Load(),
		Waiting:      c.waiting.Load() + e.lanes.waiting.Load(),
		Compilations: c.compilations.Load(),
		CompileTime:  time.Duration(c.compileTime.Load()),
		Programs:     int64(len(e.programs.Values())),
		WorkingBytes: e.lanes.bytes(),
	}
	if e.enter() == nil {
		defer e.users.Done()
		stats.DeviceBytes = e.device.Stats().LiveBytes
	}
	return stats
}
