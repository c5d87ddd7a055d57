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
	const steps, now, bins = 64, 33, 32
	type node = *gorgonia.Node
	layer := nn.NewModule(0).Conv("conv", nn.ConvConfig{In: 32, Out: 32, Kernel: []int{3, 3}}).Forward
	mixing := graph.Config{Tuning: autotune.Config{Force: []string{"winograd-4x4"}}}
	withFuture := func(shape ...int) ir.Array {
		x := ir.NewArray(ir.TypeOf(ir.Float32, shape...))
		for i := range x.Shape.Size() {
			if i/shape[3]%steps >= now {
				x.SetFloat(i, math.NaN())
			}
		}
		return x
	}
	for name, c := range map[string]struct {
		model func(node) node
		reach int // how many steps back an output sees
	}{
		"zeros":          {func(x node) node { return layer(ops.Pad(x, 2, 2, 0)) }, 2},
		"its first step": {func(x node) node { return layer(ops.Concat(2, ops.Slice(x, 2, 0, 2), x)) }, 2},
		"then shifted":   {func(x node) node { return layer(ops.Shift(ops.Pad(x, 2, 2, 0), 1)) }, 2},
		"for two layers": {func(x node) node { return layer(layer(ops.Pad(x, 2, 4, 0))) }, 4},
		"and cut":        {func(x node) node { return ops.Slice(layer(ops.Pad(x, 2, 2, 2)), 2, 0, steps) }, 2},
	} {
		withGradient := func(in []node) []node {
			y := c.model(in[0])
			return []node{y, graph.Grad(ops.Sum(ops.Mul(y, in[1])), in[0])[0]}
		}
		t.Run(name, func(t *testing.T) {
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				x, dy := withFuture(2, 32, steps, bins), withFuture(2, 32, steps, bins-c.reach)
				results := modeltest.Call(t, modeltest.Compile(t, d, withGradient, mixing), x, dy)
				for k, first := range []int{now, now - c.reach} {
					for i, value := range results[k].Floats() {
						if step := i / results[k].Shape[3] % steps; math.IsNaN(value) != (step >= first) {
							require.Failf(t, "the window is wrong", "step %d of result %d is %v", step, k, value)
						}
					}
				}
			})
		})
	}
}
