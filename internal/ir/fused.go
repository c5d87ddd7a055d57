package ir

// Fused is the kernel that all elementwise ops, reductions and shape ops are
// lowered to: loops that write disjoint elements, which a device may run in any
// order or all at once. Together they write every element of every result.
//
// A result may occupy the same memory as an operand. Then one loop alone reads
// and writes both, through equal accesses, so a device must only finish the
// loads of a point before its stores.
type Fused struct {
	Loops []Loop
	Out   []Type
}

// Loop evaluates Body at every point of Shape and then makes its Stores.
//
// Axes are ordered so that the last moves fastest through memory, neighbours
// are merged where every access allows it, and no extent is 0. Shape has at
// least one axis.
//
// A loop is rich if it has a Row, a load with Indirections, or both stores that reduce and
// stores that do not. Only a device that asks for rich loops is given any.
type Loop struct {
	Shape Shape
	// Reduced marks the axes that some stores fold away, with stride 0 on them. If it
	// is nil no store reduces.
	Reduced []bool
	// Row, unless nil, marks the axes that each [Fold] runs over. A store of a register that
	// is the same all along a row may have stride 0 on them. If stores reduce too, the last
	// axis is in Row, Reduced marks just the axes that are not, and a row has at most
	// [MaxHeldRow] points. No result of such a loop shares memory with an operand.
	Row    []bool
	Body   []Instr
	Stores []Store
}

// MaxHeldRow is the most points of a row whose columns a [Loop] may reduce as well.
const MaxHeldRow = 4096

// Instr computes the register whose number is its place in the body.
//
// Registers never hold 16-bit floats. Loading one gives a Float32, storing
// rounds, and a Cast with a 16-bit DType rounds to that precision and leaves a
// Float32. In all else DType is the register's type, and arguments have the
// types that [Map] asks for.
type Instr struct {
	Fn     Fn
	DType  DType
	Args   [3]int // earlier registers; the first Fn.Arity() count
	Access Access // the element to Load, or the number that Index yields
	Bits   uint64 // the value of a Const, as in [Scalar]
	Reduce Fn     // of a Fold, as in [Store]
	// Indirections move a Load on from its Access.
	Indirections []Indirection
}

// Indirection is an axis of an operand on which a register gives the position.
type Indirection struct {
	Register       int // an earlier Int32, from 0 to below Extent, that depends on no Fold
	Extent, Stride int
}

// Access locates an element for each point p of a loop, at Offset plus the sum
// of p[i]*Strides[i]. Strides may be zero or negative.
type Access struct {
	Operand int // which of the node's operands (for a Load) or results (for a Store)
	Offset  int
	Strides []int
}

// Store writes a register, whose type is the result's compute type.
type Store struct {
	Register int
	Access   Access
	Reduce   Fn // Add, Mul, Max or Min if it reduces
}

// Name implements [Op].
func (Fused) Name() string { return "Fused" }

// Infer implements [Op].
func (op Fused) Infer([]Type) ([]Type, error) { return op.Out, nil }

// Narrowing implements [Narrower].
func (Fused) Narrowing([]Type, int) Narrowing { return StaysWide }

func (Fused) kernel() {}
