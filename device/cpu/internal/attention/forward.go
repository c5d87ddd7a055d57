package attention

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// fewQueries is the most for which packing the keys and the values does not pay.
const fewQueries = 3

// logSums holds each query's log-sum-exp in two parts. As one number, a large penalty on all
// of a query's keys would round the sum away.
type logSums[T gemm.Float] struct {
	peaks []T // the highest score, or 0 if no key is seen
	// totals holds the sum of the exponentials below the peak while the blocks pass, and then its reciprocal.
	totals []T
}

func (p *plan[T]) carveLogSums(c *carver) logSums[T] {
	return logSums[T]{peaks: carve[T](c, p.allQueries()), totals: carve[T](c, p.allQueries())}
}

// of returns a tile's part.
func (l logSums[T]) of(p *plan[T], t tile) (peaks, totals []T) {
	first := p.perQuery.at(t)
	return l.peaks[first:][:t.count], l.totals[first:][:t.count]
}

// forward is one worker's state.
type forward[T gemm.Float] struct {
	scorer[T]
	team     team
	unpacked bool
	outputs  []T
	logSums  logSums[T]

	packedValues gemm.Packed[T]
	// Scratch.
	packing, shifts, factors, sums []T
}

// Forward returns the kernel of an [ir.Attention].
func Forward[T gemm.Float](h Host, op ir.Attention, in []ir.Type) Kernel {
	p := newPlan[T](h, op.Attending, in)
	// A gradient must find the very scores that the sums were made of.
	unpacked := p.Queries*p.group() <= fewQueries && !op.Train
	team := p.divide(1, true)
	packing := p.engine.PackedLen(p.block, p.ValueWidth)
	if unpacked {
		widest := max(p.block, p.Width, p.ValueWidth)
		packing = p.engine.ScratchFor(widest, widest)
	}
	staff := func(work, reserve *carver, m Memory) []*forward[T] {
		sums := p.carveLogSums(reserve)
		workers := make([]*forward[T], team.workers)
		for i := range workers {
			workers[i] = &forward[T]{
				scorer:   p.newScorer(work, m.In),
				team:     team,
				unpacked: unpacked,
				outputs:  elements[T](m.Out[0]),
				logSums:  sums,
				packing:  carve[T](work, packing),
				shifts:   carve[T](work, p.rows),
				factors:  carve[T](work, p.rows),
				sums:     carve[T](work, max(p.rows, p.ValueWidth)),
			}
		}
		return workers
	}
	bind := func(m Memory) (workers []*forward[T], k Kernel) {
		work := &carver{work: m.Work}
		if !op.Train {
			workers = staff(work, work, m)
			return workers, Kernel{Workspace: work.used}
		}
		reserve := &carver{work: m.Out[1]}
		workers = staff(work, reserve, m)
		return workers, Kernel{Workspace: work.used, Reserve: reserve.used}
	}
	_, k := bind(Memory{In: make([][]byte, len(in)), Out: make([][]byte, 2)})
	k.Bind = func(m Memory) func() {
		workers, _ := bind(m)
		body := func(worker, index int) { workers[worker].run(p.itemOf(team, index)) }
		return func() { p.pool.For(team.items, team.workers, body) }
	}
	return k
}

// run looks for numbers at hidden keys that could leak only once one may have.
func (f *forward[T]) run(it item) {
	f.attend(it, false)
	if f.guards && !f.yieldedFinite(it) {
		f.attend(it, true)
	}
}

func (f *forward[T]) attend(it item, guarded bool) {
	length := f.length(it.row)
	for i := it.share; i < f.tiles(); i += f.team.shares {
		t := f.tileOf(it, i)
		peaks, totals := f.logSums.of(f.plan, t)
		for q := range peaks {
			peaks[q] = f.never
		}
		clear(totals)
		if length == 0 {
			f.clearRows(f.outputOf(t))
		}
	}
	for first := 0; first < length; first += f.block {
		f.load(it, first)
		if guarded {
			f.guard()
		}
		if !f.unpacked {
			f.packKeys()
			f.packedValues = f.engine.Pack(f.packing, f.current.values)
		}
		for i := it.share; i < f.tiles(); i += f.team.shares {
			f.visit(f.tileOf(it, i))
		}
	}
	for i := it.share; i < f.tiles(); i += f.team.shares {
		f.finish(f.tileOf(it, i))
	}
}

