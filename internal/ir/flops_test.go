package ir_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestFlops(t *testing.T) {
	flops := func(c conformance.Case) (all []float64) {
		for _, call := range c.Task {
			all = append(all, ir.Flops(call.Op, call.In, call.Out))
		}
		return all
	}
	of := func(shape ...int) ir.Type { return ir.TypeOf(ir.Float32, shape...) }
	assert.Equal(t, []float64{2 * 7 * 3 * 5 * 4}, flops(conformance.Of(ir.MatMul{TransA: true}, of(7, 5, 3), of(7, 5, 4))))
	assert.Equal(t, []float64{0}, flops(conformance.Of(ir.ArgSort{}, of(1, 8, 1))))

	window := conformance.Window([]int{10, 10}, []int{3, 3}, 2, 1)
	conv := conformance.Conv{Convolution: ir.Convolution{Window: window, Groups: 2}, DType: ir.Float32, Batch: 4, In: 6, Out: 8}
	joined := conformance.Joined(nil, conv.Forward(), conformance.Gating, true)
	for _, c := range []conformance.Case{conv.Forward(), conv.DataGrad(), conv.FilterGrad(), joined} {
		assert.Equal(t, []float64{2 * 4 * 25 * 8 * 9 * 3}, flops(c), c.Name)
	}

	stack := conformance.RNN{Recurrence: ir.Recurrence{Cell: ir.GRU, Layers: 2, Hidden: 5}, DType: ir.Float32, Steps: 7, Batch: 3, Input: 4}
	stack.Train = true
	const forward = 2 * 7 * 3 * 15 * (4 + 5 + 5 + 5)
	assert.Equal(t, []float64{forward, 2 * forward}, flops(stack.Case()))

	operands := make([]ir.Type, ir.AttentionOperands)
	operands[ir.AttentionQuery] = of(2, 3, 4, 8)
	operands[ir.AttentionKey] = of(2, 5, 4, 8)
	operands[ir.AttentionValue] = of(2, 5, 4, 6)
	attention := conformance.Of(ir.Attention{}, operands...)
	assert.Equal(t, []float64{2 * 2 * 4 * 3 * 5 * (8 + 6)}, flops(attention))
}
