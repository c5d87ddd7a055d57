// Package rnn generates the GPU's recurrent kernels from the description of a step, and fits
// them to a chip. It needs no GPU. What is not generated is in ../../kernels/rnn.
//
// If a row's units meet only in its products, a [Sweep] spreads them over a team of blocks, or
// runs between cuBLASLt's products, and [Bands] does the same for the pixels of an image. If a
// row is a few numbers and has no product, [Threads] gives it a thread. [Tiles] keeps a larger
// one in the registers of several, and [Blocks] gives any row a block.
package rnn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Sweep is a pass over the steps with a formula for each unit. It is all that a kernel is
// compiled for; the numbers of steps and rows are not part of it.
type Sweep struct {
	*cell.Formula
	// Bindings say where each of the formula's buffers lies, among so many streams.
	Bindings []Binding
	Streams  int

	DType    ir.DType // of the products
	TF32     bool
	Accuracy Accuracy
	Lengths  bool
	// Descends says whether the first group's time runs down, and Opposed that the second's
	// runs the other way.
	Descends, Opposed bool
	// Scatters says how a team multiplies; see gather.cu and scatter.cu.
	Scatters bool
	// Groups and Layers are how many sweeps like this run side by side, and one after another.
	Groups, Layers int

	stages stages
	source func() string
}

// Binding locates a buffer in a stream, which is a tensor that the kernel is given.
type Binding struct {
	Stream        int // or secondGroup
	Offset, Pitch int // in elements: of the first row, and from one row to the next
	DType         ir.DType
}

// secondGroup is in place of the stream of a Bool that says whether the group is the second.
const secondGroup = -1

// Entry is the name of each kernel that is generated here.
const Entry = "sweep"

// maxPhases is the most products in a sweep's step.
const maxPhases = 3

func (s *Sweep) init() *Sweep {
	s.stages = stagesOf(s.Formula)
	s.source = sync.OnceValue(s.generate)
	return s
}

// Source returns the generated Step, which follows site.cuh.
func (s *Sweep) Source() string { return s.source() }

func (s *Sweep) mostOperands() (most int) {
	for _, p := range s.Phases {
		most = max(most, len(p.Operands))
	}
	return most
}

func (s *Sweep) mostResults() (most int) {
	for _, p := range s.Phases {
		most = max(most, len(p.Results))
	}
	return most
}

// Extents returns the inputs and outputs of a phase's product.
func (s *Sweep) Extents(p cell.Phase) (inputs, outputs int) {
	operand, result := p.Operands[len(p.Operands)-1], s.Leaves[p.Results[len(p.Results)-1]]
	return operand.Offset + operand.Width, result.Offset + result.Width
}

// IsAligned reports whether a phase's matrix and segments start on 16 bytes.
func (s *Sweep) IsAligned(p cell.Phase) bool {
	at := s.Bindings[p.Weights]
	numbers := []int{at.Offset + p.Offset, max(p.InputStride, p.OutputStride)}
	for _, operand := range p.Operands {
		numbers = append(numbers, operand.Width)
	}
	for _, result := range p.Results {
		numbers = append(numbers, s.Leaves[result].Width)
	}
	return !slices.ContainsFunc(numbers, func(n int) bool { return n%Multiple != 0 })
}

// IsStepwise reports whether cuBLASLt can make the products.
func (s *Sweep) IsStepwise() bool {
	return !slices.ContainsFunc(s.Phases, func(p cell.Phase) bool { return !s.IsAligned(p) })
}

// defines returns the macros that every kernel needs, if its threads cover so many units.
func (s *Sweep) defines(paddedSpan int) map[string]any {
	descends := fmt.Sprint(s.Descends)
	if s.Opposed {
		descends = fmt.Sprintf("((group) == %d)", 1-count(s.Descends))
	}
	defines := map[string]any{
		"ACCURACY":        s.Accuracy,
		"SPAN":            s.Span(),
		"PADDED_SPAN":     paddedSpan,
		"STREAMS":         s.Streams,
		"PHASES":          len(s.Phases),
		"LENGTHS":         s.Lengths,
		"DESCENDS(group)": descends,
		"MOST_OPERANDS":   s.mostOperands(),
		"MOST_RESULTS":    s.mostResults(),
		"MOST_SEGMENTS":   max(s.mostOperands(), s.mostResults()),
		"INPUT_BYTES":     s.inputBytes(),
	}
	maps.Copy(defines, elementDefines(s.DType, s.TF32))
	return defines
}

// RowLayout mirrors Row in general.cu, whose results come first.
func (s *Sweep) RowLayout() (total, operands int) {
	span := intmath.RoundUp(s.Span(), Multiple)
	operands = s.mostResults() * span * ir.Float32.Size()
	kept := pairBytes(ir.Bool) // an empty struct has a size too
	for _, state := range s.States {
		kept += pairBytes(s.Body[state.Next.Register].DType)
	}
	for r, instr := range s.Body {
		if s.stages.isLive(r) {
			kept += pairBytes(instr.DType)
		}
	}
	return operands + s.mostOperands()*span*s.DType.Size() + kept*span/2, operands
}

