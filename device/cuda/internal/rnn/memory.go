package rnn

import "github.com/volute-ml/volute/internal/intmath"

// divide shares each phase's matrix among the warps and their registers.
func (k *Kernel) divide(chip Chip) {
	pieces := 0
	for i, p := range k.sweep.Phases {
		inputs, outputs := k.gathered(len(p.Operands)), len(p.Results)*k.Units
		if k.sweep.Scatters {
			inputs, outputs = len(p.Operands)*k.Units, len(p.Results)*k.Blocks()*k.Units
		}
		s := slice{
			tiles:  intmath.CeilDiv(outputs, tileOutputs*k.warps/k.split),
			chunks: intmath.CeilDiv(inputs*k.sweep.DType.Size(), chunkBytes*k.split),
		}
		k.slices[i] = s
		pieces += s.pieces()
	}
	room := (k.allotRegisters(pieces*pieceRegs+k.workingRegs(), chip) - k.workingRegs()) / pieceRegs
	for i, s := range k.slices {
		k.slices[i].held = max(min(s.pieces(), room), 0)
		room -= k.slices[i].held
	}
}

// gathered returns the inputs in an operand of some segments, each of which starts a chunk.
func (k Kernel) gathered(segments int) int {
	return segments * intmath.RoundUp(k.Blocks()*k.Units, chunkBytes/k.sweep.DType.Size())
}

// workingRegs returns what a matrix warp's thread needs beside its weights.
func (k Kernel) workingRegs() int {
	if !k.tensorCores() {
		return 40 + 12*k.Rows
	}
	return 40 + 8*count(k.sweep.Scatters)
}

// allotRegisters returns how many registers a matrix warp's thread gets. Where
// they are short, Hopper lets the cell warps give up those that they do not need.
func (k *Kernel) allotRegisters(wanted int, chip Chip) int {
	const most = 248
	equal := k.Registers()
	perCell := k.cellThreadRegs()
	if wanted <= equal || perCell >= equal || k.groups() < 3 || !chip.isHopper() {
		return equal
	}
	own := k.warps / groupWarps
	k.matrixRegs = min((equal*k.groups()-perCell*(k.groups()-own))/own/8*8, intmath.RoundUp(wanted, 8), most)
	k.cellRegs = (equal*k.groups() - k.matrixRegs*own) / (k.groups() - own) / 8 * 8
	return k.matrixRegs
}

// cellThreadRegs estimates what a cell warp's thread needs, from what a plain LSTM's does.
func (k Kernel) cellThreadRegs() int {
	const ownRegs, lstmRegs, lstmValues, regsPerValue = 32, 48, 17, 4
	perSite := lstmRegs + regsPerValue*max(k.sweep.values()-lstmValues, 0) + 8*count(!k.tensorCores())
	return ownRegs + k.sites()*perSite
}

// widest returns the most tiles and chunks of any phase, and the pieces of all.
func (k Kernel) widest() (tiles, chunks, pieces int) {
	for _, s := range k.slices {
		tiles = max(tiles, s.tiles)
		chunks = max(chunks, s.chunks)
		pieces += s.pieces()
	}
	return tiles, chunks, pieces
}

// groups returns a block's warps in fours.
func (k Kernel) groups() int { return intmath.CeilDiv(k.warps+k.Subtiles*k.cellWarps(), groupWarps) }

// Registers returns the most that each thread can start with.
func (k Kernel) Registers() int { return min(laneRegs/k.groups()/8*8, 255) }

// TradesRegisters reports whether the kernel must start with exactly that many.
func (k Kernel) TradesRegisters() bool { return k.matrixRegs > 0 }

func (k Kernel) operandBytes() int {
	_, chunks, _ := k.widest()
	return k.split * chunks * k.Rows * chunkBytes
}

// inboxBytes returns what a block receives for a subtile in one round.
func (k Kernel) inboxBytes() int {
	if k.sweep.Scatters {
		return k.Blocks() * k.split * k.sweep.mostResults() * k.Units * k.Rows * 4
	}
	return k.operandBytes()
}

// localBytes returns what passes between a block's own warps for a subtile.
func (k Kernel) localBytes() int {
	if k.sweep.Scatters {
		return 2 * k.operandBytes()
	}
	tiles, _, _ := k.widest()
	return k.warps * tiles * tileOutputs * k.Rows * 4
}

func (k Kernel) queueBytes() int {
	return k.depth * k.Subtiles * k.sites() * max(k.sweep.inputBytes(), 1) * k.cellWarps() * warpSize
}

// Shared returns a block's bytes of shared memory.
func (k Kernel) Shared() int {
	const padding = 6 * 128 // for the meters and alignment
	bytes := k.Subtiles*((1+count(k.exchange == cluster || k.exchange == gridTagged))*k.inboxBytes()+k.localBytes()) + k.queueBytes() + padding
	for _, s := range k.slices {
		bytes += (s.pieces() - s.held) * k.warps * pieceBytes
	}
	return bytes
}

// Mailbox returns the bytes of global memory through which a [Grid] team
// communicates, and how many of them must start as zeros. Those of all teams
// come first.
func (k Kernel) Mailbox() (cleared, total int) {
	boxes := 2 * k.inboxBytes()
	if k.sweep.Scatters {
		boxes *= k.Blocks()
	}
	switch {
	case k.Team != Grid:
		return 0, 0
	case k.exchange == gridTagged:
		return 2 * boxes, 2 * boxes
	case k.sweep.Scatters:
		return k.Subtiles * counterBytes, k.Subtiles * (counterBytes + boxes)
	default: // the operand's padding is read but never written
		return k.Subtiles * (counterBytes + boxes), k.Subtiles * (counterBytes + boxes)
	}
}
