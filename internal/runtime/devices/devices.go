// Package devices keeps a driver open for as long as anything uses it.
package devices

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/dist/ranks"
)

// Shared is what a device.Device converts to. It is safe for concurrent use.
type Shared struct {
	driver   driver.Device
	fallback error

	mu     sync.Mutex
	users  int
	closed bool
}

// Share takes over an open driver. Fallback is why a better one was passed over, or nil.
func Share(d driver.Device, fallback error) *Shared {
	openDevices.Add(1)
	return &Shared{driver: d, fallback: fallback}
}

var openDevices atomic.Int64

// shut closes the driver. The last device takes the process out of its job, which
// MPI needs done before a process ends.
func (d *Shared) shut() error {
	err := d.driver.Close()
	if openDevices.Add(-1) == 0 {
		err = errors.Join(err, ranks.Leave())
	}
	return err
}

// Driver returns the driver without keeping it open, to ask it about itself.
func (d *Shared) Driver() driver.Device { return d.driver }

// Fallback returns why a better device was passed over, or nil.
func (d *Shared) Fallback() error { return d.fallback }

// Use returns the driver, which stays open until release is called.
func (d *Shared) Use() (_ driver.Device, release func() error, _ error) {
	if d == nil {
		return nil, nil, errors.New("the device is nil")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, nil, errors.New("the device is closed")
	}
	d.users++
	return d.driver, sync.OnceValue(d.release), nil
}

func (d *Shared) release() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.users--
	if d.users == 0 && d.closed {
		return d.shut()
	}
	return nil
}

// Close closes the driver as soon as it has no users.
func (d *Shared) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	if d.users > 0 {
		return nil
	}
	return d.shut()
}
