package graph_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

func assertValues[T graph.Element](t *testing.T, value gorgonia.Value, want ...T) {
	t.Helper()
	got, err := graph.Values[T](value)
	require.NoError(t, err)
	assert.Equal(t, want, append([]T(nil), got...))
}

func TestValuesReadsAnyOutput(t *testing.T) {
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), func(in []*gorgonia.Node) []*gorgonia.Node {
		x := in[0]
		empty := ops.Slice(x, 0, 0, 0)
		return []*gorgonia.Node{x, ops.Sum(x), ops.ArgMax(x, 1), ops.Cast(x, ops.Float16), empty, ops.Cast(empty, tensor.Bool)}
	}, graph.Config{})
	x := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{1, 2, 4, 3}))
	out, err := f.Call(t.Context(), x)
	require.NoError(t, err)
	half := float16.Fromfloat32
	assertValues[float32](t, out[0], 1, 2, 4, 3)
	assertValues[float32](t, out[1], 10)
	assertValues[int64](t, out[2], 1, 0)
	assertValues(t, out[3], half(1), half(2), half(4), half(3))
	assertValues[float32](t, out[4])
	assertValues[bool](t, out[5])
	assertValues(t, gorgonia.NewF64(7), 7.0)
	assert.Equal(t, []float32{}, out[4].Data())

	require.NoError(t, x.T())
	assertValues[float32](t, x, 1, 4, 2, 3)

	_, err = graph.Values[int32](out[0])
	require.EqualError(t, err, "the elements are float32, not int32")
	_, err = graph.Values[uint16](out[3])
	require.EqualError(t, err, "the elements are float16, not uint16")
	_, err = graph.Values[float32](nil)
	require.Error(t, err)
}

// Dense.Data has a moment in which nothing points to the elements.
func TestElementsOutlastTheirTensor(t *testing.T) {
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), ops.Neg, graph.Config{})
	runtime.GC() // so that no cycle is under way
	out, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, 100))
	require.NoError(t, err)
	elements := weak.Make(&out[0].(*tensor.Dense).Raw[0])
	clear(out)
	runtime.GC()
	assert.NotNil(t, elements.Value())
}
