package cuda

import (
	"math/big"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
)

// extent is a range of device memory.
type extent struct{ start, end cu.Ptr }

func overlap(a, b []extent) bool {
	for _, x := range a {
		for _, y := range b {
			if x.start < y.end && y.start < x.end {
				return true
			}
		}
	}
	return false
}

func (s *step) conflicts(t *step) bool {
	return s.kernel.alone || t.kernel.alone ||
		overlap(s.writes, t.writes) || overlap(s.writes, t.reads) || overlap(s.reads, t.writes)
}

// dependencies returns, for each step, the earlier ones that it must wait for,
// leaving out those that others imply.
func dependencies(steps []step) [][]int {
	direct := make([][]int, len(steps))
	ancestors := make([]big.Int, len(steps)) // as sets of bits
	for i := range steps {
		all := &ancestors[i]
		for j := i - 1; j >= 0; j-- {
			if all.Bit(j) == 0 && steps[i].conflicts(&steps[j]) {
				direct[i] = append(direct[i], j)
				all.SetBit(all.Or(all, &ancestors[j]), j, 1)
			}
		}
	}
	return direct
}
