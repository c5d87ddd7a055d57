package vec

import (
	"math"
	"unsafe"

	"github.com/volute-ml/volute/internal/ir"
)

// FoldRows returns the kernel that folds each row to one element with fn: Add,
// Mul, Max or Min.
func (k *Kernels) FoldRows(fn ir.Fn, d ir.DType) Fold {
	if f := k.foldRows[fn]; f != nil && d == ir.Float32 {
		return f
	}
	return portables[d].foldRows(fn)
}

// FoldCols is like [Kernels.FoldRows], and folds each column.
func (k *Kernels) FoldCols(fn ir.Fn, d ir.DType) Fold {
	if f := k.foldCols[fn]; f != nil && d == ir.Float32 {
		return f
	}
	return portables[d].foldCols(fn)
}

// Identity returns the element that folding with fn starts from.
func Identity(fn ir.Fn, d ir.DType) ir.Scalar {
	a := ir.NewArray(ir.TypeOf(d))
	signBit := int64(1) << (8*d.Size() - 1)
	switch {
	case fn == ir.Mul || fn == ir.Min && d == ir.Bool:
		a.SetInt(0, 1)
	case fn == ir.Add || fn == ir.Max && (d == ir.Bool || d.IsUnsigned()):
	case fn == ir.Max && d.IsFloat():
		a.SetFloat(0, math.Inf(-1))
	case fn == ir.Max:
		a.SetInt(0, signBit)
	case d.IsFloat():
		a.SetFloat(0, math.Inf(1))
	case d.IsUnsigned():
		a.SetInt(0, -1)
	default:
		a.SetInt(0, signBit-1)
	}
	return ir.ScalarOf(a)
}

func rowOf[T any](m Rows, row, cols int) []T {
	return unsafe.Slice((*T)(unsafe.Add(m.At, row*m.Stride)), cols)
}

func foldRows[T number](fn ir.Fn) Fold {
	return func(dst unsafe.Pointer, src Rows, rows, cols int) {
		out := unsafe.Slice((*T)(dst), rows)
		for r := range out {
			out[r] = foldRow(fn, rowOf[T](src, r, cols))
		}
	}
}

func foldRow[T number](fn ir.Fn, row []T) T {
	const run = 32 // halving longer rows keeps a sum's rounding error small
	if len(row) > run {
		halves := [...]T{foldRow(fn, row[:len(row)/2]), foldRow(fn, row[len(row)/2:])}
		return foldRun(fn, halves[0], halves[1:])
	}
	return foldRun(fn, row[0], row[1:])
}

func foldRun[T number](fn ir.Fn, total T, rest []T) T {
	for _, x := range rest {
		switch fn {
		case ir.Add:
			total += x
		case ir.Mul:
			total *= x
		case ir.Max:
			total = max(total, x)
		default:
			total = min(total, x)
		}
	}
	return total
}

func foldCols[T number](fn ir.Fn) Fold {
	return func(dst unsafe.Pointer, src Rows, rows, cols int) {
		out := unsafe.Slice((*T)(dst), cols)
		copy(out, rowOf[T](src, 0, cols))
		for r := 1; r < rows; r++ {
			arithmetic(fn, out, cursorOf[T](dst, 0), cursorOf[T](unsafe.Add(src.At, r*src.Stride), 0))
		}
	}
}
