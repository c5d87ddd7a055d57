package rnn

import (
	"cmp"
	"slices"
)

// Design is a shape with its kernels: the forward one and, for training, the
// backward one.
type Design struct {
	Shape
	Kernels []Kernel
	// Cycles estimates one step of the whole batch, for ranking.
	Cycles float64
}

// Designs returns every shape that fits, those likely to be fastest first.
func Designs(l Layer, batch int, chip Chip) []Design {
	var designs []Design
	for _, s := range shapes(l, batch, chip) {
		if d, ok := design(l, s, batch, chip); ok {
			designs = append(designs, d)
		}
	}
	slices.SortStableFunc(designs, func(a, b Design) int { return cmp.Compare(a.Cycles, b.Cycles) })
	return designs
}

// Shortlist returns at most n of the ranked designs. It passes over hopeless
// ones, and those that differ from a better one only in their warps.
func Shortlist(designs []Design, n int) []Design {
	const hopeless = 2
	var list []Design
	for _, d := range designs {
		alike := func(e Design) bool {
			e.Warps = d.Warps
			return e.Shape == d.Shape
		}
		if len(list) < n && d.Cycles < hopeless*designs[0].Cycles && !slices.ContainsFunc(list, alike) {
			list = append(list, d)
		}
	}
	return list
}

func shapes(l Layer, batch int, chip Chip) []Shape {
	if chip.Major < 8 {
		return nil
	}
	teams := []Shape{{Team: Solo, Units: l.Span()}}
	for blocks := 2; blocks <= maxCluster && chip.Major >= 9; blocks *= 2 {
		teams = append(teams, Shape{Team: Cluster, Units: roundUp(ceilDiv(l.Span(), blocks), Multiple)})
	}
	for _, units := range []int{8, 16, 24, 32, 48, 64} {
		teams = append(teams, Shape{Team: Grid, Units: units})
	}
	var all []Shape
	for _, s := range slices.Compact(teams) {
		if s.Team != Solo && s.Units >= l.Span() {
			continue
		}
		for _, tile := range [][2]int{{1, 1}, {2, 1}, {4, 1}, {8, 1}, {4, 2}, {8, 2}, {8, 3}, {8, 4}} {
			s.Rows, s.Strands = tile[0], tile[1]
			if s.Rows*(s.Strands-1) >= batch || s.Rows >= 2*batch {
				continue
			}
			for _, s.Warps = range []int{8, 4} {
				all = append(all, s)
			}
		}
	}
	return all
}

func design(l Layer, s Shape, batch int, chip Chip) (Design, bool) {
	d := Design{Shape: s}
	for _, backward := range []bool{false, true}[:1+count(l.Train)] {
		k, ok := fit(l, s, backward, chip)
		if !ok || k.Teams(batch, chip) == 0 {
			return Design{}, false
		}
		d.Kernels = append(d.Kernels, k)
		d.Cycles += k.cycles() * float64(k.waves(batch, chip))
	}
	return d, true
}

// Teams returns how many teams to launch for each direction. Those of a [Grid]
// must all be resident, so each may have to run several tiles.
func (k Kernel) Teams(batch int, chip Chip) int {
	const maxGridY = 65535
	if k.Team == Grid {
		return min(k.Tiles(batch), chip.SMs/k.Blocks()/k.layer.Direction.Count())
	}
	return min(k.Tiles(batch), maxGridY)
}

// waves returns how many tiles run one after another.
func (k Kernel) waves(batch int, chip Chip) int {
	if k.Team == Grid {
		return ceilDiv(k.Tiles(batch), k.Teams(batch, chip))
	}
	resident := chip.SMs / k.Blocks()
	if k.Blocks() > 2 {
		// A cluster stays within a group of about 16 SMs, and one group may be short.
		resident = max(chip.SMs/maxCluster*(maxCluster/k.Blocks())-1, 1)
	}
	return ceilDiv(k.Tiles(batch)*k.layer.Direction.Count(), resident)
}

// cycles estimates one step of one tile. A strand's round goes through the
// product, the exchange and the cells in turn, and other strands fill the gaps.
func (k Kernel) cycles() float64 {
	var total float64
	for _, s := range k.slices[:len(k.layer.Phases())] {
		product := k.productCycles(s)
		latency, transfer := k.exchangeCycles()
		cells := 60 + float64(k.sites())*(80+4*float64(k.parts()))
		chores := 200 * float64(k.sites())
		total += max(100+product+latency+transfer+cells, float64(k.Strands)*max(product+30, transfer, cells+chores))
	}
	return total
}

// parts returns how many partial sums a site adds up.
func (k Kernel) parts() int {
	if k.backward {
		return k.Blocks() * k.split
	}
	return k.split * k.layer.Cell.Gates()
}

func (k Kernel) productCycles(s slice) float64 {
	pieces, warps := float64(s.pieces()), float64(k.Warps)
	arithmetic := max(13*pieces*warps/4, 18*float64(s.chunks))
	if !k.tensorCores() {
		arithmetic = (9*pieces + 12*float64(s.tiles)) * float64(k.Rows) * warps / 4
	}
	reads := warps * float64(8*(s.pieces()-s.held)+s.chunks*ceilDiv(s.tiles, 4)*max(k.Rows/2, 2))
	writes := warps * float64(s.tiles*max(k.Rows/2, 1))
	return max(arithmetic, reads) + writes
}

func (k Kernel) exchangeCycles() (latency, transfer float64) {
	bytes := float64(k.inboxBytes())
	switch k.Team {
	case Solo:
		return 40, 0
	case Cluster:
		return 300 + 4*float64(k.Blocks()), bytes / 24
	default:
		return 2200, bytes / 20 * float64(1+count(k.backward))
	}
}
