package cpu

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestKernelsOnBytes(t *testing.T) {
	for i, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			d := openWith(t, level, 2+i)
			if !d.worksOnBytes() {
				t.Skip("the processor has no dot product")
			}
			s := conformance.New(d)
			s.Sweep = 160
			s.Seed += uint64(i)
			s.Run(t, "IntConv", "MaxLevels", "Lookup")
			assert.Greater(t, s.Ran()["direct"], s.Sweep)
		})
	}
}
