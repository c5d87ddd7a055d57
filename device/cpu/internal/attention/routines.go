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
	add, sub, mul, exp, choose, whereLess vec.Map
	count, uniform, widen                 vec.Map // for dropout; widen is nil in float32
	toBFloats, fromBFloats                vec.Map
	rowMax, rowSum                        vec.Fold
	columnMax, columnMin, columnSum       vec.Fold
	copyRows                              func(dst, src vec.Rows, rows, bytes int)
}

func routinesOf[T gemm.Float](k *vec.Kernels, d ir.DType) routines[T] {
	r := routines[T]{
		add:         k.Map(ir.Add, d),
		sub:         k.Map(ir.Sub, d),
		mul:         k.Map(ir.Mul, d),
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

// applyScalar sets dst to f of a and a number, which must not lie on the stack.
func applyScalar[T any](f vec.Map, dst, a []T, b *T) {
	f(vec.At(dst), vec.At(a), unsafe.Pointer(b), nil, len(dst), vec.ScalarB)
}

// applyByRow sets each row of dst to f of that of a and a number of its own.
func applyByRow[T gemm.Float](f vec.Map, dst, a gemm.Matrix[T], b []T) {
	for i := range dst.Rows {
		applyScalar(f, rowOf(dst, i), rowOf(a, i), &b[i])
	}
}

func (r *routines[T]) copy(dst, src gemm.Matrix[T]) {
	r.copyRows(rowsOf(dst), rowsOf(src), src.Rows, src.Cols*sizeOf[T]())
}

func clearRows[T gemm.Float](m gemm.Matrix[T]) {
	for i := range m.Rows {
		clear(rowOf(m, i))
	}
}
