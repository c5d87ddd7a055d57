package export

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/formula"
)

// Input is an input whose named axes are dynamic. On those the type holds a size
// that the model accepts, or 0.
type Input struct {
	Name string
	Type ir.Type
	Axes []string
}

// sample is a prepared trace of the model.
type sample struct {
	sizes []int // of the dynamic axes
	body  *ir.Body
}

const (
	// seedCount sizes are tried at random, of which the model must take fewestSeeds.
	seedCount, fewestSeeds = 32, 8
	// The smallest sizes of an axis are all tried: as many as denseNodes traced nodes
	// for all axes allow, but from leastDense to mostDense.
	denseNodes            = 100_000
	leastDense, mostDense = 64, 2100
	largestSize           = math.MaxInt32
)

// prober traces a model at the sizes that are likely to tell something new. A size
// that the model refuses is passed over.
type prober struct {
	job      Job
	names    []string // of the dynamic axes
	random   *rand.Rand
	accepted map[string]bool // of the sizes that were tried
	seeds    [][]int
	samples  []*sample
	variants variants
	// strides holds the distance between the sizes that each axis takes, which is
	// more than 1 in a model that wants multiples.
	strides []int
	lowest  []int // size of each axis
	dense   int   // how many sizes in a row are tried
	limits  []limit
}

// probe traces the job's model at small sizes first: a Go loop over an axis is
// refused before it has to run a million times.
func probe(j Job) *prober {
	p := &prober{job: j, random: rand.New(rand.NewPCG(1, 2)), accepted: map[string]bool{}}
	p.sow()
	if len(p.names) == 0 {
		return p
	}
	nodes := nodesIn(p.samples[0].body)
	p.dense = min(max(denseNodes/(nodes*len(p.names)), leastDense), mostDense)
	for axis := range p.names {
		p.lowest = append(p.lowest, p.descend(axis))
		p.sweep(axis, 1, 1, leastDense)
		p.sweep(axis, p.lowest[axis], 1, p.dense)
	}
	p.strides = make([]int, len(p.names))
	for _, s := range p.samples {
		for axis, size := range s.sizes {
			p.strides[axis] = formula.GCD(p.strides[axis], size-p.seeds[0][axis])
		}
	}
	for axis, stride := range p.strides {
		if stride > 1 {
			p.sweep(axis, p.lowest[axis], stride, p.dense)
		}
	}
	for axis := range p.names {
		p.climb(axis, p.seed)
	}
	if len(p.names) > 1 {
		p.mix()
	}
	p.trySuspects()
	p.findLimits()
	p.explore()
	return p
}

// nodesIn counts a body's nodes and those of the bodies in it.
func nodesIn(body *ir.Body) int {
	nodes := ir.Sorted(body.Out...)
	count := len(nodes)
	for _, n := range nodes {
		if op, ok := n.Op.(ir.Nested); ok {
			for _, inner := range op.Bodies() {
				count += nodesIn(inner)
			}
		}
	}
	return count
}

// sow finds some sizes that the model takes.
func (p *prober) sow() {
	least := p.leastSizes()
	var failure error
	bySize := false // whether the failure changes with the sizes
	// A model may refuse large sizes, or all but multiples of the one given, or
	// small ones.
	for _, grow := range []func(n int) int{
		func(n int) int { return n + p.random.IntN(199) },
		func(n int) int { return n + p.random.IntN(11) },
		func(n int) int { return n * (1 + p.random.IntN(11)) },
		func(n int) int { return n + 4096 + p.random.IntN(199) },
	} {
		var found []*sample
		for range seedCount {
			s, err := p.trace(distinctSizes(least, grow))
			failure = cmp.Or(failure, err)
			bySize = bySize || fmt.Sprint(err) != fmt.Sprint(failure)
			if err == nil {
				found = append(found, s)
			}
			if len(least) == 0 {
				break
			}
		}
		if len(found) >= fewestSeeds || len(least) == 0 && failure == nil {
			p.plant(found)
			return
		}
	}
	if bySize {
		ir.Failf("%w (if the model needs a least size on a dynamic axis, or a multiple, give that in Shape with the axis's name)", failure)
	}
	panic(failure)
}

// plant starts with the longest trace, which has taken the fewest short cuts.
func (p *prober) plant(seeds []*sample) {
	length := func(s *sample) int { return len(ir.Sorted(s.body.Out...)) }
	slices.SortStableFunc(seeds, func(a, b *sample) int { return length(b) - length(a) })
	for _, s := range seeds {
		p.seeds = append(p.seeds, s.sizes)
		p.keep(s)
	}
}

// leastSizes names the dynamic axes, and returns a size to start from for each.
func (p *prober) leastSizes() []int {
	var least []int
	for _, in := range p.job.Inputs {
		for axis, name := range in.Axes {
			if name == "" {
				continue
			}
			if !slices.Contains(p.names, name) {
				p.names = append(p.names, name)
				least = append(least, 2) // an extent of 1 broadcasts, which hides mistakes
			}
			at := slices.Index(p.names, name)
			least[at] = max(least[at], in.Type.Shape[axis])
		}
	}
	return least
}

// distinctSizes avoids equal sizes, so that axes which must be equal but have
// different names are refused.
func distinctSizes(least []int, grow func(int) int) []int {
	var sizes []int
	for _, n := range least {
		size := grow(n)
		for slices.Contains(sizes, size) {
			size += n
		}
		sizes = append(sizes, size)
	}
	return sizes
}

