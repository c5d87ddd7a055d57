package cuda

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// wideStacks have widths and batches that fill no block, stage or tile.
func wideStacks() (stacks []conformance.RNN) {
	for i, r := range []ir.Recurrence{
		{Cell: ir.LSTM, Hidden: 150, Layers: 1},
		{Cell: ir.GRU, Hidden: 88, Layers: 2, Direction: ir.Bidirectional},
		{Cell: ir.Elman, Hidden: 136, Layers: 1, Direction: ir.Reverse},
		{Cell: ir.LSTM, Hidden: 300, Layers: 1},
	} {
		stacks = append(stacks, conformance.RNN{
			Recurrence: r, DType: []ir.DType{ir.Float16, ir.BFloat16}[i%2],
			Steps: 7, Batch: []int{197, 70, 5, 130}[i], Input: 12, Lengths: i < 3, State: true, Biases: 2, Train: true,
			Mask: i == 0, Zoneout: i == 1, Peepholes: i == 0,
		})
	}
	return stacks
}

// openForWide returns a GPU on which a team has several tiles.
func openForWide(t *testing.T) *Device {
	d := openGPU(t)
	if !hasWGMMA(d.gpu) {
		t.Skip("it needs compute capability 9.0")
	}
	d.gpu.SMs = 32
	return d
}

func TestWideLayersMatchTheReference(t *testing.T) {
	d := openForWide(t)
	for i, stack := range wideStacks() {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			c := stack.Case()
			task, err := newRNNTask(c.Task)
			require.NoError(t, err)
			wide := d.wideRNNs(task)
			require.NotEmpty(t, wide)
			checkAll(t, d, append(wide, d.generalRNN(task)), c)
		})
	}
}

func TestWideScansMatchTheReference(t *testing.T) {
	d := openForWide(t)
	checked := 0
	for i, cell := range cells.Known {
		size := cells.Size{Steps: 6, Batch: 75, Input: 3, Hidden: 96, Reverse: i%2 == 1, Ragged: i%4 < 2}
		for _, c := range conformance.Scans(cell, size, ir.Float16) {
			op := c.Task[0].Op.(ir.FusedScan)
			rows, _ := rnn.NewRows(op)
			if s, err := rnn.NewScanSweep(op, false); err == nil && len(d.wideScans(rows, s)) > 0 {
				t.Run(fmt.Sprint(checked), func(t *testing.T) { checkAll(t, d, d.wideScans(rows, s), c) })
				checked++
			}
		}
	}
	assert.GreaterOrEqual(t, checked, 4)
}
