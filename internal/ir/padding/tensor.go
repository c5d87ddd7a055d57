package padding

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// tensor is a padded value that holds an exact one. The zero value is an absent operand.
type tensor struct {
	*ir.Value
	axes []layout
	// zeroed says that all the padding holds zeros.
	zeroed bool
	// uniform has a bit for each axis along which nothing changes, padding included, so that
	// any layout describes it.
	uniform uint64
	// counts says that it is an [ir.Iota], whose elements are their own exact positions.
	counts bool
}

// whole returns v as a tensor without padding.
func whole(v *ir.Value) tensor {
	t := tensor{Value: v, axes: make([]layout, v.Rank())}
	for axis, room := range v.Shape {
		t.axes[axis] = prefix(fixed(room), room, false)
	}
	return t
}

func (t tensor) varies() bool { return slices.ContainsFunc(t.axes, layout.varies) }

func (t tensor) isUniform(axis int) bool { return t.uniform&(1<<axis) != 0 || t.Shape[axis] == 1 }

func (t tensor) size(axis int) extent {
	size, _ := t.axes[axis].extents()
	return size
}

// with returns the tensor's layouts with another on one axis.
func (t tensor) with(axis int, l layout) []layout {
	axes := slices.Clone(t.axes)
	axes[axis] = l
	return axes
}

func positions(n int) *ir.Value { return ir.Apply(ir.Iota{DType: ir.Int32, N: n})[0] }

// flattened turns a value that broadcasts over a layout's factors into a vector.
func flattened(v *ir.Value, l layout) *ir.Value {
	rooms := l.rooms()
	return v.Broadcast(rooms...).Reshape(rooms.Size())
}

func both(a, b *ir.Value) *ir.Value {
	if a == nil {
		return b
	}
	return ir.And.Of(a, b)
}

// isReal returns a Bool vector that is true at the real places of a layout that varies.
func (w *walker) isReal(l layout) *ir.Value {
	var inside *ir.Value
	for i, f := range l {
		if f.varies {
			inside = both(inside, compose.Along(ir.Less.Of(positions(f.room), w.fit.number(f.size)), i, len(l)))
		}
	}
	return flattened(inside, l)
}

// block is an axis with the elements that lie within it. Axes that only happen to have equal
// layouts are different blocks, or such a call would need a program of its own.
type block struct {
	axis *factor
	size int
}

// isRealAlong returns [walker.isReal] of an axis, in a shape that broadcasts to t.
func (w *walker) isRealAlong(t tensor, axis int) *ir.Value {
	l, shape := t.axes[axis], t.Shape[axis:]
	if len(l) > 1 || shape.Size() == 0 || shape.Size() > math.MaxInt32 {
		return compose.Along(w.isReal(l), axis, t.Rank())
	}
	b := block{&l[0], shape.Size()}
	if w.masks[b] == nil {
		// Comparing every element's position is faster than spreading a Bool over a short row.
		end := l[0].size.times(fixed(shape[1:].Size()))
		w.masks[b] = ir.Less.Of(positions(b.size).Reshape(shape...), w.fit.number(end))
	}
	return w.masks[b].Reshape(shape...)
}

// filled returns t with a scalar in the padding of some axes.
func (w *walker) filled(t tensor, fill *ir.Value, axes ...int) *ir.Value {
	var inside *ir.Value
	for _, axis := range axes {
		if t.axes[axis].varies() {
			inside = both(inside, w.isRealAlong(t, axis))
		}
	}
	if inside == nil {
		return t.Value
	}
	if isDequantized(t.Value) {
		ir.Failf("a mask would keep %v from being computed in integers", t.Type)
	}
	return ir.Select.Of(inside, t.Value, fill)
}

func isDequantized(v *ir.Value) bool {
	for ir.IsMovement(v.Node.Op) {
		v = v.Node.In[0]
	}
	_, ok := v.Node.Op.(ir.Dequantize)
	return ok
}

// masked returns t with zeros in the padding of some axes.
func (w *walker) masked(t tensor, axes ...int) *ir.Value {
	if t.Value == nil || t.zeroed || !t.varies() {
		return t.Value
	}
	// Zeros stay zeros, and the mask may serve the unscaled tensor too, as it does in a mean.
	if isScaled(t.Value) && !isDequantized(t.Node.In[0]) {
		unscaled := tensor{Value: t.Node.In[0], axes: t.axes}
		return ir.Mul.Of(w.masked(unscaled, axes...), t.Node.In[1])
	}
	return w.filled(t, t.Like(0), axes...)
}

