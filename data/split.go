package data

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Split holds back a share of the examples, chosen at random by seed. Each part has at
// least one, if there are two and the share lies between 0 and 1.
func Split[T any](examples []T, share float64, seed uint64) (kept, held []T) {
	n := len(examples)
	var count int
	switch {
	case share >= 1:
		count = n
	case share > 0 && n > 1:
		count = min(max(int(math.Round(share*float64(n))), 1), n-1)
	}
	mixed := slices.Clone(examples)
	shuffle(rand.New(rand.NewPCG(seed, math.MaxUint64)), mixed)
	return mixed[count:], mixed[:count:count]
}
