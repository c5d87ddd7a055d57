// Package fold evaluates small IR graphs on the host. It serves the arithmetic
// on shapes, axes and conditions that decides what a model's program is, where
// compiling a program for each would cost far more than the arithmetic.
package fold

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Evaluator computes values and remembers them. Its zero value knows no leaves
// but constants.
type Evaluator struct {
	known map[*ir.Value]ir.Array
}

// Bind gives v a value.
func (e *Evaluator) Bind(v *ir.Value, a ir.Array) {
	if e.known == nil {
		e.known = map[*ir.Value]ir.Array{}
	}
	e.known[v] = a
}

// literal is a leaf that holds its elements. It never reaches the compiler.
type literal struct{ array ir.Array }

func (literal) Name() string { return "Literal" }

func (l literal) Infer([]ir.Type) ([]ir.Type, error) { return []ir.Type{l.array.Type}, nil }

// Literal returns a value that only an [Evaluator] can use. It does not copy a.
func Literal(a ir.Array) *ir.Value { return ir.Apply(literal{a})[0] }

// Eval computes v. It fails on an unbound leaf, an op that it does not know,
// an index out of range, or a result of more than limit elements on the way.
func (e *Evaluator) Eval(v *ir.Value, limit int) (ir.Array, bool) {
	if a, ok := e.known[v]; ok {
		return a, true
	}
	if l, ok := v.Node.Op.(literal); ok {
		return l.array, true
	}
	if v.Shape.Size() == 0 {
		return ir.NewArray(v.Type), true
	}
	if literal := ir.LiteralOf(v.Node); literal != nil {
		return literal.Array(), true
	}
	if v.Shape.Size() > limit || !Knows(v.Node.Op) {
		return ir.Array{}, false
	}
	in := make([]ir.Array, len(v.Node.In))
	for i, operand := range v.Node.In {
		if operand == nil {
			continue
		}
		var ok bool
		if in[i], ok = e.Eval(operand, limit); !ok {
			return ir.Array{}, false
		}
	}
	a, ok := apply(v.Node.Op, in, v.Type)
	if ok {
		e.Bind(v, a)
	}
	return a, ok
}

// Knows reports whether an [Evaluator] can apply op.
func Knows(op ir.Op) bool {
	switch op := op.(type) {
	case ir.Map:
		return knowsFn(op.Fn)
	case ir.Scalar, ir.Iota, ir.Identity, ir.Reshape, ir.Transpose, ir.Broadcast,
		ir.Slice, ir.Concat, ir.Reduce, ir.Gather, ir.Scatter:
		return true
	default:
		return false
	}
}

func apply(op ir.Op, in []ir.Array, t ir.Type) (ir.Array, bool) {
	switch op := op.(type) {
	case ir.Scalar:
		return op.Array(), true
	case ir.Identity, ir.Reshape:
		return ir.Array{Type: t, Data: in[0].Data}, true
	}
	out := ir.NewArray(t)
	switch op := op.(type) {
	case ir.Iota:
		for i := range op.N {
			out.SetInt(i, int64(i))
		}
	case ir.Transpose:
		copyFrom(out, in[0], ir.Permute(in[0].Shape.Strides(), op.Perm))
	case ir.Broadcast:
		copyFrom(out, in[0], stretched(in[0].Shape, t.Shape))
	case ir.Slice:
		slice(out, in[0], op)
	case ir.Concat:
		Concat(out, in, op.Axis)
	case ir.Map:
		mapElements(out, op.Fn, in)
	case ir.Reduce:
		return out, reduce(out, op.Fn, in[0])
	case ir.Gather:
		return out, gather(out, in[0], in[1])
	case ir.Scatter:
		return out, scatter(out, op.Combine, in[0], in[1], in[2])
	}
	return out, true
}

// stretched returns the strides that read from as if it had the shape to.
func stretched(from, to ir.Shape) []int {
	strides := slices.Concat(make([]int, len(to)-len(from)), from.Strides())
	for i, extent := range from {
		if extent == 1 {
			strides[len(to)-len(from)+i] = 0
		}
	}
	return strides
}

