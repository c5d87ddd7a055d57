// Package engine compiles graphs for a device and runs them.
//
// An [Engine] keeps the programs of one model, one for each input signature.
// They share its variables, what is derived from those, and working memory.
package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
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

const defaultMaxSignatures = 64

// Engine is a bounded cache of programs. It is safe for concurrent use.
type Engine struct {
	device  driver.Device
	info    driver.Info
	release func() error
	config  Config
	tuner   *autotune.Tuner
	random  *variables.Variable
	faults  faults
	derived derivedSet
	lanes   lanePool

	mu       sync.Mutex
	programs map[string]*Program
	spare    int // programs kept besides MaxSignatures
	clock    uint64
	closed   bool
	alive    sync.WaitGroup // the programs not yet freed
	freeErr  error          // from freeing them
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
		tuner: autotune.New(d, config.Tuning), random: variables.New(counter), programs: map[string]*Program{},
	}
	e.faults.first = variables.Zeros(ir.TypeOf(ir.Int64))
	e.lanes.init(e.info)
	return e, nil
}

// Random returns the counter that all random numbers follow from.
func (e *Engine) Random() *variables.Variable { return e.random }

// Signature appends to key what tells the inputs' types from any others.
func Signature(key []byte, inputs []ir.Array) []byte {
	for _, a := range inputs {
		key = binary.AppendUvarint(append(key, byte(a.DType)), uint64(a.Rank()))
		for _, extent := range a.Shape {
			key = binary.AppendUvarint(key, uint64(extent))
		}
	}
	return key
}

// Program returns the program that key names, compiling what trace returns if
// there is none. Trace may fail through [ir.Failf]. The caller must release the
// program.
func (e *Engine) Program(key []byte, trace func() ir.Graph) (*Program, error) {
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return nil, ErrClosed
	}
	p := e.programs[string(key)]
	if p == nil {
		p = &Program{engine: e, key: string(key), users: 1} // the cache is a user
		e.programs[p.key] = p
		e.alive.Add(1)
	}
	e.clock++
	p.users, p.used = p.users+1, e.clock
	e.mu.Unlock()

	p.once.Do(func() {
		if p.err = ir.Try(func() { p.compile(trace()) }); p.err != nil {
			e.forget(p)
		} else {
			e.trim() // only now, so that the variables stay on the device
		}
	})
	if p.err != nil {
		p.Release()
		return nil, p.err
	}
	return p, nil
}

// Reserve makes room for at least so many programs besides MaxSignatures, for a
// model that runs several for one signature.
func (e *Engine) Reserve(programs int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.spare = max(e.spare, programs)
}

// forget takes a program out of the cache.
func (e *Engine) forget(p *Program) {
	e.mu.Lock()
	cached := e.programs[p.key] == p
	if cached {
		delete(e.programs, p.key)
	}
	e.mu.Unlock()
	if cached {
		p.Release()
	}
}

// trim forgets the program that has gone unused the longest, if there are too many.
func (e *Engine) trim() {
	e.mu.Lock()
	var oldest *Program
	for _, p := range e.programs {
		if oldest == nil || p.used < oldest.used {
			oldest = p
		}
	}
	full := len(e.programs) > e.config.MaxSignatures+e.spare
	if full {
		delete(e.programs, oldest.key)
	}
	e.mu.Unlock()
	if full {
		oldest.Release()
	}
}

// Release ends one use of the program.
func (p *Program) Release() {
	e := p.engine
	e.mu.Lock()
	p.users--
	last := p.users == 0
	e.mu.Unlock()
	if !last {
		return
	}
	err := p.free()
	e.mu.Lock()
	e.freeErr = errors.Join(e.freeErr, err)
	e.mu.Unlock()
	e.alive.Done()
}

// Sync waits for the work that has been started, and returns its first fault.
func (e *Engine) Sync() error {
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return ErrClosed
	}
	e.alive.Add(1)
	e.mu.Unlock()
	defer e.alive.Done()
	if err := e.device.Sync(); err != nil {
		return err
	}
	return e.faults.take()
}

// Close waits for the programs in use to be released, brings the variables back
// to the host, and frees all device memory.
func (e *Engine) Close() error {
	e.mu.Lock()
	programs, closed := e.programs, e.closed
	e.programs, e.closed = nil, true
	e.mu.Unlock()
	if closed {
		return nil
	}
	for _, p := range programs {
		p.Release()
	}
	e.alive.Wait()
	e.lanes.free()
	return errors.Join(e.freeErr, e.release())
}
