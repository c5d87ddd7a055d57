package conv_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

func TestACausalConvolutionDoesNotSeeTheFuture(t *testing.T) {
	const steps, now = 512, 302
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		layer := nn.NewModule(0).Conv("conv", nn.ConvConfig{In: 64, Out: 64, Kernel: []int{3}, Padding: conv.Causal()})
		f := modeltest.Compile(t, d, layer.Forward, graph.Config{})
		x := ir.NewArray(ir.TypeOf(ir.Float32, 8, 64, steps))
		random := rand.New(rand.NewPCG(0, 0))
		for i := range x.Shape.Size() {
			x.SetFloat(i, random.NormFloat64())
		}
		want := modeltest.Call(t, f, x)[0]
		for _, future := range []float64{-9999, -1e9, math.NaN(), math.Inf(1)} {
			for i := range x.Shape.Size() {
				if i%steps >= now {
					x.SetFloat(i, future)
				}
			}
			got := modeltest.Call(t, f, x)[0]
			for i := range got.Shape.Size() {
				if i%steps < now && got.Float(i) != want.Float(i) {
					require.Failf(t, "the past changed", "a future of %v turns step %d from %v to %v", future, i%steps, want.Float(i), got.Float(i))
				}
			}
		}
	})
}

func TestAnImagePaddedCausallyByHandDoesNotSeeTheFuture(t *testing.T) {
	const steps, now, bins = 64, 34, 32
	layer := nn.NewModule(0).Conv("conv", nn.ConvConfig{In: 32, Out: 32, Kernel: []int{3, 3}})
	// The context is the input's own first steps, which no convolution could add itself.
	model := func(x *gorgonia.Node) *gorgonia.Node {
		return layer.Forward(ops.Concat(2, ops.Slice(x, 2, 0, 2), x))
	}
	mixing := graph.Config{Tuning: autotune.Config{Force: []string{"winograd-4x4"}}}
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		x := ir.NewArray(ir.TypeOf(ir.Float32, 2, 32, steps, bins))
		for i := range x.Shape.Size() {
			if i/bins%steps >= now {
				x.SetFloat(i, math.NaN())
			}
		}
		y := modeltest.Call(t, modeltest.Compile(t, d, model, mixing), x)[0]
		for i, value := range y.Floats() {
			if step := i / y.Shape[3] % steps; math.IsNaN(value) != (step >= now) {
				require.Failf(t, "the window is wrong", "step %d is %v", step, value)
			}
		}
	})
}
