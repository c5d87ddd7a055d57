package cuda

import (
	"fmt"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func embeddingGrad(d ir.DType, tokens, vocabulary, width int) conformance.Case {
	return conformance.Of(ir.Scatter{N: vocabulary, Combine: ir.Add}, ir.TypeOf(d, 1, tokens, width), ir.TypeOf(ir.Int32, 1, tokens, 1))
}

func matmulCase(d ir.DType, m, n, k int, op ir.MatMul, bias, residual bool) conformance.Case {
	in := []ir.Type{ir.TypeOf(d, m, k), ir.TypeOf(d, k, n), {}, {}}
	if op.TransA {
		in[0] = ir.TypeOf(d, k, m)
	}
	if op.TransB {
		in[1] = ir.TypeOf(d, n, k)
	}
	if bias {
		in[ir.BiasOperand] = ir.TypeOf(d, n)
	}
	if residual {
		in[ir.ResidualOperand] = ir.TypeOf(d, m, n)
	}
	return conformance.Of(op, in...).Named("matmul-%v-%dx%dx%d-%s", d, m, n, k, fmt.Sprintf("%t,%t", op.TransA, op.TransB))
}

// square returns a convolution of square images that keeps their size at
// stride 1.
func square(d ir.DType, batch, size, in, out, kernel, stride int) conformance.Conv {
	window := conformance.Window([]int{size, size}, []int{kernel, kernel}, stride, kernel/2)
	return conformance.Conv{Convolution: ir.Convolution{Window: window}, DType: d, Batch: batch, In: in, Out: out}
}

func withEpilogue(c conformance.Conv, residual bool) conformance.Conv {
	c.Bias, c.ReLU, c.Residual = true, true, residual
	return c
}

func largeOthers(d ir.DType) []conformance.Case {
	pooling := ir.Pooling{Window: conformance.Window([]int{56, 56}, []int{3, 3}, 2, 1), Fn: ir.Max}
	pooled := ir.Shape{2, 28, 28, 64}
	return []conformance.Case{
		embeddingGrad(d, 8192, 96, 128), embeddingGrad(d, 700, 5000, 650),
		matmulCase(d, 700, 610, 650, ir.MatMul{TransB: true, ReLU: true}, true, true),
		matmulCase(d, 700, 616, 650, ir.MatMul{ReLU: true}, true, true),
		matmulCase(d, 701, 610, 650, ir.MatMul{TransA: true}, false, false),
		conformance.Of(ir.MatMul{}, ir.TypeOf(d, 70, 130, 170), ir.TypeOf(d, 70, 170, 190)),
		conformance.Of(ir.Pool{Pooling: pooling, Argmax: true}, ir.TypeOf(d, 2, 56, 56, 64)),
		conformance.Of(ir.PoolGrad{Pooling: pooling}, ir.TypeOf(d, pooled...), ir.TypeOf(ir.Uint8, pooled...)),
		conformance.Of(ir.CrossEntropy{}, ir.TypeOf(d, 21, 10000), ir.TypeOf(ir.Int64, 21)),
		conformance.Of(ir.ArgSort{Descending: true}, ir.TypeOf(d, 2, 5000, 3)),
		conformance.Of(ir.Cumulate{Fn: ir.Add}, ir.TypeOf(d, 2, 5000, 3)),
	}
}

func tensorCoreCases(d ir.DType) []conformance.Case {
	var cases []conformance.Case
	window := conformance.Window([]int{3001}, []int{10}, 5, 2)
	line := conformance.Conv{Convolution: ir.Convolution{Window: window}, DType: d, Batch: 2, In: 2, Out: 24}
	wide := square(d, 1, 0, 4, 136, 2, 3)
	wide.Input, wide.After = [3]int{20, 500}, [3]int{0, 4}
	for _, c := range []conformance.Conv{square(d, 9, 131, 3, 64, 7, 2), square(d, 150, 28, 1, 32, 3, 1), line, wide} {
		cases = append(cases, withEpilogue(c, c.In == 4).Forward(), c.FilterGrad())
	}
	dilated := square(d, 3, 9, 24, 10, 3, 1)
	dilated.Dilation = [3]int{2, 3}
	return append(cases,
		square(d, 1, 60, 3, 64, 7, 2).Forward(), dilated.Forward(),
		withEpilogue(square(d, 1, 7, 512, 200, 3, 1), true).Forward(), withEpilogue(square(d, 1, 28, 64, 128, 3, 2), false).Forward(),
		withEpilogue(square(d, 2, 55, 32, 64, 3, 1), true).Forward(),
		matmulCase(d, 128, 128, 3136, ir.MatMul{TransB: true, ReLU: true}, true, false),
		matmulCase(d, 1, 1001, 512, ir.MatMul{TransB: true}, true, true))
}

func smallCTC() conformance.Case {
	lengths := ir.TypeOf(ir.Int32, 2)
	return conformance.Of(ir.CTC{Gradient: true}, ir.TypeOf(ir.Float32, 9, 2, 5), ir.TypeOf(ir.Int32, 2, 3), lengths, lengths)
}
