package ops_test

import (
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

// A GPU reads these factors where they lie, and the CPU copies them.
func TestProductsOfViewsAgreeBetweenDevices(t *testing.T) {
	model := func(x []*gorgonia.Node) []*gorgonia.Node {
		sequences, rows, weights := x[0], x[1], x[2]
		similar := ops.MatMul(ops.Transpose(sequences, 1, 0, 2), ops.Transpose(sequences, 1, 2, 0))
		part := ops.MatMul(ops.Slice(rows, 2, 8, 24), ops.Slice(weights, 2, 16, 40))
		loss := ops.Add(ops.Sum(ops.Tanh(similar)), ops.Sum(ops.Tanh(part)))
		return append(graph.Grad(loss, x...), similar, part)
	}
	in := modeltest.Draw("x", modeltest.Floats(9, 3, 16), modeltest.Floats(2, 11, 32), modeltest.Floats(2, 16, 48))
	config := graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}
	gpu := modeltest.Compile(t, testdevice.Open(t, testdevice.GPU()), model, config)
	cpu := modeltest.Compile(t, testdevice.Open(t, "cpu"), model, config)
	modeltest.Agree(t, modeltest.Call(t, gpu, in...), modeltest.Call(t, cpu, in...), 1e-5, "the CPU")
}
