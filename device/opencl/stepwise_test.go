package opencl

import (
	"hash/crc32"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// stepping offers one stepwise kernel for every scan that has any, however few its weights.
// Without a tile's name it takes one at random, which is always the same for a scan.
type stepping struct {
	*Device
	tile string
}

func (s stepping) Candidates(task driver.Task) ([]driver.Candidate, error) {
	op := task[0].Op.(ir.FusedScan)
	all := s.stepwiseCandidates(op, task[0])
	if s.tile != "" || len(all) == 0 {
		return slices.DeleteFunc(all, func(c driver.Candidate) bool { return c.Name != s.tile }), nil
	}
	chosen := crc32.ChecksumIEEE([]byte(op.GoString())) % uint32(len(all))
	return all[chosen : chosen+1], nil
}

// The family's cells are too small for these kernels to be offered.
func TestStepwiseOnEveryCell(t *testing.T) {
	s := wholeSuite(t)
	s.Device = stepping{Device: openFirst(t)}
	s.Run(t, "FusedScan")
	assert.NotEmpty(t, s.Ran())
}

// No tile is whole. The GRU's products wait for one another, and the sLSTM's heads have
// weights of their own.
func TestEachKindOfStep(t *testing.T) {
	s := conformance.New(stepping{openAs(t, asSmallestDevice), "step2x4"})
	size := cells.Size{Steps: 3, Batch: 3, Input: 2, Hidden: 10, Reverse: true, Ragged: true}
	s.Check(t, scansOf("gru", size)[0], scansOf("slstm", size)[1])
	assert.Equal(t, map[string]int{"step2x4": 2}, s.Ran())
}
