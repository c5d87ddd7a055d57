// Package device opens the processor that models run on.
package device

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/volute-ml/volute/device/cpu"
	"github.com/volute-ml/volute/device/cuda"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/opencl"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/runtime/devices"
)

// ErrOutOfMemory is wrapped by any error that a lack of memory caused: a GPU's, or
// the host's, within the limits of the process and its control groups.
var ErrOutOfMemory = driver.ErrOutOfMemory

// kind is a family of devices.
type kind struct {
	name  string
	open  func(ordinal int) (driver.Device, error)
	count func() (int, error)
	// absent is the error that says there is no such hardware here.
	absent error
}

// kinds is in the order that "auto" tries. It never gets past the CPU: most hardware that
// OpenCL reaches has not been tried.
var kinds = []kind{
	{"cuda", func(ordinal int) (driver.Device, error) { return cuda.Open(ordinal) }, cuda.Count, cuda.ErrNoGPU},
	{"cpu", openCPU, func() (int, error) { return 1, nil }, nil},
	{"opencl", func(ordinal int) (driver.Device, error) { return opencl.Open(ordinal) }, opencl.Count, opencl.ErrNoDevice},
}

// own returns the ordinal that falls to this process among the ranks on its machine.
func (k kind) own() int {
	if rank := ranks.Here().LocalRank; rank > 0 {
		count, _ := k.count() // opening reports the failure
		return rank % max(count, 1)
	}
	return 0
}

func openCPU(ordinal int) (driver.Device, error) {
	if ordinal != 0 {
		return nil, errors.New("there is one CPU device, which uses all cores")
	}
	return cpu.Open(ranks.Here().Threads())
}

// Device is an open processor. It is safe for concurrent use.
type Device devices.Shared

func (d *Device) shared() *devices.Shared { return (*devices.Shared)(d) }

// Open opens "cpu", "cuda", "cuda:N", "opencl" or "opencl:N". For "auto" or "" it takes
// the first CUDA GPU that works, or else the CPU. Under mpirun or srun, each rank takes a
// GPU of its own unless N is given, or its share of the cores.
func Open(name string) (*Device, error) {
	if name == "auto" || name == "" {
		return openBest()
	}
	family, number, numbered := strings.Cut(name, ":")
	ordinal, err := strconv.ParseUint(number, 10, 16)
	at := slices.IndexFunc(kinds, func(k kind) bool { return k.name == family })
	if at < 0 || numbered && err != nil {
		return nil, fmt.Errorf("unknown device %q: want auto, cpu, cuda, cuda:N, opencl or opencl:N", name)
	}
	if !numbered {
		ordinal = uint64(kinds[at].own())
	}
	opened, err := kinds[at].open(int(ordinal))
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", name, err)
	}
	return (*Device)(devices.Share(opened, nil)), nil
}

// errNoCUDA marks the CPU that "auto" has taken for want of a CUDA GPU. OpenCL's drivers
// are slow to load, so they are asked for another only in [Device.Fallback].
var errNoCUDA = errors.New("no CUDA GPU")

// firstOpenCLGPU is a variable for tests.
var firstOpenCLGPU = opencl.FirstGPU

func openBest() (*Device, error) {
	var failures error
	for _, k := range kinds {
		opened, err := k.open(k.own())
		if err == nil {
			if failures == nil && k.name == "cpu" {
				failures = errNoCUDA
			}
			return (*Device)(devices.Share(opened, failures)), nil
		}
		if k.name == "cpu" {
			return nil, errors.Join(failures, err)
		}
		if !errors.Is(err, k.absent) {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", k.name, err))
		}
	}
	return nil, failures
}

// Info describes a device.
type Info struct {
	Name  string // as [Open] takes it: "cpu", "cuda:0" or "opencl:0"
	Model string // for people: "NVIDIA H100 80GB HBM3"
	// Details lists the hardware and the libraries that were found, one fact a line.
	Details []string
}

// Info describes the device.
func (d *Device) Info() Info {
	info := d.shared().Driver().Info()
	return Info{Name: info.Name, Model: info.Model, Details: info.Details}
}

// Stats counts what a device has done since it was opened.
type Stats struct {
	Allocations int64 // of device memory, for any purpose
	Syncs       int64 // times that the host asked to wait for the device
	LiveBytes   int64
	PeakBytes   int64
	// Counters holds the device's own counts, such as descriptors built and alive.
	Counters map[string]int64
}

// Stats returns the device's counters and memory use.
func (d *Device) Stats() Stats { return Stats(d.shared().Driver().Stats()) }

// Fallback returns why "auto" passed over a GPU that is present, or nil.
func (d *Device) Fallback() error {
	if err := d.shared().Fallback(); !errors.Is(err, errNoCUDA) {
		return err
	}
	if model, found := firstOpenCLGPU(); found {
		return fmt.Errorf(`%s is there, but runs only as the device "opencl"`, model)
	}
	return nil
}

// String names the device, with the reason if it is a [Device.Fallback].
func (d *Device) String() string {
	info := d.Info()
	name := fmt.Sprintf("%s (%s)", info.Name, info.Model)
	switch reason := d.Fallback(); {
	case reason == nil:
		return name
	case errors.Is(d.shared().Fallback(), errNoCUDA):
		return fmt.Sprintf("%s; %v", name, reason)
	default:
		return fmt.Sprintf("%s, because the GPU is not usable: %v", name, reason)
	}
}

// Close frees the device as soon as everything compiled for it is closed too.
// A rank that has trained with others must close its devices before it ends.
func (d *Device) Close() error { return d.shared().Close() }