// isScaled reports whether v is a product whose second factor is a finite constant.
func isScaled(v *ir.Value) bool {
	if op, _ := v.Node.Op.(ir.Map); op != (ir.Map{Fn: ir.Mul}) {
		return false
	}
	factor, isScalar := v.Node.In[1].Node.Op.(ir.Scalar)
	return isScalar && math.Abs(factor.Array().Float(0)) < math.Inf(1)
}

// exactPositions returns, for each place of a layout, the exact position that lies there.
func (w *walker) exactPositions(l layout) *ir.Value {
	position := ir.Int(ir.Int32, 0)
	for i, f := range l {
		if i > 0 {
			position = ir.Mul.Of(position, w.fit.number(f.size))
		}
		position = ir.Add.Of(position, compose.Along(positions(f.room), i, len(l)))
	}
	return flattened(position, l)
}

// places returns where in a layout some exact positions lie.
func (w *walker) places(l layout, position *ir.Value) *ir.Value {
	if len(l) < 2 {
		return position
	}
	inner := l[len(l)-1]
	size := w.fit.number(inner.size)
	outer := w.places(l[:len(l)-1], ir.Div.Of(position, size))
	return ir.Add.Of(ir.Mul.Of(outer, w.fit.number(fixed(inner.room))), ir.Rem.Of(position, size))
}

// picked returns the elements at some exact positions on an axis, laid out as l.
func (w *walker) picked(t tensor, axis int, position *ir.Value, l layout) tensor {
	result := tensor{axes: t.with(axis, l)}
	if t.counts {
		result.Value = position.Cast(t.DType)
	} else {
		result.Value = compose.Take(t.Value, w.places(t.axes[axis], position), axis, "")
	}
	return result
}

// moved returns t with another layout of the same elements on an axis.
func (w *walker) moved(t tensor, axis int, l layout) tensor {
	size, room := l.extents()
	if !size.equals(t.size(axis)) {
		ir.Failf("an axis of %d elements meets one of %d", t.size(axis).value, size.value)
	}
	switch {
	case t.axes[axis].matches(l):
		t.axes = t.with(axis, l)
	case t.isUniform(axis) && room == t.Shape[axis]:
		t.axes = t.with(axis, l)
		t.zeroed = false
	default:
		return w.picked(t, axis, w.exactPositions(l), l)
	}
	return t
}

// prefixed returns t with the real elements first on some axes.
func (w *walker) prefixed(t tensor, axes ...int) tensor {
	for _, axis := range axes {
		t = w.moved(t, axis, t.axes[axis].asPrefix())
	}
	return t
}

// box returns t with the real elements first on every axis.
func (w *walker) box(t tensor) tensor { return w.prefixed(t, ir.Axes(len(t.axes))...) }

// side is an axis of an operand.
type side struct {
	of   *tensor
	axis int
}

// align gives axes that an op pairs up one layout, and returns it. It passes over absent
// operands, and axes of one place, which broadcast.
func (w *walker) align(sides ...side) layout {
	sides = slices.DeleteFunc(sides, func(s side) bool { return s.of.Value == nil || s.of.Shape[s.axis] == 1 })
	var common layout
	best := -1
	for _, s := range sides {
		if cost := s.costToMove(); cost > best {
			common, best = s.of.axes[s.axis], cost
		}
	}
	for _, s := range sides {
		*s.of = w.moved(*s.of, s.axis, common)
	}
	return common
}

// costToMove ranks the axes that may impose their layout on others.
func (s side) costToMove() int {
	l := s.of.axes[s.axis]
	switch {
	case !l.varies():
		return 0
	case s.of.isUniform(s.axis):
		return 1
	default:
		return 1 + len(l)
	}
}

// broadcast aligns operands as an elementwise op does, and returns the result's layouts.
func (w *walker) broadcast(in []tensor, rank int) []layout {
	axes := make([]layout, rank)
	sides := make([]side, 0, len(in))
	for axis := range axes {
		sides = sides[:0]
		for i := range in {
			if own := axis - rank + len(in[i].axes); own >= 0 {
				sides = append(sides, side{&in[i], own})
			}
		}
		axes[axis] = w.align(sides...)
	}
	return axes
}
