package vec

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// Softmax is the passes of a softmax and its gradient over rows×cols elements. Their last
// operands are columns, with one number for each row.
type Softmax struct {
	// Scale sets dst, which may be src, to src times the factors.
	Scale func(rows, cols int, dst, src, factors Rows)
	// Exponentiate replaces each score, which is not above its peak, by exp(score - peak) and
	// sums those. A subnormal one may become 0.
	Exponentiate func(rows, cols int, scores, peaks, sums Rows)
	// Dot sums the products of a and b.
	Dot func(rows, cols int, a, b, sums Rows)
	// Gradient replaces each gradient by (gradient - mean) * weight.
	Gradient func(rows, cols int, gradients, weights, means Rows)
}

// Softmax returns the kernels for Float32 or Float64.
func (k *Kernels) Softmax(d ir.DType) Softmax {
	switch {
	case d == ir.Float64:
		return portableSoftmax[float64]()
	case k.softmax.Scale == nil:
		return portableSoftmax[float32]()
	default:
		return k.softmax
	}
}

func portableSoftmax[T float32 | float64]() Softmax {
	number := func(column Rows, row int) *T { return &rowOf[T](column, row, 1)[0] }
	return Softmax{
		Scale: func(rows, cols int, dst, src, factors Rows) {
			for r := range rows {
				to, factor := rowOf[T](dst, r, cols), *number(factors, r)
				for c, x := range rowOf[T](src, r, cols) {
					to[c] = x * factor
				}
			}
		},
		Exponentiate: func(rows, cols int, scores, peaks, sums Rows) {
			for r := range rows {
				row, peak := rowOf[T](scores, r, cols), *number(peaks, r)
				for c, x := range row {
					row[c] = T(math.Exp(float64(x - peak)))
				}
				*number(sums, r) = foldRow(ir.Add, row)
			}
		},
		Dot: func(rows, cols int, a, b, sums Rows) {
			for r := range rows {
				other, sum := rowOf[T](b, r, cols), T(0)
				for c, x := range rowOf[T](a, r, cols) {
					sum += x * other[c]
				}
				*number(sums, r) = sum
			}
		},
		Gradient: func(rows, cols int, gradients, weights, means Rows) {
			for r := range rows {
				row, mean := rowOf[T](gradients, r, cols), *number(means, r)
				for c, weight := range rowOf[T](weights, r, cols) {
					row[c] = (row[c] - mean) * weight
				}
			}
		},
	}
}
