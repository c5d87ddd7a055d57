package rnn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Blocks is a kernel that gives each row of a scan a block; see blocks.cuh.
type Blocks struct {
	*Rows
	// Team is the number of blocks that share the weights.
	Team int
	TF32 bool
	// Traceable adds barriers for NVIDIA's racecheck, as in [Kernel].
	Traceable bool

	copiesAsync bool
	homes       []home
	products    []blockProduct
	shared      int     // bytes
	cycles      float64 // an estimate, for ranking
}

// BlockThreads is the size of a block.
const BlockThreads = 256

const (
	blockWarps = BlockThreads / warpSize
	mmaRows    = 8
	// An input of up to so many elements for each thread waits in registers for its step.
	maxStagedPerThread = 16
	sharedAlignment    = 128
)

// home is where a block keeps one of its row's buffers.
type home uint8

const (
	inMemory    home = iota // only in the operand or result
	inRegisters             // one number, in every thread
	inShared
	inTurns   // in shared memory, at one of two places in turn
	inResults // of a product
)

// blockProduct is a block's share of a product.
type blockProduct struct {
	*ir.RowProduct
	slice
	ways   int // warps that share the same outputs
	slices int // of the inputs, among the blocks
}

// BlockKernels returns those that fit a chip, the likeliest first, or why there is none.
func BlockKernels(r *Rows, tf32 bool, chip Chip) ([]Blocks, error) {
	r = r.withoutCopiedVectors()
	teams := []int{1}
	if products := r.Step.Products(); len(products) > 0 {
		d := r.Step.Buffers[products[0].Weights].DType
		differs := func(p *ir.RowProduct) bool { return r.Step.Buffers[p.Weights].DType != d }
		if chip.Major < 8 || d == ir.Float64 || slices.ContainsFunc(products, differs) {
			return nil, errors.New("the GPU has no such product")
		}
		for team := 2; team <= chip.MaxCluster; team *= 2 {
			teams = append(teams, team)
		}
	}
	var kernels []Blocks
	for _, team := range teams {
		k := Blocks{Rows: r, Team: team, TF32: tf32, copiesAsync: chip.Major >= 8}
		if k.fit(chip) {
			kernels = append(kernels, k)
		}
	}
	if len(kernels) == 0 {
		return nil, errors.New("a row and its share of the weights do not fit a multiprocessor")
	}
	slices.SortStableFunc(kernels, func(a, b Blocks) int { return cmp.Compare(a.cycles, b.cycles) })
	return kernels, nil
}

func (k Blocks) String() string { return fmt.Sprintf("blocks/team-%d", k.Team) }

// Shared returns a block's bytes of shared memory.
func (k Blocks) Shared() int { return k.shared }

// Workspace returns the bytes of the Votes of a scan that stops, which must start as zeros.
func (k Blocks) Workspace() int { return count(k.Scan.Stops) * (1 + k.Scan.Steps) * wordBytes }

// Launched returns the blocks of one group, which are whole teams.
func (k Blocks) Launched() int { return intmath.RoundUp(k.Batch, k.Team) }

func (k Blocks) element() ir.DType {
	if len(k.products) == 0 {
		return ir.Float32
	}
	return k.Step.Buffers[k.products[0].Weights].DType
}

// asyncPiece returns the elements of an input that are copied at a time without a register, or 0.
func (k Blocks) asyncPiece(buffer int) int {
	piece := k.packable(k.Ports[buffer], buffer)
	return piece * count(k.copiesAsync && piece*k.Step.Buffers[buffer].DType.Size() >= wordBytes)
}

func (k Blocks) rows() int { return min(k.Team, mmaRows) }

// fit finds the buffers and the weights their places, and reports whether there is room.
func (k *Blocks) fit(chip Chip) bool {
	read := fusion.Reads(k.Step)
	staged := 0
	k.homes = make([]home, len(k.Step.Buffers))
	for i, t := range k.Step.Buffers {
		size, role := t.Shape.Size(), k.Step.Role(i)
		switch {
		case role == ir.StepInput && size <= maxStagedPerThread*BlockThreads:
			k.homes[i] = inTurns
			staged += intmath.CeilDiv(size, BlockThreads) * count(k.asyncPiece(i) == 0)
		case role == ir.StepInput, role == ir.SharedInput, role == ir.StepOutput && !read[i]:
		case size == 1:
			k.homes[i] = inRegisters
		case role == ir.CurrentState, role == ir.NextState:
			k.homes[i] = inTurns
		default:
			k.homes[i] = inShared
		}
	}
	for _, p := range k.Step.Products() {
		k.homes[p.Result] = inResults
		k.products = append(k.products, blockProduct{RowProduct: p})
	}
	k.shared = k.partialBytes()
	for i := range k.homes {
		k.shared += k.bytesOf(i)
	}
	k.divide(staged)
	// What all steps read is copied to the chip as far as there is room.
	for i, t := range k.Step.Buffers {
		if k.Step.Role(i) == ir.SharedInput && read[i] && k.shared+intmath.RoundUp(t.Bytes(), sharedAlignment) <= chip.MaxShared {
			k.homes[i] = inShared
			k.shared += k.bytesOf(i)
		}
	}
	k.estimate(chip)
	if k.Scan.Stops && k.waves(chip) > 1 { // its blocks wait for one another
		return false
	}
	return k.shared <= chip.MaxShared
}

