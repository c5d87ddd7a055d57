// Package fused runs [ir.Fused] on the vector kernels.
//
// A loop is cut into tiles of two axes, small enough that a tile of each live
// value stays in the first-level cache. Its body becomes a list of steps, each
// one kernel over a whole tile, so that interpreting costs little per element.
// Dense operands and results are used where they lie; others are moved through a
// register. Values that are constant along an axis are computed at their own,
// smaller size, and only when they change. In a large loop, the steps that vary all over a
// tile become one, which package nest compiles.
package fused

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Kernel is a planned op.
type Kernel struct {
	vec *vec.Kernels
	// types lists the operands, the results and then the partial results of long
	// reductions. In this package an ir.Access's Operand is a place in this list.
	types     []ir.Type
	partials  []int // their offsets in the workspace
	workspace int
	bytes     int       // of the operands
	chained   int       // the fewest elements of a loop with a chain
	stages    [][]*loop // each reads what the one before wrote
}

// Plan tiles op's loops, given its operands' types and whether it is in the body of a loop.
func Plan(kernels *vec.Kernels, op ir.Fused, in []ir.Type, repeats bool) *Kernel {
	k := &Kernel{vec: kernels, chained: minChainedElements, types: slices.Concat(in, op.Out)}
	if repeats {
		k.chained = minRepeatedElements
	}
	for _, t := range in {
		k.bytes += t.Bytes()
	}
	for _, l := range op.Loops {
		l.Stores = slices.Clone(l.Stores)
		for i := range l.Stores {
			l.Stores[i].Access.Operand += len(in)
		}
		k.add(0, l)
	}
	return k
}

// Workspace returns the bytes of scratch memory that a run needs.
func (k *Kernel) Workspace() int { return k.workspace }

func (k *Kernel) add(stage int, source ir.Loop) {
	l := k.tile(source)
	if axis, extent := l.cut(); extent > 0 {
		pieces, total := k.splitReduction(source, axis, extent)
		for _, piece := range pieces {
			k.place(stage, k.tile(piece))
		}
		k.add(stage+1, total)
		return
	}
	k.place(stage, l)
}

func (k *Kernel) place(stage int, l *loop) {
	if stage == len(k.stages) {
		k.stages = append(k.stages, nil)
	}
	k.stages[stage] = append(k.stages[stage], l)
}

// Bind returns the function that runs the op on the given memory.
func (k *Kernel) Bind(pool *workers.Pool, scratch *Scratch, in, out [][]byte, work []byte) func() {
	tensors := slices.Concat(in, out)
	for _, offset := range k.partials {
		tensors = append(tensors, work[offset:][:k.types[len(tensors)].Bytes()])
	}
	var calls []call
	for _, stage := range k.stages {
		calls = append(calls, k.bindStage(pool, scratch, stage, tensors)...)
	}
	calls = scratch.keep(calls)
	return func() { perform(calls) }
}

// bindStage shares out all the loops at once, so that many small ones, as in an
// optimizer's step, still fill the cores.
func (k *Kernel) bindStage(pool *workers.Pool, scratch *Scratch, stage []*loop, tensors [][]byte) []call {
	const (
		jobsPerWorker      = 8
		minJobNanoseconds  = 8000
		minPartNanoseconds = 250
	)
	total := 0
	for _, l := range stage {
		total += l.nanoseconds
	}
	team := pool.Workers(total)
	if team == 1 {
		var calls []call
		for _, l := range stage {
			calls = append(calls, k.compile(l, scratch, tensors).newFrame(scratch, 0).calls(0, l.tiles)...)
		}
		return calls
	}

	grain := total / team / min(max(total/team/minJobNanoseconds, 1), jobsPerWorker)
	shares := make([]share, team)
	for _, l := range stage {
		p := k.compile(l, scratch, tensors)
		frames := make([]*frame, team)
		for w := range frames {
			frames[w] = p.newFrame(scratch, w)
		}
		groups := l.tiles / l.chain
		parts := min(max(l.nanoseconds/grain, 1), groups)
		// Worker w takes the w-th part of a loop, as it did of the kernel before, which has left
		// that part in its cache.
		isShared := groups >= team && l.nanoseconds >= team*minPartNanoseconds
		if isShared {
			parts = min(intmath.RoundUp(parts, team), groups/team*team)
		}
		for part := range parts {
			owner := part * team / parts
			if !isShared {
				owner = idlest(shares)
			}
			lo, hi := workers.Split(groups, parts, part)
			shares[owner].add(frames, lo*l.chain, hi*l.chain, l.nanoseconds*(hi-lo)/groups, grain)
		}
	}
	each := len(slices.MaxFunc(shares, func(a, b share) int { return len(a.jobs) - len(b.jobs) }).jobs)
	body := func(worker, item int) {
		if jobs := shares[item/each].jobs; item%each < len(jobs) {
			perform(jobs[item%each].calls[worker])
		}
	}
	return []call{callOf(func() { pool.For(team*each, team, body) })}
}

// share is the jobs that one worker begins with.
type share struct {
	jobs        []job
	nanoseconds int
}

func idlest(shares []share) (owner int) {
	for i, s := range shares {
		if s.nanoseconds < shares[owner].nanoseconds {
			owner = i
		}
	}
	return owner
}

// add puts some tiles into the last job, unless that would take longer than grain.
func (s *share) add(frames []*frame, lo, hi, nanoseconds, grain int) {
	if len(s.jobs) == 0 || s.jobs[len(s.jobs)-1].nanoseconds+nanoseconds > grain {
		s.jobs = append(s.jobs, job{calls: make([][]call, len(frames))})
	}
	s.jobs[len(s.jobs)-1].add(frames, lo, hi, nanoseconds)
	s.nanoseconds += nanoseconds
}

// job is a part of a large loop, or several small ones.
type job struct {
	calls       [][]call // by worker, as each has its own registers
	nanoseconds int
}

func (j *job) add(frames []*frame, lo, hi, nanoseconds int) {
	for worker, f := range frames {
		j.calls[worker] = append(j.calls[worker], f.calls(lo, hi)...)
	}
	j.nanoseconds += nanoseconds
}
