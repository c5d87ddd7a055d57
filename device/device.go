// Package device opens the processor that models run on.
package device

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/device/cpu"
	"github.com/volute-ml/volute/device/cuda"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/dist/launch"
	"github.com/volute-ml/volute/internal/dist/ranks"
)

// ErrOutOfMemory is wrapped by any error that a device's lack of memory caused.
var ErrOutOfMemory = driver.ErrOutOfMemory

// kind is a family of devices.
type kind struct {
	name  string
	open  func(ordinal int) (driver.Device, error)
	count func() (int, error)
	// absent is the error that says there is no such hardware here.
	absent error
}

// kinds is in the order that "auto" tries.
var kinds = []kind{
	{"cuda", func(ordinal int) (driver.Device, error) { return cuda.Open(ordinal) }, cuda.Count, cuda.ErrNoGPU},
	{"cpu", openCPU, func() (int, error) { return 1, nil }, nil},
}

// own returns the ordinal that falls to this process among the ranks on its machine.
func (k kind) own() int {
	if rank := launch.Here().LocalRank; rank > 0 {
		count, _ := k.count() // opening reports the failure
		return rank % max(count, 1)
	}
	return 0
}

func openCPU(ordinal int) (driver.Device, error) {
	if ordinal != 0 {
		return nil, errors.New("there is one CPU device, which uses all cores")
	}
	return cpu.Open()
}

// Device is an open processor. It is safe for concurrent use.
type Device struct {
	driver   driver.Device
	fallback error

	mu     sync.Mutex
	users  int
	closed bool
}

// Open opens "cpu", "cuda" or "cuda:N". For "auto" or "" it takes the first GPU
// that works, or else the CPU. Under mpirun or srun, each rank takes a GPU of its
// own unless N is given, or its share of the cores.
func Open(name string) (*Device, error) {
	if name == "auto" || name == "" {
		return openBest()
	}
	family, number, numbered := strings.Cut(name, ":")
	ordinal, err := strconv.ParseUint(number, 10, 16)
	at := slices.IndexFunc(kinds, func(k kind) bool { return k.name == family })
	if at < 0 || numbered && err != nil {
		return nil, fmt.Errorf("unknown device %q: want auto, cpu, cuda or cuda:N", name)
	}
	if !numbered {
		ordinal = uint64(kinds[at].own())
	}
	opened, err := kinds[at].open(int(ordinal))
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", name, err)
	}
	return Wrap(opened), nil
}

func openBest() (*Device, error) {
	var failures error
	for _, k := range kinds {
		opened, err := k.open(k.own())
		if err == nil {
			d := Wrap(opened)
			d.fallback = failures
			return d, nil
		}
		if !errors.Is(err, k.absent) {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", k.name, err))
		}
	}
	return nil, failures
}

// Wrap takes over a device that was opened through its own package.
func Wrap(d driver.Device) *Device {
	openDevices.Add(1)
	return &Device{driver: d}
}

var openDevices atomic.Int64

// shut closes the driver. The last device takes the process out of its job, which
// MPI needs done before a process ends.
func (d *Device) shut() error {
	err := d.driver.Close()
	if openDevices.Add(-1) == 0 {
		err = errors.Join(err, ranks.Leave())
	}
	return err
}

// Info describes the device.
func (d *Device) Info() driver.Info { return d.driver.Info() }

// Stats returns the device's counters and memory use.
func (d *Device) Stats() driver.Stats { return d.driver.Stats() }

// Fallback returns why "auto" passed over a GPU that is present, or nil.
func (d *Device) Fallback() error { return d.fallback }

// String names the device, with the reason if it is a [Device.Fallback].
func (d *Device) String() string {
	info := d.Info()
	name := fmt.Sprintf("%s (%s)", info.Name, info.Model)
	if d.fallback != nil {
		return fmt.Sprintf("%s, because the GPU is not usable: %v", name, d.fallback)
	}
	return name
}

// Use returns the driver, which stays open until release is called.
func (d *Device) Use() (_ driver.Device, release func() error, _ error) {
	if d == nil {
		return nil, nil, errors.New("the device is nil")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, nil, errors.New("the device is closed")
	}
	d.users++
	return d.driver, sync.OnceValue(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.users--; d.users == 0 && d.closed {
			return d.shut()
		}
		return nil
	}), nil
}

// Close frees the device as soon as everything compiled for it is closed too.
// A rank that has trained with others must close its devices before it ends.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	if d.closed = true; d.users > 0 {
		return nil
	}
	return d.shut()
}
