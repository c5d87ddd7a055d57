package decompose_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

func TestAWavefrontConforms(t *testing.T) {
	stacks := []conformance.RNN{
		{Recurrence: ir.Recurrence{Cell: ir.GRU, Layers: 2}, Steps: 5, Biases: 2},
		{Recurrence: ir.Recurrence{Cell: ir.GRUResetBefore, Layers: 3, Direction: ir.Reverse}, Steps: 4, Lengths: true, State: true},
		{Recurrence: ir.Recurrence{Cell: ir.Elman, Layers: 4}, Steps: 2, State: true, NoInputWeights: true, Biases: 1},
		{Recurrence: ir.Recurrence{Cell: ir.LSTM, Layers: 2, Direction: ir.Reverse}, Steps: 1, State: true, Zoneout: true},
		{
			Recurrence: ir.Recurrence{Cell: ir.LSTM, Layers: 3, Projection: 4},
			Steps:      6, Biases: 2, Lengths: true, State: true, Peepholes: true, Mask: true, Zoneout: true,
		},
	}
	s := modeltest.Suite(t, testdevice.Plain(t, "cpu"))
	for _, r := range stacks {
		r.DType = ir.Float32
		r.Batch = 3
		r.Input = 6
		r.Hidden = 6
		r.Wavefront = true
		s.Check(t, r.Case())
	}
	assert.Equal(t, len(stacks), s.Ran()[conformance.Composed])
}