// pairBytes returns the size of a Both.
func pairBytes(d ir.DType) int { return max(2*d.Compute().Size(), 8) }

// GeneralDefines returns the macros of general.cu.
func (s *Sweep) GeneralDefines(loop bool) map[string]any {
	defines := s.defines(intmath.RoundUp(s.Span(), Multiple))
	defines["ROW_BYTES"], _ = s.RowLayout()
	defines["LOOP"] = loop
	defines["TF32"] = false // only cuBLASLt's products differ
	return defines
}

// ScanSweep is a scan as a sweep, with what it takes to launch it.
type ScanSweep struct {
	*Sweep
	Batch   int
	Sources []Source // one for each stream
	// GroupStrides holds each stream's elements from one group to the next.
	GroupStrides []int
}

// NewScanSweep returns a scan as a sweep, or why it cannot be one.
func NewScanSweep(op ir.FusedScan, tf32 bool) (ScanSweep, error) {
	products := op.Step.Products()
	if len(products) == 0 || len(products) > maxPhases {
		return ScanSweep{}, fmt.Errorf("it has %d products", len(products))
	}
	formula, err := cell.Unitwise(op.Step)
	if err != nil {
		return ScanSweep{}, err
	}
	groupAxes, batchAxes := splitRows(op)
	if len(groupAxes) == 0 && len(batchAxes) == 2 {
		groupAxes, batchAxes = batchAxes[:1], batchAxes[1:]
	}
	if len(groupAxes) > 1 || len(batchAxes) > 1 {
		return ScanSweep{}, errors.New("its rows have too many axes")
	}
	strideOn := func(axes []int, s Source) int { return sum(ir.Permute(s.Rows, axes)) }

	sources, streams := sourcesOf(op)
	s := ScanSweep{Batch: ir.Permute(op.Rows, batchAxes).Size(), Sources: sources}
	s.Sweep = &Sweep{
		Formula:  formula,
		Streams:  len(sources),
		DType:    op.Step.Buffers[products[0].Weights].DType,
		TF32:     tf32,
		Accuracy: accuracyOf(op.Step),
		Descends: op.Scan.Reverse,
		Groups:   ir.Permute(op.Rows, groupAxes).Size(),
		Layers:   1,
	}
	for _, source := range sources {
		s.GroupStrides = append(s.GroupStrides, strideOn(groupAxes, source))
	}
	for i, port := range op.Ports {
		source := sources[streams[i]]
		s.Bindings = append(s.Bindings, Binding{Stream: streams[i], Offset: port.Offset, Pitch: strideOn(batchAxes, source), DType: source.DType})
	}
	if err := s.check(op); err != nil {
		return ScanSweep{}, err
	}
	inputs, outputs := 0, 0
	for _, p := range s.Phases {
		inputs += len(p.Operands)
		outputs += len(p.Results)
	}
	s.Scatters = inputs > outputs
	s.init()
	return s, nil
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}

// check refuses what the kernels cannot reach two units at a time.
func (s ScanSweep) check(op ir.FusedScan) error {
	const mostStepBytes, mostGroups = 1<<32 - 1, 65535
	odd := errors.New("its units do not come in pairs")
	var places []cell.Place
	for _, leaf := range s.Leaves {
		if leaf.Role == ir.Temporary && (leaf.Width == 0 || leaf.Width%2 != 0) {
			return odd
		}
		if leaf.Role != ir.Temporary {
			places = append(places, leaf.Place)
		}
	}
	for _, store := range s.Stores {
		places = append(places, store.Place)
	}
	for _, state := range s.States {
		places = append(places, state.Next.Place)
	}
	for _, at := range places {
		b := s.Bindings[at.Buffer]
		step := s.Sources[b.Stream].Step
		switch {
		case !op.Ports[at.Buffer].IsDense():
			return errors.New("its units lie apart")
		case at.Width > 0 && (at.Width|(b.Offset+at.Offset)|b.Pitch|step|s.GroupStrides[b.Stream])%2 != 0:
			return odd
		case step*b.DType.Size() > mostStepBytes || s.Groups > mostGroups:
			return errors.New("a step is too large")
		}
	}
	for _, p := range s.Phases {
		if slices.ContainsFunc(p.Operands, func(o cell.Store) bool { return o.Width == 0 || o.Width%2 != 0 }) {
			return odd
		}
		b := s.Bindings[p.Weights]
		if b.DType != s.DType || b.DType == ir.Float64 || s.IsAligned(p) && s.GroupStrides[b.Stream]%Multiple != 0 {
			return errors.New("its weights are of a type or in a place that the kernels do not take")
		}
	}
	return nil
}
