package cuda

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestStridedProducts(t *testing.T) {
	s := conformance.New(openGPU(t))
	placed := func(offset int, shape ir.Shape, strides ...int) ir.Place {
		return ir.Place{Shape: shape, Strides: strides, Offset: offset}
	}
	for _, d := range []ir.DType{ir.Float32, ir.Float16, ir.BFloat16, ir.Float64} {
		if !s.Device.(*Device).multiplies(d) {
			continue
		}
		// A factor without strides is dense.
		product := func(name string, a, b ir.Place, epilogue ...ir.Type) conformance.Case {
			var op ir.Strider = ir.MatMul{ReLU: epilogue != nil}
			in := []ir.Type{{DType: d, Shape: a.Shape}, {DType: d, Shape: b.Shape}}
			for i, place := range []ir.Place{a, b} {
				if place.Strides != nil {
					op = op.ReadingAt(i, place)
					require.NotNil(t, op, name)
					in[i] = ir.TypeOf(d, place.Span())
				}
			}
			return conformance.Of(op, slices.Concat(in, epilogue)...).Named("%v/%s", d, name)
		}
		s.Check(t,
			product("columns", placed(8, ir.Shape{2, 37, 40}, 4440, 120, 1), placed(0, ir.Shape{2, 40, 51}),
				ir.TypeOf(d, 51), ir.TypeOf(d, 2, 37, 51)),
			product("transposed", placed(24, ir.Shape{2, 40, 37}, 48, 1, 120), placed(16, ir.Shape{2, 37, 64}, 2960, 80, 1)),
			product("interleaved", placed(0, ir.Shape{5, 33, 64}, 64, 320, 1), placed(0, ir.Shape{5, 64, 35}, 64, 1, 320)),
			product("one-row", placed(0, ir.Shape{6, 1, 17}), placed(0, ir.Shape{6, 17, 32}, 32, 192, 1)),
			product("shared", placed(0, ir.Shape{3, 19, 24}), placed(0, ir.Shape{3, 24, 16}, 0, 16, 1)),
			product("worth-aligning", placed(8, ir.Shape{2, 512, 416}, 416, 832, 1), placed(0, ir.Shape{2, 416, 650})))
	}
}
