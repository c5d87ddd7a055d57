package quantize

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Target is what [KeepInBytes] asks of the program and its device.
type Target struct {
	// Fixed reports whether a value is the same at every run.
	Fixed func(*ir.Value) bool
	// Supports reports whether the device has a kernel for a call.
	Supports func(op ir.Kernel, in []*ir.Value) bool
}

// Present reports whether there is anything for [KeepInBytes] to do.
func Present(roots []*ir.Value) bool {
	return slices.ContainsFunc(ir.Quantized.Sorted(roots...), func(n *ir.Node) bool {
		conv, _ := n.Op.(ir.IntConv)
		return conv.To == ir.Int32 || n.Op == (ir.Dequantize{})
	})
}

// KeepInBytes rewrites a simplified graph so that products of dequantized tensors are
// made in integers, and so that floats which are quantized at once are never stored.
func KeepInBytes(roots []*ir.Value, target Target) []*ir.Value {
	roots = sinkTransposes(roots, target.Fixed)
	uses := ir.Uses(ir.Sorted(roots...), roots)
	r := &rewriter{
		Target:    target,
		shared:    map[*ir.Value]bool{},
		epilogues: map[*ir.Value]*epilogue{},
		tables:    map[*ir.Value]table{},
	}
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		out := n.With(in...)
		if len(out) == 1 && !r.Fixed(n.Out[0]) {
			out = one(r.rewrite(out[0]))
		}
		for i, v := range out {
			r.shared[v] = r.shared[v] || uses.Get(n.Out[i]) > 1
		}
		return out
	})
}

// rewriter holds what is known of the new graph's values.
type rewriter struct {
	Target
	shared    map[*ir.Value]bool // whether there are several users
	epilogues map[*ir.Value]*epilogue
	tables    map[*ir.Value]table
}

// rewrite returns v or a better way to it. Its operands have been rewritten.
func (r *rewriter) rewrite(v *ir.Value) *ir.Value {
	in := v.Node.In
	if isElementwise(v.Node.Op) {
		if t, ok := r.tabulate(v.Node.Op, in); ok {
			r.tables[v] = t
		}
	}
	var better *ir.Value
	switch op := v.Node.Op.(type) {
	case ir.Quantize:
		if l, ok := quantized(in[0], in[ir.ScaleOperand], in[ir.ZeroOperand]); ok && l.axis == everywhere && v.DType == ir.Uint8 {
			better = r.quantize(in[0], l.scale, l.zero)
		}
	case ir.Conv:
		better = r.conv(op, in)
	case ir.MatMul:
		better = r.matMul(op, in)
	case ir.Pool:
		better = r.pool(op, in[0])
	case ir.Reduce:
		better = sumOfLevels(op, in[0])
	case ir.Map:
		better = r.adopt(v, r.extended(op.Fn, v))
	case ir.Reshape, ir.Transpose, ir.Slice:
		better = r.move(v)
	}
	if better == nil {
		return v
	}
	return better
}

// adopt notes that e describes v, and returns the product that does v's work, or nil.
func (r *rewriter) adopt(v *ir.Value, e *epilogue) *ir.Value {
	if e == nil {
		return nil
	}
	if e.multiplies() {
		v = e.build()
	}
	r.epilogues[v] = e
	return v
}

// epilogueOf returns the epilogue that v's user may extend, or nil.
func (r *rewriter) epilogueOf(v *ir.Value) *epilogue {
	if e := r.epilogues[v]; e != nil && !r.shared[v] {
		return e
	}
	if l, ok := activationOf(v); ok && v.Rank() > 0 {
		return afterLevels(l)
	}
	return nil
}

// move makes a move of dequantized levels one of bytes.
func (r *rewriter) move(v *ir.Value) *ir.Value {
	if l, ok := activationOf(v); ok {
		return r.rewrite(l.with(l.Value))
	}
	if _, reshapes := v.Node.Op.(ir.Reshape); reshapes && v.Rank() > 0 {
		if e := r.epilogueOf(v.Node.In[0]); e != nil {
			return r.adopt(v, e.reshaped(v.Shape))
		}
	}
	return nil
}

// safeDepth is the most products of centered bytes whose sum always fits an int32.
const safeDepth = ir.MaxInt8Depth / 2

func (r *rewriter) conv(op ir.Conv, in []*ir.Value) *ir.Value {
	x, quantizedInput := activationOf(in[0])
	filter, quantizedFilter := weightsOf(in[1], 0)
	if !quantizedInput || !quantizedFilter || !isBare(op, in) || filter.Shape[1:].Size() > safeDepth {
		return nil
	}
	sums := Conv(op.Convolution, x.factor(), filter.factor())
	return r.adopt(nil, afterSums(sums, ir.Mul.Of(x.scale, filter.scale), nil))
}

func (r *rewriter) matMul(op ir.MatMul, in []*ir.Value) *ir.Value {
	if in[0].Rank() != 2 || !r.Fixed(in[1]) || !isBare(op, in) {
		return nil
	}
	a, b := in[0], in[1]
	if op.TransA {
		a = a.Transpose(1, 0)
	}
	if op.TransB {
		b = b.Transpose(1, 0)
	}
	x, quantizedInput := activationOf(a)
	weights, quantizedWeights := weightsOf(b, 1)
	if !quantizedInput || !quantizedWeights || weights.Shape[0] > safeDepth {
		return nil
	}
	sums := MatMul(x.factor(), weights.factor())
	return r.adopt(nil, afterSums(sums, ir.Mul.Of(x.scale, weights.scale), nil))
}

