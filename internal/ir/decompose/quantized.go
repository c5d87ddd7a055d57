package decompose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func quantize(_ ir.Quantize, in []*ir.Value) []*ir.Value {
	return values(nearestLevel(ir.Div.Of(in[0], in[ir.ScaleOperand]), in[ir.ZeroOperand]))
}

func nearestLevel(x, zero *ir.Value) *ir.Value {
	return compose.Saturated(add(ir.Round.Of(x), zero.Cast(ir.Float32)), zero.DType)
}

func dequantize(_ ir.Dequantize, in []*ir.Value) []*ir.Value {
	return values(mul(compose.Centered(in[0], in[ir.ZeroOperand]), in[ir.ScaleOperand]))
}

func intConv(op ir.IntConv, in []*ir.Value) []*ir.Value {
	sums := plus(integerSums(op.Convolution, in), in[ir.IntConvStart])
	if op.To == ir.Int32 {
		return values(sums)
	}
	if residual := in[ir.ResidualOperand]; residual != nil {
		residual = residual.Cast(ir.Float32)
		if scale := in[ir.IntConvResidualScale]; scale != nil {
			residual = mul(residual, scale)
		}
		in[ir.ResidualOperand] = residual
	}
	unrounded := op
	unrounded.To = ir.Float32
	y := finish(unrounded, mul(sums.Cast(ir.Float32), in[ir.IntConvScale]), in)
	if op.To == ir.Float32 {
		return values(y)
	}
	return values(nearestLevel(y, in[ir.IntConvOutputZero]))
}

// integerSums does without [ir.Conv], whose fastest kernels round.
func integerSums(c ir.Convolution, in []*ir.Value) *ir.Value {
	x := compose.Centered(in[0], in[ir.IntConvInputZero])
	filterZero := in[ir.IntConvFilterZero]
	if filterZero != nil {
		filterZero = compose.Along(filterZero, 0, in[1].Rank())
	}
	filter := compose.Centered(in[1], filterZero)
	patches := unfold(c.Window, x)
	var sums *ir.Value
	if isDepthwise(c, channels(x)) {
		terms := mul(compose.Unsqueeze(patches, -1), depthwiseFilter(c, filter))
		sums = compose.Sum(terms.Cast(ir.Int32), 2)
	} else {
		byGroup := compose.ExactMatMul(groupedPatches(c, patches), groupedFilter(c, filter).Transpose(0, 2, 1))
		sums = byGroup.Transpose(1, 0, 2)
	}
	return asOutput(c.Window, sums, x.Shape[0], filter.Shape[0])
}

func maxLevels(op ir.MaxLevels, in []*ir.Value) []*ir.Value {
	x := in[0]
	return values(asOutput(op.Window, ir.Max.Over(unfold(op.Window, x), 2), x.Shape[0], channels(x)))
}

func lookup(_ ir.Lookup, in []*ir.Value) []*ir.Value {
	var parts []*ir.Value
	for pair := range slices.Chunk(in, 2) {
		x, table := pair[0], pair[1]
		parts = append(parts, gather(asColumn(table), asColumn(x.Cast(ir.Int32))).Reshape(x.Shape...))
	}
	return values(ir.Join(in[0].Rank()-1, parts...))
}