func (p *prober) seed() []int { return p.seeds[p.random.IntN(len(p.seeds))] }

func with(sizes []int, axis, size int) []int { return ir.Shape(sizes).With(axis, size) }

// descend returns the least size of an axis that the model takes, as far as
// bisection can tell.
func (p *prober) descend(axis int) int {
	seed := p.seeds[0]
	return 1 + sort.Search(seed[axis]-1, func(i int) bool { return p.try(with(seed, axis, 1+i)) })
}

// sweep tries so many sizes of an axis in a row. Each comes with the same others
// whenever it is tried.
func (p *prober) sweep(axis, first, stride, count int) {
	for i := range count {
		size := first + i*stride
		p.try(with(p.seeds[size%len(p.seeds)], axis, size))
	}
}

// sweepFurther is for a long period, which shows only in a long run of sizes.
func (p *prober) sweepFurther() {
	const further = 4
	for axis, stride := range p.strides {
		p.sweep(axis, p.lowest[axis], max(stride, 1), further*p.dense)
	}
}

// climb takes one axis through all orders of magnitude, and then finds the largest
// size that the model takes.
func (p *prober) climb(axis int, others func() []int) {
	var taken []int
	refused := 0
	for _, size := range p.rungs() {
		sizes := p.snapped(with(others(), axis, size))
		if p.try(sizes) {
			taken, refused = sizes, 0
		} else if refused == 0 {
			refused = size
		}
	}
	for taken != nil && refused-taken[axis] > p.strides[axis] {
		middle := with(taken, axis, (taken[axis]+refused+p.strides[axis]-1)/2)
		if p.try(p.snapped(middle)) {
			taken = p.snapped(middle)
		} else {
			refused = p.snapped(middle)[axis]
		}
	}
}

// rungs returns round numbers, which programs single out, and neighbours at
// random, which show slopes.
func (p *prober) rungs() []int {
	const lastRound = 1_000_000
	rungs := []int{largestSize}
	for power := 1; power <= largestSize/2; power *= 2 {
		size := power + p.random.IntN(power)
		rungs = append(rungs, power, size, size+1)
	}
	for power := 100; power <= lastRound; power *= 10 {
		rungs = append(rungs, power, 2*power, 5*power)
	}
	slices.Sort(rungs)
	return rungs
}

// mix tries what only several axes together bring about.
func (p *prober) mix() {
	const (
		smallest = 4  // sizes, in all combinations of two axes
		joint    = 64 // draws of all sizes at once
		bits     = 32 // of their product, at most
	)
	ones := slices.Repeat([]int{1}, len(p.names))
	for axis := range p.names {
		p.climb(axis, func() []int { return ones })
		for other := range axis {
			for i := range smallest * smallest {
				p.try(with(with(p.seed(), axis, 1+i/smallest), other, 1+i%smallest))
			}
			for _, seed := range p.seeds[:fewestSeeds] {
				p.try(with(seed, axis, seed[other]))
			}
		}
	}
	for range joint {
		sizes := collect(ones, func(int) int { return int(math.Exp2(p.random.Float64() * bits / float64(len(ones)))) })
		p.try(p.snapped(sizes))
		p.try(p.snapped(slices.Repeat(sizes[:1], len(sizes))))
	}
}

// explore looks around each variant, which may have been met at few sizes.
func (p *prober) explore() {
	for i := 0; i < len(p.variants); i++ {
		v := p.variants[i]
		if v.explored || len(p.variants) == 1 {
			continue
		}
		v.explored = true
		for axis := range p.names {
			p.climb(axis, func() []int { return v.samples[p.random.IntN(len(v.samples))].sizes })
		}
	}
}

// settle traces at doubtful sizes, and reports whether any was new.
func (p *prober) settle(doubts [][]int) bool {
	before := len(p.samples)
	for _, sizes := range doubts {
		p.try(p.snapped(sizes))
	}
	p.explore()
	return len(p.samples) > before
}

// snapped rounds sizes down to what the strides allow.
func (p *prober) snapped(sizes []int) []int {
	out := slices.Clone(sizes)
	for axis, stride := range p.strides {
		stride = max(stride, 1)
		first := (p.seeds[0][axis]-1)%stride + 1
		out[axis] = first + max(sizes[axis]-first, 0)/stride*stride
	}
	return out
}

// try reports whether the model takes some sizes, and keeps its trace.
func (p *prober) try(sizes []int) bool {
	key := fmt.Sprint(sizes)
	if _, tried := p.accepted[key]; !tried {
		p.accepted[key] = false
		if s, err := p.trace(sizes); err == nil {
			p.keep(s)
		}
	}
	return p.accepted[key]
}

func (p *prober) keep(s *sample) {
	p.accepted[fmt.Sprint(s.sizes)] = true
	p.samples = append(p.samples, s)
	p.variants.add(s)
}

func (p *prober) trace(sizes []int) (*sample, error) {
	body, err := p.job.Trace(collect(p.job.Inputs, func(in Input) ir.Type {
		t := in.Type
		for axis, name := range in.Axes {
			if name != "" {
				t.Shape = t.Shape.With(axis, sizes[slices.Index(p.names, name)])
			}
		}
		return t
	}))
	if err != nil {
		return nil, err
	}
	s := &sample{sizes: sizes}
	return s, ir.Try(func() { s.body = prepare(body) }) // which may pass the limit on a tensor
}
