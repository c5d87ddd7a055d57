package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/refcache"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// derived is a value that depends on variables alone, such as a filter with
// batch norm folded in. It is kept on the device for all of an engine's
// programs, and recomputed when a source has changed.
//
// It needs no lock of its own: whoever reads it has a claim on its sources.
type derived struct {
	digest  pass.Digest
	value   *ir.Value
	mirror  *variables.Mirror
	sources []*variables.Variable
	stamp   atomic.Uint64 // what current returned when it was computed
}

// current changes whenever a source does, since versions only grow.
func (d *derived) current() uint64 {
	sum := uint64(1)
	for _, v := range d.sources {
		sum += v.Version()
	}
	return sum
}

func (d *derived) stale() bool { return d.stamp.Load() != d.current() }

// derivedSet holds the derived values of an engine's programs.
type derivedSet struct {
	computing sync.Mutex
	byDigest  *refcache.Cache[pass.Digest, *derived]
	variables sync.Map // has each one's *variables.Variable as a key
}

func (s *derivedSet) init(failed func(error)) {
	s.byDigest = refcache.New[pass.Digest](0, func(d *derived) {
		s.variables.Delete(d.mirror.Variable)
		failed(d.mirror.Release())
	})
}

func (s *derivedSet) has(v *variables.Variable) bool {
	_, found := s.variables.Load(v)
	return found
}

func (s *derivedSet) acquire(e *Engine, digest pass.Digest, value *ir.Value) (*derived, error) {
	return s.byDigest.Acquire(digest, func() (*derived, error) {
		mirror, err := variables.Zeros(value.Type).Mirror(e.device)
		if err != nil {
			return nil, fmt.Errorf("placing weights of type %v: %w", value.Type, err)
		}
		d := &derived{digest: digest, value: value, mirror: mirror}
		for _, n := range ir.Sorted(value) {
			if v := variables.Of(n); v != nil {
				d.sources = append(d.sources, v)
			}
		}
		s.variables.Store(mirror.Variable, nil)
		return d, nil
	})
}

// prologue keeps a program's derived values current.
type prologue struct {
	values []*derived
	// followers are the 16-bit copies that the program itself updates along with
	// their sources.
	followers []*derived

	// The rest is under derivedSet.computing.
	runs     int
	computes []*derived
	code     *executable // for computes
	lane     lane
}

func (p *prologue) hoist(e *Engine, g ir.Graph, updated map[ir.Storage]bool) ir.Graph {
	standIns := map[pass.Digest]*ir.Value{}
	g = g.WithRoots(pass.Hoist(g.Roots(), updated, func(digest pass.Digest, value *ir.Value) *ir.Value {
		if standIns[digest] == nil {
			d, err := e.derived.acquire(e, digest, value)
			if err != nil {
				panic(err)
			}
			p.values, standIns[digest] = append(p.values, d), d.mirror.Variable.Value()
		}
		return standIns[digest]
	}))
	for _, d := range p.values {
		if at := slices.IndexFunc(g.Updates, func(u ir.Update) bool { return slices.Contains(d.sources, variables.For(u.Variable)) }); at >= 0 {
			p.followers = append(p.followers, d)
			g.Updates = append(g.Updates, ir.Update{Variable: d.mirror.Variable, Value: g.Updates[at].Value.Cast(d.value.DType)})
		}
	}
	return g
}

func (p *prologue) sources() (sources []*variables.Variable) {
	for _, d := range p.values {
		sources = append(sources, d.sources...)
	}
	return sources
}

// refresh recomputes the stale values. Others may be reading the rest.
func (p *prologue) refresh(e *Engine) error {
	if !slices.ContainsFunc(p.values, (*derived).stale) {
		return nil
	}
	e.derived.computing.Lock()
	defer e.derived.computing.Unlock()
	if err := e.settle(p.values); err != nil {
		return err
	}
	stale := slices.DeleteFunc(slices.Clone(p.values), func(d *derived) bool { return !d.stale() })
	if len(stale) == 0 {
		return nil
	}
	if err := p.compute(e, stale); err != nil {
		return errors.Join(err, p.discard())
	}
	markCurrent(stale)
	// Most models never change again, and then their sources can leave the device.
	if p.runs++; p.runs == 1 {
		return p.discard()
	}
	return nil
}

func markCurrent(values []*derived) {
	for _, d := range values {
		d.stamp.Store(d.current())
	}
}

func (p *prologue) compute(e *Engine, values []*derived) error {
	if !slices.Equal(values, p.computes) {
		var g ir.Graph
		for _, d := range values {
			g.Updates = append(g.Updates, ir.Update{Variable: d.mirror.Variable, Value: d.value})
		}
		code, err := e.build(g, tuner.Thorough)
		if err = errors.Join(err, p.discard()); code != nil {
			p.code, p.computes = code, values
		}
		if err != nil {
			return err
		}
	}
	return p.code.runIn(&p.lane, e.device)
}

// runIn runs a schedule that has no inputs.
func (x *executable) runIn(l *lane, device driver.Device) error {
	linked, err := l.link(device, x)
	if err == nil {
		err = x.refresh()
	}
	if err != nil {
		return err
	}
	return linked.Run()
}

func (p *prologue) discard() error {
	code := p.code
	if p.code, p.computes = nil, nil; code == nil {
		return nil
	}
	p.lane.free()
	return code.free()
}

func (p *prologue) free(e *Engine) error {
	err := p.discard()
	for _, d := range p.values {
		e.derived.byDigest.Release(d.digest)
	}
	return err
}
