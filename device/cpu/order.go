package cpu

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

type number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// sequenceOps holds the kernels along the middle axis of [outer, n, inner], for
// one element type.
type sequenceOps struct {
	// cumulate does the outer places in [lo, hi).
	cumulate func(fn ir.Fn, dst, src []byte, shape ir.Shape, lo, hi int)
	// argSort does the sequences in [lo, hi), counting along outer and inner.
	argSort func(descending bool, dst, src, scratch []byte, shape ir.Shape, lo, hi int)
}

func sequenceOpsOf[T number]() sequenceOps { return sequenceOps{cumulateRows[T], argSortRows[T]} }

var sequenceKernels = map[ir.DType]sequenceOps{
	ir.Int8: sequenceOpsOf[int8](), ir.Int16: sequenceOpsOf[int16](),
	ir.Int32: sequenceOpsOf[int32](), ir.Int64: sequenceOpsOf[int64](),
	ir.Uint8: sequenceOpsOf[uint8](), ir.Uint16: sequenceOpsOf[uint16](),
	ir.Uint32: sequenceOpsOf[uint32](), ir.Uint64: sequenceOpsOf[uint64](),
	ir.Float32: sequenceOpsOf[float32](), ir.Float64: sequenceOpsOf[float64](),
}

func (d *device) cumulate(op ir.Cumulate, t ir.Type) *kernel {
	cumulate := sequenceKernels[t.DType].cumulate
	return d.ranged(rangeLoop{n: t.Shape[0], nanoseconds: t.Shape.Size(), bind: func(m *memory) func([]byte, int, int) {
		return func(_ []byte, lo, hi int) { cumulate(op.Fn, m.out[0], m.in[0], t.Shape, lo, hi) }
	}})
}

func cumulateRows[T number](fn ir.Fn, dst, src []byte, shape ir.Shape, lo, hi int) {
	inner, size := shape[2], shape[1]*shape[2]
	for o := lo; o < hi; o++ {
		out, in := ir.As[T](dst)[o*size:][:size], ir.As[T](src)[o*size:][:size]
		copy(out[:inner], in)
		for i := inner; i < size; i++ {
			if fn == ir.Add {
				out[i] = out[i-inner] + in[i]
			} else {
				out[i] = out[i-inner] * in[i]
			}
		}
	}
}

func (d *device) argSort(op ir.ArgSort, t ir.Type) *kernel {
	const nanosecondsEach = 50
	argSort := sequenceKernels[t.DType].argSort
	return d.ranged(rangeLoop{
		n: t.Shape[0] * t.Shape[2], nanoseconds: nanosecondsEach * t.Shape.Size(), scratch: t.Shape[1] * ir.Int64.Size(),
		bind: func(m *memory) func([]byte, int, int) {
			return func(scratch []byte, lo, hi int) { argSort(op.Descending, m.out[0], m.in[0], scratch, t.Shape, lo, hi) }
		},
	})
}

func argSortRows[T number](descending bool, dst, src, scratch []byte, shape ir.Shape, lo, hi int) {
	n, inner, order := shape[1], shape[2], ir.As[int64](scratch)
	for sequence := lo; sequence < hi; sequence++ {
		start := sequence/inner*n*inner + sequence%inner
		values, out := ir.As[T](src)[start:], ir.As[int64](dst)[start:]
		for j := range order {
			order[j] = int64(j)
		}
		slices.SortFunc(order, func(i, j int64) int {
			x, y := values[int(i)*inner], values[int(j)*inner]
			if descending {
				x, y = y, x
			}
			return cmp.Or(compareNaNLast(x, y), cmp.Compare(i, j))
		})
		for j, index := range order {
			out[j*inner] = index
		}
	}
}

func compareNaNLast[T number](x, y T) int {
	if x <= y || x > y {
		return cmp.Compare(x, y)
	}
	return cmp.Compare(y, x) // which puts NaN first
}
