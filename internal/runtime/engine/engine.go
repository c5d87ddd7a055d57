// Package engine compiles graphs for a device and runs them.
//
// An [Engine] keeps the programs of one model, each for one input signature or for a
// range of them. They share its variables, what is derived from those, and working memory.
package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/refcache"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// ErrClosed is returned by whatever is used after Close.
var ErrClosed = errors.New("used after Close")

// Config is graph.Config, which converts to it and documents it.
type Config struct {
	Precision     device.Precision
	Tuning        autotune.Config
	Seed          uint64
	MaxSignatures int
}

const defaultMaxSignatures = 256

// Engine is a bounded cache of programs. It is safe for concurrent use.
type Engine struct {
	device     driver.Device
	info       driver.Info
	release    func() error
	config     Config
	tuner      *tuner.Tuner
	guesser    *tuner.Tuner // measures nothing
	random     *variables.Variable
	faults     faults
	derived    derivedSet
	generation atomic.Uint64
	lanes      lanePool
	shapes     shapes
	counters   counters
	detached   chan struct{} // holds a token for each compilation that a caller may abandon

	programs *refcache.Cache[string, *Program]

	mu      sync.Mutex
	spare   int // programs kept besides MaxSignatures
	closed  bool
	users   sync.WaitGroup // the programs acquired, and the calls of Sync
	freeErr error          // from freeing programs
}

// New returns an engine on a device, which stays open until [Engine.Close].
func New(dev *device.Device, config Config) (*Engine, error) {
	if config.Precision > device.BF16 {
		return nil, fmt.Errorf("unknown %v", config.Precision)
	}
	if config.MaxSignatures <= 0 {
		config.MaxSignatures = defaultMaxSignatures
	}
	d, release, err := (*devices.Shared)(dev).Use()
	if err != nil {
		return nil, err
	}
	// Runs count up from here, so neighbouring seeds must start far apart.
	counter := ir.NewArray(ir.TypeOf(ir.Uint64))
	counter.SetInt(0, int64(rand.NewPCG(config.Seed, 0).Uint64()))
	e := &Engine{
		device: d, info: d.Info(), release: release, config: config,
		tuner: tuner.New(d, config.Tuning), random: variables.New(counter),
	}
	e.programs = refcache.New[string](config.MaxSignatures, e.free)
	guessing := config.Tuning
	guessing.Mode = autotune.Off
	e.guesser = tuner.New(d, guessing)
	e.derived.init(e.noteFreed)
	e.faults.init()
	e.lanes.init(e.info)
	e.shapes.init(config.MaxSignatures)
	e.detached = make(chan struct{}, maxDetached)
	return e, nil
}

// Random returns the counter that all random numbers follow from.
func (e *Engine) Random() *variables.Variable { return e.random }

// Signature appends to key what tells the inputs' types from any others.
func Signature(key []byte, inputs []ir.Array) []byte {
	for _, a := range inputs {
		key = a.AppendKey(key)
	}
	return key
}

// Program returns the program that key names, compiling what trace returns if
// there is none. Trace may fail through [ir.Failf]. The caller must release the
// program.
func (e *Engine) Program(key []byte, trace func() ir.Graph) (*Program, error) {
	if err := e.enter(); err != nil {
		return nil, err
	}
	if p, found := e.programs.Lookup(borrowed(key)); found {
		return p, nil
	}
	p, err := e.acquire(string(key), func() Source { return e.source(trace) })
	if err != nil {
		e.users.Done()
	}
	return p, err
}

// borrowed returns a key as a string, for a lookup that does not keep it.
func borrowed(key []byte) string { return unsafe.String(unsafe.SliceData(key), len(key)) }

// acquire takes a program from the cache, or compiles it. Source may fail through [ir.Failf].
func (e *Engine) acquire(key string, source func() Source) (*Program, error) {
	return e.programs.Acquire(key, func() (*Program, error) {
		defer e.counters.compiled(time.Now())
		p := &Program{engine: e, key: key}
		if err := ir.Try(func() { p.compile(source()) }); err != nil {
			e.free(p)
			return nil, err
		}
		return p, nil
	})
}

// enter keeps the engine open until a call of users.Done.
func (e *Engine) enter() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return ErrClosed
	}
	e.users.Add(1)
	return nil
}

// Reserve makes room for at least so many programs besides MaxSignatures, for a
// model that runs several for one signature.
func (e *Engine) Reserve(programs int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if programs > e.spare && !e.closed {
		e.spare = programs
		e.programs.SetMaxIdle(e.config.MaxSignatures + programs) // it grows, so nothing is freed under the lock
	}
}

// Release ends one use of the program.
func (p *Program) Release() {
	p.engine.programs.Release(p.key)
	p.engine.users.Done()
}

func (e *Engine) free(p *Program) { e.noteFreed(p.free()) }

// noteFreed keeps a failure to free something, for Close to return.
func (e *Engine) noteFreed(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.freeErr = errors.Join(e.freeErr, err)
}

// Sync waits for the work that has been started, and returns its first fault.
func (e *Engine) Sync() error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.users.Done()
	if err := e.device.Sync(); err != nil {
		return err
	}
	return e.faults.take()
}

// Close waits for the programs in use to be released, brings the variables back
// to the host, and frees all device memory. It returns a fault that nobody has seen.
func (e *Engine) Close() error {
	e.mu.Lock()
	closed := e.closed
	e.closed = true
	e.mu.Unlock()
	if closed {
		return nil
	}
	e.users.Wait()
	fault := e.faults.take()
	e.programs.Drain()
	e.lanes.free()
	return errors.Join(fault, e.freeErr, e.release())
}
