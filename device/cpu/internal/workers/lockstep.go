package workers

import "sync/atomic"

// Lockstep runs teams of parts through a series of steps. No part may begin a step until
// its whole team has done the one before. The workers watch each other, which takes about
// half as long as to end a loop and begin another.
//
// As in a loop, nobody waits for a worker that has no core: the others do its part.
type Lockstep struct {
	pool   *Pool
	parts  []stepper
	team   int // consecutive parts
	body   func(worker, part, step int)
	attend func(worker, part int)
	steps  int64
	ended  atomic.Bool
}

// stepper counts one part's steps.
type stepper struct {
	_       cacheLine
	claimed atomic.Int64
	_       cacheLine
	done    atomic.Int64
	tended  atomic.Bool // a worker is keeping up with the part
}

// NewLockstep returns a Lockstep whose body is called as that of [Pool.For] is.
func (p *Pool) NewLockstep(teams, partsEach int, body func(worker, part, step int)) *Lockstep {
	l := &Lockstep{pool: p, parts: make([]stepper, teams*partsEach), team: partsEach, body: body}
	l.attend = l.tend
	return l
}

// Run takes the parts through so many steps. It allocates nothing.
func (l *Lockstep) Run(steps, workers int) {
	l.steps = int64(steps)
	l.ended.Store(false)
	for i := range l.parts {
		l.parts[i].claimed.Store(0)
		l.parts[i].done.Store(0)
		l.parts[i].tended.Store(false)
	}
	l.pool.For(len(l.parts), workers, l.attend)
}

// End has a run return once the steps that are under way are done.
func (l *Lockstep) End() { l.ended.Store(true) }

// tend joins in at the current step, and stays until the last is done.
func (l *Lockstep) tend(worker, part int) {
	returned := false
	defer func() {
		if !returned {
			l.End() // or the others would wait for ever
		}
	}()
	own, first := &l.parts[part], part-part%l.team
	for step := max(own.claimed.Load()-1, 0); step < l.steps && !l.ended.Load(); step++ {
		if !own.tended.Load() {
			own.tended.Store(true)
		}
		l.try(worker, part, step)
		if l.slowest(first) > step {
			continue
		}
		for i := 1; i <= l.team; i++ {
			l.await(worker, first+(part+i)%l.team, step)
		}
	}
	returned = true
}

// slowest returns the steps that a whole team has done. Having no branch, it fetches the
// other cores' lines all at once.
func (l *Lockstep) slowest(first int) int64 {
	steps := l.steps
	for i := range l.team {
		steps = min(steps, l.parts[first+i].done.Load())
	}
	return steps
}

// try does a step of a part, unless another worker has begun it.
func (l *Lockstep) try(worker, part int, step int64) bool {
	s := &l.parts[part]
	if s.claimed.Load() != step || !s.claimed.CompareAndSwap(step, step+1) {
		return false
	}
	l.body(worker, part, int(step))
	s.done.Store(step + 1)
	return true
}

// await returns once a step of a part is done, by this worker if need be.
func (l *Lockstep) await(worker, part int, step int64) {
	s := &l.parts[part]
	done := func() bool { return s.done.Load() > step }
	for polls := 1; !done() && !l.ended.Load(); polls++ {
		late := polls%pollsPerYield == 0
		if (late || !s.tended.Load()) && l.try(worker, part, step) {
			s.tended.Store(false)
		} else if !poll(done) && late {
			yield()
		}
	}
}
