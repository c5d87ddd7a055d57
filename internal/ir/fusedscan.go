package ir

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
)

// FusedScan is a [Scan] as one kernel, with the same operands and results. Its work falls
// into rows that never meet, such as those of a batch, and Step is one step of one row.
//
// If the scan stops, each row has a first state of its own, and all go on while any is true.
type FusedScan struct {
	Step *RowStep
	Rows Shape
	// Ports say where the step's first buffers lie: its inputs and its outputs.
	Ports []Port
	// Scan computes the same, and has the number of steps and their direction.
	Scan Scan
}

// Port locates a row's part of an operand or a result. Several may share a tensor.
type Port struct {
	Tensor int // among the operands for an input, and among the results for an output
	// Offset is the first row's first element, and Step the elements from one step to the
	// next in a sequence.
	Offset, Step int
	// Rows holds the elements from one row to the next on each row axis. Where that is 0 in
	// an output, all those rows compute the same, and any may write it.
	Rows []int
	// Part is the shape of a row's part, with no axis of extent 1, and Strides its strides.
	Part    Shape
	Strides []int
}

// IsDense reports whether a row's elements follow one another.
func (p Port) IsDense() bool { return len(p.Part) == 0 || len(p.Part) == 1 && p.Strides[0] == 1 }

// At returns the distance from a row's first element to another.
func (p Port) At(element int) (distance int) {
	for axis, extent := range slices.Backward(p.Part) {
		distance += element % extent * p.Strides[axis]
		element /= extent
	}
	return distance
}

// RowStep is one step of one row.
type RowStep struct {
	// Buffers are vectors: the Inputs, then the Outputs, and then temporaries. One stage
	// writes each of the outputs and temporaries, wholly.
	Buffers []Type
	// The inputs are the states, the sequences' elements and the shared values. The outputs
	// are the next states and then elements of sequences.
	Inputs, Outputs   int
	States, Sequences int
	Stages            []Stage
}

// Stage is either loops, which may run in any order, or a product. The Operand of each
// of a loop's accesses is a buffer, also where it stores.
type Stage struct {
	Loops   []Loop
	Product *RowProduct
}

// RowProduct multiplies a row's vector by weights that many rows share. The vector has
// Blocks parts of Inputs elements, and each has a matrix of its own, which makes Outputs
// elements of the result. Vector and weights have one type. The result is a temporary of
// its compute type.
type RowProduct struct {
	Vector, Offset          int // a buffer, and the vector's first element in it
	Weights, Result         int // buffers
	Blocks, Inputs, Outputs int
	Transposed              bool // whether a matrix is [Outputs, Inputs]
	// Window is zero but in an [ImageScan]. There the product is a [Conv] if Transposed and otherwise
	// a [ConvDataGrad], and the taps lie between the matrix's two axes. Its Input says nothing.
	Window Window
}

// GoString tells steps apart by what they compute.
func (s *RowStep) GoString() string {
	digest := sha256.New()
	fmt.Fprint(digest, s.Buffers, s.Inputs, s.Outputs, s.States, s.Sequences)
	for _, stage := range s.Stages {
		fmt.Fprint(digest, stage.Loops, stage.Product)
	}
	return fmt.Sprintf("step %x", digest.Sum(nil)[:12])
}

// Products returns the step's products, in order.
func (s *RowStep) Products() (products []*RowProduct) {
	for _, stage := range s.Stages {
		if stage.Product != nil {
			products = append(products, stage.Product)
		}
	}
	return products
}

// Role is what a buffer of a [RowStep] holds.
type Role uint8

// The roles.
const (
	CurrentState Role = iota
	StepInput
	SharedInput
	NextState
	StepOutput
	Temporary
)

// Role returns what a buffer holds.
func (s *RowStep) Role(buffer int) Role {
	switch {
	case buffer < s.States:
		return CurrentState
	case buffer < s.States+s.Sequences:
		return StepInput
	case buffer < s.Inputs:
		return SharedInput
	case buffer < s.Inputs+s.States:
		return NextState
	case buffer < s.Inputs+s.Outputs:
		return StepOutput
	default:
		return Temporary
	}
}

// Name implements [Op].
func (op FusedScan) Name() string {
	name := fmt.Sprintf("FusedScan[%d steps, %d rows", op.Scan.Steps, op.Rows.Size())
	if n := len(op.Step.Products()); n == 1 {
		name += ", 1 product"
	} else {
		name += fmt.Sprintf(", %d products", n)
	}
	if op.Scan.Reverse {
		name += ", reverse"
	}
	if op.Scan.Stops {
		name += ", stops"
	}
	return name + "]"
}

// GoString leaves out the Scan's body, which says nothing more and differs from process to process.
func (op FusedScan) GoString() string {
	return fmt.Sprintf("%s{%#v %v %v}", op.Name(), op.Step, op.Rows, op.Ports)
}

// Infer implements [Op].
func (op FusedScan) Infer(in []Type) ([]Type, error) { return op.Scan.Infer(in) }