// locate returns the offset under strides of a shape's i'th element.
func locate(i int, shape ir.Shape, strides []int) int {
	at := 0
	for axis := len(shape) - 1; axis >= 0; axis-- {
		at += i % shape[axis] * strides[axis]
		i /= shape[axis]
	}
	return at
}

func move(dst ir.Array, i int, src ir.Array, j int) {
	size := dst.DType.Size()
	copy(dst.Data[i*size:][:size], src.Data[j*size:])
}

func copyFrom(out, in ir.Array, strides []int) {
	for i := range out.Shape.Size() {
		move(out, i, in, locate(i, out.Shape, strides))
	}
}

func slice(out, in ir.Array, op ir.Slice) {
	extent, dst := in.Shape[op.Axis], out.Data
	row, rows := in.Shape[op.Axis+1:].Size()*in.DType.Size(), 1
	if op.Step == 1 {
		rows = op.Count
	}
	if op.Count == 1 && row == 4 && in.DType.Size() == 4 && len(dst) > 0 { // a column, which is too short for a call of copy
		column, all := ir.As[uint32](dst), ir.As[uint32](in.Data)[op.Start:]
		for i := range column {
			column[i] = all[i*extent]
		}
		return
	}
	for outer := range in.Shape[:op.Axis].Size() {
		for i := 0; i < op.Count; i += rows {
			dst = dst[copy(dst, in.Data[(outer*extent+op.Start+i*op.Step)*row:][:rows*row]):]
		}
	}
}

// Concat fills out with arrays that it joins along an axis.
func Concat(out ir.Array, in []ir.Array, axis int) {
	outer, dst := out.Shape[:axis].Size(), out.Data
	for o := range outer {
		for _, a := range in {
			run := len(a.Data) / outer
			dst = dst[copy(dst, a.Data[o*run:][:run]):]
		}
	}
}

func mapElements(out ir.Array, fn ir.Fn, in []ir.Array) {
	var strides [3][]int
	for k, a := range in {
		strides[k] = stretched(a.Shape, out.Shape)
	}
	for i := range out.Shape.Size() {
		var args [3]element
		for k, a := range in {
			args[k] = element{a, locate(i, out.Shape, strides[k])}
		}
		compute(element{out, i}, fn, args)
	}
}

// reduce leaves the empty sum and its like to a device.
func reduce(out ir.Array, fn ir.Fn, in ir.Array) bool {
	strides, started := stretched(out.Shape, in.Shape), make([]bool, out.Shape.Size())
	for i := range in.Shape.Size() {
		at := locate(i, in.Shape, strides)
		combine(element{out, at}, fn, element{in, i}, started[at])
		started[at] = true
	}
	return in.Shape.Size() > 0
}

func combine(into element, fn ir.Fn, x element, started bool) {
	if started {
		compute(into, fn, [3]element{into, x})
	} else {
		move(into.array, into.at, x.array, x.at)
	}
}

// indexed calls visit with each place in a tensor of the given shape and the
// place that indices pick for it in one whose middle extent is n.
func indexed(shape ir.Shape, indices ir.Array, n int, visit func(i, picked int)) bool {
	strides, inner := stretched(indices.Shape, shape), shape[2]
	for i := range shape.Size() {
		index := indices.Int(locate(i, shape, strides))
		if index < 0 || index >= int64(n) {
			return false
		}
		visit(i, (i/(shape[1]*inner)*n+int(index))*inner+i%inner)
	}
	return true
}

func gather(out, data, indices ir.Array) bool {
	return indexed(out.Shape, indices, data.Shape[1], func(i, picked int) { move(out, i, data, picked) })
}

func scatter(out ir.Array, fn ir.Fn, updates, indices, base ir.Array) bool {
	copy(out.Data, base.Data)
	return indexed(updates.Shape, indices, out.Shape[1], func(i, picked int) {
		combine(element{out, picked}, fn, element{updates, i}, fn != 0)
	})
}
