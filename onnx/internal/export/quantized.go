package export

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/decompose"
)

// quantization returns a QuantizeLinear or a DequantizeLinear with a scale for each
// place on an axis, or the op's composed form if its scales vary in more ways. With one
// scale the op is written as it is, in any layout, and this returns nil.
func quantization(op ir.Op, in []*ir.Value) []*ir.Value {
	x, scale, zero := in[0], in[ir.ScaleOperand], in[ir.ZeroOperand]
	shape, _ := ir.BroadcastShapes(scale.Shape, zero.Shape)
	axis := slices.Index(shape, shape.Size())
	inFile := zero.DType.Size() == 1 || zero.DType == ir.Int32 && op == ir.Dequantize{}
	switch {
	case !inFile || len(shape) > 0 && axis < 0:
		return decompose.Form(op, in)
	case len(shape) == 0:
		return nil
	}
	vector := func(v *ir.Value) *ir.Value { return v.Broadcast(shape...).Reshape(shape.Size()) }
	as := attributes{"axis": axis + x.Rank() - len(shape)}
	return applyNative(op.Name()+"Linear", as, ir.Apply(op, in...)[0].Type, x, vector(scale), vector(zero))
}

// ownZeroPoint returns a zero point that no other weights share. Under its option for exact
// products, ONNX Runtime rewrites each with its weights, and fails at one that it has met.
func (f *file) ownZeroPoint(levels, zero string) string {
	at := slices.Index(f.constantNames, zero)
	if at < 0 || !slices.Contains(f.constantNames, levels) {
		return zero
	}
	if owner := f.zeroOwners[zero]; owner != "" && owner != levels {
		zero = f.fresh(zero)
		f.constants = append(f.constants, f.constants[at])
		f.constantNames = append(f.constantNames, zero)
	}
	f.zeroOwners[zero] = levels
	return zero
}

// integerConv writes the sums of a channels-first image.
func (e *emitter) integerConv(n *ir.Node, x, filter string, windows []ir.Window, as attributes) string {
	if !placeFixed(windows, as) && !placeSame(windows, as) {
		failVaries(n, "the padding", "use one padding")
	}
	as["group"] = n.Op.(ir.IntConv).Groups
	in := []string{x, filter, e.laidOut(n.In[ir.IntConvInputZero], nil)}
	if zero := n.In[ir.IntConvFilterZero]; zero != nil {
		if _, uniform := zero.Node.Op.(ir.Broadcast); uniform {
			zero = zero.Node.In[0] // runtimes take no other
		}
		in = append(in, e.laidOut(zero, nil))
	}
	return e.node("ConvInteger", as, in...)
}
