package graph_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

func vectorOf[T float32 | int32](values ...T) *tensor.Dense {
	return tensor.New(tensor.WithShape(len(values)), tensor.WithBacking(values))
}

// firstOutput returns the elements of a function's first output.
func firstOutput(t *testing.T, f *graph.Function, inputs ...tensor.Tensor) []float64 {
	t.Helper()
	out, err := f.Call(t.Context(), inputs...)
	require.NoError(t, err)
	return modeltest.Arrays(t, out[0])[0].Floats()
}

func elementsOf(t *testing.T, p *graph.Parameter) []float64 {
	return modeltest.Values(t, p)[0].Floats()
}

func TestAModelIsTracedOnceForEachSignature(t *testing.T) {
	traced := 0
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), func(x *gorgonia.Node) *gorgonia.Node {
		traced++
		return ops.Sum(x)
	}, graph.Config{MaxSignatures: 2})
	for i, call := range []struct{ n, traced int }{{2, 1}, {2, 1}, {3, 2}, {2, 2}, {4, 3}, {2, 3}, {3, 4}} {
		assert.Equal(t, []float64{float64(call.n)}, firstOutput(t, f, tensor.Ones(tensor.Float32, call.n)))
		assert.Equal(t, call.traced, traced, "call %d", i)
	}
	assert.Equal(t, []float64{3}, firstOutput(t, f, tensor.Ones(tensor.Int32, 3)))
}

func TestAMistakeNamesItsLine(t *testing.T) {
	var line int
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), func(x, w *gorgonia.Node) *gorgonia.Node {
		_, _, line, _ = runtime.Caller(0)
		y := ops.MatMul(x, w)
		return ops.Reshape(ops.Tanh(y), y.Shape()[1], -1) // which would panic after a mistake
	}, graph.Config{})
	_, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, 2, 3), tensor.Ones(tensor.Float32, 4, 5))
	require.EqualError(t, err, fmt.Sprintf("function_test.go:%d: MatMul(float32[2,3], float32[4,5]): inner extents 3 and 4 differ", line+1))
	assert.Len(t, firstOutput(t, f, tensor.Ones(tensor.Float32, 2, 4), tensor.Ones(tensor.Float32, 4, 5)), 10)
}

func TestBadCalls(t *testing.T) {
	cpu, x := testdevice.Open(t, "cpu"), vectorOf[float32](1, 2)
	var kept *gorgonia.Node
	keeps := modeltest.Compile(t, cpu, func(x *gorgonia.Node) *gorgonia.Node {
		if kept == nil {
			kept = x
		}
		return ops.Add(x, kept)
	}, graph.Config{})
	firstOutput(t, keeps, x)
	negate := modeltest.Compile(t, cpu, ops.Neg, graph.Config{})
	for message, call := range map[string]struct {
		f      *graph.Function
		inputs []tensor.Tensor
	}{
		"the number of inputs is 2, but the model takes 1": {negate, []tensor.Tensor{x, x}},
		"input 0: the tensor is nil":                       {negate, []tensor.Tensor{(*tensor.Dense)(nil)}},
		"string are not supported":                         {negate, []tensor.Tensor{tensor.New(tensor.WithBacking([]string{"a"}))}},
		"must not keep nodes":                              {keeps, []tensor.Tensor{vectorOf[float32](1)}},
		"output 0 is nil":                                  {modeltest.Compile(t, cpu, func(*gorgonia.Node) *gorgonia.Node { return nil }, graph.Config{}), []tensor.Tensor{x}},
		"panic: oops":                                      {modeltest.Compile(t, cpu, func(*gorgonia.Node) *gorgonia.Node { panic("oops") }, graph.Config{}), []tensor.Tensor{x}},
		"must not be negative":                             {modeltest.Compile(t, cpu, ops.Neg, graph.Config{Tuning: autotune.Config{Budget: -1}}), []tensor.Tensor{x}},
	} {
		_, err := call.f.Call(t.Context(), call.inputs...)
		require.ErrorContains(t, err, message)
	}

	done, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := negate.Call(done, x)
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, negate.Close())
	_, err = negate.Call(t.Context(), x)
	require.ErrorIs(t, err, graph.ErrClosed)
	_, err = graph.Compile(nil, ops.Neg, graph.Config{})
	assert.ErrorContains(t, err, "the device is nil")
}

