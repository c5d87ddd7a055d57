package rnn

import (
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// The estimates here are in cycles, fitted to an H200. They only choose layouts
// and order candidates; the tuner's timings decide.

// StepwiseCycles estimates a stack that launches a product and a cell kernel for
// each step, in the terms of [Design.Cycles].
func StepwiseCycles(sweeps []*Sweep, steps, batch int, chip Chip) float64 {
	l := sweeps[0]
	rate := 380 // multiplications in a cycle of one multiprocessor
	if l.TF32 {
		rate = 190
	} else if l.DType == ir.Float32 {
		rate = 60
	}
	var step float64
	for _, p := range l.Phases {
		const launchCycles, cyclesPerColumn = 6500, 4.5
		inputs, outputs := l.Extents(p)
		multiplications := float64(l.Groups*batch) * float64(inputs*outputs)
		step += launchCycles + cyclesPerColumn*float64(min(inputs, outputs)) + multiplications/float64(rate*chip.SMs)
	}
	return step * float64(steps*l.Layers*len(sweeps))
}

// stackCycles estimates all layers. In a wavefront, their windows lie on
// diagonals that run one after another.
func (k Kernel) stackCycles(steps, batch, windows int, chip Chip) (total float64) {
	launch := k.launchCycles()
	if k.StartsEarly(batch, windows, chip) {
		launch /= 2
	}
	if k.Team == Grid && windows > 1 {
		const clearingCycles = 5000 // each window starts with empty mailboxes
		launch += clearingCycles
	}
	window, layers := launch+k.cycles()*float64(steps)/float64(windows), k.sweep.Layers
	diagonals := windows + layers - 1
	for diagonal := range diagonals {
		together := min(diagonal+1, windows, layers, diagonals-diagonal)
		total += window * float64(k.waves(batch, together, chip))
	}
	return total
}

// launchCycles is a launch with the loading of its weights.
func (k Kernel) launchCycles() float64 {
	_, _, pieces := k.widest()
	bytes := pieces * k.warps * pieceBytes
	return 6000 + float64(bytes)/float64(26-11*count(k.sweep.Scatters))
}

// waves returns how many tiles run one after another.
func (k Kernel) waves(batch, layers int, chip Chip) int {
	if k.Team == Grid {
		return intmath.CeilDiv(k.tiles(batch), k.Teams(batch, chip))
	}
	return intmath.CeilDiv(k.tiles(batch)*k.sweep.Groups*layers, residentTeams(k.Blocks(), chip))
}

// residentTeams returns how many clusters of a size run at once.
func residentTeams(blocks int, chip Chip) int {
	if blocks <= 2 {
		return chip.SMs / blocks
	}
	// A cluster stays within a group of 16 or 18 multiprocessors, and one group
	// may be short.
	const group = 16
	return max(min(chip.SMs/group*(group/blocks)-1, chip.SMs*10/11/blocks), 1)
}

// cycles estimates one step of one tile. A subtile's round goes through the
// product, the exchange and the cells in turn, and other subtiles fill the gaps.
func (k Kernel) cycles() (total float64) {
	latency, transfer := k.exchangeCycles()
	loadsAndStores := float64(k.cellWarps() * k.sites() * (35 + 10*count(k.sweep.Scatters)))
	cells := 70 + float64(k.sites()*(100+5*k.parts()))
	if k.sweep.DType == ir.Float32 && !k.sweep.Scatters {
		cells += 150 * float64(k.sites())
	}
	for _, s := range k.slices[:len(k.sweep.Phases)] {
		product := k.productCycles(s)
		round := product + latency + transfer + cells
		switch k.Team {
		case Solo:
			round += loadsAndStores
		case Grid:
			round += float64(k.Subtiles-1) * 2 * transfer
		case Cluster:
			round -= 0.3 * min(product, transfer) * float64(count(k.sweep.Scatters))
		}
		total += max(round, float64(k.Subtiles)*(product+0.6*transfer+loadsAndStores))
	}
	return total
}

// parts returns how many partial sums a site adds up.
func (k Kernel) parts() int {
	if k.sweep.Scatters {
		return k.Blocks() * k.split * k.sweep.mostResults()
	}
	return k.split * k.sweep.mostResults()
}

// productCycles is bound by arithmetic or by reads of shared memory, which
// overlap only in part.
func (k Kernel) productCycles(s slice) float64 {
	arithmetic, readsPerChunk := 18*s.pieces()*k.warps/groupWarps, max(k.Rows/2, 2)
	if !k.tensorCores() {
		arithmetic, readsPerChunk = (9*s.pieces()+12*s.tiles)*k.Rows*k.warps/groupWarps, 4*k.Rows
	}
	reads := k.warps * (8*(s.pieces()-s.held) + s.chunks*intmath.CeilDiv(s.tiles, 4)*readsPerChunk + s.tiles*max(k.Rows/2, 1))
	cycles := 50 + float64(max(arithmetic, reads)) + 0.35*float64(min(arithmetic, reads))
	if k.warps == groupWarps && (k.sweep.Scatters || s.pieces() > 16 || !k.tensorCores()) {
		cycles *= 1.2 // a lone warp cannot hide its own waits
	}
	return cycles
}

func (k Kernel) exchangeCycles() (latency, transfer float64) {
	bytes, scatters := float64(k.inboxBytes()), float64(count(k.sweep.Scatters))
	switch k.exchange {
	case solo:
		return 30, 0
	case cluster:
		return 200 + 3*float64(k.Blocks()), bytes / 18
	case gridTagged:
		return 1300 + 500*scatters, bytes / 8
	default:
		return 2400 + 800*scatters, bytes / (52 - 20*scatters)
	}
}
