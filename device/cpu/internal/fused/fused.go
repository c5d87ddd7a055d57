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
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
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
	stages    [][]*loop // each reads what the one before wrote
}

// Plan tiles op's loops, given its operands' types.
func Plan(kernels *vec.Kernels, op ir.Fused, in []ir.Type) *Kernel {
	k := &Kernel{vec: kernels, types: slices.Concat(in, op.Out)}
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
	runs := make([]func(), len(k.stages))
	for i, stage := range k.stages {
		runs[i] = k.bindStage(pool, scratch, stage, tensors)
	}
	return sequence(runs)
}

func sequence(runs []func()) func() {
	if len(runs) == 1 {
		return runs[0]
	}
	return func() {
		for _, run := range runs {
			run()
		}
	}
}

// job is a range of one loop's tiles.
type job struct {
	frames []*frame // by worker
	lo, hi int
}

// bindStage shares out all the loops at once, so that many small ones, as in an
// optimizer's step, still fill the cores.
func (k *Kernel) bindStage(pool *workers.Pool, scratch *Scratch, stage []*loop, tensors [][]byte) func() {
	const jobsPerWorker, minJobNanoseconds = 8, 8000
	total := 0
	for _, l := range stage {
		total += l.nanoseconds
	}
	team := pool.Workers(total)
	if team == 1 {
		runs := make([]func(), len(stage))
		for i, l := range stage {
			runs[i] = k.compile(l, tensors).newFrame(scratch, 0).whole()
		}
		return sequence(runs)
	}

	grain := total / team / min(max(total/team/minJobNanoseconds, 1), jobsPerWorker)
	var jobs []job
	for _, l := range stage {
		p, frames := k.compile(l, tensors), make([]*frame, team)
		for w := range frames {
			frames[w] = p.newFrame(scratch, w)
		}
		groups := l.tiles / l.chain
		parts := min(max(l.nanoseconds/grain, 1), groups)
		for part := range parts {
			lo, hi := workers.Split(groups, parts, part)
			jobs = append(jobs, job{frames, lo * l.chain, hi * l.chain})
		}
	}
	body := func(worker, item int) { j := &jobs[item]; j.frames[worker].run(j.lo, j.hi) }
	return func() { pool.For(len(jobs), team, body) }
}

// Scratch holds the registers of kernels that never run at once. Sharing them
// keeps them in the cache. The zero value is ready for use.
type Scratch struct {
	blocks [][]byte // by worker
}

const cacheLine = 64

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func (s *Scratch) block(worker, size int) unsafe.Pointer {
	const usual = 32 << 10
	for len(s.blocks) <= worker {
		s.blocks = append(s.blocks, nil)
	}
	if len(s.blocks[worker]) < size {
		block := make([]byte, max(2*size, usual)+cacheLine)
		s.blocks[worker] = block[-uintptr(vec.At(block))%cacheLine:]
	}
	return vec.At(s.blocks[worker])
}
