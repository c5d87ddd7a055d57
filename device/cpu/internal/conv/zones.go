package conv

import (
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// stretch is consecutive outputs of an axis, and the range of their taps that meet the input.
type stretch struct{ first, count, tap, tapEnd int }

// between returns the stretch of the outputs [first, end).
func (a axis) between(first, end int) stretch {
	lo, _ := a.inside(end - 1)
	_, hi := a.inside(first)
	return stretch{first, end - first, min(lo, a.kernel), min(hi, a.kernel)}
}

// stretches cuts an axis wherever a tap enters or leaves the input.
func (a axis) stretches() (all []stretch) {
	cuts := []int{0, a.out}
	for tap := range a.kernel {
		for _, edge := range []int{0, a.in} {
			cuts = append(cuts, min(intmath.CeilDiv(max(edge-a.at(0, tap), 0), a.stride), a.out))
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	for i, end := range cuts[1:] {
		all = append(all, a.between(cuts[i], end))
	}
	return all
}

// narrowed returns the pass over a stretch of one axis. If that meets only padding, it keeps one tap.
func (p pass) narrowed(i int, s stretch) pass {
	strides, a := p.grid.kernel().strides(1), &p.grid[i]
	firstTap := min(s.tap, a.kernel-1)
	a.before = -a.at(s.first, firstTap)
	a.kernel = max(s.tapEnd-firstTap, 1)
	a.out = s.count
	p.start += s.first * p.step[i]
	taps := p.grid.kernel().offsets(strides)
	for j, offset := range taps {
		taps[j] = p.taps[firstTap*strides[i]+offset]
	}
	p.taps = taps
	return p
}

// trimmed drops the outer taps that meet only padding, as many do on an image
// smaller than the filter.
func (d direction) trimmed() direction {
	d.passes = slices.Clone(d.passes)
	for i := range d.passes {
		for j, a := range d.passes[i].grid {
			d.passes[i] = d.passes[i].narrowed(j, a.between(0, a.out))
		}
	}
	return d
}

// zoning divides a pass into a zone for each combination of its axes' stretches.
type zoning [axes][]stretch

// cost estimates the time of all zones in multiply-adds, given those of a pixel's tap.
func (z *zoning) cost(tapCost int) int {
	const (
		fetchPixels = 16      // that could be multiplied while a zone's filter comes from memory
		zoneCost    = 400_000 // of starting the workers and waiting for them
	)
	zones, allTaps, allProducts := 1, 1, 1
	for _, stretches := range z {
		taps, products := 0, 0
		for _, s := range stretches {
			taps += s.tapEnd - s.tap
			products += (s.tapEnd - s.tap) * s.count
		}
		zones *= len(stretches)
		allTaps *= taps
		allProducts *= products
	}
	return (allProducts+fetchPixels*allTaps)*tapCost + zones*zoneCost
}

// zones cuts a pass into passes that skip the padding, if that saves much, as it does under
// a widely dilated filter. Their taps are places in the whole pass's list.
func (p pass) zones(tapCost int) []pass {
	var best zoning
	for i, a := range p.grid {
		best[i] = []stretch{{count: a.out, tapEnd: a.kernel}}
	}
	p.taps = ir.Axes(len(p.taps))
	zones := []pass{p}
	for i, a := range p.grid {
		cut := best
		cut[i] = a.stretches()
		if 8*cut.cost(tapCost) > 7*best.cost(tapCost) {
			continue
		}
		best = cut
		var narrower []pass
		for _, zone := range zones {
			for _, s := range cut[i] {
				narrower = append(narrower, zone.narrowed(i, s))
			}
		}
		zones = narrower
	}
	return zones
}
