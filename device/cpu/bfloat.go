package cpu

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
)

// bfloatSuffix ends the name of a candidate that multiplies in bfloat16.
const bfloatSuffix = "-bf16"

// inBFloats marks candidates as rounding their factors.
func inBFloats(candidates ...driver.Candidate) []driver.Candidate {
	candidates = slices.Clone(candidates)
	for i := range candidates {
		c := &candidates[i]
		c.Name += bfloatSuffix
		c.Notes |= driver.BF16
		c.Trusted = false
	}
	return candidates
}
