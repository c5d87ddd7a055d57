package decompose_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// BenchmarkForms times each composed form beside the CPU's kernel.
func BenchmarkForms(b *testing.B) {
	floats := func(shape ...int) ir.Type { return ir.TypeOf(ir.Float32, shape...) }
	ints := func(shape ...int) ir.Type { return ir.TypeOf(ir.Int32, shape...) }
	window := conformance.Window([]int{28, 28}, []int{3, 3}, 1, 1)
	conv := conformance.Conv{Convolution: ir.Convolution{Window: window, Groups: 1}, DType: ir.Float32, Batch: 16, In: 64, Out: 64}
	depthwise := conv
	depthwise.Groups = conv.In
	pooling := ir.Pooling{Window: conformance.Window([]int{56, 56}, []int{3, 3}, 2, 1), Fn: ir.Max}
	lstm := conformance.RNN{Recurrence: ir.Recurrence{Hidden: 256}, DType: ir.Float32, Steps: 100, Batch: 32, Input: 128, Biases: 2}
	training := lstm
	training.Train = true
	levels := ir.Quantization{Scale: 127, Zero: 128}
	for _, c := range []conformance.Case{
		conv.Forward().Named("conv"),
		conv.DataGrad().Named("conv-data-grad"),
		conv.FilterGrad().Named("conv-filter-grad"),
		depthwise.Forward().Named("depthwise"),
		depthwise.DataGrad().Named("depthwise-data-grad"),
		depthwise.FilterGrad().Named("depthwise-filter-grad"),
		conformance.Of(ir.Pool{Pooling: pooling, Argmax: true}, floats(16, 56, 56, 64)).Named("max-pool"),
		conformance.Of(ir.PoolGrad{Pooling: pooling}, floats(16, 28, 28, 64), ir.TypeOf(ir.Uint8, 16, 28, 28, 64)).Named("max-pool-grad"),
		conformance.Of(ir.CrossEntropy{}, floats(700, 10000), ints(700)).Named("cross-entropy"),
		conformance.Of(ir.CTC{Gradient: true}, floats(400, 16, 29), ints(16, 80), ints(16), ints(16)).Named("ctc"),
		conformance.Of(ir.Cumulate{Fn: ir.Add}, floats(4, 250_000, 1)).Named("cumulate"),
		conformance.Of(ir.ArgSort{}, floats(4, 25_000, 1)).Named("sort"),
		lstm.Case().Named("lstm"),
		training.Case().Named("lstm-training"),
		{Name: "lstm-int8", Task: lstm.Int8(levels, levels).Task},
	} {
		b.Run(c.Name+"/kernel", func(b *testing.B) { benchmark(b, testdevice.Open(b, "cpu"), c.Task) })
		b.Run(c.Name+"/composed", func(b *testing.B) { benchmark(b, testdevice.Plain(b, "cpu"), c.Task) })
	}
}

func benchmark(b *testing.B, d *device.Device, task driver.Task) {
	e, err := engine.New(d, engine.Config{Tuning: autotune.Config{Mode: autotune.Off}})
	require.NoError(b, err)
	defer e.Close()
	outputs := slices.DeleteFunc(conformance.Graph(task), func(v *ir.Value) bool { return v.DType.Size() == 0 })
	p, err := e.Program(nil, func() ir.Graph { return ir.Graph{Outputs: outputs} })
	require.NoError(b, err)
	defer p.Release()
	call, err := p.Bind(b.Context(), kernelbench.Data(rand.New(rand.NewPCG(1, 1)), task))
	require.NoError(b, err)
	defer call.Close()
	require.NoError(b, call.Start())
	for b.Loop() {
		require.NoError(b, call.Start())
	}
}