func isBare(op ir.Product, in []*ir.Value) bool {
	rectified, _ := op.Ending()
	return !rectified && in[ir.BiasOperand] == nil && in[ir.ResidualOperand] == nil
}

// pool takes the maxima of levels, since dequantizing keeps their order.
func (r *rewriter) pool(op ir.Pool, x *ir.Value) *ir.Value {
	l, ok := activationOf(x)
	if !ok || op.Fn != ir.Max || !isPositive(l.scale) || !touchesImage(op.Window) {
		return nil
	}
	if maxima := r.maxLevels(op.Window, l.Value); maxima != nil {
		return r.rewrite(l.with(maxima))
	}
	return nil
}

func (r *rewriter) maxLevels(w ir.Window, x *ir.Value) *ir.Value {
	if op := (ir.MaxLevels{Window: w}); r.Supports(op, one(x)) {
		return ir.Apply(op, x)[0]
	}
	return nil
}

func isPositive(scale *ir.Value) bool {
	step := known(scale)
	return step != nil && step[0] > 0
}

// touchesImage reports whether no window can lie wholly in the padding.
func touchesImage(w ir.Window) bool {
	for i := range w.Rank {
		if w.Before[i] >= w.Span(i) || w.After[i] >= w.Span(i) || w.Dilation[i] > w.Input[i] {
			return false
		}
	}
	return true
}

// sumOfLevels dequantizes a sum instead of its terms, if float32 holds it exactly.
func sumOfLevels(op ir.Reduce, x *ir.Value) *ir.Value {
	l, ok := activationOf(x)
	terms := ir.Permute(x.Shape, op.Axes).Size()
	if !ok || op.Fn != ir.Add || terms*ir.TableSize > 1<<24 {
		return nil
	}
	sum := ir.Add.Over(l.Cast(ir.Float32), op.Axes...)
	return ir.Mul.Of(ir.Sub.Of(sum, compose.Scale(l.zero.Cast(ir.Float32), float64(terms))), l.scale)
}

// extended returns the epilogue of one of a function's operands with the function
// added, or nil. A product's goes first.
func (r *rewriter) extended(fn ir.Fn, v *ir.Value) *epilogue {
	in := v.Node.In
	if v.DType != ir.Float32 {
		return nil
	}
	if fn == ir.Cast {
		return afterSums(in[0], v.Like(1), r.shared)
	}
	var best *epilogue
	for i, operand := range in {
		e := r.epilogueOf(operand)
		if e == nil || !operand.Shape.Equal(v.Shape) {
			continue
		}
		other := in[len(in)-1-i]
		// For one row, new scales for each run would be as much work as the result.
		if fn == ir.Mul && e.multiplies() && e.isOneRow() && !r.Fixed(other) {
			continue
		}
		if e = e.then(fn, other); e != nil && (best == nil || e.multiplies()) {
			best = e
		}
	}
	return best
}

func (e epilogue) then(fn ir.Fn, other *ir.Value) *epilogue {
	switch fn {
	case ir.Add:
		return e.plus(other)
	case ir.Mul:
		return e.times(other)
	case ir.ReLU:
		return e.rectified()
	case ir.Min:
		return e.capped(other)
	default:
		return nil
	}
}

// quantize returns the Uint8 levels of x.
func (r *rewriter) quantize(x, scale, zero *ir.Value) *ir.Value {
	if l, ok := activationOf(x); ok && same(l.scale, scale) && same(l.zero, zero) {
		return l.Value
	}
	if v := r.lookedUp(one(x), scale, zero); v != nil {
		return v
	}
	if _, unary := r.tables[x]; !unary {
		if e := r.epilogueOf(x); e != nil {
			if e = e.quantized(scale, zero); e != nil {
				return e.build()
			}
		}
	}
	if !r.shared[x] {
		if v := r.quantizeOperands(x, scale, zero); v != nil {
			return v
		}
	}
	return compose.Quantize(x, scale, zero)
}

// quantizeOperands quantizes earlier, where x only picks among its operands' elements.
// Otherwise it returns nil.
func (r *rewriter) quantizeOperands(x, scale, zero *ir.Value) *ir.Value {
	in := x.Node.In
	switch op := x.Node.Op.(type) {
	case ir.Reshape, ir.Transpose:
		return ir.Apply(op, r.quantize(in[0], scale, zero))[0]
	case ir.Pool:
		if op.Fn == ir.Max && !op.Argmax && isPositive(scale) {
			return r.maxLevels(op.Window, r.quantize(in[0], scale, zero))
		}
	case ir.Concat:
		if op.Axis == x.Rank()-1 {
			if v := r.lookedUp(in, scale, zero); v != nil {
				return v
			}
		}
		parts := make([]*ir.Value, len(in))
		for i, part := range in {
			parts[i] = r.quantize(part, scale, zero)
		}
		return ir.Join(op.Axis, parts...)
	}
	return nil
}
