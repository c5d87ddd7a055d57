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
	maxSearched   = 256
)

// stream is a tensor that is read whole, between two kernels.
type stream struct {
	buffer *Buffer
	level  int
}

// chainLoops replaces jobs with their chains, and assigns the stages anew.
func (l *lowerer) chainLoops(results []Ref) {
	readers := map[stream][]*job{}
	for i, j := range l.jobs {
		j.link = &link{order: i}
		if j.late || j.final || len(j.sweeps) != 1 || !j.sweeps[0].isStraight() {
			continue
		}
		j.link.cuts = j.sweeps[0].cuts()
		j.link.steps = j.sweeps[0].value.steps()
		j.link.chain = &chain{jobs: []*job{j}}
		j.followWriters()
		j.joinSiblings(readers)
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
	return other.stage.level == j.stage.level && other.sweeps[0].shape.Size() == j.sweeps[0].shape.Size()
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
func (j *job) joinSiblings(readers map[stream][]*job) {
	s := j.sweeps[0]
	for _, e := range s.loads {
		key := stream{e.buffer, j.stage.level}
		siblings := readers[key]
		if slices.Contains(s.strides(e.roughView()), 0) || len(siblings) > 0 && siblings[len(siblings)-1] == j {
			continue
		}
		for _, sibling := range slices.Backward(siblings[max(len(siblings)-maxSiblings, 0):]) {
			if j.mayJoin(sibling) {
				join(sibling, j)
			}
		}
		readers[key] = append(siblings, j)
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
	shared, ok := spaceOf(jobs)
	if !ok || mayAwaitThemselves(jobs) {
		return false
	}
	merged := &chain{jobs, shared}
	for _, j := range jobs {
		j.link.chain = merged
	}
	return true
}

// mayAwaitThemselves reports whether some jobs of one level read what depends on one of them
// by way of others. After a long search it says that they may.
func mayAwaitThemselves(jobs []*job) bool {
	level := jobs[0].stage.level
	var awaited []*job
	await := func(j *job) {
		// A kernel comes before all loops of its level.
		if j != nil && j.sweeps != nil && j.stage.level == level && !slices.Contains(awaited, j) {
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