func TestInputsMayBeViews(t *testing.T) {
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), func(x *gorgonia.Node) *gorgonia.Node { return x }, graph.Config{})
	matrix := func(options ...tensor.ConsOpt) *tensor.Dense {
		return tensor.New(append([]tensor.ConsOpt{tensor.WithShape(2, 3), tensor.WithBacking([]int{0, 1, 2, 3, 4, 5})}, options...)...)
	}
	transposed := matrix()
	require.NoError(t, transposed.T())
	assert.Equal(t, []float64{0, 3, 1, 4, 2, 5}, firstOutput(t, f, transposed))
	assert.Equal(t, []float64{0, 2, 4, 1, 3, 5}, firstOutput(t, f, matrix(tensor.AsFortran(nil))))
	for _, c := range []struct {
		slices []tensor.Slice
		want   []float64
	}{
		{[]tensor.Slice{nil, tensor.S(1, 3)}, []float64{1, 2, 4, 5}},
		{[]tensor.Slice{nil, tensor.S(2)}, []float64{2, 5}},
		{[]tensor.Slice{tensor.S(1)}, []float64{3, 4, 5}},
		{[]tensor.Slice{tensor.S(1), tensor.S(1)}, []float64{4}},
	} {
		view, err := matrix().Slice(c.slices...)
		require.NoError(t, err)
		assert.Equal(t, c.want, firstOutput(t, f, view))
	}
}

func TestOutputsBelongToTheCaller(t *testing.T) {
	p, x := graph.NewParameter("p", vectorOf[float32](1, 2)), vectorOf[float32](3, 4)
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{p.Node(in[0].Graph()), in[0], in[0]}
	}, graph.Config{})
	for range 2 {
		out, err := f.Call(t.Context(), x)
		require.NoError(t, err)
		for i, want := range [][]float32{{1, 2}, {3, 4}, {3, 4}} {
			require.Equal(t, want, out[i].Data())
			out[i].Zero()
			require.NoError(t, out[i].Reshape(1, 2))
		}
	}
}

func TestAssignmentsTakeEffectTogether(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		a, b := graph.NewParameter("a", vectorOf[float32](1, 2, 3)), graph.NewParameter("b", vectorOf[float32](4, 5, 6))
		swap := func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
			a.Assign(ops.Flip(b.Node(g), 0))
			b.Assign(a.Node(g))
			return []*gorgonia.Node{a.Node(g)}
		}
		here, onCPU := modeltest.Compile(t, d, swap, graph.Config{}), modeltest.Compile(t, testdevice.Open(t, "cpu"), swap, graph.Config{})
		assert.Equal(t, []float64{1, 2, 3}, firstOutput(t, here))
		assert.Equal(t, []float64{6, 5, 4}, firstOutput(t, onCPU), "another device sees them")
		assert.Equal(t, []float64{3, 2, 1}, firstOutput(t, here))
		require.NoError(t, here.Close())
		assert.Equal(t, []float64{4, 5, 6}, elementsOf(t, a), "they outlive the function")
		assert.ErrorContains(t, a.Set(vectorOf[float32](1)), "is float32[3], not float32[1]")
	})
}

func TestARunWithABadIndexAssignsNothing(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		total, table := graph.NewParameter("total", vectorOf[float32](0)), graph.NewParameter("table", vectorOf[float32](1, 10, 100))
		f := modeltest.Compile(t, d, func(i *gorgonia.Node) *gorgonia.Node {
			total.Assign(ops.Add(total.Node(i.Graph()), ops.Take(table.Node(i.Graph()), ops.Shift(i, 1), 0)))
			return i
		}, graph.Config{})
		for _, i := range []int32{0, 7, 1} {
			require.NoError(t, f.Start(t.Context(), vectorOf(i)))
		}
		require.ErrorContains(t, f.Wait(), "index 8 is out of range")
		assert.Equal(t, []float64{10}, elementsOf(t, total))
		firstOutput(t, f, vectorOf[int32](-1))
		assert.Equal(t, []float64{11}, elementsOf(t, total))
	})
}

