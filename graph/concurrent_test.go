package graph_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
)

// inParallel calls f that many times in each of some goroutines, each of which
// stops at its first error.
func inParallel(t *testing.T, goroutines, calls int, f func(goroutine, call int) error) {
	var wg sync.WaitGroup
	for g := range goroutines {
		wg.Go(func() {
			for call := 0; call < calls && assert.NoError(t, f(g, call)); call++ {
			}
		})
	}
	wg.Wait()
}

func TestManyCallersWithMixedShapes(t *testing.T) {
	m := nn.NewModule(1)
	gru, head := m.RNN("gru", rnn.Config{Cell: rnn.GRU, Input: 4, Hidden: 8}), m.Linear("head", 8, 3)
	model := func(x *gorgonia.Node) *gorgonia.Node { return ops.Softmax(head.Forward(gru.Forward(x).Output), -1) }
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		config := graph.Config{Tuning: autotune.Config{Deterministic: true}}
		alone := modeltest.Compile(t, d, model, config)
		var inputs, outputs []tensor.Tensor
		for i := range 24 { // two of each shape
			x := modeltest.Draw(fmt.Sprint(i), modeltest.Floats(1+i%4, 1+i%3, 4))
			inputs, outputs = append(inputs, modeltest.Tensors(x...)...), append(outputs, modeltest.Tensors(modeltest.Call(t, alone, x...)...)...)
		}
		// With few signatures, programs are evicted while others run them.
		for signatures, calls := range map[int]int{64: 1000, 3: 20} {
			config.MaxSignatures = signatures
			f := modeltest.Compile(t, d, model, config)
			inParallel(t, 64, calls, func(goroutine, call int) error {
				i := (goroutine + call*(1+goroutine%5)) % len(inputs)
				out, err := f.Call(t.Context(), inputs[i])
				if err == nil && !slices.Equal(out[0].(*tensor.Dense).Float32s(), outputs[i].(*tensor.Dense).Float32s()) {
					err = fmt.Errorf("input %d gave %v, want %v", i, out[0], outputs[i])
				}
				return err
			})
		}
	})
}

func TestSeparateModelsCompileAtOnce(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	inParallel(t, 8, 10, func(goroutine, _ int) error {
		f, err := graph.Compile(cpu, func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Scale(ops.ReLU(x), float64(goroutine))
		}, graph.Config{})
		if err != nil {
			return err
		}
		out, err := f.Call(t.Context(), vectorOf[float32](-1, 2))
		if err == nil {
			assert.Equal(t, []float32{0, 2 * float32(goroutine)}, out[0].(*tensor.Dense).Float32s())
		}
		return errors.Join(err, f.Close())
	})
}

func TestReadersSeeWholeUpdates(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		m := nn.NewModule(1)
		a, b := m.State("a", nn.Constant(0), 64, 64), m.State("b", nn.Constant(0), 64)
		writer := modeltest.Compile(t, d, func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
			a.Assign(ops.Shift(a.Node(g), 1))
			b.Assign(ops.Shift(b.Node(g), -64))
			return nil
		}, graph.Config{})
		// The weights are packed, and what is computed from b is kept: both must follow.
		reader := modeltest.Compile(t, d, func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Sum(ops.Abs(ops.Linear(x, a.Node(x.Graph()), ops.Neg(ops.Abs(b.Node(x.Graph()))))))
		}, graph.Config{})
		const writers, calls = 2, 300
		inParallel(t, 8, calls, func(goroutine, call int) error {
			if goroutine < writers {
				return writer.Start(t.Context())
			}
			out, err := reader.Call(t.Context(), tensor.Ones(tensor.Float32, 1+call%3, 64))
			if err == nil && out[0].Data() != float32(0) {
				err = fmt.Errorf("the parameters are %v apart", out[0])
			}
			return err
		})
		assert.Equal(t, []float64{writers * calls}, slices.Compact(elementsOf(t, a)), "no update is lost")
	})
}

func TestClosingDuringCalls(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		count := graph.NewParameter("count", vectorOf[int32](0))
		before := d.Stats().LiveBytes
		f := modeltest.Compile(t, d, func(x *gorgonia.Node) *gorgonia.Node {
			count.Assign(ops.Shift(count.Node(x.Graph()), 1))
			return x
		}, graph.Config{})
		var succeeded atomic.Int64
		inParallel(t, 8, 200, func(_, call int) error {
			_, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, 1+call%5))
			if err == nil && succeeded.Add(1) == 500 {
				return f.Close()
			} else if errors.Is(err, graph.ErrClosed) {
				return nil
			}
			return err
		})
		require.GreaterOrEqual(t, succeeded.Load(), int64(500))
		assert.Equal(t, []float64{float64(succeeded.Load())}, elementsOf(t, count))
		assert.Equal(t, before, d.Stats().LiveBytes)
	})
}
