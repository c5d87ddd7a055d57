// Package cuda runs programs on NVIDIA GPUs. Programs use package device
// instead.
//
// The driver, cuDNN 9, cuBLASLt and NVRTC are loaded at run time, so building
// needs neither cgo nor a toolkit. Our own kernels are CUDA C, compiled on
// first use into a disk cache. A linked program is one CUDA graph.
package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/cuda/internal/nvrtc"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/meter"
	"github.com/volute-ml/volute/internal/files/diskcache"
)

// ErrNoGPU is wrapped by the errors of a machine that has no NVIDIA GPU or
// driver, or whose platform cannot load one. Any other error from [Open] means
// that there is a GPU, but it cannot be used.
var ErrNoGPU = cu.ErrNoGPU

var errClosed = errors.New("the CUDA device is closed")

// Device is one GPU. It implements [driver.Device].
type Device struct {
	gpu     cu.GPU
	info    driver.Info
	context cu.Context
	meter   meter.Meter
	cuda    int // the version that both the driver and NVRTC reach: 12080 is 12.8

	queue     cu.Stream // where writes, runs and reads go
	uploads   uploader
	downloads downloader

	// recording guards the capture stream and the cuDNN handle that feeds it.
	recording sync.Mutex
	capture   cu.Stream
	dnn       cudnn.Handle // made on first use
	serial    bool         // whether graphs run one kernel at a time, for NVIDIA's synccheck

	blasMu sync.Mutex
	blas   cublas.Handle // made on first use

	compiler *nvrtc.Compiler
	modules  *cache[string, *module]
	gemms    *cache[cublas.Problem, []cublas.Algorithm]
	rnns     *cache[cudnn.RNNConfig, *cudnn.RNN]
	searches *cache[cudnn.Conv, *cudnn.Search]

	closed   atomic.Bool
	cleanups []func() // run in reverse by Close
}

// Count returns the number of GPUs.
func Count() (int, error) {
	if _, err := cu.Init(); err != nil {
		return 0, err
	}
	return cu.Count()
}

// Open opens a GPU, counting from 0.
func Open(ordinal int) (*Device, error) { return open(ordinal, cu.GPU.Retain, 0) }

// open makes a queue of its own unless the context is borrowed.
func open(ordinal int, retain func(cu.GPU) (cu.Context, error), queue cu.Stream) (*Device, error) {
	count, err := Count()
	switch {
	case err != nil:
		return nil, err
	case count == 0:
		return nil, ErrNoGPU
	case ordinal < 0 || ordinal >= count:
		return nil, fmt.Errorf("there is no cuda:%d; the last GPU is cuda:%d", ordinal, count-1)
	}
	gpu, err := cu.Describe(ordinal)
	if err != nil {
		return nil, err
	}

	// Both of these take tenths of a second.
	var (
		loading sync.WaitGroup
		libs    libraries
		missing error
	)
	version, _ := cu.Init()
	loading.Go(func() { libs, missing = loadLibraries(gpu, version) })
	context, err := retain(gpu)
	loading.Wait()
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", gpu.Name, err)
	}
	if missing != nil {
		return nil, errors.Join(fmt.Errorf("found %s, but %w", gpu.Name, missing), context.Release())
	}

	d := newDevice(gpu, libs.target, context)
	d.queue = queue
	d.cuda = min(version, nvrtc.Version())
	if err := d.do(d.start); err != nil {
		_ = d.Close()
		return nil, fmt.Errorf("found %s, but %w", gpu.Name, err)
	}
	d.info = libs.describe(ordinal, d.gpu)
	d.info.Details = append(d.info.Details, d.shortcomings()...)
	return d, nil
}

const maxIdleRNNs = 64

func newCompiler(target nvrtc.Target) *nvrtc.Compiler {
	folder, _ := diskcache.Folder("kernels") // without one, each process compiles anew
	return nvrtc.NewCompiler(target, folder)
}

// newDevice does all of opening that needs no GPU.
func newDevice(gpu cu.GPU, target nvrtc.Target, context cu.Context) *Device {
	d := &Device{gpu: gpu, context: context, compiler: newCompiler(target)}
	d.modules = newCache[string](d, "modules", 512, (*module).unload)
	d.gemms = newCache[cublas.Problem](d, "matmul heuristics", 512, func([]cublas.Algorithm) {})
	d.rnns = newCache[cudnn.RNNConfig](d, "RNN descriptors", maxIdleRNNs, (*cudnn.RNN).Destroy)
	d.searches = newCache[cudnn.Conv](d, "convolution searches", maxIdleSearches, (*cudnn.Search).Destroy)
	return d
}

// ownStreams returns the streams that the device makes and destroys.
func (d *Device) ownStreams() []*cu.Stream {
	if d.context.IsBorrowed() {
		return []*cu.Stream{&d.capture, &d.uploads.stream}
	}
	return []*cu.Stream{&d.queue, &d.capture, &d.uploads.stream}
}

func (d *Device) start() error {
	for _, s := range d.ownStreams() {
		var err error
		if *s, err = cu.NewStream(); err != nil {
			return err
		}
	}
	d.uploads.device = d
	if err := d.probe(); err != nil {
		return err
	}
	return d.imitate(os.Getenv(imitateVariable))
}

// do calls f with the GPU's context current. Every use of a library goes
// through it.
func (d *Device) do(f func() error) error {
	if d.closed.Load() {
		return errClosed
	}
	return d.context.Do(f)
}

// afterQueue frees something that queued work may still use. Failures have no
// one to go to; those that matter fail every later call too.
func (d *Device) afterQueue(free func() error) {
	_ = d.do(func() error { return errors.Join(d.queue.Sync(), free()) })
}

// Info implements [driver.Device].
func (d *Device) Info() driver.Info { return d.info }

// Sync implements [driver.Device].
func (d *Device) Sync() error {
	d.meter.Synced()
	return d.do(d.queue.Sync)
}

// Stats implements [driver.Device].
func (d *Device) Stats() driver.Stats {
	stats := d.meter.Read()
	stats.Counters["kernels compiled"] = d.compiler.Compiled()
	return stats
}

// Close implements [driver.Device].
func (d *Device) Close() error {
	err := d.do(func() error {
		err := d.queue.Sync()
		d.captures().Lock()
		defer d.captures().Unlock()
		for _, cleanup := range slices.Backward(d.cleanups) {
			cleanup()
		}
		d.uploads.close()
		d.downloads.close()
		// A fault on the GPU fails all of these, and is worth one mention.
		if d.dnn != 0 {
			err = cmp.Or(err, d.dnn.Destroy())
		}
		if d.blas != 0 {
			err = cmp.Or(err, d.blas.Destroy())
		}
		for _, s := range d.ownStreams() {
			err = cmp.Or(err, s.Destroy())
		}
		return err
	})
	if d.closed.Swap(true) {
		return nil
	}
	return cmp.Or(err, d.context.Release())
}

// withCUDNN lends the cuDNN handle to a Build. Kernels get it from their
// stream.
func (d *Device) withCUDNN(f func(cudnn.Handle) error) error {
	d.recording.Lock()
	defer d.recording.Unlock()
	return d.do(func() (err error) {
		if d.dnn == 0 {
			if d.dnn, err = cudnn.NewHandle(d.capture); err != nil {
				return err
			}
		}
		return f(d.dnn)
	})
}
