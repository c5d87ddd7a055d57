package export

import (
	"cmp"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/decompose"
	"github.com/volute-ml/volute/internal/ir/quantize"
)

// native is one of ONNX's operators, as an op that only the emitter sees.
type native struct {
	name       string
	attributes attributes
	out        []ir.Type
}

func (op native) Name() string                       { return op.name }
func (op native) Infer([]ir.Type) ([]ir.Type, error) { return op.out, nil }

func applyNative(name string, as attributes, out ir.Type, in ...*ir.Value) []*ir.Value {
	return ir.Apply(native{name, as, []ir.Type{out}}, in...)
}

// prepare rewrites the ops that have no ONNX operator of the same form.
func prepare(body *ir.Body) *ir.Body {
	// The first pass may yield ops that the second has to rewrite.
	roots := ir.Rewrite(body.Out, expanded)
	uses := ir.Uses(ir.Sorted(roots...), roots)
	roots = ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if op, ok := n.Op.(ir.Map); ok && op.Fn == ir.Add && uses.Get(n.In[0]) == 1 {
			return withBias(in[0], in[1])
		}
		return translated(n, in)
	})
	return &ir.Body{In: body.In, Out: roots}
}

func one(v *ir.Value) []*ir.Value { return []*ir.Value{v} }

// expanded spells an op in other primitives, or returns nil.
func expanded(n *ir.Node, in []*ir.Value) []*ir.Value {
	switch op := n.Op.(type) {
	case ir.Custom:
		return in[op.Inputs:]
	case ir.Map:
		return expandedMap(op.Fn, in)
	case ir.Reduce:
		if in[0].DType == ir.Bool {
			return one(op.Fn.Over(in[0].Cast(ir.Int32), op.Axes...).Cast(ir.Bool))
		}
	case ir.Normalize:
		return normalized(op, in[0], in[1], in[2])
	case ir.Int8RNN:
		return quantize.Spelled(op, in)
	case ir.CrossEntropy, ir.Attention:
		return decompose.Form(op, in)
	case ir.RNN:
		return recurrent(op.Recurrence, in)
	}
	return nil
}

func expandedMap(fn ir.Fn, in []*ir.Value) []*ir.Value {
	x, logical := in[0], in[len(in)-1].DType == ir.Bool
	switch {
	case fn == ir.Expm1:
		return one(compose.Shift(ir.Exp.Of(x), -1))
	case fn == ir.Log1p:
		return one(ir.Log.Of(compose.Shift(x, 1)))
	case fn == ir.ReLU && x.DType.IsInt():
		return one(ir.Max.Of(x, x.Like(0)))
	case fn == ir.Max && logical:
		return one(ir.Or.Of(in...))
	case fn == ir.Min && logical:
		return one(ir.And.Of(in...))
	case fn == ir.Select && logical:
		return one(ir.Or.Of(ir.And.Of(x, in[1]), ir.And.Of(ir.Not.Of(x), in[2])))
	}
	return nil
}

func normalized(op ir.Normalize, x, scale, bias *ir.Value) []*ir.Value {
	wide := x.Cast(x.DType.Compute())
	average := func(v *ir.Value) *ir.Value {
		if len(op.Axes) == 0 {
			return v
		}
		return applyNative("ReduceMean", nil, ir.Add.Over(v, op.Axes...).Type, v, intVector(op.Axes))[0]
	}
	mean := average(wide)
	centered := ir.Sub.Of(wide, mean)
	variance := average(compose.Square(centered))
	y := ir.Div.Of(centered, ir.Sqrt.Of(compose.Shift(variance, op.Epsilon))).Cast(x.DType)
	if scale != nil {
		y = ir.Mul.Of(y, scale)
	}
	if bias != nil {
		y = ir.Add.Of(y, bias)
	}
	return []*ir.Value{y, mean, variance}
}

// withBias returns a convolution that adds the bias itself, or nil.
func withBias(x, bias *ir.Value) []*ir.Value {
	n := x.Node
	if _, ok := n.Op.(ir.Conv); !ok || n.In[ir.BiasOperand] != nil || !bias.Shape.Equal(x.Shape[x.Rank()-1:]) {
		return nil
	}
	return ir.Apply(n.Op, n.In[0], n.In[1], bias, nil)
}

var combinations = map[ir.Fn]string{0: "none", ir.Add: "add", ir.Mul: "mul", ir.Max: "max", ir.Min: "min"}

// translated returns an op as a [native] one, or nil.
func translated(n *ir.Node, in []*ir.Value) []*ir.Value {
	out := n.Out[0].Type
	switch op := n.Op.(type) {
	case ir.Identity:
		return in
	case ir.Reshape:
		if _, twice := in[0].Node.Op.(ir.Reshape); twice {
			return ir.Apply(op, in[0].Node.In[0])
		}
	case ir.MatMul:
		for i, transposed := range []bool{op.TransA, op.TransB} {
			if transposed {
				in[i] = compose.MoveAxis(in[i], -1, -2)
			}
		}
		return applyNative("MatMul", nil, out, in[:2]...)
	case ir.Quantize, ir.Dequantize:
		return quantization(op, in)
	case ir.Nested:
		return ir.Apply(op.WithBodies(collect(op.Bodies(), prepare)), in...)
	case ir.Scatter:
		as := attributes{"axis": 1, "reduction": combinations[op.Combine]}
		return applyNative("ScatterElements", as, out, cmp.Or(in[2], ir.Zeros(out)), in[1].Broadcast(in[0].Shape...), in[0])
	case ir.Cumulate:
		if op.Fn == ir.Add {
			return applyNative("CumSum", nil, out, in[0], ir.Int(ir.Int64, 1))
		}
	}
	return nil
}
