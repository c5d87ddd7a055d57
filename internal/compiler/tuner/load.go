package tuner

import (
	"runtime"
	"time"
)

const (
	// A kernel that is briefer than this finds a quiet moment on any machine.
	timeSlice = time.Millisecond
	// A machine is busy if a thread waits for a core for more than this share of the time.
	busyShare = 0.2
	// busyMargin is the lead that overrules the device's order on a busy machine.
	busyMargin = 1.5
)

// load is how long some runs took, and how much of that they waited for a core.
type load struct{ elapsed, waited time.Duration }

func (l load) isBusy() bool { return float64(l.waited) > busyShare*float64(l.elapsed) }

// usage is how long the calling thread has waited for a core, and how long all of the process's
// threads have worked between them.
type usage struct{ waited, worked time.Duration }

// timed takes a measurement of the time of one run, and leaves out the share of it that other
// programs had the core.
func (r *race) timed(measure func() (time.Duration, error)) (time.Duration, error) {
	if r.tuner.usage == nil {
		return measure()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := time.Now()
	before := r.tuner.usage()
	each, err := measure()
	after := r.tuner.usage()
	elapsed := max(time.Since(start), 1)
	// The thread may have waited for its own helper, whose work takes time on any machine.
	needed := (after.worked - before.worked) / time.Duration(max(r.tuner.info.Cores, 1))
	waited := max(min(after.waited-before.waited, elapsed-needed), 0)
	r.load.elapsed += elapsed
	r.load.waited += waited
	return max(each-time.Duration(float64(each)*waited.Seconds()/elapsed.Seconds()), 1), err
}

// isDisturbed reports whether the times may be far off. A kernel also waits for its helpers,
// whose waits for a core are not known.
func (r *race) isDisturbed() bool {
	return r.load.isBusy() && r.favourite().Time > timeSlice
}
