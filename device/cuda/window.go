package cuda

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// windowDefines returns the macros that window.cuh needs, with T.
func windowDefines(w ir.Window, d ir.DType, ix indexer) map[string]any {
	w = w.In3D()
	defines := map[string]any{"T": d, "I": ix.dtype}
	for name, values := range map[string][ir.MaxSpatial]int{"KERNEL": w.Kernel, "STRIDE": w.Stride, "DILATION": w.Dilation, "BEFORE": w.Before} {
		for axis, v := range values {
			defines[fmt.Sprintf("%s_%d", name, axis)] = v
		}
	}
	return defines
}

// images returns window.cuh's Images.
func (i indexer) images(w ir.Window) []byte {
	w = w.In3D()
	output := w.Output()
	return i.divisors(slices.Concat(w.Input[:], output[:])...)
}
