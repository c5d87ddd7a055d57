package serve

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volute-ml/volute/internal/runtime/engine"
)

// queue holds a group's waiting requests. One goroutine at a time runs them: a lone caller
// itself, or else a worker that lasts for as long as there are any.
type queue struct {
	mu      sync.Mutex
	waiting []*request
	length  atomic.Int64 // of waiting
	busy    bool

	// The rest belongs to whoever has set busy.
	expected int           // how many callers were about when the last batch ended
	ended    time.Time     // when that was
	took     time.Duration // how long it ran
	yielded  time.Time     // when a lone caller last let others come
	rows     []*engine.Row
}

const (
	// The callers of a batch are expected back for this long.
	crowdMemory = 5 * time.Millisecond
	// A worker waits for them while each comes within a share of a batch's time after the last.
	gapShare       = 8
	minGap, maxGap = 40 * time.Microsecond, 400 * time.Microsecond
	// callerTime is a little more than each caller adds to the time in which a crowd wakes and comes back.
	callerTime = 2500 * time.Nanosecond
	// maxYields ends that wait where the clock stands still, as under testing/synctest.
	maxYields = 1 << 14
)

// submit runs a request, and reports whether it has ended. If not, the context has, and the
// request's done channel tells when its batch has let go of it.
func (g *group) submit(ctx context.Context, r *request) (ended bool) {
	r.arrived = time.Now()
	g.mu.Lock()
	idle := !g.busy
	g.busy = true
	alone := idle && (g.expected <= 1 || r.arrived.Sub(g.ended) > crowdMemory)
	if !alone {
		g.waiting = append(g.waiting, r)
		g.length.Add(1)
	}
	g.mu.Unlock()

	switch {
	case alone && g.runAlone(ctx, r):
		return true
	case idle:
		go g.work()
	}
	select {
	case <-r.done:
		return true
	case <-ctx.Done():
	}
	r.cancel(context.Cause(ctx))
	g.withdraw(r)
	return false
}

// runAlone runs a request on its caller's goroutine, unless the caller may want to leave before
// that is done. It then puts the request in the queue, and reports false.
func (g *group) runAlone(ctx context.Context, r *request) bool {
	p := g.compiled(1)
	if p != nil && ctx.Done() != nil && !p.IsPrompt() {
		p.Release()
		p = nil
	}
	if p == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.waiting = slices.Insert(g.waiting, 0, r)
		g.length.Add(1)
		return false
	}
	g.letOthersCome(r.arrived)
	g.run(p, []*request{r})
	p.Release()
	g.server.counters.pending.Add(-1)
	if !g.rest() {
		go g.work()
	}
	return true
}

// letOthersCome yields now and then if requests follow each other closely on a single core. There
// nobody can come while one runs, so each of a crowd would take itself to be alone.
func (g *group) letOthersCome(now time.Time) {
	if now.Sub(g.ended) < crowdMemory && now.Sub(g.yielded) > crowdMemory && runtime.GOMAXPROCS(0) == 1 {
		runtime.Gosched()
		g.yielded = time.Now()
	}
}

// withdraw ends a request if it is still waiting.
func (g *group) withdraw(r *request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if at := slices.Index(g.waiting, r); at >= 0 {
		g.waiting = slices.Delete(g.waiting, at, at+1)
		g.length.Add(-1)
		g.finish([]*request{r})
	}
}

func (g *group) finish(requests []*request) {
	g.server.counters.pending.Add(-int64(len(requests)))
	for _, r := range requests {
		r.done <- struct{}{}
	}
}

// rest gives up the group unless a request is waiting, and reports whether it did.
func (g *group) rest() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.busy = len(g.waiting) > 0
	return !g.busy
}

func (g *group) work() {
	var requests []*request
	for {
		g.gather()
		rows := g.roundUp(max(int(g.length.Load()), 1))
		p, err := g.compile(rows)
		requests = g.take(requests[:0], rows)
		if err == nil {
			g.run(p, requests)
			p.Release()
		} else {
			conclude(requests, err)
		}
		// Before the callers wake, so that a lone one finds the group idle.
		resting := g.rest()
		g.finish(requests)
		if resting {
			return
		}
	}
}

// gather lets the callers of the last batch come back, for as long as they keep coming.
// Otherwise a crowd would split into parts that take turns, each with a smaller batch.
func (g *group) gather() {
	start := time.Now()
	if start.Sub(g.ended) > crowdMemory {
		return
	}
	gap := min(max(g.took/gapShare, minGap), maxGap)
	wanted := int64(g.wanted())
	seen, grown := g.length.Load(), start
	for yields := 0; seen < wanted && yields < maxYields; yields++ {
		runtime.Gosched()
		now := time.Now()
		if length := g.length.Load(); length > seen {
			seen, grown = length, now
		}
		if now.Sub(grown) > gap || now.Sub(start) > max(g.took, maxGap) {
			return
		}
	}
}

// wanted returns how many requests are worth a wait. If a crowd needs about as long to come back
// as a GPU needs for its batch, half of it will do: that runs while the other half comes.
func (g *group) wanted() int {
	crowd := g.expected
	if g.server.queued && g.took < time.Duration(crowd)*callerTime {
		crowd = (crowd + 1) / 2
	}
	return min(crowd, g.limit)
}

func (g *group) take(dst []*request, most int) []*request {
	g.mu.Lock()
	defer g.mu.Unlock()
	count := min(most, len(g.waiting))
	dst = append(dst, g.waiting[:count]...)
	g.waiting = slices.Delete(g.waiting, 0, count)
	g.length.Add(-int64(count))
	return dst
}
