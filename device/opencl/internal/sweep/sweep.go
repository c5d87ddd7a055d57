// Package sweep turns an [ir.FusedScan] into OpenCL C. A row stays with the same few
// work-items, its lanes, for all steps, so no work-group waits for another. The weights
// are read from memory at each step, but for any that fit the lanes' registers. It needs no device.
package sweep

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Entry names the kernel that runs the steps. It takes the scan's operands, its results
// and the workspace, and then a Span.
const Entry = "sweep"

// Limits are what a device allows a work-group.
type Limits struct {
	Threads     int // a power of two
	LocalMemory int
	// HasRegisters says that a work-item's variables are faster than cached memory, as on a GPU.
	HasRegisters bool
}

// Kernel is one way to run a scan.
type Kernel struct {
	ir.FusedScan
	Lanes, Threads int
	holds          bool // whether the lanes keep weights in registers
	index          ir.DType
	read           []bool // for each buffer
}

func (k *Kernel) String() string {
	if k.holds {
		return fmt.Sprintf("lanes%d-held", k.Lanes)
	}
	return fmt.Sprint("lanes", k.Lanes)
}

const (
	quad         = 4 // outputs of a product that a lane takes at once
	usualThreads = 64
	maxLanes     = 1024
	maxSlices    = 16 // of a product's inputs
	minSlice     = 8
	maxSharers   = 32 // of one result of a reduction
	minShare     = 4
	// maxPrivate elements of a row may stay in one work-item's registers.
	maxPrivate = 256
	// OpenCL does not tell how many registers there are. So many lanes can hold so many bytes
	// each, beside their other variables, in the 256 KiB that most GPUs give a work-group.
	holdingLanes = 512
	heldBytes    = 320
	// minHeld weights are worth another kernel.
	minHeld = 1 << 12
)

// Kernels returns those worth timing that fit a device, the likeliest first. Index reaches
// every element of the scan's tensors.
func Kernels(op ir.FusedScan, index ir.DType, limits Limits) []*Kernel {
	if op.Rows.Size() > math.MaxInt32/2 || op.Scan.Steps > math.MaxInt32/2 {
		return nil
	}
	width := 1
	for _, stage := range op.Step.Stages {
		if p := stage.Product; p != nil {
			if op.Step.Role(p.Weights) != ir.SharedInput {
				return nil
			}
			width = max(width, quadsOf(p)*min(intmath.CeilDiv(p.Inputs, minSlice), maxSlices))
		}
		for _, loop := range stage.Loops {
			width = max(width, loop.Shape.Size())
		}
	}
	most := min(1<<bits.Len(uint(width-1)), maxLanes, limits.Threads)
	var kernels []*Kernel
	add := func(lanes int, holds bool) {
		k := &Kernel{FusedScan: op, Lanes: lanes, Threads: max(lanes, usualThreads), holds: holds, index: index, read: fusion.Reads(op.Step)}
		for k.Threads > lanes && lanes > 1 && k.localBytes() > limits.LocalMemory {
			k.Threads /= 2
		}
		fits := lanes == 1 && k.keptElements() <= maxPrivate || lanes > 1 && k.localBytes() <= limits.LocalMemory
		if fits && (!holds || k.holdsEnough()) {
			kernels = append(kernels, k)
		}
	}
	if limits.HasRegisters {
		add(min(most, holdingLanes), true)
	}
	for _, lanes := range slices.Compact([]int{most, max(most/4, 1)}) {
		add(lanes, false)
	}
	return kernels
}

// CountWeights returns how many weights a row meets in a step.
func CountWeights(step *ir.RowStep) (weights int) {
	for _, p := range step.Products() {
		weights += weightsOf(p)
	}
	return weights
}

func weightsOf(p *ir.RowProduct) int { return p.Blocks * p.Inputs * p.Outputs }

// held returns for how many of its inputs a lane keeps a product's weights in registers.
func (k *Kernel) held(p *ir.RowProduct) int {
	if !k.holds || quadsOf(p) > k.Lanes {
		return 0
	}
	quads := heldBytes / (quad * k.stored(p.Weights).Compute().Size())
	return min(quads*weightsOf(p)/CountWeights(k.Step), p.Inputs/k.slices(p))
}

// holdsEnough reports whether the registers take a third of the weights. Fewer do not make up
// for the lanes that they cost.
func (k *Kernel) holdsEnough() bool {
	held := 0
	for _, p := range k.Step.Products() {
		held += k.held(p) * k.slices(p) * p.Blocks * p.Outputs
	}
	return held >= max(CountWeights(k.Step)/3, minHeld)
}

// Groups returns the number of work-groups.
func (k *Kernel) Groups() int { return intmath.CeilDiv(k.Rows.Size(), k.Threads/k.Lanes) }

