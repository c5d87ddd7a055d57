package engine

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volute-ml/volute/device/driver"
)

// lane is the memory that one run at a time works in. All of an engine's
// programs share it, so many signatures cost the memory of the largest.
type lane struct {
	inputs, arena driver.Buffer
	sizes         laneSizes
	transfer

	mu    sync.Mutex
	links map[*executable]driver.Program
}

type laneSizes struct{ inputs, arena int }

func (s laneSizes) total() int { return s.inputs + s.arena }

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
				float64(sizes.total())/(1<<20), err)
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
	l.links = nil
	l.sizes = laneSizes{}
	l.transfer = transfer{}
}

// lanePool makes lanes as concurrent callers need them, up to as many as the
// device can keep busy.
type lanePool struct {
	seats   chan struct{}
	waiting atomic.Int64 // callers, for a seat

	mu        sync.Mutex
	all, idle []*lane
	// The runs that have ended since a time have needed at most so many bytes.
	since  time.Time
	needed int
}

// A lane is freed if, for trimPeriod, no run has needed half of it, and that leaves
// more than trimBytes unused.
const (
	trimPeriod = time.Second
	trimBytes  = 8 << 20
)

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
	if err := p.seat(ctx); err != nil {
		return nil, err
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

func (p *lanePool) seat(ctx context.Context) error {
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case p.seats <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// put takes back a lane in which a run has needed so much.
func (p *lanePool) put(l *lane, used laneSizes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
	p.needed = max(p.needed, used.total())
	if time.Since(p.since) >= trimPeriod {
		p.trim()
	}
}

// trim frees the idle lanes that a rare large run has left behind, and starts a new period.
func (p *lanePool) trim() {
	for _, l := range p.idle {
		l.mu.Lock()
		if l.sizes.total() > max(2*p.needed, p.needed+trimBytes) {
			l.free()
		}
		l.mu.Unlock()
	}
	p.since = time.Now()
	p.needed = 0
}

// bytes returns the device memory of all lanes.
func (p *lanePool) bytes() (total int64) {
	p.mu.Lock()
	all := p.all
	p.mu.Unlock()
	for _, l := range all {
		l.mu.Lock()
		total += int64(l.sizes.total())
		l.mu.Unlock()
	}
	return total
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
		l.mu.Lock()
		l.free()
		l.mu.Unlock()
	}
}
