package rnn

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/ir"
)

// Split divides the work of a step. The directions of a layer always run side by
// side.
type Split struct {
	// Groups divides the rows. Groups need not wait for each other, but each reads
	// all of the weights.
	Groups int
	// Shares divides the units, and with them the weights. Shares wait for each
	// other at every step.
	Shares int
	// Wavefront runs the layers side by side, each a span of steps behind the one
	// below.
	Wavefront bool
}

// Whole is the split that divides nothing.
var Whole = Split{Groups: 1, Shares: 1}

func (s Split) String() string {
	name := fmt.Sprintf("rows%d-units%d", s.Groups, s.Shares)
	if s.Wavefront {
		name += "-wavefront"
	}
	return name
}

const (
	shareUnit = 16 // units; a cache line of float32
	// A narrower share would leave the product too few sums to work on at once.
	minShare = 48
	// minStep is the least work, in nanoseconds, that repays waiting for the other
	// cores.
	minStep = 600
	// Beside a step of longStep nanoseconds, that wait is nothing.
	longStep = 50_000
	// A product with fewer rows than this is held up by reading the weights.
	fewRows = 3
)

// Splits lists the ways worth trying to divide a stack, the likeliest first.
func Splits(host Host, r ir.Recurrence, in []ir.Type) []Split {
	g := geometryOf(r, in)
	step := gemm.New[float32](host.Level).Nanoseconds(max(g.batch, fewRows) * g.gates * g.width)
	if in[ir.RecurrentWeights.Operand(0)].DType == ir.Int8 {
		step /= 4
	}
	if host.Pool.Workers(step*g.steps*g.Passes()) == 1 {
		return []Split{Whole}
	}
	threads := host.Pool.Threads()
	cores := gemm.CeilDiv(threads, g.directions)
	units, byRows := g.byUnits(step, cores), Split{Groups: min(cores, max(g.batch/fewRows, 1)), Shares: 1}
	splits := []Split{units, byRows}
	const cached = 512 << 10 // bytes of weights that any core's cache holds
	if byRows.Groups == cores && (g.gates*g.width*4 <= cached || g.batch/cores >= 24) || units == Whole {
		splits = []Split{byRows, units}
	}
	if g.directions == 1 && g.Layers > 1 && g.steps >= 4*minSpan {
		wave := g.byUnits(step, max(threads/g.Layers, 1))
		wave.Wavefront = true
		if best := splits[0]; 2*best.Groups*best.Shares <= threads {
			splits = slices.Insert(splits, 0, wave)
		} else if step < longStep {
			splits = append(splits, wave)
		}
	}
	if splits[0] != Whole && step*g.steps > longStep && (step > 4*minStep || splits[0].Wavefront) {
		// One core can win only while the machine is busy, and a choice is kept.
		splits = slices.DeleteFunc(splits, func(s Split) bool { return s == Whole && g.directions == 1 })
	}
	return slices.Compact(splits)
}

// byUnits divides a step's units among cores as far as that pays, and then its
// rows.
func (g *geometry) byUnits(step, cores int) Split {
	cores = min(cores, max(step/minStep, 1))
	best := Whole
	for shares := min(cores, max(min(g.Hidden, g.width)/minShare, 1)); shares >= 1; shares-- {
		s := Split{Groups: min(cores/shares, max(g.batch/fewRows, 1)), Shares: shares}
		if g.load(s) < g.load(best) {
			best = s
		}
	}
	return best
}

// load compares the time that the busiest core takes over a step.
func (g *geometry) load(s Split) int {
	widest := 0
	for share := range s.Shares {
		widest = max(widest, s.share(g.Hidden, share).len())
	}
	return (gemm.CeilDiv(g.batch, s.Groups) + 1) * (widest + shareUnit/2)
}

// share returns one share of n units.
func (s Split) share(n, share int) span {
	lo, hi := workers.Split(gemm.CeilDiv(n, shareUnit), s.Shares, share)
	return span{lo * shareUnit, min(hi*shareUnit, n)}
}

// group returns one group of n rows.
func (s Split) group(n, group int) span {
	if s.Groups == 1 {
		return span{0, n}
	}
	lo, hi := workers.Split(n, s.Groups, group)
	return span{lo, hi}
}

// part is one core's part of a pass's step.
type part struct {
	worker       int
	group, share int
	units, width span // the share of Hidden and of h's width
}

// sweeper runs the steps of several passes side by side.
type sweeper struct {
	pool   *workers.Pool
	team   int
	phases int
	// independent says that no part ever reads what another wrote.
	independent bool
	parts       []part
	passes      []int // of each part

	first, count int // the steps to run
	phase        int
	one, all     func(worker, item int)
}

// newSweeper takes the function that does a part of the k-th step of a sweep.
func newSweeper(g *geometry, split Split, pool *workers.Pool, passes int, do func(pass, k, phase int, p *part)) *sweeper {
	s := &sweeper{pool: pool, phases: g.phases(), independent: split.Shares == 1 && (split.Groups == 1 || !g.ragged)}
	for pass := range passes {
		for share := range split.Shares {
			for group := range split.Groups {
				s.parts = append(s.parts, part{group: group, share: share, units: split.share(g.Hidden, share), width: split.share(g.width, share)})
				s.passes = append(s.passes, pass)
			}
		}
	}
	s.team = len(s.parts)
	if split == Whole {
		const stepNanoseconds, multiplyAddsPerNanosecond = 100, 50
		s.team = pool.Workers(passes * g.steps * (stepNanoseconds + g.batch*g.gates*g.width/multiplyAddsPerNanosecond))
	}
	// A worker writes its number into its own copy of the part.
	own := make([]struct {
		part
		_ [2 * cacheLine]byte
	}, pool.Threads())
	adopt := func(worker, item int) *part {
		p := &own[worker].part
		*p = s.parts[item]
		p.worker = worker
		return p
	}
	s.one = func(worker, item int) { do(s.passes[item], s.first, s.phase, adopt(worker, item)) }
	s.all = func(worker, item int) {
		p := adopt(worker, item)
		for k := range s.count {
			for phase := range s.phases {
				do(s.passes[item], k, phase, p)
			}
		}
	}
	return s
}

func (s *sweeper) run(steps int) {
	if s.independent {
		s.count = steps
		s.pool.For(len(s.parts), s.team, s.all)
		return
	}
	for s.first = 0; s.first < steps; s.first++ {
		for s.phase = 0; s.phase < s.phases; s.phase++ {
			s.pool.For(len(s.parts), s.team, s.one)
		}
	}
}