// Work returns about the multiply-adds of one group in one step.
func (k *Kernel) Work() int {
	work := 1
	for _, stage := range k.Step.Stages {
		if p := stage.Product; p != nil {
			work += weightsOf(p)
		}
		for _, loop := range stage.Loops {
			work += loop.Shape.Size() * len(loop.Body)
		}
	}
	return work * (k.Threads / k.Lanes)
}

func (k *Kernel) size(buffer int) int { return k.Step.Buffers[buffer].Shape.Size() }

func (k *Kernel) stored(buffer int) ir.DType { return k.Step.Buffers[buffer].DType }

// isKept reports whether a row's lanes hold a buffer. The others are only in the tensors.
func (k *Kernel) isKept(buffer int) bool {
	switch k.Step.Role(buffer) {
	case ir.StepInput, ir.SharedInput:
		return false
	case ir.StepOutput:
		return k.read[buffer]
	default:
		return true
	}
}

// vector is one of a row's, as the kernel declares it.
type vector struct {
	name  string
	dtype ir.DType
	size  int
}

// kept lists the buffers that the lanes hold, and the partial results that they exchange.
func (k *Kernel) kept() []vector {
	var all []vector
	for i := range k.Step.Buffers {
		if k.isKept(i) {
			all = append(all, vector{fmt.Sprint("b", i), k.stored(i).Compute(), k.size(i)})
		}
	}
	for s, stage := range k.Step.Stages {
		if p := stage.Product; p != nil && k.slices(p) > 1 {
			all = append(all, vector{partials(s, 0, 0), k.stored(p.Result), k.slices(p) * k.size(p.Result)})
		}
		for l, loop := range stage.Loops {
			f := k.foldingOf(loop)
			for i, store := range loop.Stores {
				if f.sharers > 1 {
					all = append(all, vector{partials(s, l, i), k.stored(store.Access.Operand).Compute(), f.sharers * f.Results})
				}
			}
		}
	}
	return all
}

func partials(stage, loop, store int) string {
	return fmt.Sprintf("partials%d_%d_%d", stage, loop, store)
}

func (k *Kernel) keptElements() (elements int) {
	for _, v := range k.kept() {
		elements += v.size
	}
	return elements
}

func (k *Kernel) localBytes() (bytes int) {
	const alignment = 16
	for _, v := range k.kept() {
		bytes += intmath.RoundUp(k.Threads/k.Lanes*v.size*v.dtype.Size(), alignment)
	}
	return bytes
}

func quadsOf(p *ir.RowProduct) int { return p.Blocks * intmath.CeilDiv(p.Outputs, quad) }

// slices returns how many lanes share the inputs of each of a product's quads.
func (k *Kernel) slices(p *ir.RowProduct) int {
	return max(min(k.Lanes/quadsOf(p), p.Inputs/minSlice, maxSlices), 1)
}

// folding is how the lanes take a loop.
type folding struct {
	fusion.Folding
	sharers int // lanes for each result
}

func (k *Kernel) foldingOf(loop ir.Loop) folding {
	f := fusion.FoldingOf(loop)
	return folding{f, max(min(k.Lanes/f.Results, f.Terms/minShare, maxSharers), 1)}
}

// Weights is a product's weights as a kernel of their own packs them into the workspace:
// [copies, blocks, inputs, outputs], with the outputs in whole quads. That kernel takes the
// operand and the workspace, and has a work-item for each element.
type Weights struct {
	Entry             string
	Operand, Elements int

	*ir.RowProduct
	offset int   // in the workspace
	axes   []int // of the rows, along which the weights differ
}

func (w Weights) rowLength() int { return intmath.RoundUp(w.Outputs, quad) }

func (w Weights) perCopy() int { return w.Blocks * w.Inputs * w.rowLength() }

// Weights returns those of each product, in order.
func (k *Kernel) Weights() []Weights {
	all, _ := k.layWeights()
	return all
}

// WeightBytes returns the workspace that the packed weights take.
func (k *Kernel) WeightBytes() int {
	_, bytes := k.layWeights()
	return bytes
}

func (k *Kernel) layWeights() (all []Weights, bytes int) {
	for i, p := range k.Step.Products() {
		port := k.Ports[p.Weights]
		w := Weights{Entry: fmt.Sprint("pack", i), Operand: port.Tensor, RowProduct: p, offset: bytes}
		w.axes = slices.DeleteFunc(ir.Axes(len(k.Rows)), func(axis int) bool { return port.Rows[axis] == 0 })
		w.Elements = ir.Permute(k.Rows, w.axes).Size() * w.perCopy()
		bytes += driver.Aligned(w.Elements * k.stored(p.Weights).Size())
		all = append(all, w)
	}
	return all, bytes
}

// StateBytes returns the workspace, after the weights, through which one launch passes the
// states to the next.
func (k *Kernel) StateBytes() int { return k.stateOffset(k.Step.States) }

func (k *Kernel) stateOffset(state int) (bytes int) {
	for i := range state {
		bytes += driver.Aligned(k.Rows.Size() * k.size(i) * k.stored(i).Compute().Size())
	}
	return bytes
}
