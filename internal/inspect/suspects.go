package inspect

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// This file follows numbers that are not finite back to where they began. It goes element by
// element, from the results that failed, so an infinity that did no harm is never met.

// grade orders numbers by how likely they are to be a fault. A mask is mostly -∞.
type grade uint8

const (
	finite grade = iota
	minusInfinity
	plusInfinity
	notANumber
)

func gradeOf(x float64) grade {
	switch {
	case math.IsNaN(x):
		return notANumber
	case math.IsInf(x, 1):
		return plusInfinity
	case math.IsInf(x, -1):
		return minusInfinity
	}
	return finite
}

// suspects are the elements of a value that lead to the failure.
type suspects struct {
	marked []bool
	user   Place // the first op that computes with them
}

// trail holds the suspects of the values that a sweep has yet to come to.
type trail map[*ir.Value]*suspects

func (t trail) of(v *ir.Value) *suspects {
	if t[v] == nil {
		t[v] = &suspects{marked: make([]bool, v.Shape.Size())}
	}
	return t[v]
}

// add marks those of v's elements, from an offset on, that are marked in s, which may be nil.
func (t trail) add(v *ir.Value, offset int, s *suspects) {
	if s == nil || !slices.Contains(s.marked, true) {
		return
	}
	to := t.of(v)
	to.user = s.user
	for i, marked := range s.marked {
		to.marked[offset+i] = to.marked[offset+i] || marked
	}
}

// sweep follows a trail through a frame, and returns the suspects among its inputs. It goes
// from the last node to the first, so the last that it finds of anything is the earliest.
func (r *replay) sweep(f *frame, t trail) map[int]*suspects {
	inputs := map[int]*suspects{}
	for _, n := range slices.Backward(f.nodes) {
		if !slices.ContainsFunc(n.Out, func(v *ir.Value) bool { return t[v] != nil }) {
			continue
		}
		switch op := n.Op.(type) {
		case ir.Input:
			if earlier := inputs[op.Index]; earlier != nil {
				t.add(n.Out[0], 0, earlier)
			}
			inputs[op.Index] = t[n.Out[0]]
			if f.outer == nil {
				r.blameSource(f, n.Out[0], t[n.Out[0]])
			}
		case ir.Variable, ir.Scalar:
			r.blameSource(f, n.Out[0], t[n.Out[0]])
		case ir.Identity, ir.Reshape:
			t.add(n.In[0], 0, t[n.Out[0]])
		case ir.Custom:
			for i, v := range n.Out {
				t.add(n.In[op.Inputs+i], 0, t[v])
			}
		case ir.Nested:
			r.sweepLoop(f.loop(n, op), t)
		default:
			for _, v := range n.Out {
				if t[v] != nil {
					r.follow(f, v, t)
				}
			}
		}
		for _, v := range n.Out {
			delete(t, v)
		}
	}
	return inputs
}

func (r *replay) sweepLoop(l *loop, t trail) {
	n := l.node
	states := make([]*suspects, l.carried)
	for i := range states {
		states[i] = t[n.Out[i]]
	}
	for turn, f := range l.backward() {
		inner := trail{}
		for i, v := range f.roots {
			switch s := t[n.Out[i]]; {
			case i < l.carried:
				inner.add(v, 0, states[i])
			case s != nil && l.scan != nil:
				size := v.Shape.Size()
				inner.add(v, 0, &suspects{marked: s.marked[l.time(turn)*size:][:size], user: s.user})
			default:
				inner.add(v, 0, s)
			}
		}
		inputs := r.sweep(f, inner)
		for i, v := range n.In {
			switch {
			case i < l.carried:
				states[i] = inputs[i]
			case l.isSliced(i):
				t.add(v, l.time(turn)*v.Shape[1:].Size(), inputs[i])
			default:
				t.add(v, 0, inputs[i])
			}
		}
	}
	for i, s := range states {
		t.add(n.In[i], 0, s)
	}
}

