package conformance

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Loop builds an ir.Fused. Its methods that compute return a register.
type Loop struct {
	in    []ir.Type
	fused ir.Fused
}

// NewLoop starts a kernel with a loop over shape.
func NewLoop(shape ...int) *Loop { return new(Loop).Next(shape...) }

// Next starts another loop over the same operands and results.
func (l *Loop) Next(shape ...int) *Loop {
	l.fused.Loops = append(l.fused.Loops, ir.Loop{Shape: shape})
	return l
}

func (l *Loop) current() *ir.Loop { return &l.fused.Loops[len(l.fused.Loops)-1] }

// dense returns the strides of a dense tensor, broadcast to the loop's shape.
func (l *Loop) dense(shape ir.Shape) []int {
	strides := make([]int, len(l.current().Shape))
	for axis, stride := range shape.Strides() {
		if shape[axis] > 1 {
			strides[len(strides)-len(shape)+axis] = stride
		}
	}
	return strides
}

// Operand adds an operand and returns the access that broadcasts it.
func (l *Loop) Operand(d ir.DType, shape ...int) ir.Access {
	l.in = append(l.in, ir.TypeOf(d, shape...))
	return ir.Access{Operand: len(l.in) - 1, Strides: l.dense(shape)}
}

// Result adds a result and returns the access that broadcasts it.
func (l *Loop) Result(d ir.DType, shape ...int) ir.Access {
	l.fused.Out = append(l.fused.Out, ir.TypeOf(d, shape...))
	return ir.Access{Operand: len(l.fused.Out) - 1, Strides: l.dense(shape)}
}

func (l *Loop) emit(instr ir.Instr) int {
	loop := l.current()
	loop.Body = append(loop.Body, instr)
	return len(loop.Body) - 1
}

func (l *Loop) typeOf(register int) ir.DType { return l.current().Body[register].DType.Compute() }

// Load reads an operand.
func (l *Loop) Load(a ir.Access) int {
	return l.emit(ir.Instr{Fn: ir.Load, DType: l.in[a.Operand].DType.Compute(), Access: a})
}

// Input adds an operand of the loop's shape and reads it.
func (l *Loop) Input(d ir.DType) int { return l.Load(l.Operand(d, l.current().Shape...)) }

// Index yields offset plus the sum of the point's coordinates times strides.
func (l *Loop) Index(d ir.DType, offset int, strides ...int) int {
	return l.emit(ir.Instr{Fn: ir.Index, DType: d, Access: ir.Access{Offset: offset, Strides: strides}})
}

// Const yields v.
func (l *Loop) Const(d ir.DType, v float64) int {
	return l.emit(ir.Instr{Fn: ir.Const, DType: d.Compute(), Bits: ir.ScalarOf(ir.ArrayOf(ir.TypeOf(d.Compute()), v)).Bits})
}

// Cast converts a register.
func (l *Loop) Cast(d ir.DType, register int) int {
	return l.emit(ir.Instr{Fn: ir.Cast, DType: d, Args: [3]int{register}})
}

// Apply applies any function but Cast to registers.
func (l *Loop) Apply(fn ir.Fn, registers ...int) int {
	instr, types := ir.Instr{Fn: fn}, make([]ir.Type, len(registers))
	for i, r := range registers {
		instr.Args[i], types[i] = r, ir.TypeOf(l.typeOf(r))
	}
	out, err := ir.Infer(ir.Map{Fn: fn}, types)
	if err != nil {
		panic(err)
	}
	instr.DType = out[0].DType
	return l.emit(instr)
}

// Store adds a result of the loop's shape that holds a register.
func (l *Loop) Store(register int) { l.StoreAs(l.typeOf(register), register) }

// StoreAs is Store with a result that may be a 16-bit float.
func (l *Loop) StoreAs(d ir.DType, register int) {
	l.StoreAt(l.Result(d, l.current().Shape...), register)
}

// StoreAt writes a register to part of a result.
func (l *Loop) StoreAt(a ir.Access, register int) {
	loop := l.current()
	loop.Stores = append(loop.Stores, ir.Store{Register: register, Access: a})
}

// Fold yields the total of a register over axes. All of a loop's folds must have the same.
func (l *Loop) Fold(fn ir.Fn, register int, axes ...int) int {
	loop := l.current()
	loop.Row = make([]bool, len(loop.Shape))
	for _, axis := range axes {
		loop.Row[axis] = true
	}
	return l.emit(ir.Instr{Fn: ir.Fold, DType: l.typeOf(register), Args: [3]int{register}, Reduce: fn})
}

// LoadAt reads an operand, on one more axis at the position in an Int32 register, which it clamps.
func (l *Loop) LoadAt(a ir.Access, position, extent, stride int) int {
	position = l.Apply(ir.Min, l.Apply(ir.Max, position, l.Const(ir.Int32, 0)), l.Const(ir.Int32, float64(extent-1)))
	r := l.Load(a)
	l.current().Body[r].Indirections = []ir.Indirection{{Register: position, Extent: extent, Stride: stride}}
	return r
}

// Reduce adds a result of type d that folds a register over axes. All of a
// loop's results that do must fold the same axes.
func (l *Loop) Reduce(fn ir.Fn, d ir.DType, register int, axes ...int) {
	loop := l.current()
	shape := slices.Clone(loop.Shape)
	loop.Reduced = make([]bool, len(shape))
	for _, axis := range axes {
		loop.Reduced[axis], shape[axis] = true, 1
	}
	loop.Stores = append(loop.Stores, ir.Store{Register: register, Access: l.Result(d, shape...), Reduce: fn})
}

// Case returns the case of the kernel built so far.
func (l *Loop) Case() Case { return Of(l.fused, l.in...) }
