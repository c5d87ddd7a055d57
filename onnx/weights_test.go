package onnx_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// The weights here are large enough to lie outside the heap, and to be shelved once packed.
func TestLargeWeightsOutliveTheirFileAndTheirPacking(t *testing.T) {
	const width = 640
	w := random(rand.New(rand.NewPCG(1, 2)), width, width)
	g := graphOf("x", "packed derived w", node("packed = MatMul x,w"), node("v = Neg w"), node("derived = MatMul x,v"))
	g.Initializers = []*pb.Tensor{format.Tensor("w", array(t, w))}
	path := filepath.Join(t.TempDir(), "model.onnx")
	content := fileOf(g, 21)
	require.NoError(t, os.WriteFile(path, content, 0o666))
	model, err := onnx.Load(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, make([]byte, len(content)), 0o666))

	weights := array(t, w).Floats()
	check := func(session *onnx.Session) {
		for _, rows := range []int{1, 3, 40} {
			ones := make([]float64, rows*width)
			negated := make([]float64, rows*width)
			for row := range rows {
				ones[row*width+row] = 1
			}
			for i := range negated {
				negated[i] = -weights[i]
			}
			shape := []int{rows, width}
			hostmem.Collect()
			expect(t, session, onnx.Tensors{"x": tensorOf(ir.Float32, shape, ones...)}, onnx.Tensors{
				"packed":  tensorOf(ir.Float32, shape, weights[:rows*width]...),
				"derived": tensorOf(ir.Float32, shape, negated...),
				"w":       w,
			})
		}
	}
	check(open(t, testdevice.Open(t, "cpu"), model))
	check(open(t, testdevice.Open(t, "cpu"), model))
}

func TestASummaryOutlivesTheWeights(t *testing.T) {
	const width = 640
	g := graphOf("x", "y", node("y = MatMul x,w"))
	inspect := func(seed uint64) *onnx.Summary {
		w := random(rand.New(rand.NewPCG(seed, seed)), width, width)
		g.Initializers = []*pb.Tensor{format.Tensor("w", array(t, w))}
		path := filepath.Join(t.TempDir(), "model.onnx")
		require.NoError(t, os.WriteFile(path, fileOf(g, 21), 0o666))
		summary, err := onnx.Inspect(path)
		require.NoError(t, err)
		return summary
	}
	first := inspect(1)
	second := inspect(2)
	hostmem.Collect()
	require.Equal(t, first, second)
}
