// Package quantize builds integer products, and rewrites quantized graphs so that
// their tensors stay in bytes from one op to the next.
//
// Activations are Uint8 and weights Int8, as processors multiply them. Levels of the
// other signedness are shifted by 128, and their zero point with them.
package quantize

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

const signBit = 0x80

// IsByte reports whether d is an integer type of one byte.
func IsByte(d ir.DType) bool { return d == ir.Uint8 || d == ir.Int8 }

// Shifted returns levels or zero points of one byte in the type to.
func Shifted(v *ir.Value, to ir.DType) *ir.Value {
	if v.DType == to {
		return v
	}
	if original := unshifted(v); original != nil {
		return original
	}
	if scalar, ok := v.Node.Op.(ir.Scalar); ok {
		return ir.Apply(ir.Scalar{DType: to, Bits: scalar.Bits ^ signBit})[0]
	}
	return ir.Xor.Of(v, ir.Apply(ir.Scalar{DType: v.DType, Bits: signBit})[0]).Cast(to)
}

// unshifted returns what [Shifted] made v from, moved as v has been since, or nil.
func unshifted(v *ir.Value) *ir.Value {
	n := v.Node
	if isMove(n.Op) {
		if original := unshifted(n.In[0]); original != nil {
			return ir.Apply(n.Op, original)[0]
		}
		return nil
	}
	if fnOf(v) != ir.Cast || fnOf(n.In[0]) != ir.Xor || !IsByte(n.In[0].DType) || n.In[0].DType == v.DType {
		return nil
	}
	xor := n.In[0].Node
	if mask, _ := xor.In[1].Node.Op.(ir.Scalar); mask.Bits != signBit {
		return nil
	}
	return xor.In[0]
}

// IsShifted reports whether v came from [Shifted], so that shifting it back is free.
func IsShifted(v *ir.Value) bool { return unshifted(v) != nil }

// Factor is levels with their zero point: a scalar, or for weights one for each output.
type Factor struct{ Levels, Zero *ir.Value }

// Conv returns the Int32 sums of a channels-last image and a channels-last filter.
func Conv(c ir.Convolution, x, filter Factor) *ir.Value {
	in := make([]*ir.Value, ir.IntConvOperands)
	in[0] = Shifted(x.Levels, ir.Uint8)
	in[ir.IntConvInputZero] = Shifted(x.Zero, ir.Uint8)
	in[1] = Shifted(filter.Levels, ir.Int8)
	if !isSymmetric(filter.Zero) {
		in[ir.IntConvFilterZero] = Shifted(filter.Zero, ir.Int8).Broadcast(filter.Levels.Shape[0])
	}
	return ir.Apply(ir.IntConv{Convolution: c, To: ir.Int32}, in...)[0]
}

// isSymmetric reports whether zero points are known to lie in the middle of their type.
func isSymmetric(zero *ir.Value) bool {
	middle := float32(0)
	if zero.DType == ir.Uint8 {
		middle = signBit
	}
	points := known(zero)
	return points != nil && !slices.ContainsFunc(points, func(point float32) bool { return point != middle })
}

// MatMul returns the Int32 product of a and b, which broadcast as in [compose.MatMul].
// So do their zero points.
func MatMul(a, b Factor) *ir.Value {
	left, right := compose.Centered(a.Levels, a.Zero), compose.Centered(b.Levels, b.Zero)
	shape := compose.MatMul(left, right).Shape // checks the operands
	if a.Zero.Rank() > 0 || b.Zero.Rank() > 1 || b.Levels.Rank() != 2 || a.Levels.Shape.Size() == 0 || shape.Size() == 0 {
		return compose.ExactMatMul(left, right)
	}
	depth, columns := b.Levels.Shape[0], b.Levels.Shape[1]
	rows := a.Levels.Shape.Size() / depth
	a.Levels = a.Levels.Reshape(1, rows, depth)
	b.Levels = b.Levels.Transpose(1, 0).Reshape(columns, 1, depth)
	return Conv(pointwise(rows, 1), a, b).Reshape(shape...)
}

// SampleProduct returns an integer product, to ask a device whether it has kernels for such.
func SampleProduct() *ir.Node {
	one := Factor{Levels: ir.Int(ir.Uint8, 1).Broadcast(1, 1, 1), Zero: ir.Int(ir.Uint8, 0)}
	return Conv(pointwise(1, 1), one, one).Node
}

// pointwise is a convolution of width 1 over a line of pixels.
func pointwise(pixels, groups int) ir.Convolution {
	return ir.Convolution{Window: compose.Geometry{}.Window(ir.Shape{1, pixels, 1}, []int{1}), Groups: groups}
}

// Dynamic returns the scale and the Uint8 zero point that cover 0 and all of x along
// some axes, which stay with extent 1.
func Dynamic(x *ir.Value, axes ...int) (scale, zero *ir.Value) {
	low := ir.Min.Of(compose.Reduce(ir.Min, x, axes...), x.Like(0))
	high := ir.Max.Of(compose.Reduce(ir.Max, x, axes...), x.Like(0))
	span := ir.Sub.Of(high, low)
	scale = ir.Select.Of(ir.Equal.Of(span, x.Like(0)), x.Like(1), ir.Div.Of(span, x.Like(ir.TableSize-1)))
	return scale, compose.Saturated(ir.Round.Of(ir.Neg.Of(ir.Div.Of(low, scale))), ir.Uint8)
}
