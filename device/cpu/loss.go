package cpu

import (
	"math"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// crossEntropy works on blocks of whole rows, or of part of one long row, that
// fit the first-level cache.
func crossEntropy[T float32 | float64](d *device, call driver.Call) *kernel {
	const blockLen = 2048
	dtype, rows, classes := call.In[0].DType, call.In[0].Shape[0], call.In[0].Shape[1]
	size, width, height := dtype.Size(), min(classes, blockLen), max(blockLen/classes, 1)
	subtract, exp := d.vec.Map(ir.Sub, dtype), d.vec.Map(ir.Exp, dtype)
	foldMax, foldSum := d.vec.FoldRows(ir.Max, dtype), d.vec.FoldRows(ir.Add, dtype)

	// sumExponentials sets each row's peak, and its sum of exp(logit - peak).
	sumExponentials := func(peaks, sums, logits, scratch []T) {
		foldMax(vec.At(peaks), vec.Rows{At: vec.At(logits), Stride: classes * size}, len(peaks), classes)
		for r, peak := range peaks {
			if math.IsInf(float64(peak), 0) {
				peaks[r] = 0 // subtracting it would make NaN
			}
		}
		clear(sums)
		block, parts := vec.At(scratch), scratch[blockLen:][:len(sums)]
		for c := 0; c < classes; c += width {
			n := min(width, classes-c)
			for r := range peaks {
				subtract(vec.At(scratch[r*n:]), vec.At(logits[r*classes+c:]), unsafe.Pointer(&peaks[r]), nil, n, vec.ScalarB)
			}
			exp(block, block, nil, nil, n*len(peaks), 0)
			foldSum(vec.At(parts), vec.Rows{At: block, Stride: n * size}, len(peaks), n)
			for r, part := range parts {
				sums[r] += part
			}
		}
	}

	return d.ranged(rangeLoop{
		n: rows, nanoseconds: rows * (20 + classes*d.vec.Cost(ir.Exp, dtype)/1000), scratch: (blockLen + height) * size,
		bind: func(m *memory) func([]byte, int, int) {
			logits, losses, logSums := ir.As[T](m.in[0]), ir.As[T](m.out[0]), ir.As[T](m.out[1])
			labels := indicesOf(ir.TypeOf(call.In[1].DType, 1, rows, 1), m.in[1], classes)
			return func(scratch []byte, lo, hi int) {
				for r := lo; r < hi; r += height {
					end := min(r+height, hi)
					sumExponentials(logSums[r:end], losses[r:end], logits[r*classes:], ir.As[T](scratch))
				}
				for r := lo; r < hi; r++ {
					peak, rest := float64(logSums[r]), math.Log(float64(losses[r]))
					logSums[r], losses[r] = T(peak+rest), 0
					if label, ok := labels.at(0, r, 0); ok {
						losses[r] = T(peak - float64(logits[r*classes+label]) + rest)
					}
				}
			}
		},
	})
}
