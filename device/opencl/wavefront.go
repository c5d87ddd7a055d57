package opencl

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Arrange implements [driver.Arranger]. Where a stack would wait for a launch at each step of
// each layer, it has the layers share those launches. The upper layers then multiply their
// inputs step by step too, so all the products must take less than a launch.
func (d *Device) Arrange(call driver.Call) ir.Op {
	const (
		maxLayers     = 4       // whose tensors a kernel can be passed on any device
		stepsPerLayer = 4       // repay the steps in which some layers idle
		perLaunch     = 1 << 18 // what a compute unit does in the time of a launch
	)
	op, isStack := call.Op.(ir.RNN)
	if !isStack || op.Train || op.Wavefront || !d.chip.IsGPU || op.Direction == ir.Bidirectional {
		return nil
	}
	steps, batch := call.In[ir.RNNInput].Shape[0], call.In[ir.RNNInput].Shape[1]
	if op.Layers < 2 || op.Layers > maxLayers || steps < stepsPerLayer*op.Layers {
		return nil
	}
	weights := call.In[ir.RecurrentWeights.Operand(0)].Shape.Size()
	work := (2*op.Layers - 1) * weights * (batch + accessWork)
	if weights <= manyWeights || work > perLaunch*d.chip.Units {
		return nil
	}
	op.Wavefront = true
	return op
}
