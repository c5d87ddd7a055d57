package attention

import (
	"math"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// routines is the vector kernels that attention uses.
type routines[T gemm.Float] struct {
	add, exp, choose, whereLess     vec.Map
	count, uniform, widen           vec.Map // for dropout; widen is nil in float32
	toBFloats, fromBFloats          vec.Map
	rowMax, rowSum                  vec.Fold
	columnMax, columnMin, columnSum vec.Fold
	softmax                         vec.Softmax
	copyRows                        func(dst, src vec.Rows, rows, bytes int)
}

func routinesOf[T gemm.Float](k *vec.Kernels, d ir.DType) routines[T] {
	r := routines[T]{
		add:         k.Map(ir.Add, d),
		softmax:     k.Softmax(d),
		exp:         k.Map(ir.Exp, d),
		choose:      k.Map(ir.Select, d),
		whereLess:   k.Map(vec.WhereLess, d),
		count:       k.Map(ir.Add, ir.Uint32),
		uniform:     k.Map(ir.Uniform, ir.Uint64),
		toBFloats:   k.Cast(ir.BFloat16, ir.Float32),
		fromBFloats: k.Cast(ir.Float32, ir.BFloat16),
		rowMax:      k.FoldRows(ir.Max, d),
		rowSum:      k.FoldRows(ir.Add, d),
		columnMax:   k.FoldCols(ir.Max, d),
		columnMin:   k.FoldCols(ir.Min, d),
		columnSum:   k.FoldCols(ir.Add, d),
		copyRows:    k.CopyRows,
	}
	if d != ir.Float32 {
		r.widen = k.Cast(d, ir.Float32)
	}
	return r
}

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }

func negativeInfinity[T gemm.Float]() T { return T(math.Inf(-1)) }

func isFinite[T gemm.Float](x T) bool { return math.Abs(float64(x)) <= math.MaxFloat64 }

func rowOf[T gemm.Float](m gemm.Matrix[T], i int) []T { return m.Data[i*m.RowStride:][:m.Cols] }

func rowsOf[T gemm.Float](m gemm.Matrix[T]) vec.Rows {
	return vec.Rows{At: vec.At(m.Data), Stride: m.RowStride * sizeOf[T]()}
}

// compact views scratch as a matrix without gaps.
func compact[T gemm.Float](scratch []T, rows, cols int) gemm.Matrix[T] {
	return gemm.RowMajor(scratch[:rows*cols], rows, cols, cols)
}

// apply sets dst to f of a and b.
func apply[T any](f vec.Map, dst, a, b []T) { f(vec.At(dst), vec.At(a), vec.At(b), nil, len(dst), 0) }

// column views a number for each row.
func column[T any](numbers []T) vec.Rows { return vec.Rows{At: vec.At(numbers), Stride: sizeOf[T]()} }

// everyRow views one number, which must not lie on the stack, as that of each row.
func everyRow[T any](number *T) vec.Rows { return vec.Rows{At: unsafe.Pointer(number)} }

func (r *routines[T]) scaleRows(dst, src gemm.Matrix[T], factors vec.Rows) {
	r.softmax.Scale(dst.Rows, dst.Cols, rowsOf(dst), rowsOf(src), factors)
}

// exponentiate replaces scores by their exponentials below the rows' peaks, and sums those.
func (r *routines[T]) exponentiate(scores gemm.Matrix[T], peaks, sums []T) {
	r.softmax.Exponentiate(scores.Rows, scores.Cols, rowsOf(scores), column(peaks), column(sums))
}

func (r *routines[T]) copy(dst, src gemm.Matrix[T]) {
	r.copyRows(rowsOf(dst), rowsOf(src), src.Rows, src.Cols*sizeOf[T]())
}

// clearRows stores a row of zeros over and over.
func (p *plan[T]) clearRows(m gemm.Matrix[T]) { p.copy(m, gemm.RowMajor(p.zeros, m.Rows, m.Cols, 0)) }
