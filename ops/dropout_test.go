package ops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

// bothKept returns how often a[i] and b[i+lag] both escaped dropout.
func bothKept(a, b ir.Array, lag int) float64 {
	n, kept := a.Shape.Size()-lag, 0
	for i := range n {
		if a.Float(i) != 0 && b.Float(i+lag) != 0 {
			kept++
		}
	}
	return float64(kept) / float64(n)
}

func TestDropout(t *testing.T) {
	const keep, steps, width = 0.8, 4, 25000
	ones := modeltest.Draw("", floats(steps, width).Within(1, 1))
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, func(in nodes) nodes {
			x := in[0]
			graph.SetTraining(x.Graph(), true)
			_, scanned := ops.Scan(func(_, in nodes) (_, _ nodes) { return nil, nodes{ops.Dropout(in[0], 1-keep)} }, nil, x)
			y := ops.Dropout(x, 1-keep)
			return nodes{
				y,
				graph.Grad(ops.Sum(y), x)[0],
				scanned[0],
				graph.Grad(ops.Sum(scanned[0]), x)[0],
				ops.Dropout(x, 1-keep),
				ops.Dropout(x, 1),
			}
		}, graph.Config{})
		first, second := modeltest.Call(t, f, ones...), modeltest.Call(t, f, ones...)
		for _, k := range []int{0, 2} {
			y := first[k]
			assert.Subset(t, []float64{0, 1 / keep}, y.Floats()[:100])
			assert.Equal(t, y.Data, first[k+1].Data, "the gradient has the same mask")
			assert.InDelta(t, keep, bothKept(y, y, 0), 0.007)
			for what, together := range map[string]float64{
				"neighbours": bothKept(y, y, 1), "steps": bothKept(y, y, width), "nodes": bothKept(y, first[4], 0), "runs": bothKept(y, second[k], 0),
			} {
				assert.InDelta(t, keep*keep, together, 0.01, "%s are independent", what)
			}
		}
		assert.Equal(t, make([]float64, steps*width), first[5].Floats())
	})
}
