package cpu

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Kernels keep a float32 sum within about 1e-4 up to these limits.
const (
	poolTaps = 2048
	// The composed form copies a pixel for each window over it, which bounds its use.
	poolOverlap = 16
)

// safeDepth returns the limit for a product. The more rows it has, the sooner its kernels
// add up in blocks.
func safeDepth(rows int) int {
	const inPlaceRows, bandRows = 12, 96
	switch {
	case rows <= inPlaceRows:
		return ir.DeepProduct
	case rows <= bandRows:
		return 1 << 18
	default:
		return 1 << 21
	}
}

// drifts reports whether a call's kernel would add so many terms to one total that its
// composed form, which sums in stages, must take its place.
func drifts(call driver.Call) bool {
	if len(call.In) == 0 || call.In[0].DType != ir.Float32 {
		return false
	}
	switch op := call.Op.(type) {
	case ir.MatMul:
		_, rows, _, depth := op.Dims(call.In[0].Shape, call.In[1].Shape)
		return depth > safeDepth(rows)
	case ir.Pool:
		copies := call.Out[0].Shape.Size() * op.Taps()
		return op.Fn == ir.Add && op.Taps() > poolTaps && copies <= poolOverlap*call.In[0].Shape.Size()
	}
	return false
}
