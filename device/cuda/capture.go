package cuda

import (
	"sync"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
)

// captureLocks has a lock for each context, which all Opens of a GPU share.
// Destroying a library's handle waits for the whole context, and that spoils any
// capture under way in it.
var captureLocks sync.Map

// captures returns the lock that captures hold for reading, and Close for writing.
func (d *Device) captures() *sync.RWMutex {
	lock, _ := captureLocks.LoadOrStore(d.context.Handle(), new(sync.RWMutex))
	return lock.(*sync.RWMutex)
}

// capturing lends the capture stream to f.
func (d *Device) capturing(f func(cu.Stream) error) error {
	d.recording.Lock()
	defer d.recording.Unlock()
	d.captures().RLock()
	defer d.captures().RUnlock()
	return d.do(func() error { return f(d.capture) })
}
