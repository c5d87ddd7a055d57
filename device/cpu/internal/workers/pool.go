// Package workers spreads loops over the processor's cores.
//
// The caller of a loop always works on it, and finishes whatever no worker has
// begun. So a loop never waits for a worker to wake or to be scheduled.
package workers

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Waking a worker takes about 0.1 ms, so it is worth spinning for longer
	// than that: through the serial steps of a program, and from one run of a
	// program to the next.
	spinWhileRunning = 2 * time.Millisecond
	spinWhileIdle    = 200 * time.Microsecond

	// minWaking is the least work in a program that is worth waking workers for.
	minWaking = 150 * time.Microsecond

	// minShare is the least work, in nanoseconds, that repays handing it to
	// another core along with its data.
	minShare = 4000
)

// running counts the programs between Enter and Leave, in all pools.
var running atomic.Int32

// Pool is a set of goroutines that help with loops. It is safe for concurrent
// use.
type Pool struct {
	shares []share
	procs  atomic.Int32 // the cores that the last Enter allowed
	closed atomic.Bool
	exited sync.WaitGroup

	_      cacheLine
	busy   atomic.Bool  // a loop owns the fields below
	widest atomic.Int32 // the most workers in a loop since no program was running
	_      cacheLine

	loop  atomic.Uint64 // the current loop
	items int
	body  func(worker, item int)

	_        cacheLine
	finished atomic.Int64 // chunks
	failure  atomic.Pointer[any]
	_        cacheLine
}

// cacheLine separates words that different cores write. Cores fetch lines in
// pairs.
type cacheLine [128]byte

// New returns a pool in which up to threads goroutines, counting the caller,
// work on a loop.
func New(threads int) *Pool {
	p := &Pool{shares: make([]share, min(max(threads, 1), maxWorkers))}
	p.procs.Store(int32(runtime.GOMAXPROCS(0)))
	for w := range p.shares {
		p.shares[w].alarm = make(chan struct{}, 1)
		if w > 0 {
			p.exited.Go(func() { p.serve(w) })
		}
	}
	return p
}

// Threads returns the most workers that a loop can have.
func (p *Pool) Threads() int { return len(p.shares) }

// Workers returns how many workers pay on a loop that would take one core about
// so many nanoseconds.
func (p *Pool) Workers(nanoseconds int) int {
	return min(max(nanoseconds/minShare, 1), p.Threads())
}

// Caller is a program that runs loops again and again. The zero value has not run
// yet.
type Caller struct {
	began, ended time.Duration // its last run, since the epoch
	work         time.Duration // at most what one core would have taken over that
}

var epoch = time.Now()

// Enter says that the calling goroutine is busy with a program until Leave. Loops
// leave a core to each such goroutine.
//
// A brief program that runs only now and then, as a streaming model does, wakes no
// workers: it would be over before they came.
func (p *Pool) Enter(c *Caller) {
	now, procs := time.Since(epoch), int32(runtime.GOMAXPROCS(0))
	seldom := c.ended > 0 && c.work < minWaking && now-c.ended > spinWhileIdle
	if running.Add(1) == 1 && seldom && p.Threads() > 1 && p.shares[1].asleep.Load() {
		procs = 1
	}
	if c.began = now; procs != p.procs.Load() {
		p.procs.Store(procs)
	}
}

// Leave undoes Enter.
func (p *Pool) Leave(c *Caller) {
	c.ended = time.Since(epoch)
	c.work = (c.ended - c.began) * time.Duration(max(p.widest.Load(), 1))
	if running.Add(-1) == 0 {
		p.widest.Store(0)
	}
}

// Close stops the workers. Later loops run on their callers alone.
func (p *Pool) Close() {
	p.closed.Store(true)
	for w := range p.shares {
		p.shares[w].wake()
	}
	p.exited.Wait()
}

