package bench

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// scalable is a loss whose depth, length or number of slices is a parameter.
type scalable struct {
	name  string
	sizes []int
	build func(m *nn.Module, size int) (loss func(x *gorgonia.Node) *gorgonia.Node, shape []int)
}

const scalableWidth = 8

var scalables = []scalable{
	{"depth", []int{200, 2000}, func(m *nn.Module, depth int) (func(*gorgonia.Node) *gorgonia.Node, []int) {
		layers := make([]*nn.Linear, depth)
		for i := range layers {
			layers[i] = m.Linear(fmt.Sprint("layer", i), scalableWidth, scalableWidth)
		}
		return func(x *gorgonia.Node) *gorgonia.Node {
			for _, layer := range layers {
				x = ops.Tanh(layer.Forward(x))
			}
			return ops.Mean(x)
		}, []int{4, scalableWidth}
	}},
	{"chain", []int{6000, 60_000}, func(m *nn.Module, length int) (func(*gorgonia.Node) *gorgonia.Node, []int) {
		layer := m.Linear("layer", scalableWidth, scalableWidth)
		return func(x *gorgonia.Node) *gorgonia.Node {
			h := layer.Forward(x)
			for range length / 2 {
				h = ops.Tanh(ops.Add(h, x))
			}
			return ops.Mean(h)
		}, []int{4, scalableWidth}
	}},
	{"scan", []int{100_000, 1_000_000}, func(m *nn.Module, steps int) (func(*gorgonia.Node) *gorgonia.Node, []int) {
		layer := m.Linear("layer", scalableWidth, scalableWidth)
		var step ops.Step = func(h, x []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
			return []*gorgonia.Node{ops.Tanh(ops.Add(layer.Forward(h[0]), x[0]))}, nil
		}
		return func(x *gorgonia.Node) *gorgonia.Node {
			last, _ := ops.Scan(step, []*gorgonia.Node{ops.Index(x, 0, 0)}, x)
			return ops.Mean(last[0])
		}, []int{steps, 1, scalableWidth}
	}},
	{"slices", []int{1000, 10_000}, func(m *nn.Module, count int) (func(*gorgonia.Node) *gorgonia.Node, []int) {
		layer := m.Linear("layer", scalableWidth, scalableWidth)
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = layer.Forward(x)
			h := ops.Index(x, 0, 0)
			for t := 1; t < count; t++ {
				h = ops.Tanh(ops.Add(h, ops.Index(x, 0, t)))
			}
			return ops.Mean(h)
		}, []int{count, 4, scalableWidth}
	}},
}

// BenchmarkScaling shows how the first training step on the CPU, which compiles, and a
// steady one follow a model's depth, the length of a chain of elementwise ops and of a
// scan, and the slices of one tensor.
// heap-MiB is what the trainer holds on Go's heap, and device-MiB its tensors.
func BenchmarkScaling(b *testing.B) {
	for _, s := range scalables {
		for _, size := range s.sizes {
			b.Run(fmt.Sprintf("%s=%d/first", s.name, size), func(b *testing.B) {
				for b.Loop() {
					_, stop := s.start(b, size)
					stop()
				}
			})
			b.Run(fmt.Sprintf("%s=%d/steady", s.name, size), func(b *testing.B) {
				step, stop := s.start(b, size)
				defer stop()
				for b.Loop() {
					step()
				}
			})
		}
	}
}

// start makes a trainer and its first step.
func (s scalable) start(b *testing.B, size int) (step, stop func()) {
	dev, err := device.Open("cpu")
	require.NoError(b, err)
	m := nn.NewModule(1)
	loss, shape := s.build(m, size)
	x := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(shape...))
	before := heapBytes(b)
	trainer, err := train.New(dev, m.Parameters(), loss, train.Config{
		Optimizer: train.SGD{Rate: 0.01},
		Config:    graph.Config{Tuning: autotune.Config{Mode: autotune.Off}},
	})
	require.NoError(b, err)
	step = func() { require.NoError(b, trainer.Step(b.Context(), x)) }
	step()
	heap, tensors := heapBytes(b)-before, dev.Stats().LiveBytes
	return step, func() {
		b.ReportMetric(float64(heap)/(1<<20), "heap-MiB")
		b.ReportMetric(float64(tensors)/(1<<20), "device-MiB")
		require.NoError(b, trainer.Close())
		require.NoError(b, dev.Close())
	}
}

func heapBytes(b *testing.B) int64 {
	b.StopTimer()
	defer b.StartTimer()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
