package opencl

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// largeGPU only answers the compiler.
func largeGPU() *Device {
	chip := cl.Device{IsGPU: true, Units: 132, MaxThreads: 1024, LocalMemory: 32 << 10, MaxParameters: 1024}
	return &Device{chip: chip, bounds: usualBounds}
}

func servedStack(cell ir.Cell, layers int) conformance.RNN {
	return conformance.RNN{
		Recurrence: ir.Recurrence{Cell: cell, Layers: layers, Hidden: 260},
		DType:      ir.Float32, Steps: 16, Batch: 2, Input: 3, Biases: 2, State: true, Lengths: true,
	}
}

// scansOfStack returns the fused scans that a stack is compiled to.
func scansOfStack(d *Device, r conformance.RNN) (scans []driver.Task) {
	y := conformance.Graph(r.Case().Task)[:1]
	for _, n := range ir.Sorted(pass.Optimize(y, pass.Options{Supports: d.Supports, Arranger: d})...) {
		if op, ok := n.Op.(ir.FusedScan); ok {
			scans = append(scans, conformance.Of(op, ir.Types(n.In)...).Task)
		}
	}
	return scans
}

func TestAServedStackSharesItsLaunches(t *testing.T) {
	d := largeGPU()
	for _, cell := range []ir.Cell{ir.LSTM, ir.GRU, ir.GRUResetBefore} {
		for layers := 2; layers <= 4; layers++ {
			scans := scansOfStack(d, servedStack(cell, layers))
			require.Len(t, scans, 1, "%d layers of %v", layers, cell)
			candidates, err := d.Candidates(scans[0])
			require.NoError(t, err)
			assert.Contains(t, candidates[0].Name, "step", "%d layers of %v", layers, cell)
		}
	}
}

func TestOtherStacksHaveAScanForEachLayer(t *testing.T) {
	for name, change := range map[string]func(*conformance.RNN){
		"few weights": func(r *conformance.RNN) { r.Hidden = 64 },
		"few steps":   func(r *conformance.RNN) { r.Steps = 3 },
		"many rows":   func(r *conformance.RNN) { r.Batch = 256 },
	} {
		r := servedStack(ir.LSTM, 2)
		change(&r)
		assert.Len(t, scansOfStack(largeGPU(), r), 2, name)
	}
}

func TestAScanOfTheUsersIsFusedAsItIs(t *testing.T) {
	d := largeGPU()
	model := cells.Known[0].Scanned(cells.Size{Steps: 5, Batch: 2, Input: 3, Hidden: 8}, 1)
	loops := 0
	for _, n := range ir.Sorted(pass.Optimize(model.Roots, pass.Options{Supports: d.Supports, Arranger: d})...) {
		if _, isLoop := n.Op.(ir.FusedScan); isLoop {
			loops++
		}
	}
	assert.Equal(t, 2, loops, "one each way")
}
