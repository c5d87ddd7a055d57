package ops_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

func TestLongSumsNeitherDriftNorOverflow(t *testing.T) {
	const million = 1_000_000
	type node = *gorgonia.Node
	along := func(op func(node, ...int) node, axes ...int) func(node) node {
		return func(x node) node { return op(x, axes...) }
	}
	cumSum := func(x node) node { return ops.CumSum(x, 0) }
	maskedMean := func(x node) node { return ops.MaskedMean(x, ops.Less(ops.Full(x, 0), x)) }
	normalize := nn.NewModule(0).LayerNorm("norm", million).Forward
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for name, c := range map[string]struct {
			op      func(node) node
			shape   ir.Shape
			pattern []float32 // repeated to fill the input
			last    float64   // of the result
		}{
			"running sum":                 {cumSum, ir.Shape{million}, []float32{0.1}, 100_000},
			"longer running sum":          {cumSum, ir.Shape{40 * million}, []float32{0.1}, 4 * million},
			"running sum of columns":      {cumSum, ir.Shape{million, 3}, []float32{0.1}, 100_000},
			"sum":                         {along(ops.Sum), ir.Shape{40 * million}, []float32{0.1}, 4 * million},
			"sum of columns":              {along(ops.Sum, 0), ir.Shape{5 * million, 3}, []float32{0.1}, 500_000},
			"sum of rows":                 {along(ops.Sum, 1), ir.Shape{3, 5 * million}, []float32{0.1}, 500_000},
			"mean of wide columns":        {along(ops.Mean, 0), ir.Shape{50_000, 300}, []float32{0.1}, 0.1},
			"mean of the middle":          {along(ops.Mean, 1), ir.Shape{2, million, 5}, []float32{0.1}, 0.1},
			"mean of both ends":           {along(ops.Mean, 0, 2), ir.Shape{3000, 2, 1000}, []float32{0.1}, 0.1},
			"mean of huge numbers":        {along(ops.Mean), ir.Shape{1000}, []float32{3e38}, 3e38},
			"masked mean of huge numbers": {maskedMean, ir.Shape{1000}, []float32{-1, 3e38}, 3e38},
			"mean of tiny numbers":        {along(ops.Mean), ir.Shape{million}, []float32{2e-38}, 2e-38},
			"log-sum-exp":                 {along(ops.LogSumExp), ir.Shape{10 * million}, []float32{0, -0.1}, math.Log(5 * million * (1 + math.Exp(-0.1)))},
			"huge log-sum-exp":            {along(ops.LogSumExp), ir.Shape{1000}, []float32{3e38}, 3e38},
			"variance":                    {normalize, ir.Shape{1, million}, []float32{90.1, 110.1}, 1},
			"huge variance":               {normalize, ir.Shape{1, million}, []float32{-1e18, 1e18}, 1},
		} {
			t.Run(name, func(t *testing.T) {
				elements := slices.Repeat(c.pattern, c.shape.Size()/len(c.pattern))
				x := ir.Array{Type: ir.TypeOf(ir.Float32, c.shape...), Data: ir.AsBytes(elements)}
				y := modeltest.Call(t, modeltest.Compile(t, d, c.op, graph.Config{}), x)[0]
				assert.InEpsilon(t, c.last, y.Float(y.Shape.Size()-1), 1e-5)
			})
		}
	})
}
