package quantize

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// levels is a quantized tensor.
type levels struct {
	*ir.Value
	// scale and zero are scalars, or else vectors along axis.
	scale, zero *ir.Value
	axis        int
}

// everywhere is the axis of levels that have one scale and one zero point.
const everywhere = -1

func (l levels) factor() Factor { return Factor{l.Value, l.zero} }

// with returns the numbers that other levels of the same quantization stand for.
func (l levels) with(other *ir.Value) *ir.Value { return compose.Dequantize(other, l.scale, l.zero) }

// levelsOf returns the levels that v was dequantized from, moved as v has been since.
func levelsOf(v *ir.Value) (levels, bool) {
	n := v.Node
	if n.Op == (ir.Dequantize{}) {
		return quantized(n.In[0], n.In[ir.ScaleOperand], n.In[ir.ZeroOperand])
	}
	if !isMove(n.Op) {
		return levels{}, false
	}
	l, ok := levelsOf(n.In[0])
	if ok && l.axis != everywhere {
		l.axis = movedAxis(n, l.axis)
		ok = l.axis >= 0
	}
	if ok {
		l.Value = ir.Apply(n.Op, l.Value)[0]
	}
	return l, ok
}

// activationOf is [levelsOf] for bytes of one scale. It returns them unsigned.
func activationOf(v *ir.Value) (levels, bool) {
	l, ok := levelsOf(v)
	if !ok || l.axis != everywhere || !IsByte(l.DType) {
		return levels{}, false
	}
	l.Value = Shifted(l.Value, ir.Uint8)
	l.zero = Shifted(l.zero, ir.Uint8)
	return l, true
}

// weightsOf is [levelsOf] for bytes whose scales vary at most along one given axis.
func weightsOf(v *ir.Value, axis int) (levels, bool) {
	l, ok := levelsOf(v)
	return l, ok && IsByte(l.DType) && (l.axis == everywhere || l.axis == axis)
}

// quantized fails if the scale and the zero point vary along more than one axis.
func quantized(x, scale, zero *ir.Value) (levels, bool) {
	l := levels{Value: x, axis: everywhere}
	scale, zero = unstretched(scale), unstretched(zero)
	for _, v := range []*ir.Value{scale, zero} {
		for i, extent := range v.Shape {
			axis := i + x.Rank() - v.Rank()
			if extent == 1 || axis == l.axis {
				continue
			}
			if l.axis != everywhere {
				return levels{}, false
			}
			l.axis = axis
		}
	}
	l.scale, l.zero = flat(scale), flat(zero)
	return l, true
}

// flat returns v as a scalar if it has one element, and else as a vector.
func flat(v *ir.Value) *ir.Value {
	if v.Shape.Size() == 1 {
		return unstretched(v).Reshape()
	}
	return v.Reshape(v.Shape.Size())
}

func unstretched(v *ir.Value) *ir.Value {
	if _, ok := v.Node.Op.(ir.Broadcast); ok {
		return v.Node.In[0]
	}
	return v
}

// movedAxis returns the axis of n's result that is its operand's axis, or -1.
func movedAxis(n *ir.Node, axis int) int {
	from, to := n.In[0].Shape, n.Out[0].Shape
	switch op := n.Op.(type) {
	case ir.Transpose:
		return slices.Index(op.Perm, axis)
	case ir.Slice:
		if op.Axis != axis {
			return axis
		}
	case ir.Reshape:
		for i, extent := range to {
			if extent == from[axis] && to[:i].Size() == from[:axis].Size() {
				return i
			}
		}
	}
	return -1
}

// isMove reports whether op only picks and rearranges the elements of its one operand.
func isMove(op ir.Op) bool {
	switch op.(type) {
	case ir.Reshape, ir.Transpose, ir.Slice:
		return true
	default:
		return false
	}
}

// fnOf returns the function that made v, or 0 if it comes from no [ir.Map].
func fnOf(v *ir.Value) ir.Fn {
	op, _ := v.Node.Op.(ir.Map)
	return op.Fn
}

// known returns the elements of a constant scalar or vector, or nil. A single one
// stands for all.
func known(v *ir.Value) []float32 {
	var a ir.Array
	switch op := v.Node.Op.(type) {
	case ir.Scalar:
		a = op.Array()
	case ir.Reshape, ir.Broadcast:
		return known(v.Node.In[0])
	case ir.Variable:
		literal, ok := op.Storage.(*ir.Literal)
		if !ok {
			return nil
		}
		a = literal.Array()
	default:
		return knownProduct(v)
	}
	elements := make([]float32, a.Shape.Size())
	for i := range elements {
		elements[i] = float32(a.Float(i))
	}
	return elements
}

func knownProduct(v *ir.Value) []float32 {
	if fnOf(v) != ir.Mul || v.DType != ir.Float32 || v.Node.In[0].Shape.Size() != 1 {
		return nil
	}
	factor := known(v.Node.In[0])
	if factor == nil {
		return nil
	}
	elements := known(v.Node.In[1])
	for i := range elements {
		elements[i] *= factor[0]
	}
	return elements
}

// same reports whether two scalars or vectors are known to be equal.
func same(a, b *ir.Value) bool {
	if a == b {
		return true
	}
	x, y := known(a), known(b)
	if x == nil || y == nil || a.DType != b.DType {
		return false
	}
	for i := range max(len(x), len(y)) {
		if x[i%len(x)] != y[i%len(y)] {
			return false
		}
	}
	return true
}
