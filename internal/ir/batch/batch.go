// Package batch turns work that a loop does at each step into one op over all steps.
package batch

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Steps computes values of a loop's body for all steps at once.
type Steps struct {
	Count int
	// Stacked holds values that change from step to step, with the steps on a new first
	// axis. It must hold those that cannot be computed, and gains those that are.
	Stacked map[*ir.Value]*ir.Value
	// Shared does the same for the values that do not change.
	Shared map[*ir.Value]*ir.Value
}

// Of returns v for each step.
func (s Steps) Of(v *ir.Value) *ir.Value {
	s.compute(v)
	if stacked := s.Stacked[v]; stacked != nil {
		return stacked
	}
	return s.Shared[v].Broadcast(s.stack(v.Shape)...)
}

// Once returns a value that does not change.
func (s Steps) Once(v *ir.Value) *ir.Value {
	s.compute(v)
	return s.Shared[v]
}

func (s Steps) stack(shape ir.Shape) ir.Shape { return slices.Concat(ir.Shape{s.Count}, shape) }

func (s Steps) compute(v *ir.Value) {
	if v == nil || s.Stacked[v] != nil || s.Shared[v] != nil {
		return
	}
	n := v.Node
	in := make([]*ir.Value, len(n.In))
	varies := false
	for i, operand := range n.In {
		s.compute(operand)
		in[i] = s.Shared[operand]
		if stacked := s.Stacked[operand]; stacked != nil {
			in[i] = stacked
			varies = true
		}
	}
	known, results := s.Shared, []*ir.Value(nil)
	if varies {
		known, results = s.Stacked, s.apply(n, in)
	} else {
		results = n.With(in...)
	}
	ir.Stamp(n.Site, results...)
	for i, result := range results {
		if known[n.Out[i]] == nil {
			known[n.Out[i]] = result
		}
	}
}

// Speeds reports whether n over all steps is one op, and not a loop again.
func Speeds(n *ir.Node, varies func(*ir.Value) bool) bool {
	switch n.Op.(type) {
	case ir.Reduce, ir.Normalize, ir.MatMul, ir.Gather, ir.CrossEntropy, ir.Cumulate, ir.ArgSort, ir.Pool, ir.PoolGrad:
		return true
	case ir.Conv, ir.ConvDataGrad:
		return !varies(n.In[1])
	}
	return ir.IsLight(n.Op)
}

// apply returns n's results for all steps. In holds each operand, stacked if it changes.
func (s Steps) apply(n *ir.Node, in []*ir.Value) []*ir.Value {
	varies := func(v *ir.Value) bool { return s.Stacked[v] != nil }
	if !Speeds(n, varies) {
		return s.loop(n, in)
	}
	result := s.stack(n.Out[0].Shape)
	switch op := n.Op.(type) {
	case ir.Identity:
		return ir.Apply(op, in...)
	case ir.Map:
		return ir.Apply(op, s.aligned(n, in)...)
	case ir.Reshape:
		return ir.Apply(ir.Reshape{Shape: result}, in...)
	case ir.Broadcast:
		return ir.Apply(ir.Broadcast{Shape: result}, s.aligned(n, in)...)
	case ir.Transpose:
		return ir.Apply(ir.Transpose{Perm: append([]int{0}, following(op.Perm)...)}, in...)
	case ir.Slice:
		op.Axis++
		return ir.Apply(op, in...)
	case ir.Concat:
		op.Axis++
		return ir.Apply(op, s.all(n.In)...)
	case ir.Custom:
		return s.all(n.In[op.Inputs:])
	case ir.Reduce:
		op.Axes = following(op.Axes)
		return ir.Apply(op, in...)
	case ir.Normalize:
		op.Axes = following(op.Axes)
		in = s.aligned(n, in)
		in[0] = s.Of(n.In[0])
		return ir.Apply(op, in...)
	case ir.MatMul:
		return []*ir.Value{s.product(n, op, in).Reshape(result...)}
	case ir.Gather:
		return []*ir.Value{s.gather(n, op).Reshape(result...)}
	case ir.Conv, ir.ConvDataGrad:
		in[0] = folded(in[0])
		return s.unfolded(n, ir.Apply(op, in...))
	default: // each operand and result has a batch as its first axis
		return s.unfolded(n, ir.Apply(op, mapped(s.all(n.In), folded)...))
	}
}

// following returns axes as they are numbered after the steps' axis.
func following(axes []int) []int {
	return mapped(axes, func(axis int) int { return axis + 1 })
}

