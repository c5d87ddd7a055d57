// Package cpu runs programs on the host's processor, with vector kernels for
// AVX2, AVX-512 and NEON and plain Go ones for the rest.
//
// Programs reach it through device.Open("cpu"). It uses up to GOMAXPROCS cores,
// and the environment variable VOLUTE_CPU_ISA (generic, neon, avx2 or avx512)
// caps its instruction set.
package cpu

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/cpuid/v2"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/device/driver"
)

// kernelVersion is part of the fingerprint. Raise it when a change to the
// kernels can change which candidate is fastest.
const kernelVersion = 7

type device struct {
	isa  isa.Level
	vec  *vec.Kernels
	pool *workers.Pool

	mu    sync.Mutex
	stats driver.Stats
}

// Open returns the host's processor, which computes on up to so many threads. Its
// queue is the calling goroutine: every call has taken effect when it returns.
func Open(threads int) (driver.Device, error) {
	level, err := isa.Select()
	if err != nil {
		return nil, err
	}
	return &device{isa: level, vec: vec.For(level), pool: workers.New(threads)}, nil
}

func (d *device) Info() driver.Info {
	model := cpuid.CPU.BrandName
	if model == "" {
		model = runtime.GOARCH + " processor"
	}
	return driver.Info{
		Name:  "cpu",
		Model: model,
		Fingerprint: fmt.Sprintf("%s (%d.%d), %v, %d threads, kernels %d",
			model, cpuid.CPU.Family, cpuid.CPU.Model, d.isa, d.pool.Threads(), kernelVersion),
		Cores:         d.pool.Threads(),
		RoundsFactors: d.isa.MultipliesBFloats(),
		Details: []string{
			fmt.Sprintf("instructions: %v", d.isa),
			fmt.Sprintf("threads: %d", d.pool.Threads()),
		},
	}
}

func (d *device) Sync() error {
	d.countSync()
	return nil
}

func (d *device) countSync() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stats.Syncs++
}

func (d *device) Stats() driver.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}

func (d *device) Close() error {
	d.pool.Close()
	return nil
}
