package engine

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/volute-ml/volute/device/driver"
)

// lane is the memory that one run at a time works in. All of an engine's
// programs share it, so many signatures cost the memory of the largest.
type lane struct {
	inputs, arena driver.Buffer
	sizes         laneSizes

	mu    sync.Mutex
	links map[*executable]driver.Program
}

type laneSizes struct{ inputs, arena int }

// link returns x as a program over the lane's memory, which grows if it must.
func (l *lane) link(device driver.Device, x *executable) (driver.Program, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if linked := l.links[x]; linked != nil {
		return linked, nil
	}
	if l.links == nil || x.sizes.inputs > l.sizes.inputs || x.sizes.arena > l.sizes.arena {
		sizes := laneSizes{max(x.sizes.inputs, l.sizes.inputs), max(x.sizes.arena, l.sizes.arena)}
		l.free()
		if err := l.allocate(device, sizes); err != nil {
			return nil, fmt.Errorf("a run needs %.1f MiB besides the model's variables; a smaller batch needs less: %w",
				float64(sizes.inputs+sizes.arena)/(1<<20), err)
		}
	}
	linked, err := device.Link(x.in(l).steps(x.schedule.Steps))
	if err == nil {
		l.links[x] = linked
	}
	return linked, err
}

func (l *lane) allocate(device driver.Device, sizes laneSizes) (err error) {
	if l.inputs, err = device.Alloc(sizes.inputs); err != nil {
		return err
	}
	if l.arena, err = device.Alloc(sizes.arena); err != nil {
		l.inputs.Free()
		return err
	}
	l.sizes, l.links = sizes, map[*executable]driver.Program{}
	return nil
}

func (l *lane) free() {
	if l.links == nil {
		return
	}
	for _, linked := range l.links {
		linked.Close()
	}
	l.inputs.Free()
	l.arena.Free()
	l.links, l.sizes = nil, laneSizes{}
}

// lanePool makes lanes as concurrent callers need them, up to as many as the
// device can keep busy.
type lanePool struct {
	seats chan struct{}

	mu        sync.Mutex
	all, idle []*lane
}

func (p *lanePool) init(info driver.Info) {
	lanes := 2 // on a queue, one run can be prepared while another goes on
	if !info.Queued {
		lanes = max(lanes, runtime.GOMAXPROCS(0))
	}
	p.seats = make(chan struct{}, lanes)
}

func (p *lanePool) take(ctx context.Context) (*lane, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	select {
	case p.seats <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		p.all = append(p.all, &lane{})
		return p.all[len(p.all)-1], nil
	}
	l := p.idle[len(p.idle)-1] // the one used last is the warmest
	p.idle = p.idle[:len(p.idle)-1]
	return l, nil
}

func (p *lanePool) put(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
}

// vacate lets one more caller take a lane.
func (p *lanePool) vacate() { <-p.seats }

// unlink closes what has been linked from x, which nobody is running.
func (p *lanePool) unlink(x *executable) {
	p.mu.Lock()
	all := p.all
	p.mu.Unlock()
	for _, l := range all {
		l.mu.Lock()
		if linked := l.links[x]; linked != nil {
			linked.Close()
			delete(l.links, x)
		}
		l.mu.Unlock()
	}
}

func (p *lanePool) free() {
	for _, l := range p.all {
		l.free()
	}
}