// bytesOf returns the shared memory of a buffer. A state's two places are its present value's.
func (k Blocks) bytesOf(buffer int) int {
	bytes := k.Step.Buffers[buffer].Bytes()
	switch {
	case k.homes[buffer] == inShared:
		return intmath.RoundUp(bytes, sharedAlignment)
	case k.homes[buffer] == inTurns && k.Step.Role(buffer) != ir.NextState:
		return 2 * intmath.RoundUp(bytes, sharedAlignment)
	}
	return 0
}

// partialBytes bounds what the warps hand one another in reductions.
func (k Blocks) partialBytes() int {
	bytes := sharedAlignment
	for _, stage := range k.Step.Stages {
		for _, loop := range stage.Loops {
			if loop.Reduced != nil {
				bytes += len(loop.Stores) * sharedAlignment
			}
		}
	}
	return bytes
}

// divide shares each product among the blocks, the warps and their registers.
func (k *Blocks) divide(stagedRegs int) {
	const most, rowRegs = 255, 56
	if len(k.products) == 0 {
		return
	}
	working := 40
	if !k.tensorCores() {
		working += 12 * k.rows()
	}
	room := max(most-max(working, rowRegs)-rowRegs/2-stagedRegs, 0) / pieceRegs
	for i := range k.products {
		p := &k.products[i]
		var layouts []blockProduct
		for slices := 1; slices <= k.Team; slices *= 2 {
			for ways := 1; ways <= blockWarps; ways *= 2 {
				layout := blockProduct{RowProduct: p.RowProduct, ways: ways, slices: slices}
				layout.tiles = intmath.CeilDiv(p.Blocks*p.Outputs, tileOutputs*blockWarps/ways*k.Team/slices)
				layout.chunks = intmath.CeilDiv(p.Blocks*p.Inputs*k.element().Size(), chunkBytes*ways*slices)
				layout.held = min(layout.pieces(), room)
				layouts = append(layouts, layout)
			}
		}
		*p = slices.MinFunc(layouts, func(a, b blockProduct) int { return cmp.Compare(k.productCycles(a), k.productCycles(b)) })
		room -= p.held
		operands, results := k.traffic(*p)
		k.shared += operands + results + (p.pieces()-p.held)*blockWarps*pieceBytes + 3*sharedAlignment
	}
}

func (k Blocks) tensorCores() bool { return k.TF32 || k.element() != ir.Float32 }

// traffic returns the bytes that a block has room to receive for a product.
func (k Blocks) traffic(p blockProduct) (operands, results int) {
	return k.Team * p.ways * p.chunks * chunkBytes, k.Team * blockWarps * p.tiles * tileOutputs * ir.Float32.Size()
}

// The estimates are in cycles, and only order the candidates.
const (
	exchangeCycles   = 250
	bytesInCycle     = 18 // that a block receives
	cyclesForPiece   = 36
	cyclesForSpilled = 64
	cyclesForPart    = 12
	cyclesForStage   = 120
)

func (k Blocks) productCycles(p blockProduct) float64 {
	passes := k.Team / k.rows()
	piece := cyclesForPiece
	if !k.tensorCores() {
		piece = cyclesForPiece / 2 * k.rows()
	}
	cycles := passes*(p.pieces()*piece+(p.pieces()-p.held)*cyclesForSpilled) + p.ways*p.slices*cyclesForPart
	if operands, _ := k.traffic(p); k.Team > 1 {
		results := p.slices * p.ways * p.Blocks * p.Outputs * ir.Float32.Size()
		cycles += 2*exchangeCycles + (operands+results)/bytesInCycle
	}
	return float64(cycles)
}

func (k *Blocks) estimate(chip Chip) {
	k.cycles = float64(len(k.Step.Stages) * cyclesForStage)
	for _, p := range k.products {
		k.cycles += k.productCycles(p)
	}
	k.cycles *= float64(k.waves(chip))
}

func (k Blocks) waves(chip Chip) int {
	return intmath.CeilDiv(k.Launched()/k.Team*k.Groups, residentTeams(k.Team, chip))
}

// Files lists the kernel's sources, which go between rows.cuh and its own.
func (k Blocks) Files() []string {
	files := []string{"numbers.cuh", "ptx.cuh", "lanes.cuh"}
	if len(k.products) > 0 {
		files = append(files, "matrix.cuh")
	}
	if k.Scan.Stops {
		files = append(files, "votes.cuh")
	}
	return append(files, "blocks.cuh")
}

// Defines returns the kernel's macros.
func (k Blocks) Defines() map[string]any {
	defines := k.defines()
	maps.Copy(defines, map[string]any{
		"THREADS":      BlockThreads,
		"MATRIX_WARPS": blockWarps,
		"BLOCKS":       k.Team,
		"ROWS":         k.rows(),
		"PRODUCTS":     len(k.products),
		"SCATTERS":     false,
		"TRACEABLE":    k.Traceable,
	})
	if k.Step.Computes(ir.Equal) {
		defines["REPEATABLE"] = true
	}
	maps.Copy(defines, elementDefines(k.element(), k.TF32))
	return defines
}
