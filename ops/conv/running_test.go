package conv_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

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

func plain(x, filter node) node { return conv.Apply(x, filter, nil, conv.Config{}) }

// A choice made under TF32 must not be found again without it.
func TestFloat32IsExactAfterTuningForTF32(t *testing.T) {
	const value = 1 + 1.0/(1<<12)
	identity := make([]float64, 64*64)
	for i := range 64 {
		identity[i*65] = 1
	}
	in := modeltest.Draw("", floats(8, 64, 16, 16).Within(value, value), floats(64, 64, 1, 1).Holding(identity...))
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		modeltest.Call(t, modeltest.Compile(t, d, plain, graph.Config{Precision: device.TF32}), in...)
		y := modeltest.Call(t, modeltest.Compile(t, d, plain, graph.Config{}), in...)[0]
		assert.Equal(t, []float64{value}, slices.Compact(y.Floats()))
	})
}

// cuDNN's plans are not safe for concurrent use, even through separate handles.
func TestSeparateModelsAtOnce(t *testing.T) {
	in := modeltest.Draw("", floats(1, 8, 16, 16), floats(8, 8, 3, 3))
	exact := modeltest.Exact(t, plain, in...)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		var wg sync.WaitGroup
		for range 8 {
			f := modeltest.Compile(t, d, plain, graph.Config{Tuning: autotune.Config{Deterministic: true}})
			want := modeltest.Call(t, f, in...)
			modeltest.Agree(t, want, exact, 5e-5, "the first call")
			wg.Go(func() {
				tensors := modeltest.Tensors(in...)
				for range 1000 {
					out, err := f.Call(t.Context(), tensors...)
					if err != nil || !slices.Equal(ir.As[float32](want[0].Data), out[0].(*tensor.Dense).Float32s()) {
						t.Errorf("a later call gave another result, or the error %v", err)
						return
					}
				}
			})
		}
		wg.Wait()
	})
}

func TestManyShapesLeaveCachesBounded(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		const signatures = 32
		folder := t.TempDir()
		layer := nn.NewModule(1).Conv("", nn.ConvConfig{In: 4, Out: 4, Kernel: []int{3}, NoBias: true, ChannelsLast: true})
		f := modeltest.Compile(t, d, layer.Forward, graph.Config{MaxSignatures: signatures, Tuning: autotune.Config{CacheDir: folder}})
		var onDevice, onHeap int64
		var early map[string]int64
		for width := 2015; width >= 16; width-- {
			out, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, 1, width, 4))
			require.NoError(t, err)
			y := out[0].(*tensor.Dense).Float32s()
			require.Len(t, y, 4*(width-2))
			require.InDelta(t, y[3], y[len(y)-1], 1e-5, "every window holds ones")
			if width == 1400 { // by now every cache has filled
				onDevice, onHeap = modeltest.Held(d)
				early = d.Stats().Counters
			}
		}
		deviceNow, heapNow := modeltest.Held(d)
		assert.LessOrEqual(t, deviceNow, onDevice+1<<20)
		assert.Less(t, heapNow, onHeap+2<<20)
		for name, count := range d.Stats().Counters {
			if alive, _ := filepath.Match("* alive", name); alive {
				assert.LessOrEqual(t, count, early[name]+signatures, name)
			}
		}
		entries, err := os.ReadDir(folder)
		require.NoError(t, err)
		assert.Less(t, len(entries), 100, "similar shapes share a choice")
	})
}

// In inference the compiler folds batch norm into a copy of the filter, which
// must follow the parameters.
func TestFoldedFiltersFollowTheirParameters(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		m := nn.NewModule(1)
		layer, norm := m.Conv("conv", nn.ConvConfig{In: 4, Out: 4, Kernel: []int{3, 3}}), m.BatchNorm("norm", 4)
		parameters := []*graph.Parameter{layer.Weight, layer.Bias, norm.RunningMean, norm.RunningVariance, norm.Weight, norm.Bias}
		f := modeltest.Compile(t, d, func(x node) node { return ops.ReLU(norm.Forward(layer.Forward(x))) }, graph.Config{})
		unfolded := func(x nodes) nodes {
			return nodes{ops.ReLU(conv.BatchNormWith(conv.Apply(x[0], x[1], x[2], conv.Config{}), x[3], x[4], x[5], x[6], conv.NormConfig{}))}
		}
		x := modeltest.Draw("", floats(2, 4, 6, 6).Within(-0.5, 1))
		for _, p := range parameters {
			require.NoError(t, p.Set(modeltest.Tensors(modeltest.Draw(p.Name(), floats(p.Shape()...).Within(0.2, 1))...)[0]))
			want := modeltest.Exact(t, unfolded, slices.Concat(x, modeltest.Values(t, parameters...))...)
			modeltest.Agree(t, modeltest.Call(t, f, x...), want, 2e-5, "the block after setting "+p.Name())
		}
	})
}
