package plain

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// WindowText returns window.h, for a device's own kernels.
func WindowText() string { return text("window.h") }

// WindowMacros returns the macros that window.h needs, with T.
func WindowMacros(w ir.Window, d ir.DType, ix csource.Indexer) map[string]any {
	w = w.In3D()
	macros := map[string]any{"T": d, "I": ix.I}
	for axis := range ir.MaxSpatial {
		macros[fmt.Sprint("KERNEL_", axis)] = w.Kernel[axis]
		macros[fmt.Sprint("STRIDE_", axis)] = w.Stride[axis]
		macros[fmt.Sprint("DILATION_", axis)] = w.Dilation[axis]
		macros[fmt.Sprint("BEFORE_", axis)] = w.Before[axis]
	}
	return macros
}

// Images returns the bytes of window.h's Images.
func Images(w ir.Window, ix csource.Indexer) []byte {
	w = w.In3D()
	output := w.Output()
	return ix.Divisors(slices.Concat(w.Input[:], output[:])...)
}

// outputsTried returns the steps of window.h's EACH_OUTPUT.
func outputsTried(w ir.Window) int {
	steps := 1
	for axis, taps := range w.Kernel[:w.Rank] {
		if w.Dilation[axis] == 1 {
			taps = intmath.CeilDiv(taps, w.Stride[axis])
		}
		steps *= taps
	}
	return steps
}
