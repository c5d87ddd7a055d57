package fusion

import (
	"fmt"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// RowCode spells the loops of an [ir.RowStep], for the generators of scans. Unlike the loops
// of a fused op, these have their extents and strides compiled in.
type RowCode struct{ dialect dialect }

// The spellings of each language.
var (
	CUDARows   = RowCode{cuda{}}
	OpenCLRows = RowCode{openCL{}}
)

// Register names a loop's register.
func Register(r int) string { return fmt.Sprint("r", r) }

// Offset returns the C for where a point lies, given its row-major position in a shape.
func (c RowCode) Offset(position string, shape ir.Shape, strides []int) string {
	terms := []string{"0"}
	for axis, inner := range shape.Strides() {
		if strides[axis] == 0 || shape[axis] == 1 {
			continue
		}
		coordinate := fmt.Sprintf("(u32)(%s) / %d", position, inner)
		if axis > 0 {
			coordinate += fmt.Sprint(" % ", shape[axis])
		}
		terms = append(terms, fmt.Sprint(c.dialect.rowCoordinate(coordinate), " * ", strides[axis]))
	}
	return c.dialect.rowOffset(strings.Join(terms, " + "))
}

// Position is the C for a row-major position on some of a loop's axes.
type Position struct {
	Name string
	Axes []int
}

// Element returns the C for the element of a buffer that an access meets at some positions.
func (c RowCode) Element(loop ir.Loop, a ir.Access, positions ...Position) string {
	element := fmt.Sprint(a.Offset)
	for _, p := range positions {
		element += " + " + c.Offset(p.Name, ir.Permute(loop.Shape, p.Axes), ir.Permute(a.Strides, p.Axes))
	}
	return element
}

// Expression returns the C for a register that is neither a load nor an index, given that
// for its arguments.
func (c RowCode) Expression(body []ir.Instr, r int, register func(int) string) string {
	if in := body[r]; in.Fn == ir.Const {
		return c.dialect.literal(in.DType, in.Bits)
	}
	return apply(c.dialect, body, r, register)
}

// Evaluate declares a loop's registers at some positions, given the C that loads a buffer's element.
func (c RowCode) Evaluate(w *csource.Writer, loop ir.Loop, load func(buffer int, element string) string, positions ...Position) {
	for r, in := range loop.Body {
		var value string
		switch in.Fn {
		case ir.Load:
			value = load(in.Access.Operand, c.Element(loop, in.Access, positions...))
		case ir.Index:
			value = c.dialect.rowIndex(c.Element(loop, in.Access, positions...))
		default:
			value = c.Expression(loop.Body, r, Register)
		}
		w.Line("const %s %s = %s;", c.dialect.typeName(in.DType.Compute()), Register(r), value)
	}
}

// Folding divides a loop's axes. One that does not reduce has a term for each result.
type Folding struct {
	Kept, Folded   []int // axes
	Results, Terms int
}

// FoldingOf returns a loop's.
func FoldingOf(loop ir.Loop) Folding {
	var f Folding
	for axis := range loop.Shape {
		if loop.Reduced != nil && loop.Reduced[axis] {
			f.Folded = append(f.Folded, axis)
		} else {
			f.Kept = append(f.Kept, axis)
		}
	}
	f.Results = ir.Permute(loop.Shape, f.Kept).Size()
	f.Terms = ir.Permute(loop.Shape, f.Folded).Size()
	return f
}

// Result returns the position of a result that has a name in the code.
func (f Folding) Result(name string) Position { return Position{name, f.Kept} }

// Term returns the position of one of a result's terms.
func (f Folding) Term(name string) Position { return Position{name, f.Folded} }

// Reads marks the buffers of a step that a loop, or a product as its vector, reads.
func Reads(step *ir.RowStep) []bool {
	read := make([]bool, len(step.Buffers))
	for _, stage := range step.Stages {
		if stage.Product != nil {
			read[stage.Product.Vector] = true
		}
		for _, loop := range stage.Loops {
			for _, in := range loop.Body {
				if in.Fn == ir.Load {
					read[in.Access.Operand] = true
				}
			}
		}
	}
	return read
}
