package rnn

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
)

// Design is a shape with a kernel for each of some sweeps.
type Design struct {
	Shape
	Kernels []Kernel
	// Cycles estimates the whole stack's sweeps, for ranking.
	Cycles float64
}

// Designs returns every shape that fits, those likely to be fastest first.
func Designs(sweeps []*Sweep, steps, batch int, chip Chip) []Design {
	l := sweeps[0]
	var designs []Design
	for _, s := range shapes(l, batch, chip) {
		kernels := fitAll(sweeps, s, batch, chip)
		if kernels == nil {
			continue
		}
		for _, s.Windows = range kernels[0].windows(steps, batch, chip) {
			d := Design{Shape: s, Kernels: kernels}
			for _, k := range kernels {
				d.Cycles += k.stackCycles(steps, batch, s.Windows, chip)
			}
			designs = append(designs, d)
		}
	}
	slices.SortStableFunc(designs, func(a, b Design) int { return cmp.Compare(a.Cycles, b.Cycles) })
	return designs
}

// Shortlist returns at most n of the ranked designs, leaving out those far
// behind the first and those whose name is taken. Whether a wavefront's layers
// overlap is the least certain part of the estimate, so a place is kept for a
// design without one.
func Shortlist(designs []Design, n int) []Design {
	const hopeless = 1.7
	var list []Design
	for _, d := range designs {
		plain := slices.ContainsFunc(list, func(e Design) bool { return e.Windows == 1 })
		repeated := slices.ContainsFunc(list, func(e Design) bool { return e.String() == d.String() })
		switch {
		case len(list) == n || repeated:
		case !plain && d.Windows == 1:
			list = append(list, d)
		case d.Cycles < hopeless*designs[0].Cycles && (plain || len(list)+1 < n):
			list = append(list, d)
		}
	}
	return list
}

// OtherTeams returns the best of the ranked designs for each kind of team that a list lacks.
func OtherTeams(designs, list []Design) (others []Design) {
	listed := map[Team]bool{}
	for _, d := range list {
		listed[d.Team] = true
	}
	for _, d := range designs {
		if !listed[d.Team] {
			listed[d.Team] = true
			others = append(others, d)
		}
	}
	return others
}

func shapes(l *Sweep, batch int, chip Chip) []Shape {
	if chip.Major < 8 {
		return nil
	}
	teams := []Shape{{Team: Solo, Units: intmath.RoundUp(l.Span(), Multiple)}}
	for blocks := 2; blocks <= chip.MaxCluster; blocks *= 2 {
		teams = append(teams, Shape{Team: Cluster, Units: intmath.RoundUp(intmath.CeilDiv(l.Span(), blocks), Multiple)})
	}
	for _, units := range []int{8, 16, 24, 32, 48, 64} {
		teams = append(teams, Shape{Team: Grid, Units: units})
	}
	var all []Shape
	for _, s := range slices.Compact(teams) {
		for _, tile := range [][2]int{{1, 1}, {2, 1}, {4, 1}, {8, 1}, {4, 2}, {8, 2}, {8, 3}, {8, 4}} {
			s.Rows, s.Subtiles = tile[0], tile[1]
			if (s.Team == Solo || s.Units < l.Span()) && s.Rows*(s.Subtiles-1) < batch && s.Rows < 2*batch {
				all = append(all, s)
			}
		}
	}
	return all
}

// fitAll returns a shape's kernels, or nil unless all fit.
func fitAll(sweeps []*Sweep, s Shape, batch int, chip Chip) (kernels []Kernel) {
	for _, sweep := range sweeps {
		k, ok := fit(sweep, s, chip)
		if !ok || k.Teams(batch, chip) == 0 {
			return nil
		}
		kernels = append(kernels, k)
	}
	return kernels
}

// windows returns the numbers of windows worth ranking. Two directions leave no wavefront.
func (k Kernel) windows(steps, batch int, chip Chip) []int {
	const fewestSteps, most = 8, 32
	list := []int{1}
	for n := 2; n <= min(steps/fewestSteps, most) && k.sweep.Layers > 1 && k.sweep.Groups == 1; n *= 2 {
		// The grids of all layers under way must be resident together. Clusters are the
		// better teams for a wavefront, where there are any.
		blocks := k.Blocks() * k.tiles(batch) * min(k.sweep.Layers, n)
		if k.Team != Grid || chip.MaxCluster == 0 && blocks <= chip.SMs {
			list = append(list, n)
		}
	}
	return list
}
