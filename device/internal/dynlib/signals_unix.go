//go:build (linux || darwin) && !android && !ios && (amd64 || arm64)

package dynlib

import (
	"sync"
	"syscall"

	"github.com/ebitengine/purego"
)

// stopSignals ask a program to end, which a trainer does only after it has saved.
var stopSignals = [...]syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM}

// action has room for any platform's struct sigaction.
type action [32]uint64

var sigaction = sync.OnceValue(func() (fn func(signal int32, set, get *action) int32) {
	purego.RegisterLibFunc(&fn, purego.RTLD_DEFAULT, "sigaction")
	return fn
})

var kept struct {
	sync.Mutex
	callers int
	actions [len(stopSignals)]action
}

// KeepSignals returns a function that gives the signals which stop a program back to their
// present handlers. Compilers take them over, or put Go's handler back without the flags
// that it needs, after which Ctrl-C crashes the process.
func KeepSignals() (restore func()) {
	kept.Lock()
	defer kept.Unlock()
	if kept.callers == 0 { // or a library may have them now
		for i, signal := range stopSignals {
			sigaction()(int32(signal), nil, &kept.actions[i])
		}
	}
	kept.callers++
	return restoreSignals
}

func restoreSignals() {
	kept.Lock()
	defer kept.Unlock()
	kept.callers--
	for i, signal := range stopSignals {
		sigaction()(int32(signal), &kept.actions[i], nil)
	}
}
