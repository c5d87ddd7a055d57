package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestScans(t *testing.T) {
	for i, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			s := conformance.New(openWith(t, level, 2))
			s.Seed += uint64(i)
			s.Run(t, "FusedScan")
			assert.Greater(t, s.Ran()["rows1-units1"], 150)
		})
	}
}

// scanSplitDevice offers splits that scans this small would not be given.
type scanSplitDevice struct{ *device }

func (d scanSplitDevice) Candidates(task driver.Task) (candidates []driver.Candidate, err error) {
	op := task[0].Op.(ir.FusedScan)
	splits := []rnn.Split{{Groups: 1, Shares: 2}, {Groups: 2, Shares: 3}, {Groups: 3, Shares: 1}}
	if len(op.Step.Products()) == 0 {
		splits = []rnn.Split{{Groups: 3, Shares: 1}, {Groups: 1, Shares: 1, Across: true}, {Groups: 4, Shares: 1, Across: true}}
	}
	for _, split := range splits {
		candidates = append(candidates, d.rnnCandidate(split, false, task, []rnnBinder{rnn.NewScan(op).Bind}))
	}
	return candidates, nil
}

func TestEverySplitOfEveryCell(t *testing.T) {
	s, r := conformance.New(scanSplitDevice{openBest(t, 4)}), rand.New(rand.NewPCG(3, 4))
	all := slices.Concat(cells.Known, cells.Known)
	for seed := range 24 {
		all = append(all, cells.Random(uint64(seed)))
	}
	for i, c := range all {
		size := cells.Size{
			Steps:   2 + r.IntN(4),
			Batch:   1 + r.IntN(7),
			Input:   2,
			Hidden:  2 * (9 + r.IntN(20)),
			Reverse: i%2 == 0,
			Ragged:  i%3 == 0,
		}
		s.Check(t, conformance.Scans(c, size, []ir.DType{ir.Float32, ir.Float32, ir.Float32, ir.Float64, ir.BFloat16}[i%5])...)
	}
	assert.Positive(t, s.Ran()["rows4-units1-across"])
}
