package engine_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// onJoiningDevice runs f on a fake GPU whose kernels all take the same time, so that every joint wins.
func onJoiningDevice(t *testing.T, joins func(ir.Joint) bool, f func(t *testing.T, d *device.Device)) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		fake := fakedevice.New(fakedevice.Spec{Name: "reference", Workspace: 100, Time: 50 * time.Millisecond})
		fake.Queued = true
		fake.Joins = joins
		f(t, (*device.Device)(devices.Share(fake, nil)))
		assert.NoError(t, fake.Close())
	})
}

func everyJoint(ir.Joint) bool { return true }

// joints counts a program's by the ends of their names.
func joints(t *testing.T, s engine.Summary, counts map[string]int) {
	for _, c := range s.Choices {
		assert.NotContains(t, c.String(), "faulty")
		if _, sides, ok := strings.Cut(c.Winner, "+"); ok {
			counts[sides]++
		}
	}
}

func TestRandomGraphsWithJoints(t *testing.T) {
	counts := map[string]int{}
	eachSeed(t, *graphs/2, generator{dtype: ir.Float32, smooth: true}, func(t *testing.T, g *generator) {
		onJoiningDevice(t, everyJoint, func(t *testing.T, d *device.Device) {
			// Most are too small to be measured, so the joints are forced.
			tuning := autotune.Config{Force: []string{"reference+" + oneOf(g, "before", "after", "both", "twin")}}
			joints(t, checkConfigured(t, d, engine.Config{Tuning: tuning}, g, g.program(true), 1e-4), counts)
		})
	})
	assert.Positive(t, counts["before"])
	assert.Positive(t, counts["after"])
	assert.Positive(t, counts["twin"])
}

// invertedResidual returns the gradients of one of MobileNet's blocks, with a smooth activation.
func invertedResidual(g *generator, batch, size, narrow, wide int) ir.Graph {
	layer := func(x *ir.Value, kernel, groups, out int) *ir.Value {
		window := conformance.Window(x.Shape[1:3], []int{kernel, kernel}, 1, kernel/2)
		op := ir.Conv{Convolution: ir.Convolution{Window: window, Groups: groups}}
		return g.normalized(ir.Apply(op, x, g.input(out, kernel, kernel, x.Shape[3]/groups), nil, nil)[0], 0, 1, 2)
	}
	x := g.input(batch, size, size, narrow)
	y := compose.SiLU(layer(x, 1, 1, wide))
	y = compose.SiLU(layer(y, 3, wide, wide))
	y = ir.Add.Of(x, layer(y, 1, 1, narrow))
	return ir.Graph{Outputs: append(g.gradients(g.weighted([]*ir.Value{y}), g.sources()), y)}
}

func TestBatchNormJoinsItsConvolutions(t *testing.T) {
	check := func(t *testing.T, d *device.Device, tuning autotune.Config, batch, size, narrow, wide int) (engine.Summary, map[string]int) {
		g := &generator{Rand: rand.New(rand.NewPCG(1, 0)), dtype: ir.Float32}
		config := engine.Config{Precision: device.F16, Tuning: tuning}
		summary := checkConfigured(t, d, config, g, invertedResidual(g, batch, size, narrow, wide), 2e-2)
		counts := map[string]int{}
		joints(t, summary, counts)
		return summary, counts
	}
	t.Run("queued", func(t *testing.T) {
		ofLoops := func(op ir.Joint) bool { return !op.Twin.Present() }
		onJoiningDevice(t, ofLoops, func(t *testing.T, d *device.Device) {
			apart, none := check(t, d, autotune.Config{Mode: autotune.Off}, 2, 24, 4, 8)
			assert.Empty(t, none)
			joined, counts := check(t, d, autotune.Config{Budget: time.Hour}, 2, 24, 4, 8)
			assert.GreaterOrEqual(t, counts["after"], 3)
			assert.GreaterOrEqual(t, counts["both"], 2)
			assert.Equal(t, apart.Steps-counts["after"]-counts["before"]-counts["both"], joined.Steps)
			_, forced := check(t, d, autotune.Config{Force: []string{"reference"}}, 2, 24, 4, 8)
			assert.Empty(t, forced)
		})
	})
	t.Run("cuda", func(t *testing.T) {
		forced := []string{"depthwise/large+after", "resident/96x16+after", "resident/32x16+after"}
		_, counts := check(t, testdevice.Open(t, "cuda"), autotune.Config{Force: forced}, 8, 35, 24, 88)
		assert.GreaterOrEqual(t, counts["after"], 2)
	})
}

