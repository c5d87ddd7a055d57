// Package fakedevice is a device for tests. Its kernels compute with the
// reference, and are as slow, as greedy or as faulty as a test asks. It
// refuses steps that break the driver's contract.
package fakedevice

import (
	"bytes"
	"fmt"
	"maps"
	"sync"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Device implements driver.Device. Its fields are set before it is used.
type Device struct {
	// Specs describes the candidates that every task has.
	Specs       []Spec
	Fingerprint string
	Queued      bool // as a GPU, but only as reported: Run still does the work itself
	// Hollow runs no kernel and yields zeros, which leaves the host's own work to be timed.
	Hollow bool
	// Joins, unless nil, says which joints it takes.
	Joins func(ir.Joint) bool
	// Memory, if not 0, is the most bytes that may be allocated at once.
	Memory int64

	mu    sync.Mutex
	stats driver.Stats
}

// New returns a device with the given candidates, or with one good one.
func New(specs ...Spec) *Device {
	if len(specs) == 0 {
		specs = []Spec{{Name: "reference", Trusted: true}}
	}
	return &Device{Specs: specs, Fingerprint: "fake"}
}

// The counters in the device's statistics.
const (
	Builds   = "builds"   // plans built; "builds/NAME" counts one candidate's
	Runs     = "runs"     // kernels run; "runs/NAME" counts one candidate's
	Plans    = "plans"    // plans not yet closed
	Programs = "programs" // programs not yet closed
)

func (d *Device) count(delta int64, counters ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stats.Counters == nil {
		d.stats.Counters = map[string]int64{}
	}
	for _, c := range counters {
		d.stats.Counters[c] += delta
	}
}

// Count returns one of the counters.
func (d *Device) Count(counter string) int { return int(d.Stats().Counters[counter]) }

// Info implements driver.Device.
func (d *Device) Info() driver.Info {
	return driver.Info{Name: "fake", Model: "fake device", Fingerprint: d.Fingerprint, Queued: d.Queued, RichLoops: d.Queued}
}

// Supports implements driver.Device. The reference takes all the steps of a scan.
func (d *Device) Supports(call driver.Call) bool {
	if op, ok := call.Op.(ir.Joint); ok {
		return d.Joins != nil && d.Joins(op)
	}
	scan, _ := call.Op.(ir.FusedScan)
	return !scan.Scan.Stops
}

// Stats implements driver.Device.
func (d *Device) Stats() driver.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	stats := d.stats
	stats.Counters = maps.Clone(stats.Counters)
	return stats
}

// Sync implements driver.Device.
func (d *Device) Sync() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stats.Syncs++
	return nil
}

// Close returns an error if a buffer, a plan or a program is still alive.
func (d *Device) Close() error {
	if s := d.Stats(); s.LiveBytes != 0 || s.Counters[Plans] != 0 || s.Counters[Programs] != 0 {
		return fmt.Errorf("%d bytes, %d plans and %d programs are still alive", s.LiveBytes, s.Counters[Plans], s.Counters[Programs])
	}
	return nil
}

// Alloc implements driver.Device. The memory starts as NaN.
func (d *Device) Alloc(size int) (driver.Buffer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Memory > 0 && d.stats.LiveBytes+int64(size) > d.Memory {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, driver.ErrOutOfMemory)
	}
	d.stats.Allocations++
	d.stats.LiveBytes += int64(size)
	d.stats.PeakBytes = max(d.stats.PeakBytes, d.stats.LiveBytes)
	if d.Hollow {
		return &buffer{d, make([]byte, size)}, nil
	}
	return &buffer{d, bytes.Repeat([]byte{0xff}, size)}, nil
}

type buffer struct {
	device *Device
	data   []byte
}

func (b *buffer) Write(offset int, src []byte) error {
	copy(b.data[offset:offset+len(src)], src)
	return nil
}

func (b *buffer) Read(offset int, dst []byte) error {
	copy(dst, b.data[offset:offset+len(dst)])
	return b.device.Sync()
}

func (b *buffer) Free() {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	b.device.stats.LiveBytes -= int64(len(b.data))
}