// follow marks the worst of the operands' elements behind each suspect of an op's result. If
// those are all finite, the op is to blame.
func (r *replay) follow(f *frame, v *ir.Value, t trail) {
	n, s := v.Node, t[v]
	reach := f.reachOf(v)
	marked := s.marked
	if reach.whole {
		marked = []bool{true}
	}
	worst := make([]grade, len(marked))
	eachBehind := func(visit func(operand *ir.Value, result, element int, g grade)) {
		for k, operand := range n.In {
			if operand == nil || !operand.DType.IsFloat() {
				continue
			}
			a := f.value(operand)
			reach.pairs(k, func(result, element int) {
				if marked[result] {
					visit(operand, result, element, gradeOf(a.Float(element)))
				}
			})
		}
	}
	eachBehind(func(_ *ir.Value, result, _ int, g grade) { worst[result] = max(worst[result], g) })

	here := r.place(f, n, s.user)
	user := here
	if movesOnly(n.Op) {
		user = s.user
	}
	eachBehind(func(operand *ir.Value, result, element int, g grade) {
		if g != finite && g == worst[result] {
			behind := t.of(operand)
			behind.marked[element] = true
			behind.user = user
		}
	})

	result := f.value(v)
	for i, suspect := range slices.Backward(s.marked) {
		if !suspect {
			continue
		}
		switch from, now := worst[min(i, len(worst)-1)], gradeOf(result.Float(i)); {
		case from == finite && now != finite:
			r.blameOp(origin{frame: f, value: v, element: i, place: here}, now)
		case from != notANumber && now == notANumber:
			r.spoiler = here
		}
	}
}

func movesOnly(op ir.Op) bool {
	switch op.(type) {
	case ir.Concat, ir.Gather:
		return true
	}
	return ir.IsMovement(op)
}

// reach says which elements of an op's operands each element of a result comes from.
type reach struct {
	// whole says that any may come from any, so that the result counts as one element.
	whole bool
	pairs func(operand int, visit func(result, element int))
}

func (f *frame) reachOf(v *ir.Value) reach {
	n := v.Node
	exact := func(pairs func(operand int, visit func(result, element int))) reach { return reach{pairs: pairs} }
	// folded is for a result that comes of its operand's elements along some axes.
	folded := func(shape ir.Shape) reach {
		return exact(func(k int, visit func(int, int)) {
			from := n.In[k].Shape
			walk(from, view.Dense(shape).Broadcast(shape, from), func(element, result int) { visit(result, element) })
		})
	}
	switch op := n.Op.(type) {
	case ir.Map:
		return exact(func(k int, visit func(int, int)) { f.mapPairs(v, op, k, visit) })
	case ir.Transpose, ir.Slice, ir.Broadcast:
		from := n.In[0].Shape
		after, _ := view.Dense(from).After(op, from)
		return exact(func(_ int, visit func(int, int)) { walk(v.Shape, after, visit) })
	case ir.Reduce:
		return folded(v.Shape)
	case ir.CrossEntropy:
		return folded(ir.Shape{v.Shape[0], 1})
	case ir.Concat:
		return exact(func(k int, visit func(int, int)) {
			part := view.Dense(v.Shape)
			for _, before := range n.In[:k] {
				part.Offset += before.Shape[op.Axis] * part.Strides[op.Axis]
			}
			walk(n.In[k].Shape, part, func(element, result int) { visit(result, element) })
		})
	case ir.Gather:
		return exact(func(_ int, visit func(int, int)) { f.gatherPairs(v, visit) })
	}
	return reach{whole: true, pairs: func(k int, visit func(int, int)) {
		for element := range n.In[k].Shape.Size() {
			visit(0, element)
		}
	}}
}

func (f *frame) mapPairs(v *ir.Value, op ir.Map, operand int, visit func(result, element int)) {
	in := v.Node.In
	if op.Fn != ir.Select {
		walk(v.Shape, stretched(in[operand], v), visit)
		return
	}
	condition := stretched(in[0], v).Copy(ir.Type{DType: ir.Bool, Shape: v.Shape}, f.value(in[0]).Data)
	walk(v.Shape, stretched(in[operand], v), func(result, element int) {
		if chosen := condition.Int(result) != 0; chosen == (operand == 1) {
			visit(result, element)
		}
	})
}

func (f *frame) gatherPairs(v *ir.Value, visit func(result, element int)) {
	data, indices := v.Node.In[0], v.Node.In[1]
	rows, inner := data.Shape[1], data.Shape[2]
	picks := f.value(indices)
	walk(v.Shape, stretched(indices, v), func(result, at int) {
		if row := int(picks.Int(at)); row >= 0 && row < rows {
			visit(result, (result/v.Shape[1:].Size()*rows+row)*inner+result%inner)
		}
	})
}

// stretched returns the view that broadcasts one value to another's shape.
func stretched(v, to *ir.Value) view.View { return view.Dense(v.Shape).Broadcast(v.Shape, to.Shape) }

// walk visits each element of a shape, in order, with its place in a view.
func walk(shape ir.Shape, v view.View, visit func(element, place int)) {
	index := make([]int, len(shape))
	place := v.Offset
	for element := range shape.Size() {
		visit(element, place)
		for axis := range slices.Backward(index) {
			index[axis]++
			place += v.Strides[axis]
			if index[axis] < shape[axis] {
				break
			}
			index[axis] = 0
			place -= shape[axis] * v.Strides[axis]
		}
	}
}
