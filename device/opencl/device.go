// Package opencl runs programs on any device with OpenCL C 1.2. Programs use package
// device instead.
//
// The loader is found at run time, so building needs neither cgo nor headers. Kernels are
// compiled on first use into a disk cache. None assumes a warp's width or waits for
// another work-group.
package opencl

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/kernelcache"
	"github.com/volute-ml/volute/device/internal/meter"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
	"github.com/volute-ml/volute/internal/files/diskcache"
	"github.com/volute-ml/volute/internal/runtime/refcache"
)

// ErrNoDevice is wrapped by the errors of a machine that has no OpenCL loader, platform
// or device.
var ErrNoDevice = cl.ErrNoDevice

var errClosed = errors.New("the OpenCL device is closed")

// The sizes of work-groups.
const (
	minThreads   = 64
	usualThreads = 256
)

const maxIdleModules = 512

// Device is one OpenCL device. It implements [driver.Device].
type Device struct {
	chip    cl.Device
	info    driver.Info
	queue   cl.Queue
	threads int // in a work-group, unless a kernel has its reasons
	bounds  bounds
	meter   meter.Meter

	binaries  *kernelcache.Cache
	modules   *refcache.Cache[string, *module]
	compiling sync.WaitGroup

	closed atomic.Bool
}

// Count returns the number of devices.
func Count() (int, error) {
	chips, err := cl.Devices()
	return len(chips), err
}

// FirstGPU returns the model of device 0 if that is a GPU, without opening it.
func FirstGPU() (model string, found bool) {
	chips, err := cl.Devices()
	if err != nil || !chips[0].IsGPU {
		return "", false
	}
	return chips[0].Name, true
}

// Open opens a device, counting from 0 through the GPUs of all platforms and then the rest.
func Open(ordinal int) (*Device, error) {
	chips, err := cl.Devices()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= len(chips) {
		return nil, fmt.Errorf("there is no opencl:%d; the last device is opencl:%d", ordinal, len(chips)-1)
	}
	return open(ordinal, chips[ordinal])
}

func open(ordinal int, chip cl.Device) (*Device, error) {
	if err := checkUsable(chip); err != nil {
		return nil, err
	}
	queue, err := chip.Open()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", chip.Name, err)
	}
	folder, _ := diskcache.Folder("kernels") // without one, each process compiles anew
	return &Device{
		chip:     chip,
		info:     describe(ordinal, chip),
		queue:    queue,
		threads:  min(usualThreads, floorPow2(chip.MaxThreads)),
		bounds:   usualBounds,
		binaries: kernelcache.New(folder),
		modules:  refcache.New[string](maxIdleModules, (*module).release),
	}, nil
}

func checkUsable(chip cl.Device) error {
	const minLocalMemory = 32 << 10
	switch {
	case strings.HasPrefix(chip.Language, "OpenCL C 1.0"), strings.HasPrefix(chip.Language, "OpenCL C 1.1"):
		return fmt.Errorf("%s has %s, and 1.2 is needed; install a newer driver", chip.Name, chip.Language)
	case chip.MaxThreads < minThreads:
		return fmt.Errorf("%s has work-groups of %d, and %d are needed", chip.Name, chip.MaxThreads, minThreads)
	case chip.LocalMemory < minLocalMemory:
		return fmt.Errorf("%s has %d bytes of local memory, and %d are needed", chip.Name, chip.LocalMemory, minLocalMemory)
	case chip.IsBigEndian:
		return fmt.Errorf("%s is big-endian", chip.Name)
	}
	return nil
}

func describe(ordinal int, chip cl.Device) driver.Info {
	details := []string{
		fmt.Sprintf("%d compute units, %d MiB, at most %d MiB in one buffer", chip.Units, chip.Memory>>20, chip.MaxBuffer>>20),
		fmt.Sprintf("work-groups of up to %d, with %d KiB of local memory", chip.MaxThreads, chip.LocalMemory>>10),
		chip.Platform,
		fmt.Sprintf("driver %s, %s (%s)", chip.Driver, chip.Language, chip.Loader),
	}
	if !chip.HasFloat64 {
		details = append(details, "no float64")
	}
	kernels := sha256.Sum256([]byte(allKernelText()))
	return driver.Info{
		Name:        fmt.Sprint("opencl:", ordinal),
		Model:       chip.Name,
		Fingerprint: fmt.Sprintf("%s; %d units; kernels %x", compilerOf(chip), chip.Units, kernels[:8]),
		Details:     details,
		Queued:      true,
		RichLoops:   true,
	}
}

// Info implements [driver.Device].
func (d *Device) Info() driver.Info { return d.info }

// Sync implements [driver.Device].
func (d *Device) Sync() error {
	if d.closed.Load() {
		return errClosed
	}
	d.meter.Synced()
	return d.queue.Finish()
}

// Stats implements [driver.Device].
func (d *Device) Stats() driver.Stats {
	stats := d.meter.Read()
	stats.Counters["kernels compiled"] = d.binaries.Compiled()
	return stats
}

// Close implements [driver.Device].
func (d *Device) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	d.modules.SetMaxIdle(0)
	d.compiling.Wait()
	return d.queue.Close()
}

func floorPow2(n int) int { return 1 << (bits.Len(uint(n)) - 1) }
