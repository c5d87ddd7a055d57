package csource

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
)

func TestDivisorDividesExactly(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 10_000 {
		d := 1 + rng.Uint32N(1<<rng.IntN(31))
		data := Indexer{ir.Int32}.Divisors(int(d))
		magic, shift := binary.LittleEndian.Uint32(data[4:]), binary.LittleEndian.Uint32(data[8:])
		multiple := rng.Uint32N(1<<31) / d * d
		for _, n := range []uint32{0, d - 1, d, multiple, max(multiple, 1) - 1, 1<<31 - 1} {
			require.Equal(t, n/d, (uint32(uint64(n)*uint64(magic)>>32)+n)>>shift, "%d / %d", n, d)
		}
	}
}