// Narrowing implements [Narrower]. The step has chosen its types already.
func (FusedScan) Narrowing([]Type, int) Narrowing { return Follows }

// Bucket implements [Bucketer].
func (op FusedScan) Bucket(in []Type) Kernel {
	roundLeading(in...)
	extents := append(Shape{op.Scan.Steps}, op.Rows...)
	roundUp(extents)
	return FusedScan{Step: op.Step, Rows: extents[1:], Scan: Scan{Steps: extents[0], Stops: op.Scan.Stops}}
}

// FitSpans implements [Sampler]. Nothing is known of the step, so its data is such that most
// steps stay finite and forget their rounding errors: positive, since a root may be taken of
// it, below 1, since it may be a decay, and with weights and memories that shrink a vector.
func (op FusedScan) FitSpans(in []Type, spans []Span) {
	for i, t := range in {
		spans[i] = Span{Low: 0, High: 1}
		if t.DType.IsFloat() {
			spans[i] = Span{Low: 0.25, High: 0.75}
		}
	}
	if op.Scan.Stops {
		spans[0].Low = 1
	}
	// A softmax's gradient takes the reciprocal of its sum from a sequence, and running totals magnify it again.
	if n := op.Step.runningTerms(); n > 0 {
		for buffer, t := range op.Step.Buffers {
			if op.Step.Role(buffer) == StepInput && t.DType.IsFloat() && t.Shape.Size() < n {
				spans[op.Ports[buffer].Tensor] = Span{Low: 0.25, High: 0.75}.over(n * n * n * n)
			}
		}
	}
	for buffer, terms := range op.Step.matrices() {
		if terms > 0 {
			spans[op.Ports[buffer].Tensor] = Span{Low: -math.Sqrt2 / 2, High: math.Sqrt2 / 2}.over(terms)
		}
	}
}

// terms returns how many a loop folds into each result.
func (l Loop) terms() int {
	terms := 1
	for axis, reduced := range l.Reduced {
		if reduced {
			terms *= l.Shape[axis]
		}
	}
	return terms
}

// runningTerms returns the most terms of a reduction that chooses them by their places, or 0.
func (s *RowStep) runningTerms() (terms int) {
	for _, stage := range s.Stages {
		for _, loop := range stage.Loops {
			if loop.Reduced != nil && slices.ContainsFunc(loop.Body, func(instr Instr) bool { return instr.Fn == Index }) {
				terms = max(terms, loop.terms())
			}
		}
	}
	return terms
}

// matrices returns, for each input that is a product's weights or a memory that the step
// attends to, the most terms of a sum that it enters. For the other inputs it gives 0.
func (s *RowStep) matrices() []int {
	terms := make([]int, s.Inputs)
	for _, stage := range s.Stages {
		if p := stage.Product; p != nil {
			terms[p.Weights] = max(terms[p.Weights], p.Window.Taps()*max(p.Inputs, p.Outputs/4)) // a result is summed in its turn
		}
		for _, loop := range stage.Loops {
			summed := loop.terms()
			if summed == 1 || summed == loop.Shape.Size() {
				continue
			}
			for _, instr := range loop.Body {
				if b := instr.Access.Operand; instr.Fn == Load && instr.DType.IsFloat() && s.Role(b) == SharedInput {
					terms[b] = max(terms[b], summed)
				}
			}
		}
	}
	return terms
}

func (FusedScan) kernel() {}

// jumping lists the functions that are not continuous.
var jumping = []Fn{Sign, Floor, Ceil, Round, Rem, Equal, Less, LessEqual}

// Jumps implements [Jumper].
func (op FusedScan) Jumps() bool { return op.Step.Computes(jumping...) }

// Computes reports whether the step applies one of some functions to floats that it has made.
func (s *RowStep) Computes(fns ...Fn) bool {
	for _, stage := range s.Stages {
		for _, loop := range stage.Loops {
			isMade := func(r int) bool {
				arg := loop.Body[r]
				isGiven := arg.Fn == Const || arg.Fn == Load && arg.Access.Operand < s.Inputs && arg.Access.Operand >= s.States
				return arg.DType.IsFloat() && !isGiven
			}
			for _, instr := range loop.Body {
				if slices.Contains(fns, instr.Fn) && slices.ContainsFunc(instr.Args[:instr.Fn.Arity()], isMade) {
					return true
				}
			}
		}
	}
	return false
}

// Finished implements [Stopper].
func (op FusedScan) Finished(results int) int {
	if op.Scan.Stops {
		return op.Scan.Carried
	}
	return results
}

// Contested implements [Contested].
func (FusedScan) Contested() {}

// Weighing implements [Weigher].
func (op MatMul) Weighing(vector, weights Type) *RowProduct {
	blocks, _, outputs, inputs := op.Dims(vector.Shape, weights.Shape)
	return &RowProduct{Blocks: blocks, Inputs: inputs, Outputs: outputs, Transposed: op.TransB}
}
