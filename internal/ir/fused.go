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
type Loop struct {
	Shape Shape
	// Reduced marks the axes that are folded away. If it is nil no store
	// reduces; otherwise all do, with stride 0 on those axes.
	Reduced []bool
	Body    []Instr
	Stores  []Store
}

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
	Reduce   Fn // Add, Mul, Max or Min in a loop that reduces
}

// Name implements [Op].
func (Fused) Name() string { return "Fused" }

// Infer implements [Op].
func (op Fused) Infer([]Type) ([]Type, error) { return op.Out, nil }

// Narrowing implements [Narrower].
func (Fused) Narrowing([]Type, int) Narrowing { return StaysWide }

func (Fused) kernel() {}