// Gorgonia merges nodes whose 32-bit hashes collide, which a chain this long provokes.
func TestALongChain(t *testing.T) {
	const links = 20000
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), func(x *gorgonia.Node) *gorgonia.Node {
		sum := x
		for range links {
			sum = ops.Add(sum, x)
		}
		return ops.Concat(0, sum, graph.Grad(ops.Sum(sum), x)[0])
	}, graph.Config{})
	assert.Equal(t, []float64{2 * (links + 1), links + 1}, firstOutput(t, f, vectorOf[float32](2)))
}

func TestRunningOutOfMemory(t *testing.T) {
	outer := func(x *gorgonia.Node) *gorgonia.Node { return ops.Sum(ops.CumSum(ops.Mul(ops.Unsqueeze(x, 1), x), 0)) }
	check := func(t *testing.T, d *device.Device, tooMany int) {
		f := modeltest.Compile(t, d, outer, graph.Config{})
		_, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, tooMany))
		require.ErrorIs(t, err, device.ErrOutOfMemory)
		require.ErrorContains(t, err, "a smaller batch")
		assert.Equal(t, []float64{6}, firstOutput(t, f, vectorOf[float32](1, 1)))
		require.NoError(t, f.Close())
	}
	fake := fakedevice.New()
	fake.Memory = 1 << 20
	check(t, (*device.Device)(devices.Share(fake, nil)), 1000)
	require.NoError(t, fake.Close(), "nothing leaks")
	testdevice.Each(t, func(t *testing.T, d *device.Device) { check(t, d, 1<<20) })
}

func TestTuningChangesNoStateAndIsRemembered(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		folder, x := t.TempDir(), modeltest.Tensors(modeltest.Draw("", modeltest.Floats(4, 32, 16, 16))...)
		for _, want := range []autotune.Source{autotune.Measured, autotune.Cached} {
			m := nn.NewModule(1)
			layer, norm := m.Conv("conv", nn.ConvConfig{In: 32, Out: 32, Kernel: []int{3, 3}}), m.BatchNorm("norm", 32)
			f := modeltest.Compile(t, d, func(x *gorgonia.Node) *gorgonia.Node {
				graph.SetTraining(x.Graph(), true)
				return ops.Dropout(norm.Forward(layer.Forward(x)), 0.5)
			}, graph.Config{Tuning: autotune.Config{CacheDir: folder}})
			state := append(m.Parameters(), f.Random())
			before := modeltest.Values(t, state...)
			prepared, err := f.Prepare(t.Context(), x...)
			require.NoError(t, err)
			report, err := prepared.Report()
			_, profileErr := prepared.Profile(t.Context())
			prepared.Close()
			require.NoError(t, errors.Join(err, profileErr))
			assert.Equal(t, before, modeltest.Values(t, state...))
			assert.True(t, slices.ContainsFunc(report.Choices, func(c autotune.Choice) bool { return c.Source == want }), "%v", report)
			assert.Contains(t, report.String(), "function_test.go:")
			assert.Positive(t, report.Arena)
		}
	})
}

func TestCloseReportsAFaultThatNobodyWaitedFor(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		p := graph.NewParameter("p", tensor.Ones(tensor.Float32, 2))
		f, err := graph.Compile(d, func(i *gorgonia.Node) *gorgonia.Node {
			p.Assign(ops.Take(p.Node(i.Graph()), ops.Shift(i, 1), 0))
			return i
		}, graph.Config{})
		require.NoError(t, err)
		require.NoError(t, f.Start(t.Context(), tensor.New(tensor.WithBacking([]int32{0, 1}))))
		require.ErrorContains(t, f.Close(), "index")
	})
}
