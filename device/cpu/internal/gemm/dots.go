package gemm

import "github.com/volute-ml/volute/device/cpu/internal/micro"

// Narrow reports whether [Engine.Mul] has a faster way than packing for a product of
// [m,k] and [k,n], since so few columns would leave its vectors nearly empty.
func (e Engine[T]) Narrow(m, n, k int) bool { return 4*n <= e.Lanes() && k >= 16*n && m >= 16 }

// mulNarrow multiplies by dot products if that is faster, and reports whether it did.
func (e Engine[T]) mulNarrow(c, a, b Matrix[T], ep Epilogue[T], scratch []T) bool {
	if c.Rows == 1 && b.ColStride != 1 && (ep.Bias == nil || ep.Add == nil) {
		// A row times a transposed matrix is that matrix times a column.
		c, a, b = RowMajor(c.Data, c.Cols, 1, 1), b.T(), a.T()
		if ep.Bias != nil {
			ep.Bias, ep.Add = nil, ep.Bias
		}
	}
	if a.ColStride != 1 || !e.Narrow(c.Rows, c.Cols, a.Cols) {
		return false
	}
	// One column takes whole rows if the scratch can, so that they are read as they lie.
	most := 4 * blockDepth
	if c.Cols == 1 {
		most = blockDepth*bandRows - e.Lanes()
	}
	depth := EvenStep(b.Rows, most, e.Lanes())
	var p micro.Product[T]
	for k := 0; k < b.Rows; k += depth {
		end := min(k+depth, b.Rows)
		run := scratch[:e.Whole(end-k)*c.Cols]
		clear(run[len(run)-e.Lanes()*c.Cols:])
		for j := range c.Cols {
			e.Interleave(run, j, c.Cols, 0, b.Data[k*b.RowStride+j*b.ColStride:], end-k, b.RowStride)
		}
		stage := ep.Stage(c.Data, k == 0, end == b.Rows)
		begin(&p, c, a.Slice(0, a.Rows, k, end), stage)
		aim(&p, c, stage, 0, c.Cols)
		p.B = run
		e.MultiplyDots(&p)
	}
	return true
}
