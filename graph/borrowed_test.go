package graph_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

// This is what device/gorgoniacu rests on, tested without its needs.
func TestBorrowedMemoryIsUsedAsItIsAtEachRun(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		driver, release, err := (*devices.Shared)(d).Use()
		require.NoError(t, err)
		defer func() { assert.NoError(t, release()) }()
		pair := ir.TypeOf(ir.Float64, 2)
		memory, err := driver.Alloc(pair.Bytes())
		require.NoError(t, err)
		defer memory.Free()
		p := (*graph.Parameter)(variables.NewParameter("borrowed", variables.Borrow(pair, driver, memory), nil))

		reader := modeltest.Compile(t, d, func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
			return []*gorgonia.Node{ops.Sum(ops.Scale(p.Node(g), 2))}
		}, graph.Config{})
		writer := modeltest.Compile(t, d, func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
			p.Assign(ops.Scale(p.Node(g), 10))
			return nil
		}, graph.Config{})
		for _, x := range []float64{1, 2} {
			require.NoError(t, memory.Write(0, ir.ArrayOf(pair, x, 3).Data))
			assert.Equal(t, []float64{2*x + 6}, modeltest.Call(t, reader)[0].Floats())
			assert.Equal(t, []float64{x, 3}, modeltest.Values(t, p)[0].Floats())
		}
		require.NoError(t, p.Set(dense(4, 5)))
		modeltest.Call(t, writer)
		require.NoError(t, writer.Close())
		require.NoError(t, reader.Close())
		held := ir.NewArray(pair)
		require.NoError(t, memory.Read(0, held.Data))
		assert.Equal(t, []float64{40, 50}, held.Floats())

		g := gorgonia.NewGraph()
		p.Node(g)
		assert.ErrorContains(t, graph.Err(g), "only compiled functions on its own device")
	})
}
