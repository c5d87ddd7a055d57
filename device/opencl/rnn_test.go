package opencl

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/opencl/internal/cl"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// These tests show what a recurrent layer is compiled to. They need no device.

const layerSteps, layerBatch = 7, 3

// compiledLayer is the heavy ops of a compiled layer.
type compiledLayer struct {
	scans []*ir.Node
	// Products with a row, or a term, for each row of each step.
	overRows, overTerms int
	others              []string
}

func compileLayer(results []*ir.Value) compiledLayer {
	d := &Device{chip: cl.Device{Units: 1, MaxThreads: 256, LocalMemory: 32 << 10, MaxParameters: 1024}}
	results = slices.DeleteFunc(results, func(v *ir.Value) bool { return !v.Present() || v.DType == ir.Opaque })
	var c compiledLayer
	for _, n := range ir.Sorted(pass.Optimize(results, pass.Options{Supports: d.Supports})...) {
		switch op := n.Op.(type) {
		case ir.FusedScan:
			c.scans = append(c.scans, n)
		case ir.MatMul:
			switch _, rows, _, terms := op.Dims(n.In[0].Shape, n.In[1].Shape); layerSteps * layerBatch {
			case rows:
				c.overRows++
			case terms:
				c.overTerms++
			default:
				c.others = append(c.others, n.String())
			}
		case ir.Narrower, ir.Nested:
			c.others = append(c.others, n.String())
		}
	}
	return c
}

// storedBySteps returns the elements that a scan stores for one row in one step.
func storedBySteps(scan *ir.Node) int {
	elements := 0
	for _, v := range scan.Out[scan.Op.(ir.FusedScan).Scan.Carried:] {
		elements += v.Shape.Size()
	}
	return elements / (layerSteps * layerBatch)
}

func eachLayer(t *testing.T, f func(t *testing.T, r conformance.RNN)) {
	for name, r := range map[string]ir.Recurrence{
		"lstm":             {Cell: ir.LSTM},
		"gru":              {Cell: ir.GRU},
		"gru-reset-before": {Cell: ir.GRUResetBefore},
		"elman":            {Cell: ir.Elman},
	} {
		for _, r.Direction = range []ir.Direction{ir.Forward, ir.Reverse, ir.Bidirectional} {
			r.Hidden = 16
			layer := conformance.RNN{Recurrence: r, DType: ir.Float32, Steps: layerSteps, Batch: layerBatch, Input: 5, Biases: 2}
			layer.State = true
			t.Run(fmt.Sprint(name, "-", r.Direction), func(t *testing.T) { f(t, layer) })
		}
	}
}

func requireInference(t *testing.T, r conformance.RNN, results []*ir.Value) {
	c := compileLayer(results)
	assert.Empty(t, c.others)
	assert.Equal(t, r.Direction.Count(), c.overRows, "one product takes all the inputs")
	assert.Len(t, c.scans, r.Direction.Count())
	for _, scan := range c.scans {
		assert.Equal(t, r.Hidden, storedBySteps(scan), "only the output is stored")
	}
}

func TestInferenceIsOneProductAndOneScan(t *testing.T) {
	eachLayer(t, func(t *testing.T, r conformance.RNN) { requireInference(t, r, conformance.Graph(r.Case().Task)) })
}

func TestInt8InferenceIsOneProductAndOneScan(t *testing.T) {
	levels := ir.Quantization{Scale: 127, Zero: 128}
	eachLayer(t, func(t *testing.T, r conformance.RNN) {
		requireInference(t, r, conformance.Graph(r.Int8(levels, levels).Task))
	})
}

func TestWeightGradientsAreProductsOverAllSteps(t *testing.T) {
	eachLayer(t, func(t *testing.T, r conformance.RNN) {
		r.Train = true
		c := compileLayer(conformance.Graph(r.Case().Task))
		passes := r.Direction.Count()
		matrices := 2
		if r.Cell == ir.GRUResetBefore { // whose candidate multiplies another vector
			matrices++
		}
		assert.Empty(t, c.others)
		assert.Len(t, c.scans, 2*passes)
		assert.Equal(t, matrices*passes, c.overTerms)
		assert.Equal(t, 2*passes, c.overRows, "the input's product, and its gradient")
	})
}
