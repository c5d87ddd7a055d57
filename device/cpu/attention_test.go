package cpu

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestAttention(t *testing.T) {
	for i, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			s := conformance.New(openWith(t, level, 2+i))
			s.Seed = uint64(i)
			s.Run(t, "Attention")
		})
	}
}

// Few long heads are shared among the workers, and wide ones take several panels.
func TestAttentionOnEverySplitAndStride(t *testing.T) {
	s := conformance.New(openBest(t, 3))
	rng := rand.New(rand.NewPCG(1, 2))
	for _, limit := range []ir.AttentionDims{
		{Batch: 2, Queries: 200, Keys: 700, Heads: 2, KeyHeads: 1, Width: 12, ValueWidth: 12},
		{Batch: 2, Queries: 2, Keys: 600, Heads: 8, KeyHeads: 2, Width: 200, ValueWidth: 200},
	} {
		for i := range 16 {
			a := conformance.RandomAttention(rng, ir.Float32, limit).Strided(rng)
			s.Check(t, a.Case().Named("%d-queries-%d", limit.Queries, i))
		}
	}
}

func TestAttentionsMemoryGrowsLinearly(t *testing.T) {
	d := openBest(t, 2)
	bytes := func(length int) int {
		a := conformance.Attention{DType: ir.Float32, Gradient: true, AttentionDims: ir.AttentionDims{
			Batch: 1, Queries: length, Keys: length, Heads: 1, KeyHeads: 1, Width: 64, ValueWidth: 64,
		}}
		a.Attending = ir.Attending{Causal: true, Dropout: 0.1}
		return conformance.Scratch(t, d, a.Case())
	}
	assert.LessOrEqual(t, bytes(1<<16), 16*bytes(1<<12))
}
