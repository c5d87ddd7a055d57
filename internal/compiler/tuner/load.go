package tuner

import (
	"fmt"
	"os"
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

// timeWaited returns how long the calling thread has waited for a core since it began. Only
// Linux tells, and elsewhere it is 0.
func timeWaited() (waited time.Duration) {
	text, _ := os.ReadFile("/proc/thread-self/schedstat")
	var ran time.Duration
	_, _ = fmt.Sscan(string(text), &ran, &waited)
	return waited
}

// timed takes a measurement of the time of one run, and leaves out the share of it that other
// programs had the core.
func (r *race) timed(measure func() (time.Duration, error)) (time.Duration, error) {
	if r.tuner.timeWaited == nil {
		return measure()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := time.Now()
	before := r.tuner.timeWaited()
	each, err := measure()
	waited := r.tuner.timeWaited() - before
	elapsed := max(time.Since(start), waited+1)
	r.load.elapsed += elapsed
	r.load.waited += waited
	return max(each-time.Duration(float64(each)*waited.Seconds()/elapsed.Seconds()), 1), err
}

// isDisturbed reports whether the times may be far off. A kernel also waits for its helpers,
// whose waits for a core are not known.
func (r *race) isDisturbed() bool {
	return r.load.isBusy() && r.favourite().Time > timeSlice
}
