package export

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// trySuspects tries the sizes that the model may single out, with their neighbours. It
// also tries their multiples, so that a long period is not taken for one special size.
func (p *prober) trySuspects() {
	const multiples = 24 // which make more pieces than a formula may have
	for _, suspect := range p.suspects() {
		p.tryOnEachAxis(suspect - 1)
		p.tryOnEachAxis(suspect)
		p.tryOnEachAxis(suspect + 1)
		for k := 2; k <= multiples && 2*suspect > p.dense; k++ {
			p.tryOnEachAxis(k * suspect)
		}
	}
}

// suspects returns the integers in the model's code, and the extents of its weights and constants.
func (p *prober) suspects() (sizes []int) {
	sites := map[string]bool{}
	for _, v := range p.variants {
		for _, n := range ir.Sorted(v.samples[0].body.Out...) {
			sites[n.Site] = true
			if ir.StorageOf(n) != nil {
				sizes = append(sizes, n.Out[0].Shape...)
			}
		}
	}
	sizes = append(sizes, p.job.Literals(sites)...)
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

func (p *prober) tryOnEachAxis(size int) {
	if size < 1 || size > largestSize {
		return
	}
	for axis := range p.names {
		p.try(with(p.seeds[size%len(p.seeds)], axis, size))
	}
	p.try(slices.Repeat([]int{size}, len(p.names)))
}
