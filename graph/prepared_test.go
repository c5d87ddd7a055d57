package graph_test

import (
	"bytes"
	"encoding/json"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

func TestAnyNumberOfPreparedCallsEndWithTheirFunction(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		f, err := graph.Compile(dev, ops.Square, graph.Config{})
		require.NoError(t, err)
		prepared := make([]*graph.Prepared, runtime.GOMAXPROCS(0)+3)
		for i := range prepared {
			prepared[i], err = f.Prepare(t.Context(), tensor.New(tensor.WithBacking([]float32{float32(i), 1})))
			require.NoError(t, err)
		}
		_, err = prepared[0].Outputs()
		require.ErrorContains(t, err, "until Start")
		for i, p := range prepared {
			require.NoError(t, p.Start())
			out, err := p.Outputs()
			require.NoError(t, err)
			assert.Equal(t, []float32{float32(i * i), 1}, out[0].Data())
		}
		require.NoError(t, f.Close())
		require.ErrorIs(t, prepared[0].Start(), graph.ErrClosed)
		prepared[0].Close()
	})
}

func TestAProfileListsEachKernelAndAssignsNothing(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		sum := graph.NewParameter("sum", tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{1, 2, 3, 4})))
		f, err := graph.Compile(dev, func(x *gorgonia.Node) *gorgonia.Node {
			sum.Assign(ops.Tanh(ops.MatMul(sum.Node(x.Graph()), x)))
			return x
		}, graph.Config{})
		require.NoError(t, err)
		defer f.Close()
		p, err := f.Prepare(t.Context(), tensor.Ones(tensor.Float32, 2, 2))
		require.NoError(t, err)
		profile, err := p.Profile(t.Context())
		require.NoError(t, err)
		require.Len(t, profile, 2)
		assert.Regexp(t, `prepared_test.go:\d+ +MatMul\(float32\[2,2\], float32\[2,2\]\)`, profile.String())
		assert.Equal(t, []float64{16, 48, 0, 32}, []float64{profile[0].Flops, profile[0].Bytes, profile[1].Flops, profile[1].Bytes})

		var trace bytes.Buffer
		var events []struct{ Name, Ph string }
		require.NoError(t, profile.WriteTrace(&trace))
		require.NoError(t, json.Unmarshal(trace.Bytes(), &events))
		assert.Contains(t, events[1].Name, "Tanh")

		value, err := sum.Value()
		require.NoError(t, err)
		assert.Equal(t, []float32{1, 2, 3, 4}, value.Data())
	})
}
