package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the loops that candidates put before and after their main
// kernel.

// frame is a tensor in the middle of a larger one, whose border is zero.
type frame struct {
	inner  ir.Type
	outer  ir.Shape
	before []int // the border's width at the start of each axis
}

// unframed returns a frame without a border.
func unframed(t ir.Type) frame { return frame{t, slices.Clone(t.Shape), make([]int, t.Rank())} }

func (f frame) hasBorder() bool { return !f.inner.Shape.Equal(f.outer) }

func (f frame) whole() ir.Type { return ir.Type{DType: f.inner.DType, Shape: f.outer} }

// from returns the access to the whole that starts at a point.
func (f frame) from(operand int, point []int) ir.Access {
	a := ir.Access{Operand: operand, Strides: f.outer.Strides()}
	for axis, stride := range a.Strides {
		a.Offset += point[axis] * stride
	}
	return a
}

// surround returns a kernel that copies its operand i into the middle of frame
// i, its result i, if that has a border.
func (b *builder) surround(frames ...frame) *kernel {
	var (
		op ir.Fused
		in []ir.Type
	)
	for i, f := range frames {
		in, op.Out = append(in, f.inner), append(op.Out, f.whole())
		if !f.hasBorder() {
			continue
		}
		fill := func(shape ir.Shape, start []int, value ir.Instr) {
			value.DType = f.inner.DType.Compute()
			if shape.Size() > 0 {
				op.Loops = append(op.Loops, ir.Loop{Shape: shape, Body: []ir.Instr{value}, Stores: []ir.Store{{Access: f.from(i, start)}}})
			}
		}
		// Peel the border off, one axis at a time.
		shape, start := f.outer, ir.Shape(make([]int, len(f.outer)))
		for axis, extent := range f.inner.Shape {
			end := f.before[axis] + extent
			fill(shape.With(axis, f.before[axis]), start, ir.Instr{Fn: ir.Const})
			fill(shape.With(axis, f.outer[axis]-end), start.With(axis, end), ir.Instr{Fn: ir.Const})
			shape, start = shape.With(axis, extent), start.With(axis, f.before[axis])
		}
		fill(shape, start, ir.Instr{Fn: ir.Load, Access: ir.Access{Operand: i, Strides: shape.Strides()}})
	}
	return b.fused(op, in)
}

// epilogue is what follows a product or a convolution.
type epilogue struct {
	bias, residual, relu bool
	rectifier            ir.Rectifier
}

func epilogueOf(in []ir.Type, relu bool) epilogue {
	return epilogue{bias: in[ir.BiasOperand].Present(), residual: in[ir.ResidualOperand].Present(), relu: relu}
}

// finish returns a kernel that takes the middle out of a frame and applies an
// epilogue. Its operands are the frame, the bias and the residual. Without a
// border it may run in place.
func (b *builder) finish(f frame, e epilogue) *kernel {
	out := f.inner
	if columns := out.Shape[out.Rank()-1]; !f.hasBorder() {
		f = unframed(ir.TypeOf(out.DType, out.Shape.Size()/columns, columns))
	}
	loop := ir.Loop{Shape: f.inner.Shape}
	apply := func(in ir.Instr) int {
		in.DType = out.DType.Compute()
		loop.Body = append(loop.Body, in)
		return len(loop.Body) - 1
	}
	value := apply(ir.Instr{Fn: ir.Load, Access: f.from(0, f.before)})
	add := func(operand int, strides []int) {
		addend := apply(ir.Instr{Fn: ir.Load, Access: ir.Access{Operand: operand, Strides: strides}})
		value = apply(ir.Instr{Fn: ir.Add, Args: [3]int{value, addend}})
	}
	if e.bias {
		add(1, append(make([]int, len(loop.Shape)-1), 1))
	}
	if e.residual {
		add(2, loop.Shape.Strides())
	}
	if e.relu {
		value = rectify(value, e.rectifier, out.DType.Compute(), apply)
	}
	loop.Stores = []ir.Store{{Register: value, Access: ir.Access{Strides: loop.Shape.Strides()}}}
	return b.fused(ir.Fused{Loops: []ir.Loop{loop}, Out: []ir.Type{out}}, []ir.Type{out, out, out})
}

