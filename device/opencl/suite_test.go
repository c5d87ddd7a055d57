package opencl_test

import (
	"testing"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// TestConformance checks every candidate, and the composed form of each op that has none.
func TestConformance(t *testing.T) {
	if testdevice.GPU() != "opencl" {
		t.Skip("VOLUTE_TEST_DEVICE is not opencl")
	}
	modeltest.Suite(t, testdevice.Open(t, "opencl")).Run(t)
}

// The family's stacks are too small for a launch at each step.
func TestLargeStacks(t *testing.T) {
	if testdevice.GPU() != "opencl" {
		t.Skip("VOLUTE_TEST_DEVICE is not opencl")
	}
	s := modeltest.Suite(t, testdevice.Open(t, "opencl"))
	for _, r := range []conformance.RNN{
		{Recurrence: ir.Recurrence{Cell: ir.GRU, Layers: 2, Hidden: 256}, Batch: 1, Wavefront: true},
		{Recurrence: ir.Recurrence{Cell: ir.LSTM, Layers: 4, Hidden: 190, Direction: ir.Reverse}, Batch: 3, Lengths: true, Wavefront: true},
		{Recurrence: ir.Recurrence{Cell: ir.GRUResetBefore, Layers: 3, Hidden: 215}, Batch: 9, Zoneout: true, Wavefront: true},
		{Recurrence: ir.Recurrence{Cell: ir.LSTM, Hidden: 250, Direction: ir.Bidirectional}, Batch: 20, Lengths: true, Train: true},
	} {
		r.DType = ir.Float32
		r.Steps = 6
		r.Input = 5
		r.Biases = 2
		r.State = true
		s.Check(t, r.Case())
	}
}
