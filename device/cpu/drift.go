package cpu

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// safeDepth returns the depth up to which kernels keep a float32 product within about 1e-4.
// The more rows it has, the sooner they add up in blocks.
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
	op, ok := call.Op.(ir.MatMul)
	if !ok || call.In[0].DType != ir.Float32 {
		return false
	}
	_, rows, _, depth := op.Dims(call.In[0].Shape, call.In[1].Shape)
	return depth > safeDepth(rows)
}
