package onnx_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
)

func TestNormsOfHugeAndTinyNumbers(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		session := open(t, d, parse(t, graphOf("x", "norm unit", node("norm = ReduceL2 x"), node("unit = LpNormalization x"))))
		run := func(elements ...float64) (norm, first float64) {
			out, err := session.Run(t.Context(), onnx.Tensors{"x": floats(elements...)})
			require.NoError(t, err)
			arrays := modeltest.Arrays(t, out["norm"], out["unit"])
			return arrays[0].Float(0), arrays[1].Float(0)
		}
		for _, scale := range []float64{1, 1e20, 1e37, 1e-30} {
			norm, first := run(3*scale, -4*scale)
			assert.InEpsilon(t, 5*scale, norm, 1e-6)
			assert.InEpsilon(t, 0.6, first, 1e-6)
		}
		norm, _ := run(0, 0)
		assert.Zero(t, norm)
		norm, _ = run(1, math.Inf(-1))
		assert.True(t, math.IsInf(norm, 1))
	})
}

func TestMeansOfHugeNumbers(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		session := open(t, d, parse(t, graphOf("x", "mean pooled", node("mean = ReduceMean x"), node("pooled = GlobalAveragePool x"))))
		out, err := session.Run(t.Context(), onnx.Tensors{"x": tensorOf(ir.Float32, []int{1, 1, 3}, 3e38, 3e38, 3e38)})
		require.NoError(t, err)
		for _, a := range modeltest.Arrays(t, out["mean"], out["pooled"]) {
			assert.InEpsilon(t, 3e38, a.Float(0), 1e-6)
		}
	})
}
