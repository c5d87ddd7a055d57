package rnn

import "github.com/volute-ml/volute/internal/ir"

// The estimates here are in cycles, fitted to an H200. They only choose layouts
// and order candidates; the tuner's timings decide.

// StepwiseCycles estimates a stack that launches a product and a cell kernel for
// each step, in the terms of [Design.Cycles].
func StepwiseCycles(l Layer, steps, batch int, chip Chip) float64 {
	rate := 380 // multiplications in a cycle of one multiprocessor
	if l.TF32 {
		rate = 190
	} else if l.DType == ir.Float32 {
		rate = 60
	}
	var step float64
	for _, f := range l.Phases() {
		step += 6500 + 4.5*float64(f.Columns) + float64(l.Direction.Count()*batch)*float64(f.Gates*f.Rows)*float64(f.Columns)/float64(rate*chip.SMs)
	}
	return step * float64(steps*l.Layers*(1+count(l.Train)))
}

// stackCycles estimates all layers. In a wavefront, their windows lie on
// diagonals that run one after another.
func (k Kernel) stackCycles(steps, batch, windows int, chip Chip) (total float64) {
	launch := k.launchCycles()
	if k.StartsEarly(batch, windows, chip) {
		launch /= 2
	}
	window, layers := launch+k.cycles()*float64(steps)/float64(windows), k.layer.Layers
	diagonals := windows + layers - 1
	for diagonal := range diagonals {
		together := min(diagonal+1, windows, layers, diagonals-diagonal)
		total += window * float64(k.waves(batch, together, chip))
	}
	return total
}

// launchCycles is a launch with the loading of its weights.
func (k Kernel) launchCycles() float64 {
	bytes := (k.slices[0].pieces() + k.slices[1].pieces()) * k.warps * pieceBytes
	return 6000 + float64(bytes)/float64(26-11*count(k.backward))
}

// waves returns how many tiles run one after another.
func (k Kernel) waves(batch, layers int, chip Chip) int {
	if k.Team == Grid {
		return ceilDiv(k.tiles(batch), k.Teams(batch, chip))
	}
	resident := chip.SMs / k.Blocks()
	if k.Blocks() > 2 {
		// A cluster stays within a group of 16 or 18 multiprocessors, and one group
		// may be short.
		resident = max(min(chip.SMs/maxCluster*(maxCluster/k.Blocks())-1, chip.SMs*10/11/k.Blocks()), 1)
	}
	return ceilDiv(k.tiles(batch)*k.layer.Direction.Count()*layers, resident)
}

// cycles estimates one step of one tile. A subtile's round goes through the
// product, the exchange and the cells in turn, and other subtiles fill the gaps.
func (k Kernel) cycles() (total float64) {
	latency, transfer := k.exchangeCycles()
	loadsAndStores := float64(k.cellWarps() * k.sites() * (35 + 10*count(k.backward)))
	cells := 70 + float64(k.sites()*(100+5*k.parts()))
	if k.layer.DType == ir.Float32 && !k.backward {
		cells += 150 * float64(k.sites())
	}
	for _, s := range k.slices[:len(k.layer.Phases())] {
		product := k.productCycles(s)
		round := product + latency + transfer + cells
		switch k.Team {
		case Solo:
			round += loadsAndStores
		case Grid:
			round += float64(k.Subtiles-1) * 2 * transfer
		case Cluster:
			round -= 0.3 * min(product, transfer) * float64(count(k.backward))
		}
		total += max(round, float64(k.Subtiles)*(product+0.6*transfer+loadsAndStores))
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

// productCycles is bound by arithmetic or by reads of shared memory, which
// overlap only in part.
func (k Kernel) productCycles(s slice) float64 {
	arithmetic, readsPerChunk := 18*s.pieces()*k.warps/groupWarps, max(k.Rows/2, 2)
	if !k.tensorCores() {
		arithmetic, readsPerChunk = (9*s.pieces()+12*s.tiles)*k.Rows*k.warps/groupWarps, 4*k.Rows
	}
	reads := k.warps * (8*(s.pieces()-s.held) + s.chunks*ceilDiv(s.tiles, 4)*readsPerChunk + s.tiles*max(k.Rows/2, 1))
	cycles := 50 + float64(max(arithmetic, reads)) + 0.35*float64(min(arithmetic, reads))
	if k.warps == groupWarps && (k.backward || s.pieces() > 16 || !k.tensorCores()) {
		cycles *= 1.2 // a lone warp cannot hide its own waits
	}
	return cycles
}

func (k Kernel) exchangeCycles() (latency, transfer float64) {
	bytes, backward := float64(k.inboxBytes()), float64(count(k.backward))
	switch k.exchange {
	case solo:
		return 30, 0
	case cluster:
		return 200 + 3*float64(k.Blocks()), bytes / 18
	case gridTagged:
		return 1300 + 500*backward, bytes / 8
	default:
		return 2400 + 800*backward, bytes / (52 - 20*backward)
	}
}