func (f *forward[T]) outputOf(t tile) gemm.Matrix[T] {
	return matrix(f.outputs, f.output, t, f.ValueWidth)
}

// visit adds the current block's values to a tile's output, by weights that lack their divisor.
func (f *forward[T]) visit(t tile) {
	output, fresh := f.outputOf(t), f.current.first == 0
	keys := f.current.count
	if !f.unpacked {
		keys = f.reach(t)
	}
	if keys == 0 {
		if fresh {
			f.clearRows(output)
		}
		return
	}
	var weights gemm.Matrix[T]
	if f.unpacked {
		weights = f.scoreUnpacked(t)
	} else {
		weights = f.score(t, f.scaledQueries(t), keys)
	}
	factors := f.weigh(t, weights)
	var sum gemm.Epilogue[T]
	if !fresh {
		f.scaleRows(output, output, column(factors))
		sum.Add = output.Data
	}
	for i := 0; f.drops && i < t.count; i++ {
		f.draw(t, i, keys)
		f.drop(rowOf(weights, i))
	}
	if f.unpacked {
		f.engine.Mul(output, weights, f.current.values, sum, f.packing)
	} else {
		f.engine.MulPacked(output, weights, f.packedValues, sum)
	}
}

// scoreUnpacked is [scorer.score] by dot products with the keys where they lie.
func (f *forward[T]) scoreUnpacked(t tile) gemm.Matrix[T] {
	b := &f.current
	scaled := f.scaledQueries(t)
	scores := compact(f.scores, t.count, b.count)
	for i := range t.count {
		f.engine.Mul(scores.Slice(i, i+1, 0, b.count), scaled.Slice(i, i+1, 0, f.Width), b.keys.T(), gemm.Epilogue[T]{Bias: b.poison}, f.packing)
	}
	f.adjust(t, scores)
	return scores
}

// weigh turns scores into exponentials below the peaks so far, and adds them to the totals. It
// returns the factors that bring earlier sums down to the new peaks.
func (f *forward[T]) weigh(t tile, scores gemm.Matrix[T]) []T {
	peaks, totals := f.logSums.of(f.plan, t)
	shifts, factors, sums := f.shifts[:t.count], f.factors[:t.count], f.sums[:t.count]
	f.rowMax(vec.At(shifts), rowsOf(scores), scores.Rows, scores.Cols)
	for i, earlier := range peaks {
		peaks[i] = max(earlier, shifts[i])
		shifts[i] = f.shiftFor(peaks[i])
		factors[i] = earlier - shifts[i]
	}
	apply(f.exp, factors, factors, nil)
	f.exponentiate(scores, shifts, sums)
	for i, sum := range sums {
		totals[i] = totals[i]*factors[i] + sum
	}
	return factors
}

// shiftFor avoids ∞-∞ for a query that has seen nothing.
func (f *forward[T]) shiftFor(peak T) T {
	if peak == f.never {
		return 0
	}
	return peak
}

// finish divides a tile's output by its totals.
func (f *forward[T]) finish(t tile) {
	peaks, totals := f.logSums.of(f.plan, t)
	factors := f.factors[:t.count]
	for i, total := range totals {
		peaks[i] = f.shiftFor(peaks[i])
		if total != 0 || f.Bare {
			totals[i] = 1 / total
		}
		factors[i] = totals[i] * f.keptScale
	}
	output := f.outputOf(t)
	f.scaleRows(output, output, column(factors))
}

func (f *forward[T]) yieldedFinite(it item) bool {
	sums := f.sums[:f.ValueWidth]
	for i := it.share; i < f.tiles(); i += f.team.shares {
		output := f.outputOf(f.tileOf(it, i))
		f.columnSum(vec.At(sums), rowsOf(output), output.Rows, output.Cols)
		f.rowSum(vec.At(f.factors), vec.Rows{At: vec.At(sums)}, 1, len(sums))
		if !isFinite(f.factors[0]) {
			return false
		}
	}
	return true
}