func mapped[T any](items []T, f func(T) T) []T {
	out := make([]T, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

func (s Steps) all(values []*ir.Value) []*ir.Value {
	return mapped(values, func(v *ir.Value) *ir.Value {
		if v == nil {
			return nil
		}
		return s.Of(v)
	})
}

// aligned gives the stacked operands the rank of the stacked result, to broadcast.
func (s Steps) aligned(n *ir.Node, in []*ir.Value) []*ir.Value {
	for i, v := range n.In {
		if s.Stacked[v] != nil {
			ones := slices.Repeat(ir.Shape{1}, n.Out[0].Rank()-v.Rank())
			in[i] = in[i].Reshape(s.stack(slices.Concat(ones, v.Shape))...)
		}
	}
	return in
}

// folded joins the steps' axis with the one after it.
func folded(v *ir.Value) *ir.Value {
	if v == nil {
		return nil
	}
	return v.Reshape(v.Shape[1:].With(0, v.Shape[0]*v.Shape[1])...)
}

func (s Steps) unfolded(n *ir.Node, results []*ir.Value) []*ir.Value {
	out := make([]*ir.Value, len(results))
	for i, v := range results {
		out[i] = v.Reshape(s.stack(n.Out[i].Shape)...)
	}
	return out
}

func (s Steps) gather(n *ir.Node, op ir.Gather) *ir.Value {
	data, indices := n.In[0], s.Of(n.In[1])
	if s.Stacked[data] != nil {
		indices = indices.Broadcast(indices.Shape.With(1, data.Shape[0])...)
		return ir.Apply(op, folded(s.Of(data)), folded(indices))[0]
	}
	outer, count, inner := indices.Shape[1], indices.Shape[2], indices.Shape[3]
	indices = indices.Transpose(1, 0, 2, 3).Reshape(outer, s.Count*count, inner)
	rows := ir.Apply(op, s.Shared[data], indices)[0]
	return rows.Reshape(data.Shape[0], s.Count, count, data.Shape[2]).Transpose(1, 0, 2, 3)
}

// matrices returns a factor, stacked or not, with its transposition undone and its
// batch as an axis even where it has none.
func matrices(factor, original *ir.Value, transposed bool) *ir.Value {
	if original.Rank() == 2 {
		factor = compose.Unsqueeze(factor, factor.Rank()-2)
	}
	if !transposed {
		return factor
	}
	perm := ir.Axes(factor.Rank())
	slices.Reverse(perm[len(perm)-2:])
	return factor.Transpose(perm...)
}

// product returns [steps, batch, m, n]. The steps join the rows or the columns, unless
// both factors change.
func (s Steps) product(n *ir.Node, op ir.MatMul, in []*ir.Value) *ir.Value {
	a, b := matrices(in[0], n.In[0], op.TransA), matrices(in[1], n.In[1], op.TransB)
	batch, rows, columns, depth := op.Dims(n.In[0].Shape, n.In[1].Shape)
	switch {
	case s.Stacked[n.In[1]] == nil:
		a = a.Transpose(1, 0, 2, 3).Reshape(batch, s.Count*rows, depth)
		return multiply(a, b).Reshape(batch, s.Count, rows, columns).Transpose(1, 0, 2, 3)
	case s.Stacked[n.In[0]] == nil:
		b = b.Transpose(1, 0, 3, 2).Reshape(batch, s.Count*columns, depth)
		return multiply(b, a.Transpose(0, 2, 1)).Reshape(batch, s.Count, columns, rows).Transpose(1, 0, 3, 2)
	default:
		return multiply(folded(a), folded(b))
	}
}

// multiply multiplies batches of matrices. A batch of one is a plain product, whose
// factors are transposed in place.
func multiply(a, b *ir.Value) *ir.Value {
	if a.Shape[0] == 1 {
		a, b = matrix(a), matrix(b)
	}
	return ir.Apply(ir.MatMul{}, a, b, nil, nil)[0]
}

func matrix(v *ir.Value) *ir.Value {
	if t, ok := v.Node.Op.(ir.Transpose); ok && slices.Equal(t.Perm, []int{0, 2, 1}) {
		return matrix(v.Node.In[0]).Transpose(1, 0)
	}
	return v.Reshape(v.Shape[1:]...)
}

// loop applies n's op step by step.
func (s Steps) loop(n *ir.Node, in []*ir.Value) []*ir.Value {
	var changing, fixed []int
	for i, v := range n.In {
		if s.Stacked[v] != nil {
			changing = append(changing, i)
		} else if v != nil {
			fixed = append(fixed, i)
		}
	}
	order := slices.Concat(changing, fixed)
	body := ir.Trace(ir.Types(ir.Permute(n.In, order)), func(given []*ir.Value) []*ir.Value {
		operands := make([]*ir.Value, len(n.In))
		for k, i := range order {
			operands[i] = given[k]
		}
		return ir.Apply(n.Op, operands...)
	})
	return ir.Apply(ir.Scan{Body: body, Sliced: len(changing), Steps: s.Count}, ir.Permute(in, order)...)
}
