package rnn

import "github.com/volute-ml/volute/internal/intmath"

// The sizes of wide.cu.
const (
	WideRows = 64 // of a tile

	wideUnits     = 16
	wideParts     = 4
	wideOutputs   = wideParts * wideUnits
	stageInputs   = 128
	halfBytes     = 2
	wideStage     = stageInputs * WideRows * halfBytes // bytes
	widePartsRow  = (wideOutputs + 4) * 4              // bytes
	fewestInRing  = 3
	mostInRing    = 8
	barriersBytes = (2*mostInRing + 2) * 8
)

// Wide is the kernel of wide.cu, fitted to a chip.
type Wide struct {
	*Sweep
	batch int
	chip  Chip
}

// NewWide returns the kernel for a sweep, if it has one. That takes a single product in 16 bits.
func NewWide(s *Sweep, batch int, chip Chip) (Wide, bool) {
	k := Wide{Sweep: s, batch: batch, chip: chip}
	if !chip.isHopper() || !s.DType.IsHalf() || len(s.Phases) != 1 || !s.IsStepwise() {
		return k, false
	}
	return k, s.mostResults() <= wideParts && k.ring() >= fewestInRing && k.Blocks()*s.Groups <= chip.SMs
}

// sharers returns the blocks that divide the inputs of the same outputs.
func (k Wide) sharers() int {
	if k.mostResults() == 1 {
		return wideParts
	}
	return 1
}

// Blocks returns the size of a team.
func (k Wide) Blocks() int { return intmath.RoundUp(intmath.CeilDiv(k.Span(), wideUnits), k.sharers()) }

// Teams returns how many to launch for each group.
func (k Wide) Teams() int { return min(intmath.CeilDiv(k.tiles(), k.tilesAtOnce()), k.mostTeams()) }

func (k Wide) mostTeams() int { return k.chip.SMs / k.Blocks() / k.Groups }

func (k Wide) tiles() int { return intmath.CeilDiv(k.batch, WideRows) }

// tilesAtOnce returns those that a team has. A cell thread has the registers for two.
func (k Wide) tilesAtOnce() int { return min(intmath.CeilDiv(k.tiles(), k.mostTeams()), 2) }

// Threads returns the size of a block.
func (Wide) Threads() int { return WideRows*wideUnits/2 + (groupWarps+2)*warpSize }

// IsTransposed reports whether the weights of neighbouring outputs lie side by side.
func (k Wide) IsTransposed() bool { return k.Phases[0].InputStride != 1 }

func (k Wide) inputs() int {
	inputs, _ := k.Extents(k.Phases[0])
	return inputs
}

// blockStages returns those that make up a block's sum.
func (k Wide) blockStages() int { return intmath.CeilDiv(k.inputs(), k.sharers()*stageInputs) }

// besideRing returns the bytes of the rest of the shared memory.
func (k Wide) besideRing() int {
	parts := widePartsRow
	if k.sharers() == 1 {
		parts *= WideRows
	}
	return k.blockStages()*stageInputs*wideOutputs*halfBytes + parts + barriersBytes
}

func (k Wide) ring() int { return min((k.chip.MaxShared-k.besideRing())/wideStage, mostInRing) }

// Shared returns a block's bytes of shared memory.
func (k Wide) Shared() int { return k.besideRing() + k.ring()*wideStage }

func (k Wide) mailboxBytes() int {
	const buffers = 2
	return (1+k.Blocks()/k.sharers())*counterBytes + buffers*k.sharers()*k.blockStages()*wideStage
}

// Scratch returns the bytes that a launch needs, and how many of them must start as zeros.
func (k Wide) Scratch() (bytes, cleared int) {
	tiles := k.Groups * k.tiles()
	cleared = tiles * k.mailboxBytes()
	if k.sharers() == 1 {
		return cleared, cleared
	}
	return cleared + tiles*k.Blocks()*WideRows*widePartsRow, cleared
}

// Defines returns the kernel's macros.
func (k Wide) Defines() map[string]any {
	defines := k.defines(k.Blocks() * wideUnits)
	defines["ROWS"] = WideRows
	defines["BLOCKS"] = k.Blocks()
	defines["SHARE"] = k.sharers() > 1
	defines["TRANSPOSED"] = k.IsTransposed()
	defines["INPUTS"] = k.inputs()
	defines["BLOCK_STAGES"] = k.blockStages()
	defines["RING"] = k.ring()
	defines["SHARED_BYTES"] = k.Shared()
	defines["MAILBOX_BYTES"] = k.mailboxBytes()
	defines["TILES"] = k.tilesAtOnce()
	return defines
}
