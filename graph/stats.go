package graph

import "time"

// Stats holds counters for a service to publish, through expvar for example.
type Stats struct {
	// Calls counts the runs that have started. PaddedCalls are those that ran in a
	// program for a range of shapes.
	Calls, PaddedCalls int64
	// Waiting is how many callers are now waiting for a compilation or for working memory.
	Waiting int64
	// Compilations and CompileTime include tuning. If they keep growing, the model's
	// shapes change in a way that no shared program can follow.
	Compilations int64
	CompileTime  time.Duration
	// Programs is how many are compiled now.
	Programs int64
	// WorkingBytes is the device memory that runs work in.
	WorkingBytes int64
	// DeviceBytes is all memory in use on the device, that of other models included.
	DeviceBytes int64
}

// Stats returns the function's counters.
func (f *Function) Stats() Stats { return Stats(f.engine.Stats()) }
