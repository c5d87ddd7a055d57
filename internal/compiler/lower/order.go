package lower

import (
	"cmp"
	"slices"
)

// job is what must be scheduled as a whole: kernels, or the loops that fill a
// buffer between them.
type job struct {
	owner  *lowerer
	steps  []Step
	sweeps []*sweep
	reads  []read
	site   string
	final  bool // whether it writes the variables
	stage  stage
	// awaited says that a kernel needs the job, and late that it had better wait for the last.
	awaited, late bool
	// chained says that the sweeps are one loop, of a [chain].
	chained bool
	link    *link // while chains are formed
}

// read is a buffer that a job needs, and the job that fills it: nil if it is
// filled before the graph or the body starts.
type read struct {
	buffer *Buffer
	writer *job
}

func (j *job) read(b *Buffer) {
	r := read{buffer: b}
	if j.owner.made(b) {
		r.writer = b.writer
	}
	j.reads = append(j.reads, r)
}

// stage is a job's place in the order. The level counts the kernels on the
// longest path to it, and the depth the loops since the last of them. Jobs of
// one stage do not depend on one another.
type stage struct{ level, depth int }

func (s stage) compare(t stage) int {
	return cmp.Or(cmp.Compare(s.level, t.level), cmp.Compare(s.depth, t.depth))
}

func (l *lowerer) addSteps(steps ...Step) {
	j := &job{owner: l, steps: steps}
	for _, s := range steps {
		for _, ref := range s.In {
			if ref.Buffer != nil && ref.Buffer.writer != j {
				j.read(ref.Buffer)
			}
		}
		for _, ref := range s.Out {
			if ref.Buffer != nil {
				ref.Buffer.writer = j
			}
		}
	}
	l.jobs = append(l.jobs, j)
}

func (l *lowerer) addLoops(sweeps ...*sweep) *job {
	j := &job{owner: l, sweeps: sweeps, site: l.site}
	for _, s := range sweeps {
		for _, e := range s.loads {
			j.read(e.buffer)
		}
		if s.target.Variable == nil {
			s.target.writer = j
		}
	}
	l.jobs = append(l.jobs, j)
	return j
}

// maxJobsFused bounds the size of one fused kernel.
const maxJobsFused = 256

// emit puts the jobs in order. Each runs as early as it can, which frees its
// operands soonest: a weight's gradient follows the layer's, not the last one.
func (l *lowerer) emit(results []Ref) (steps []Step) {
	all := l.jobs
	assignStages(l.jobs)
	if l.richLoops {
		l.chainLoops(results)
	}
	slices.SortStableFunc(l.jobs, func(a, b *job) int { return a.stage.compare(b.stage) })
	for rest := l.jobs; len(rest) > 0; {
		n := 1
		if rest[0].sweeps == nil {
			steps = append(steps, rest[0].steps...)
		} else {
			for n < min(len(rest), maxJobsFused) && rest[n].stage == rest[0].stage {
				n++
			}
			steps = append(steps, l.fuse(rest[:n]))
		}
		rest = rest[n:]
	}
	for _, j := range all {
		*j = job{} // or the schedule's buffers would keep the whole graph alive
	}
	return steps
}

// assignStages takes jobs of which each comes after those that it reads from.
func assignStages(jobs []*job) {
	markLateJobs(jobs)
	last := 0
	for _, j := range jobs {
		j.place(0)
		last = max(last, j.stage.level)
	}
	for _, j := range jobs {
		switch {
		case j.final:
			j.stage = stage{level: last + 1}
		case j.late:
			j.place(last)
		default:
			j.place(0)
		}
	}
}

// place gives j the first stage after what it reads, from a level on.
func (j *job) place(level int) {
	j.stage = stage{level: level}
	for _, r := range j.reads {
		if r.writer != nil && r.writer.stage.compare(j.stage) > 0 {
			j.stage = r.writer.stage
		}
	}
	if j.sweeps == nil {
		j.stage = stage{level: j.stage.level + 1}
	} else {
		j.stage.depth++
	}
}

// markLateJobs finds the loops that had better wait for the last kernel, and share
// a launch: those that no kernel needs and that keep nothing alive by waiting,
// such as the gradients' norms.
func markLateJobs(jobs []*job) {
	kept := map[*Buffer]bool{}
	for _, j := range slices.Backward(jobs) {
		urgent := j.sweeps == nil || j.awaited
		j.late = !urgent
		for _, r := range j.reads {
			if j.final {
				kept[r.buffer] = true
			}
			if r.writer == nil {
				continue
			}
			r.writer.awaited = r.writer.awaited || urgent
			j.late = j.late && (kept[r.buffer] || r.buffer.Type.Shape.Size() == 1)
		}
	}
}