// rectify has apply append a rectifier of register x to a loop, and returns its register.
func rectify(x int, r ir.Rectifier, d ir.DType, apply func(ir.Instr) int) int {
	of := func(fn ir.Fn, a, b int) int { return apply(ir.Instr{Fn: fn, Args: [3]int{a, b}}) }
	number := func(v float64) int {
		return apply(ir.Instr{Fn: ir.Const, Bits: ir.ScalarOf(ir.ArrayOf(ir.TypeOf(d), v)).Bits})
	}
	switch {
	case r.Ceiling > 0:
		return of(ir.Min, of(ir.ReLU, x, 0), number(r.Ceiling))
	case r.Leak > 0:
		return of(ir.Max, x, of(ir.Mul, x, number(r.Leak)))
	case r.HardSwish:
		line := of(ir.Add, of(ir.Mul, x, number(1.0/6)), number(0.5))
		return of(ir.Mul, x, of(ir.Min, of(ir.ReLU, line, 0), number(1)))
	default:
		return of(ir.ReLU, x, 0)
	}
}

// framed returns a kernel that runs core on framed copies of the first two
// operands, and then takes the result out of its frame and applies an epilogue.
// Core sees the operands that follow too, and nothing is copied for a frame
// without a border.
func (b *builder) framed(core *kernel, first, second, result frame, e epilogue) *kernel {
	frames := []frame{first, second, result}
	var space layout
	offsets := make([]int, len(frames))
	for i, f := range frames {
		if f.hasBorder() {
			offsets[i] = space.take(f.whole().Bytes())
		}
	}
	surround, scratch := b.surround(first, second), space.take(core.workspace)
	finish := &kernel{record: func(*stream, operands) error { return nil }}
	if result.hasBorder() || e != (epilogue{}) {
		finish = b.finish(result, e)
	}
	return &kernel{workspace: space.size, record: func(s *stream, m operands) error {
		at, extra := []cu.Ptr{m.in[0], m.in[1], m.out[0]}, make([]cu.Ptr, 2)
		copy(extra, m.in[ir.BiasOperand:])
		for i, f := range frames {
			if f.hasBorder() {
				at[i] = m.workspace.Add(offsets[i])
			}
		}
		return s.inOrder(
			use{surround, operands{in: m.in[:2], out: at[:2]}},
			use{core, operands{slices.Concat(at[:2], extra), at[2:], m.workspace.Add(scratch)}},
			use{finish, operands{in: slices.Concat(at[2:], extra), out: m.out}})
	}}
}

// convert returns a kernel that copies between types with one compute type. It
// takes an absent operand for zeros.
func (b *builder) convert(from, to ir.Type) *kernel {
	dense := ir.Access{Strides: []int{1}}
	body := []ir.Instr{{Fn: ir.Const, DType: to.DType.Compute()}}
	if from.Present() {
		body[0] = ir.Instr{Fn: ir.Load, DType: from.DType.Compute(), Access: dense}
	}
	if body[0].DType != to.DType.Compute() {
		body = append(body, ir.Instr{Fn: ir.Cast, DType: to.DType.Compute()})
	}
	loop := ir.Loop{Shape: ir.Shape{to.Shape.Size()}, Body: body, Stores: []ir.Store{{Register: len(body) - 1, Access: dense}}}
	return b.fused(ir.Fused{Loops: []ir.Loop{loop}, Out: []ir.Type{to}}, []ir.Type{from})
}

// sumRows returns a kernel that adds up the rows of a matrix.
func (b *builder) sumRows(matrix, sum ir.Type) *kernel {
	return b.fused(ir.Fused{Loops: []ir.Loop{rowTotal(matrix, 0, 0)}, Out: []ir.Type{sum}}, []ir.Type{matrix})
}

// rowTotal returns the loop that adds up the rows of an operand into a result.
func rowTotal(matrix ir.Type, operand, result int) ir.Loop {
	from := ir.Access{Operand: operand, Strides: matrix.Shape.Strides()}
	return ir.Loop{
		Shape: matrix.Shape, Reduced: []bool{true, false},
		Body:   []ir.Instr{{Fn: ir.Load, DType: matrix.DType.Compute(), Access: from}},
		Stores: []ir.Store{{Access: ir.Access{Operand: result, Strides: []int{0, 1}}, Reduce: ir.Add}},
	}
}
