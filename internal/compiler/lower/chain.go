package lower

import (
	"cmp"
	"slices"
)

// This file finds the jobs that a device with rich loops runs as one loop: those that go
// through the same elements between the same two kernels. Their [space] says whether they can.

// link is a job's part in the forming of chains.
type link struct {
	order   int // among the jobs
	chain   *chain
	cuts    []int // as in [sweep.cuts]
	steps   int
	escapes bool // whether anything outside the chain reads what it writes
	level   *level
	seen    int // the last of the level's searches that came here
}

// level is what the jobs between the same two kernels share.
type level struct {
	readers  map[*Buffer][]*job // of whole tensors
	spans    []span             // ascending and apart; each chain lies within one
	searches int
}

// span is the jobs from one place in their order to another.
type span struct{ first, last int }

// spanFrom returns the start of the span that a place in the order is in, or else the place, and
// the spans before that. Nothing before the start depends on anything after it.
func (l *level) spanFrom(place int) (start int, before []span) {
	before = l.spans
	for len(before) > 0 && before[len(before)-1].last >= place {
		place = min(place, before[len(before)-1].first)
		before = before[:len(before)-1]
	}
	return place, before
}

// chain is jobs of one sweep each, in their order.
type chain struct {
	jobs []*job
	space
}

// Limits on a chain, and on the search for one.
const (
	maxLinks      = 12
	maxChainSteps = 256
	maxSiblings   = 4
	maxSearched   = 128
)

// chainLoops replaces jobs with their chains, and assigns the stages anew.
func (l *lowerer) chainLoops(results []Ref) {
	levels := map[int]*level{}
	for i, j := range l.jobs {
		if levels[j.stage.level] == nil {
			levels[j.stage.level] = &level{readers: map[*Buffer][]*job{}}
		}
		j.link = &link{order: i, level: levels[j.stage.level]}
		if j.late || j.final || len(j.sweeps) != 1 || !j.sweeps[0].isStraight() {
			continue
		}
		j.link.cuts = j.sweeps[0].cuts()
		j.link.steps = j.sweeps[0].value.steps()
		j.link.chain = &chain{jobs: []*job{j}}
		j.followWriters()
		j.joinSiblings()
	}
	for _, j := range l.jobs {
		for _, r := range j.reads {
			if r.writer != nil && r.writer.link.chain != j.link.chain {
				r.writer.link.escapes = true
			}
		}
	}
	for _, ref := range results {
		if ref.Buffer != nil && l.made(ref.Buffer) {
			ref.Buffer.writer.link.escapes = true
		}
	}
	l.jobs = withChainsFused(l.jobs)
	assignStages(afterWriters(l.jobs))
}

// mayJoin reports whether another job is in a chain that j's might merge with.
func (j *job) mayJoin(other *job) bool {
	if other == nil || other.link.chain == nil || other.link.chain == j.link.chain {
		return false
	}
	return other.link.level == j.link.level && other.sweeps[0].shape.Size() == j.sweeps[0].shape.Size()
}

// followWriters joins j to the chains whose results it reads: to all if that can be done, and
// otherwise to as many as it can, the latest first.
func (j *job) followWriters() {
	var writers []*job
	for _, r := range j.reads {
		if j.mayJoin(r.writer) && !slices.Contains(writers, r.writer) {
			writers = append(writers, r.writer)
		}
	}
	if len(writers) == 0 || join(append(writers, j)...) {
		return
	}
	slices.SortFunc(writers, byOrder)
	for _, writer := range slices.Backward(writers) {
		if j.mayJoin(writer) {
			join(writer, j)
		}
	}
}

// joinSiblings joins j to the last few jobs that read the same tensors.
func (j *job) joinSiblings() {
	readers := j.link.level.readers
	s := j.sweeps[0]
	for _, e := range s.loads {
		siblings := readers[e.buffer]
		if slices.Contains(s.strides(e.roughView()), 0) || len(siblings) > 0 && siblings[len(siblings)-1] == j {
			continue
		}
		for _, sibling := range slices.Backward(siblings[max(len(siblings)-maxSiblings, 0):]) {
			if j.mayJoin(sibling) {
				join(sibling, j)
			}
		}
		readers[e.buffer] = append(siblings, j)
	}
}

func byOrder(a, b *job) int { return cmp.Compare(a.link.order, b.link.order) }

// join merges the chains of some jobs, if they can be one loop.
func join(some ...*job) bool {
	var jobs []*job
	for _, j := range some {
		jobs = append(jobs, j.link.chain.jobs...)
	}
	slices.SortFunc(jobs, byOrder)
	jobs = slices.Compact(jobs)
	steps := 0
	for _, j := range jobs {
		steps += j.link.steps
	}
	if len(jobs) > maxLinks || steps > maxChainSteps {
		return false
	}
	first, last := jobs[0].link, jobs[len(jobs)-1].link
	shared, ok := spaceOf(jobs)
	if !ok {
		return false
	}
	start, before := first.level.spanFrom(first.order)
	if first.level.mayAwaitThemselves(jobs, start) {
		return false
	}
	before = append(before, span{start, last.order})
	first.level.spans = before
	merged := &chain{jobs, shared}
	for _, j := range jobs {
		j.link.chain = merged
	}
	return true
}

// mayAwaitThemselves reports whether some of the level's jobs read what depends on one of them
// by way of others, from a place in the order on. After a long search it says that they may.
func (l *level) mayAwaitThemselves(jobs []*job, start int) bool {
	l.searches++
	var awaited []*job
	await := func(j *job) {
		// A kernel comes before all loops of its level.
		if j != nil && j.sweeps != nil && j.link.level == l && j.link.order >= start && j.link.seen != l.searches {
			j.link.seen = l.searches
			awaited = append(awaited, j)
		}
	}
	for _, j := range jobs {
		for _, r := range j.reads {
			if !slices.Contains(jobs, r.writer) {
				await(r.writer)
			}
		}
	}
	for i := 0; i < len(awaited); i++ {
		j := awaited[i]
		if i == maxSearched || slices.Contains(jobs, j) {
			return true
		}
		for _, r := range j.reads {
			await(r.writer)
		}
		if c := j.link.chain; c != nil {
			for _, other := range c.jobs {
				await(other)
			}
		}
	}
	return false
}

// withChainsFused returns the jobs with the first of each chain doing the work of all.
func withChainsFused(jobs []*job) []*job {
	heads := map[*job]*job{}
	var kept []*job
	for _, j := range jobs {
		c := j.link.chain
		if c == nil || !c.gains {
			kept = append(kept, j)
			continue
		}
		heads[j] = c.jobs[0]
		if j != c.jobs[0] {
			continue
		}
		var reads []read
		for _, member := range c.jobs {
			reads = append(reads, member.reads...)
		}
		j.sweeps = c.sweeps(c.jobs)
		j.reads = slices.DeleteFunc(reads, func(r read) bool { return slices.Contains(c.jobs, r.writer) })
		j.chained = true
		kept = append(kept, j)
	}
	for _, j := range kept {
		for i, r := range j.reads {
			j.reads[i].writer = cmp.Or(heads[r.writer], r.writer)
		}
	}
	return kept
}

// afterWriters returns the jobs with each after those that it reads from.
func afterWriters(jobs []*job) []*job {
	sorted := make([]*job, 0, len(jobs))
	var visit func(j *job)
	visit = func(j *job) {
		if j == nil || j.link == nil {
			return
		}
		j.link = nil
		for _, r := range j.reads {
			visit(r.writer)
		}
		sorted = append(sorted, j)
	}
	for _, j := range jobs {
		visit(j)
	}
	return sorted
}