// The input's gradient comes first and reads the loop's result, so the filter's must move ahead of it.
func TestAFiltersGradientRunsTheLoopBeforeBoth(t *testing.T) {
	check := func(t *testing.T, d *device.Device, forced string, batch, size, channels int) {
		g := &generator{Rand: rand.New(rand.NewPCG(2, 0)), dtype: ir.Float32}
		c := ir.Convolution{Window: conformance.Window([]int{size, size}, []int{3, 3}, 1, 1), Groups: channels}
		x := g.input(batch, size, size, channels)
		dy := compose.SiLU(g.input(batch, size, size, channels))
		dx := ir.Apply(ir.ConvDataGrad{Convolution: c}, dy, g.input(channels, 3, 3, 1))[0]
		program := ir.Graph{Outputs: []*ir.Value{dx, ir.Apply(ir.ConvFilterGrad{Convolution: c}, x, dy)[0]}}
		counts := map[string]int{}
		joints(t, checkConfigured(t, d, engine.Config{Tuning: autotune.Config{Force: []string{forced}}}, g, program, 1e-4), counts)
		assert.Equal(t, map[string]int{"before": 1}, counts)
	}
	t.Run("queued", func(t *testing.T) {
		ofFilterGrad := func(op ir.Joint) bool { return op.Fed() == 1 && !op.Twin.Present() }
		onJoiningDevice(t, ofFilterGrad, func(t *testing.T, d *device.Device) { check(t, d, "reference+before", 2, 9, 4) })
	})
	t.Run("cuda", func(t *testing.T) { check(t, testdevice.Open(t, "cuda"), "depthwise/large+before", 6, 35, 40) })
}

func TestBothGradientsShareAKernel(t *testing.T) {
	check := func(t *testing.T, d *device.Device, tuning autotune.Config, batch, size, in, out int) (engine.Summary, map[string]int) {
		g := &generator{Rand: rand.New(rand.NewPCG(3, 0)), dtype: ir.Float16}
		c := ir.Convolution{Window: conformance.Window([]int{size, size}, []int{1, 1}, 1, 0), Groups: 1}
		x := g.input(batch, size, size, in)
		dy := compose.SiLU(g.input(batch, size, size, out))
		dx := ir.Apply(ir.ConvDataGrad{Convolution: c}, dy, g.input(out, 1, 1, in))[0]
		program := ir.Graph{Outputs: []*ir.Value{dx, ir.Apply(ir.ConvFilterGrad{Convolution: c}, x, dy)[0]}}
		summary := checkConfigured(t, d, engine.Config{Tuning: tuning}, g, program, 1e-2)
		counts := map[string]int{}
		joints(t, summary, counts)
		return summary, counts
	}
	t.Run("queued", func(t *testing.T) {
		ofInputsGradient := func(op ir.Joint) bool { return op.Fed() == 0 && !op.After.Present() }
		onJoiningDevice(t, ofInputsGradient, func(t *testing.T, d *device.Device) {
			apart, _ := check(t, d, autotune.Config{Mode: autotune.Off}, 2, 24, 4, 8)
			joined, counts := check(t, d, autotune.Config{Budget: time.Hour}, 2, 24, 4, 8)
			assert.Equal(t, map[string]int{"before": 1, "before+twin": 1}, counts)
			assert.Equal(t, apart.Steps-2, joined.Steps)
		})
	})
	t.Run("cuda", func(t *testing.T) {
		d := testdevice.Open(t, "cuda")
		forced := []string{"resident/16x16+twin", "resident/16x16+before+twin"}
		_, counts := check(t, d, autotune.Config{Force: forced}, 13, 113, 16, 88)
		assert.Equal(t, !testdevice.IsBeforeAmpere(d), counts["twin"]+counts["before+twin"] == 1)
	})
}
