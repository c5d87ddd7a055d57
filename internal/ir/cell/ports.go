package cell

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// window is the part of one step's operand or result that a value of the body is.
type window struct {
	tensor int
	view   view.View
}

// opened is a body whose inputs and outputs are windows on a scan's operands and results.
// Cutting gates from a sequence, or joining their gradients, then mixes no elements.
type opened struct {
	ir.Scan
	inputs, outputs []window
}

// whole returns the scan with one window on each operand and result.
func whole(op ir.Scan) opened {
	o := opened{Scan: op}
	for i, v := range op.Body.In {
		o.inputs = append(o.inputs, window{i, view.Dense(v.Shape)})
	}
	for i, v := range op.Body.Out {
		o.outputs = append(o.outputs, window{i, view.Dense(v.Shape)})
	}
	return o
}

// open returns the scan with the shape ops at its body's edges turned into windows.
func open(op ir.Scan) opened {
	r := reader{Scan: op, paces: op.Paces(op.Body.Out...), known: map[string]*ir.Value{}}
	out := ir.Rewrite(op.Body.Out, func(n *ir.Node, _ []*ir.Value) []*ir.Value {
		if v := n.Out[0]; r.paces[v] != ir.Recurrent && (ir.IsMovement(n.Op) || slices.Contains(op.Body.In, v)) {
			if through := r.through(v, nil); through != nil {
				return []*ir.Value{through}
			}
		}
		return nil
	})

	o := whole(op)
	o.inputs, o.outputs = o.inputs[:op.Carried], o.outputs[:op.Carried]
	results := slices.Clone(out[:op.Carried])
	for i := op.Carried; i < len(out); i++ {
		write(out[i], view.Dense(out[i].Shape), func(part *ir.Value, at view.View) {
			results = append(results, part.Cast(out[i].DType))
			o.outputs = append(o.outputs, window{i, at})
		})
	}

	used := ir.Uses(ir.Sorted(results...), results)
	in := slices.Clone(op.Body.In[:op.Carried])
	o.Sliced = 0
	for _, isSequence := range []bool{true, false} {
		for i, w := range r.windows {
			if used.Get(r.values[i]) == 0 || isSequence != (w.tensor < op.Shared()) {
				continue
			}
			in = append(in, r.values[i])
			o.inputs = append(o.inputs, w)
			if isSequence {
				o.Sliced++
			}
		}
	}
	o.Body = ir.Enclose(in, results)
	return o
}

// reader makes an input for each window that a body reads.
type reader struct {
	ir.Scan
	paces   map[*ir.Value]ir.Pace
	known   map[string]*ir.Value
	values  []*ir.Value
	windows []window
}

// through returns what some shape ops, the last first, make of v, computed from windows.
// It returns nil unless all behind v is elementwise.
func (r *reader) through(v *ir.Value, moves []*ir.Node) *ir.Value {
	key := fmt.Sprintf("%p", v)
	for _, n := range moves {
		key += fmt.Sprintf(" %#v", n.Op)
	}
	if _, done := r.known[key]; !done {
		r.known[key] = r.move(v, moves)
	}
	return r.known[key]
}

func (r *reader) move(v *ir.Value, moves []*ir.Node) *ir.Value {
	n := v.Node
	switch op := n.Op.(type) {
	case ir.Scalar:
		return v.Broadcast(shapeAfter(v, moves)...)
	case ir.Input:
		return r.window(op.Index, v, moves)
	case ir.Map:
		in := make([]*ir.Value, len(n.In))
		for i, operand := range n.In {
			stretch := ir.Apply(ir.Broadcast{Shape: v.Shape}, operand)[0].Node
			if in[i] = r.through(operand, append(slices.Clip(moves), stretch)); in[i] == nil {
				return nil
			}
		}
		return ir.Apply(op, in...)[0]
	}
	if !ir.IsMovement(n.Op) {
		return nil
	}
	return r.through(n.In[0], append(slices.Clip(moves), n))
}

// shapeAfter returns what some shape ops, the last first, make of v's shape.
func shapeAfter(v *ir.Value, moves []*ir.Node) ir.Shape {
	if len(moves) == 0 {
		return v.Shape
	}
	return moves[0].Out[0].Shape
}

// viewAfter returns where they find the elements of a dense tensor, if strides can say that.
func viewAfter(shape ir.Shape, moves []*ir.Node) (at view.View, ok bool) {
	at = view.Dense(shape)
	for _, n := range slices.Backward(moves) {
		if at, ok = at.After(n.Op, shape); !ok {
			return at, false
		}
		shape = n.Out[0].Shape
	}
	return at, true
}

func (r *reader) window(tensor int, v *ir.Value, moves []*ir.Node) *ir.Value {
	at, ok := viewAfter(v.Shape, moves)
	if !ok {
		return nil
	}
	shape := shapeAfter(v, moves)
	distinct := slices.Clone(shape)
	for axis, stride := range at.Strides {
		if stride == 0 {
			distinct[axis] = 1
		}
	}
	key := fmt.Sprint(tensor, at, distinct)
	if r.known[key] == nil {
		r.known[key] = ir.Apply(ir.Input{Type: ir.Type{DType: v.DType, Shape: distinct}})[0]
		r.values = append(r.values, r.known[key])
		r.windows = append(r.windows, window{tensor, at})
	}
	return r.known[key].Broadcast(shape...)
}

// write calls store for each of the parts that v is joined from, with where it lies if v
// lies at a place. The parts may be wider floats than v.
func write(v *ir.Value, at view.View, store func(part *ir.Value, at view.View)) {
	n := v.Node
	switch op := n.Op.(type) {
	case ir.Concat:
		start := 0
		for _, part := range n.In {
			write(part, at.Slice(ir.Slice{Axis: op.Axis, Start: start, Step: 1}), store)
			start += part.Shape[op.Axis]
		}
		return
	case ir.Transpose:
		write(n.In[0], at.Transpose(ir.Inverse(op.Perm)), store)
		return
	case ir.Reshape:
		if inner, ok := at.Reshape(v.Shape, n.In[0].Shape); ok {
			write(n.In[0], inner, store)
			return
		}
	case ir.Map:
		if op.Fn == ir.Cast && v.DType.IsHalf() && n.In[0].DType == ir.Float32 {
			write(n.In[0], at, func(part *ir.Value, at view.View) { store(part.Cast(v.DType), at) })
			return
		}
	}
	store(v, at)
}

// port returns where the rows' parts of v lie, if v is a window on a tensor whose steps
// are so many elements apart.
func (r rows) port(v *ir.Value, w window, step int) ir.Port {
	share := r.share(v)
	p := ir.Port{Tensor: w.tensor, Offset: w.view.Offset, Step: step, Rows: make([]int, len(r.extents))}
	for row, number := range r.along(v) {
		if number >= 0 {
			p.Rows[row] = w.view.Strides[number] * share[number]
		}
	}
	for number, extent := range share {
		stride, last := w.view.Strides[number], len(p.Part)-1
		switch {
		case extent == 1:
		case last >= 0 && p.Strides[last] == extent*stride:
			p.Part[last] *= extent
			p.Strides[last] = stride
		default:
			p.Part = append(p.Part, extent)
			p.Strides = append(p.Strides, stride)
		}
	}
	return p
}
