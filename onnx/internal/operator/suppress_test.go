package operator

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShelvesFindWhatAFullSearchFinds(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	inf := float32(math.Inf(1))
	odd := []float32{inf, -inf, float32(math.NaN()), 0, 1e30}
	for _, tops := range [][2]float32{{0, 500}, {100, 200}, {3, 3}, {-inf, inf}, {odd[2], odd[2]}} {
		const count, threshold = 2000, 0.3
		shelved, kept := newShelves(count, tops[0], tops[1]), []box(nil)
		for range count {
			offset := float32(r.IntN(10) * 50)
			corners := make([]float32, 4)
			for i := range corners {
				if corners[i] = offset + float32(r.IntN(40)); r.IntN(100) == 0 {
					corners[i] = odd[r.IntN(len(odd))]
				}
			}
			b := rectangle(corners, false)
			want := b.overlapsAny(kept, threshold)
			require.Equal(t, want, shelved.overlap(b, threshold), "%v with tops %v", b, tops)
			if !want {
				shelved.add(b)
				kept = append(kept, b)
			}
		}
		require.InDelta(t, count/2, len(kept), count/4, "the case must both keep and drop boxes")
	}
}
