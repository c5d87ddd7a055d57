package arena_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/compiler/arena"
)

func TestLiveBlocksNeverOverlap(t *testing.T) {
	const alignment, steps = 16, 40
	r := rand.New(rand.NewPCG(3, 4))
	for range 100 {
		blocks, live := make([]*arena.Block, 60), make([]int, 2*steps)
		for i := range blocks {
			first := r.IntN(steps)
			blocks[i] = &arena.Block{Size: r.IntN(1000), First: first, Last: first + r.IntN(10)}
		}
		size, peak := arena.Place(blocks, alignment), 0
		for i, a := range blocks {
			require.Zero(t, a.Offset%alignment)
			require.LessOrEqual(t, a.Offset+a.Size, size)
			for _, b := range blocks[:i] {
				apart := a.Last < b.First || b.Last < a.First || a.Offset+a.Size <= b.Offset || b.Offset+b.Size <= a.Offset
				require.True(t, apart, "%+v and %+v", a, b)
			}
			for step := a.First; step <= a.Last; step++ {
				live[step] += a.Size + alignment
				peak = max(peak, live[step])
			}
		}
		assert.Less(t, size, peak*3/2)
	}
}

func TestAChainNeedsTwoBlocks(t *testing.T) {
	var blocks []*arena.Block
	for step := range 100 {
		blocks = append(blocks, &arena.Block{Size: 64, First: step, Last: step + 1})
	}
	assert.Equal(t, 128, arena.Place(blocks, 64))
}
