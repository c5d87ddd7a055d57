package engine_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

func (g *generator) input(shape ...int) *ir.Value {
	g.inputs = append(g.inputs, g.noise(ir.TypeOf(g.dtype, shape...)))
	return g.keep(ir.Apply(ir.Input{Index: len(g.inputs) - 1, Type: g.inputs[len(g.inputs)-1].Type})[0])
}

// normalized normalizes over some axes, with a scale and a bias on the last.
func (g *generator) normalized(x *ir.Value, axes ...int) *ir.Value {
	width := x.Shape[x.Rank()-1]
	y, _, _ := compose.Normalize(x, g.input(width), g.input(width), 0.01, axes...)
	return y
}

func (g *generator) pooled(fn ir.Fn, kernel, stride, padding int) *ir.Value {
	x := g.input(3, 11, 14, 24)
	window := conformance.Window(x.Shape[1:3], []int{kernel, kernel}, stride, padding)
	return ir.Apply(ir.Pool{Pooling: ir.Pooling{Window: window, Fn: fn}}, g.normalized(x, 0, 1, 2))[0]
}

// doubled interpolates between the elements of an axis.
func doubled(x *ir.Value, axis int) *ir.Value {
	extent := x.Shape[axis]
	return compose.Interpolate(x, axis, 2*extent+1, func(position int) []compose.Tap {
		left := max(position-1, 0) / 2
		return []compose.Tap{{Index: left, Weight: 0.25}, {Index: min(left+1, extent-1), Weight: 0.75}}
	})
}

// richModels are what a GPU runs in rich loops.
var richModels = map[string]func(g *generator) *ir.Value{
	"layer-norm": func(g *generator) *ir.Value {
		return compose.GELU(g.normalized(ir.Add.Of(g.input(7, 33, 96), g.input(7, 33, 96)), 2))
	},
	"odd-layer-norm": func(g *generator) *ir.Value { return g.normalized(g.input(5, 1001), 1) },
	"batch-norm":     func(g *generator) *ir.Value { return compose.SiLU(g.normalized(g.input(9, 13, 13, 24), 0, 1, 2)) },
	"group-norm": func(g *generator) *ir.Value {
		return compose.SiLU(compose.GroupNorm(g.input(3, 9, 21, 48), g.input(48), g.input(48), 3, 3, 0.01))
	},
	"softmax": func(g *generator) *ir.Value {
		return compose.Softmax(ir.Add.Of(g.input(6, 35, 77), g.input(35, 77)), 2)
	},
	"channel-softmax": func(g *generator) *ir.Value { return compose.LogSoftmax(g.input(3, 21, 204), 1) },
	"max-pool":        func(g *generator) *ir.Value { return g.pooled(ir.Max, 3, 2, 1) },
	"max-tiles":       func(g *generator) *ir.Value { return g.pooled(ir.Max, 2, 2, 0) },
	"sum-pool":        func(g *generator) *ir.Value { return g.pooled(ir.Add, 3, 1, 1) },
	"resize": func(g *generator) *ir.Value {
		x := g.normalized(g.input(2, 9, 12, 16), 0, 1, 2)
		return ir.Join(3, g.input(2, 19, 25, 8), doubled(doubled(x, 1), 2))
	},
}

// Loops compute in float32, but a maximum of 16-bit floats is stored in their type.
func TestAComputedMaximumOfHalvesIsFound(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		g := &generator{Rand: rand.New(rand.NewPCG(1, 0)), dtype: ir.Float16}
		x := compose.Scale(g.input(8, 50), 0.37)
		largest := compose.Reduce(ir.Max, x, 1)
		outputs := append(g.gradients(compose.Total(largest), g.sources()), compose.ArgBest(ir.Max, x, 1, false))
		checkProgram(t, d, device.F32, g, ir.Graph{Outputs: outputs}, 2e-3)
	})
}

func TestRichLoopsMatchTheReference(t *testing.T) {
	check := func(t *testing.T, d *device.Device) {
		for name, model := range richModels {
			t.Run(name, func(t *testing.T) {
				g := &generator{Rand: rand.New(rand.NewPCG(1, 0)), dtype: ir.Float32}
				y := model(g)
				gradients := g.gradients(g.weighted([]*ir.Value{y}), g.sources())
				checkProgram(t, d, device.F32, g, ir.Graph{Outputs: append(gradients, y)}, 2e-5)
			})
		}
	}
	t.Run("queued", func(t *testing.T) {
		fake := fakedevice.New()
		fake.Queued = true
		check(t, (*device.Device)(devices.Share(fake, nil)))
		assert.NoError(t, fake.Close())
	})
	t.Run(testdevice.GPU(), func(t *testing.T) { check(t, testdevice.Open(t, testdevice.GPU())) })
}