// For calls body for each item in [0, items) and waits for the calls to return.
// Calls that overlap have different worker numbers, all below workers. If body
// panics, so does For.
//
// Worker w starts on the w-th part of the items, so loops of one size find their
// data in the same core's cache. But any worker may run any item, and a result
// must not depend on which. A loop that begins during another, even inside it,
// runs on its caller alone as worker 0.
//
// For allocates nothing, provided that body was made beforehand.
func (p *Pool) For(items, workers int, body func(worker, item int)) {
	if workers > 1 {
		spare := int(p.procs.Load() - max(running.Load()-1, 0))
		workers = min(workers, items, p.Threads(), spare)
	}
	if workers <= 1 || !p.busy.CompareAndSwap(false, true) {
		for item := range items {
			body(0, item)
		}
		return
	}
	l := loop(p.loop.Load()).next(workers, min(items, maxChunks))
	if int32(workers) > p.widest.Load() {
		p.widest.Store(int32(workers))
	}
	p.items, p.body = items, body
	p.finished.Store(0)
	p.loop.Store(uint64(l))
	for w := 1; w < workers; w++ {
		p.shares[w].wake()
	}
	p.lead(l)

	failure := p.failure.Load()
	if failure != nil {
		p.failure.Store(nil)
	}
	p.body = nil
	p.busy.Store(false)
	if failure != nil {
		panic(*failure)
	}
}

// Split returns the bounds of one of parts nearly equal pieces of [0, n).
func Split(n, parts, part int) (lo, hi int) { return n * part / parts, n * (part + 1) / parts }

// PartsEach returns how many ways to split each of some items, so that the workers have about
// equal shares.
func PartsEach(workers, items int) int {
	if items >= 4*workers {
		return 1
	}
	parts := 1
	for items*parts%workers != 0 {
		parts++
	}
	return parts
}

// lead does the caller's part of a loop and waits for the rest.
func (p *Pool) lead(l loop) {
	p.drain(l, 0, 0)
	done := func() bool { return p.finished.Load() == int64(l.chunks()) }
	// Looking at the others' shares slows them, so first give them a moment.
	if l.chunks() == l.workers() && poll(done) {
		return
	}
	p.steal(l, 0)
	p.shares[0].await(done)
}

// serve is a worker's life.
func (p *Pool) serve(w int) {
	var last, l loop
	wanted := func() bool {
		l = loop(p.loop.Load())
		return l != last && w < l.workers() || p.closed.Load()
	}
	for p.shares[w].sleep(wanted); !p.closed.Load(); p.shares[w].await(wanted) {
		last = l
		p.drain(l, w, w)
		if l.chunks() > l.workers() {
			p.steal(l, w)
		}
	}
}

func (p *Pool) steal(l loop, w int) {
	for i := 1; i < l.workers(); i++ {
		p.drain(l, w, (w+i)%l.workers())
	}
}

// drain has worker w run what is left of owner's share.
func (p *Pool) drain(l loop, w, owner int) {
	lo, hi := Split(l.chunks(), l.workers(), owner)
	count := 0
	for taken := 0; taken < hi-lo; count++ {
		if taken = p.claim(l, owner, hi-lo); taken == 0 {
			break
		}
		p.run(l, w, lo+taken-1)
	}
	if count > 0 && p.finished.Add(int64(count)) == int64(l.chunks()) && w != 0 {
		p.shares[0].wake()
	}
}

// claim takes the next chunk of a share. It returns how many are then taken, or
// 0 if none was left. Holding a chunk keeps the loop from ending, which makes it
// safe to read the loop's body.
func (p *Pool) claim(l loop, owner, size int) int {
	progress := &p.shares[owner].progress
	for {
		old := loop(progress.Load())
		taken := 0
		if old.serial() == l.serial() {
			taken = old.chunks()
		}
		if taken == size || loop(p.loop.Load()) != l {
			return 0
		}
		if progress.CompareAndSwap(uint64(old), uint64(l.withChunks(taken+1))) {
			return taken + 1
		}
	}
}

func (p *Pool) run(l loop, w, chunk int) {
	defer func() {
		if r := recover(); r != nil {
			p.failure.Store(new(r))
		}
	}()
	lo, hi := chunk, chunk+1
	if p.items > maxChunks {
		lo, hi = Split(p.items, l.chunks(), chunk)
	}
	for item := lo; item < hi; item++ {
		p.body(w, item)
	}
}

// loop packs a serial number and the counts of workers and chunks into a word
// that can be read atomically. A chunk is one item unless there are very many.
type loop uint64

const (
	chunkBits, workerBits = 12, 10
	maxChunks, maxWorkers = 1<<chunkBits - 1, 1<<workerBits - 1
)

func (l loop) chunks() int           { return int(l & maxChunks) }
func (l loop) workers() int          { return int(l >> chunkBits & maxWorkers) }
func (l loop) serial() loop          { return l >> (chunkBits + workerBits) }
func (l loop) withChunks(n int) loop { return l&^maxChunks | loop(n) }

func (l loop) next(workers, chunks int) loop {
	return ((l.serial()+1)<<workerBits|loop(workers))<<chunkBits | loop(chunks)
}
