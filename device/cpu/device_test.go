package cpu

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// openWith opens the device with an instruction set and a number of threads.
func openWith(t testing.TB, level isa.Level, threads int) *device {
	t.Setenv(isa.Variable, level.String())
	before := runtime.GOMAXPROCS(threads)
	d, err := Open(runtime.GOMAXPROCS(0))
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, d.Close())
		runtime.GOMAXPROCS(before)
	})
	return d.(*device)
}

func TestKernels(t *testing.T) {
	for i, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			s := conformance.New(openWith(t, level, 2+i))
			s.Seed += uint64(i)
			s.Run(t, "Fused", "Pick", "Scatter", "LongSums", "CrossEntropy", "RNN", "RNNGrad")
		})
	}
}

func TestKernelsWithoutAssembly(t *testing.T) {
	conformance.New(openWith(t, isa.Generic, 3)).Run(t, "Gather", "Cumulate", "ArgSort", "CTC")
}
