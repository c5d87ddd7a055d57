// Package formula finds the integer arithmetic behind a column of numbers, from
// other columns of the same table. A row is one trace of a model, the known
// columns are extents of its tensors, and the wanted one is what the model's Go
// code computed from them.
//
// Sums, minima and maxima, and products, quotients and remainders by constants
// always make a function that is, piece by piece, a line plus something
// periodic. That is the form that [Fit] looks for.
package formula

// Op is an operation on integers. Those of two operands have ONNX's names.
type Op string

// The operations.
const (
	Known    Op = "Known"    // the column whose index is Number
	Constant Op = "Constant" // Number
	Lookup   Op = "Lookup"   // Table at the operand
	UpTo     Op = "UpTo"     // the second operand if the first is at most Number, or else the third

	Add Op = "Add"
	Sub Op = "Sub"
	Mul Op = "Mul"
	Div Op = "Div" // truncates
	Mod Op = "Mod" // has the divisor's sign
	Min Op = "Min"
	Max Op = "Max"
)

// Formula is a tree of operations.
type Formula struct {
	Op       Op
	Operands []*Formula
	Number   int
	Table    []int // for Known, the column
}

// Column returns the formula that reads a known column.
func Column(index int, values []int) *Formula {
	return &Formula{Op: Known, Number: index, Table: values}
}

// At returns the formula's value in a row.
func (f *Formula) At(row int) int {
	switch f.Op {
	case Known:
		return f.Table[row]
	case Constant:
		return f.Number
	case Lookup:
		return f.Table[f.Operands[0].At(row)]
	case UpTo:
		if f.Operands[0].At(row) <= f.Number {
			return f.Operands[1].At(row)
		}
		return f.Operands[2].At(row)
	default:
		return f.Op.of(f.Operands[0].At(row), f.Operands[1].At(row))
	}
}

func (op Op) of(a, b int) int {
	switch op {
	case Add:
		return a + b
	case Sub:
		return a - b
	case Mul:
		return a * b
	case Div:
		return a / b
	case Mod:
		return (a%b + b) % b
	case Min:
		return min(a, b)
	default:
		return max(a, b)
	}
}

func constant(c int) *Formula { return &Formula{Op: Constant, Number: c} }

func (f *Formula) is(c int) bool { return f.Op == Constant && f.Number == c }

// with returns f op g, without the operations that change nothing.
func (f *Formula) with(op Op, g *Formula) *Formula {
	switch {
	case op == Add && f.is(0), op == Mul && f.is(1), op == Mul && g.is(0):
		return g
	case op == Add && g.is(0), op == Mul && g.is(1), op == Div && g.is(1):
		return f
	default:
		return &Formula{Op: op, Operands: []*Formula{f, g}}
	}
}

func (f *Formula) times(c int) *Formula { return f.with(Mul, constant(c)) }
func (f *Formula) plus(c int) *Formula  { return f.with(Add, constant(c)) }
