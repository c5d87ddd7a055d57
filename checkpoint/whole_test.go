package checkpoint_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

// level returns many parameters whose elements all have one value.
func level(value float64) []*graph.Parameter {
	m := nn.NewModule(0)
	for i := range 32 {
		m.Parameter(fmt.Sprint("p", i), nn.Constant(value), 256)
	}
	return m.Parameters()
}

func joined(g *gorgonia.ExprGraph, parameters []*graph.Parameter) *gorgonia.Node {
	var all []*gorgonia.Node
	for _, p := range parameters {
		all = append(all, p.Node(g))
	}
	return ops.Concat(0, all...)
}

// meanwhile repeats work in another goroutine, until the result is called.
func meanwhile(t *testing.T, work func()) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var worker sync.WaitGroup
	worker.Go(func() {
		for ctx.Err() == nil {
			work()
		}
	})
	return func() {
		cancel()
		worker.Wait()
	}
}

func TestACallSeesOneCheckpoint(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		var files []*checkpoint.File
		for _, value := range []float64{1, 2} {
			f, err := checkpoint.Capture(level(value))
			require.NoError(t, err)
			files = append(files, f)
		}
		served := level(1)
		f := modeltest.Compile(t, d, func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
			return []*gorgonia.Node{joined(g, served)}
		}, graph.Config{})
		defer meanwhile(t, func() {
			slices.Reverse(files)
			assert.NoError(t, files[0].Restore(served))
		})()
		for changes, last := 0, 1.0; changes < 30; {
			seen := slices.Compact(modeltest.Call(t, f)[0].Floats())
			require.Len(t, seen, 1)
			if seen[0] != last {
				changes++
			}
			last = seen[0]
		}
	})
}

func TestACaptureHoldsOneStep(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		trained := level(0)
		trainer, err := train.New(d, trained, func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
			return []*gorgonia.Node{ops.Sum(joined(g, trained))}
		}, train.Config{Optimizer: train.SGD{Rate: 1}})
		require.NoError(t, err)
		defer trainer.Close()
		defer meanwhile(t, func() { assert.NoError(t, trainer.Step(t.Context())) })()
		for steps := map[float32]bool{}; len(steps) < 30; {
			f, err := checkpoint.Capture(trained)
			require.NoError(t, err)
			var seen []float32
			for _, value := range f.Tensors {
				seen = append(seen, value.Float32s()...)
			}
			require.Len(t, slices.Compact(seen), 1)
			steps[seen[0]] = true
		}
	})
}

// remembering returns an LSTM's parameters, with a Memory unless batch is 0.
func remembering(seed uint64, batch int) (*nn.Module, *nn.Memory) {
	m := nn.NewModule(seed)
	lstm := m.RNN("lstm", rnn.Config{Input: 2, Hidden: 2})
	if batch == 0 {
		return m, nil
	}
	return m, m.Memory("memory", lstm.Config, batch)
}

func fill(t *testing.T, p *graph.Parameter, value float64) {
	require.NoError(t, p.Set(array(ir.Float32, p.Shape(), slices.Repeat([]float64{value}, p.Shape().TotalSize())...)))
}

func TestAMemoryNeedNotMatch(t *testing.T) {
	saved, memory := remembering(1, 4)
	fill(t, memory.Hidden, 1)
	marked := filepath.Join(t.TempDir(), "marked.safetensors")
	require.NoError(t, checkpoint.Save(marked, saved.Parameters()))
	without := filepath.Join(t.TempDir(), "without.safetensors")
	require.NoError(t, checkpoint.Save(without, saved.Sub("lstm").Parameters()))

	// The first release wrote the file in testdata. It must never be written again.
	for _, path := range []string{marked, without, "testdata/version1-memory.safetensors"} {
		for _, batch := range []int{0, 1, 4} {
			m, memory := remembering(2, batch)
			if memory != nil {
				fill(t, memory.Hidden, 7)
			}
			require.NoError(t, checkpoint.Load(path, m.Parameters()))
			assert.Equal(t, modeltest.Values(t, saved.Sub("lstm").Parameters()...), modeltest.Values(t, m.Sub("lstm").Parameters()...))
			want := []float64{0}
			if batch == 4 && path != without {
				want[0] = 1
			}
			if memory != nil {
				assert.Equal(t, want, slices.Compact(modeltest.Values(t, memory.Hidden)[0].Floats()))
			}
		}
	}

	saved.Parameter("learnt.hidden", nn.Constant(1), 1, 4, 2)
	require.NoError(t, checkpoint.Save(marked, saved.Parameters()))
	m, _ := remembering(2, 4)
	require.ErrorContains(t, checkpoint.Load(marked, m.Parameters()), "not in the model: learnt.hidden")
}
