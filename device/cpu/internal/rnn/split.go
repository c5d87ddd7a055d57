package rnn

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/intmath"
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
	// Across has a scan's vectors run across its rows, which suits rows of a few numbers.
	Across bool
	// BFloats has the products round their factors to bfloat16.
	BFloats bool
}

// Whole is the split that divides nothing.
var Whole = Split{Groups: 1, Shares: 1}

func (s Split) String() string {
	name := fmt.Sprintf("rows%d-units%d", s.Groups, s.Shares)
	if s.Wavefront {
		name += "-wavefront"
	}
	if s.Across {
		name += "-across"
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
	// One with this many hardly notices them.
	manyRows = 24
	// cached is the bytes of weights that any core's cache holds.
	cached = 512 << 10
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
	cores := intmath.CeilDiv(threads, g.directions)
	units, byRows := g.byUnits(step, cores), Split{Groups: min(cores, max(g.batch/fewRows, 1)), Shares: 1}
	splits := []Split{units, byRows}
	if byRows.Groups == cores && (g.gates*g.width*4 <= cached || g.batch/cores >= manyRows) || units == Whole {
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
	return withFewerShares(slices.Compact(splits), g.batch)
}

// withFewerShares adds splits with half the shares. What waiting costs differs
// severalfold between processors, and grows with the number that wait.
func withFewerShares(splits []Split, batch int) []Split {
	for _, s := range splits {
		if s.Shares < 4 {
			continue
		}
		if s.Shares /= 2; batch >= 2*s.Groups*fewRows {
			s.Groups *= 2
		}
		if !slices.Contains(splits, s) {
			splits = append(splits, s)
		}
	}
	return splits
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
	fetch := 1 // rows that take as long as to read the weights
	if widest*g.Cell.Gates()*g.width*4 > 2*cached {
		fetch = 2 * fewRows
	}
	return (intmath.CeilDiv(g.batch, s.Groups) + fetch) * (widest + shareUnit/2)
}

// share returns one share of n units.
func (s Split) share(n, share int) span {
	lo, hi := workers.Split(intmath.CeilDiv(n, shareUnit), s.Shares, share)
	return span{lo * shareUnit, min(hi*shareUnit, n)}
}

// columns returns each share's units of some gates, which follow one another.
func (s Split) columns(gates []span) [][]span {
	if s.Shares == 1 {
		return [][]span{{{gates[0].lo, gates[len(gates)-1].hi}}}
	}
	columns := make([][]span, s.Shares)
	for share := range columns {
		for _, gate := range gates {
			if units := s.share(gate.len(), share); units.len() > 0 {
				columns[share] = append(columns[share], span{gate.lo + units.lo, gate.lo + units.hi})
			}
		}
	}
	return columns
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
	odd          bool // whether the step's number is
	group, share int
	units, width span // the share of Hidden and of h's width
}

// newSweeper returns the function that runs so many steps of several passes side by
// side. It takes the function that does a part of the k-th step.
func (s *stack[T]) newSweeper(passes int, do func(pass, k, phase int, p *part)) func(steps int) {
	g, split, pool := &s.geometry, s.Split, s.host.Pool
	var parts []part
	for range passes {
		for group := range split.Groups {
			for share := range split.Shares {
				parts = append(parts, part{group: group, share: share, units: split.share(g.Hidden, share), width: split.share(g.width, share)})
			}
		}
	}
	team, phases := len(parts), len(s.layer.Factors())
	if split == Whole {
		const stepNanoseconds, multiplyAddsPerNanosecond = 100, 50
		team = pool.Workers(passes * g.steps * (stepNanoseconds + g.batch*g.gates*g.width/multiplyAddsPerNanosecond))
	}
	// A worker writes into its own copy of the part.
	own := make([]struct {
		part
		_ [2 * cacheLine]byte
	}, pool.Threads())
	step := func(worker, item, turn int) {
		p, k := &own[worker].part, turn/phases
		*p = parts[item]
		p.worker, p.odd = worker, k%2 == 1
		do(item/(split.Shares*split.Groups), k, turn%phases, p)
	}
	together := split.Shares // parts that read what the others wrote
	if g.ragged {
		together *= split.Groups // rows move between groups as others end
	}
	if together > 1 {
		lockstep := pool.NewLockstep(len(parts)/together, together, step)
		return func(steps int) { lockstep.Run(steps*phases, team) }
	}
	var turns int
	sweep := func(worker, item int) {
		for turn := range turns {
			step(worker, item, turn)
		}
	}
	return func(steps int) {
		turns = steps * phases
		pool.For(len(parts), team, sweep)
	}
}
