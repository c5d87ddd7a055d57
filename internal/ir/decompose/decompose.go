// Package decompose spells each heavy op in simpler primitives: elementwise ops,
// reductions, shape ops, [ir.Gather], [ir.Scatter], a plain [ir.MatMul] and [ir.Scan].
//
// These composed forms run where a device has no kernel, are differentiated where an
// op has no rule, and are exported where ONNX has no operator. Their size does not
// depend on their operands' extents.
package decompose

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var (
	add = ir.Add.Of
	sub = ir.Sub.Of
	mul = ir.Mul.Of
)

// form computes an op's results from its operands.
type form func(in []*ir.Value) []*ir.Value

// Form returns the results of op on in, with nil for a reserve, or nil if op is as
// simple as can be. Package grad has the form of an [ir.Adjoint].
func Form(op ir.Op, in []*ir.Value) []*ir.Value {
	f := formOf(op, in)
	if f == nil {
		return nil
	}
	// Over placeholders, a form's cost is its own, whatever lies behind the operands.
	types := ir.Types(in)
	return ir.Trace(types, func(in []*ir.Value) []*ir.Value {
		results := ir.Apply(op, in...)
		out := make([]*ir.Value, len(results))
		for i, v := range f(in) {
			out[i] = v.Cast(results[i].DType)
		}
		return out
	}).Inline(in...)
}

// formOf is the table of composed forms.
func formOf(op ir.Op, in []*ir.Value) form {
	switch op := op.(type) {
	case ir.MatMul:
		_, _, _, depth := op.Dims(in[0].Shape, in[1].Shape)
		if depth > ir.DeepProduct || op.ReLU || in[ir.BiasOperand] != nil || in[ir.ResidualOperand] != nil {
			return wide(op, matMul)
		}
	case ir.Conv:
		return wide(op, conv)
	case ir.ConvDataGrad:
		return wide(op, convDataGrad)
	case ir.ConvFilterGrad:
		return wide(op, convFilterGrad)
	case ir.Pool:
		return wide(op, pool)
	case ir.PoolGrad:
		return wide(op, poolGrad)
	case ir.CrossEntropy:
		return wide(op, crossEntropy)
	case ir.CTC:
		return wide(op, ctc)
	case ir.Cumulate:
		return wide(op, cumulate)
	case ir.ArgSort:
		return wide(op, argSort)
	case ir.RNN:
		return wide(op, rnn)
	case ir.Int8RNN:
		return wide(op, int8RNN)
	case ir.Pick:
		return wide(op, pick)
	case ir.Quantize:
		return wide(op, quantize)
	case ir.Dequantize:
		return wide(op, dequantize)
	case ir.IntConv:
		return wide(op, intConv)
	case ir.MaxLevels:
		return wide(op, maxLevels)
	case ir.Lookup:
		return wide(op, lookup)
	case ir.Attention:
		return func(in []*ir.Value) []*ir.Value { return attention(op, in) }
	case ir.ImageScan:
		return func(in []*ir.Value) []*ir.Value { return ir.Apply(op.Scan, in...) }
	case ir.FusedScan:
		return func(in []*ir.Value) []*ir.Value { return ir.Apply(op.Scan, in...) }
	case ir.Normalize:
		return func(in []*ir.Value) []*ir.Value { return normalize(op, in[0], in[1], in[2]) }
	}
	return nil
}

// wide returns a form that sees float32 in place of 16-bit floats, so that only its
// results are rounded.
func wide[Op ir.Op](op Op, f func(Op, []*ir.Value) []*ir.Value) form {
	return func(in []*ir.Value) []*ir.Value { return f(op, compose.Widened(in)) }
}

func values(v ...*ir.Value) []*ir.Value { return v }

// plus adds a term that may be nil.
func plus(x, term *ir.Value) *ir.Value {
	if term == nil {
		return x
	}
	return add(x, term)
}

// within reports which integers lie from 0 to n-1.
func within(i *ir.Value, n int) *ir.Value {
	return ir.And.Of(ir.LessEqual.Of(i.Like(0), i), ir.Less.Of(i, i.Like(float64(n))))
}

// count returns the vector 0 to n-1.
func count(d ir.DType, n int) *ir.Value { return ir.Apply(ir.Iota{DType: d, N: n})[0] }

func isNaN(x *ir.Value) *ir.Value { return ir.Not.Of(ir.Equal.Of(x, x)) }

func gather(data, indices *ir.Value) *ir.Value { return ir.Apply(ir.Gather{}, data, indices)[0] }

func scatterAdd(updates, indices *ir.Value, n int) *ir.Value {
	return ir.Apply(ir.Scatter{N: n, Combine: ir.Add}, updates, indices, nil)[0]
}

// shifted moves x along an axis, towards the end if by is positive, and fills the gap.
func shifted(x *ir.Value, axis, by int, fill float64) *ir.Value {
	before := max(by, 0)
	after := max(-by, 0)
	return compose.Pad(x, axis, before, after, x.Like(fill)).Slice(axis, after, x.Shape[axis])
}
