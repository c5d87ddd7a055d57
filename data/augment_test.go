package data_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/data"
)

// draws returns the numbers that each example gets, epoch by epoch, from a position on.
func draws(t *testing.T, l data.Loader, position int) map[int][]uint64 {
	drawn := map[int][]uint64{}
	l.Augment = func(indices []int, random func(int) *rand.Rand) (data.Batch, error) {
		for _, i := range indices {
			drawn[i] = append(drawn[i], random(i).Uint64())
		}
		return nil, nil
	}
	for _, err := range l.From(position) {
		require.NoError(t, err)
	}
	return drawn
}

func TestAugmentationFollowsFromSeedEpochAndExample(t *testing.T) {
	l := data.Loader{Examples: 10, BatchSize: 4, Epochs: 3, Seed: 5}
	want := draws(t, l, 0)
	distinct := map[uint64]bool{}
	for _, numbers := range want {
		for _, n := range numbers {
			distinct[n] = true
		}
	}
	assert.Len(t, distinct, 30)

	l.BatchSize = 3
	l.Shuffle = true
	l.Length = func(i int) int { return i % 4 }
	assert.Equal(t, want, draws(t, l, 0))
	for position := range 3 * l.PerEpoch() {
		for i, rest := range draws(t, l, position) {
			assert.Equal(t, want[i][3-len(rest):], rest)
		}
	}
	l.Seed++
	assert.NotEqual(t, want[0], draws(t, l, 0)[0])
}
