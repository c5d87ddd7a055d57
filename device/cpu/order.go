package cpu

import (
	"cmp"
	"math"
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/internal/ir"
)

type number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// sequenceOps holds the kernels along the middle axis of [outer, n, inner], for
// one element type.
type sequenceOps struct {
	// cumulate does the outer places in [lo, hi).
	cumulate func(fn ir.Fn, dst, src, scratch []byte, shape ir.Shape, lo, hi int)
	// argSort does the sequences in [lo, hi), counting along outer and inner.
	argSort func(op ir.ArgSort, dst, src, scratch []byte, shape ir.Shape, lo, hi int)
}

func sequenceOpsOf[T number]() sequenceOps { return sequenceOps{cumulateRows[T, T], argSortRows[T]} }

var sequenceKernels = map[ir.DType]sequenceOps{
	ir.Int8: sequenceOpsOf[int8](), ir.Int16: sequenceOpsOf[int16](),
	ir.Int32: sequenceOpsOf[int32](), ir.Int64: sequenceOpsOf[int64](),
	ir.Uint8: sequenceOpsOf[uint8](), ir.Uint16: sequenceOpsOf[uint16](),
	ir.Uint32: sequenceOpsOf[uint32](), ir.Uint64: sequenceOpsOf[uint64](),
	ir.Float32: {cumulateRows[float32, float64], argSortRows[float32]},
	ir.Float64: sequenceOpsOf[float64](),
}

func (d *device) cumulate(op ir.Cumulate, t ir.Type) *kernel {
	cumulate := sequenceKernels[t.DType].cumulate
	return d.ranged(rangeLoop{
		n: t.Shape[0], nanoseconds: t.Shape.Size(), scratch: bytesOf[float64](t.Shape[2]),
		bind: func(m *memory) func([]byte, int, int) {
			return func(scratch []byte, lo, hi int) { cumulate(op.Fn, m.out[0], m.in[0], scratch, t.Shape, lo, hi) }
		},
	})
}

// cumulateRows keeps its totals as Total, which for float32 is wider: a float32
// total drifts, and stops growing at 2²⁴ times its terms.
func cumulateRows[T, Total number](fn ir.Fn, dst, src, scratch []byte, shape ir.Shape, lo, hi int) {
	inner := shape[2]
	size := shape[1] * inner
	totals := ir.As[Total](scratch)[:inner]
	for o := lo; o < hi; o++ {
		out := ir.As[T](dst)[o*size:][:size]
		in := ir.As[T](src)[o*size:][:size]
		if inner == 1 && fn == ir.Add {
			runningSums[T, Total](out, in)
			continue
		}
		for i := range totals {
			totals[i] = Total(in[i])
			out[i] = in[i]
		}
		for start := inner; start < size; start += inner {
			results := out[start:][:inner]
			for i, x := range in[start:][:inner] {
				if fn == ir.Add {
					totals[i] += Total(x)
				} else {
					totals[i] *= Total(x)
				}
				results[i] = T(totals[i])
			}
		}
	}
}

// runningSums is the usual case, whose one total stays in a register.
func runningSums[T, Total number](out, in []T) {
	var total Total
	for i, x := range in {
		total += Total(x)
		out[i] = T(total)
	}
}

func (d *device) argSort(op ir.ArgSort, t ir.Type) *kernel {
	const nanosecondsToSort, entryBytes = 50, 16
	argSort, sequences, n := sequenceKernels[t.DType].argSort, t.Shape[0]*t.Shape[2], t.Shape[1]
	return d.ranged(rangeLoop{
		n: sequences, nanoseconds: sequences * (n + nanosecondsToSort*op.Kept(n)), scratch: min(2*op.Kept(n), n) * entryBytes,
		bind: func(m *memory) func([]byte, int, int) {
			return func(scratch []byte, lo, hi int) { argSort(op, m.out[0], m.in[0], scratch, t.Shape, lo, hi) }
		},
	})
}

// argSortRows collects candidates until it has twice as many as are kept, and then
// sorts them and drops the worse half. Most numbers of a long sequence are only
// compared with the last one that stayed.
func argSortRows[T number](op ir.ArgSort, dst, src, scratch []byte, shape ir.Shape, lo, hi int) {
	type entry struct {
		value T
		index int64
	}
	compare := func(a, b entry) int {
		switch {
		case a.value == b.value || isNaN(a.value) && isNaN(b.value):
			return cmp.Compare(a.index, b.index)
		case (a.value < b.value || isNaN(b.value)) == op.Descending:
			return 1
		default:
			return -1
		}
	}
	n, inner, kept := shape[1], shape[2], op.Kept(shape[1])
	room := unsafe.Slice((*entry)(unsafe.Pointer(&scratch[0])), min(2*kept, n))
	for sequence := lo; sequence < hi; sequence++ {
		outer, column := sequence/inner, sequence%inner
		values, best := ir.As[T](src)[outer*n*inner+column:], room[:0]
		var bar T
		barred := false
		for j := range n {
			v := values[j*inner]
			if barred && (op.Descending && v <= bar || !op.Descending && v >= bar) {
				continue
			}
			if len(best) == cap(best) {
				slices.SortFunc(best, compare)
				best, bar, barred = best[:kept], best[kept-1].value, true
			}
			best = append(best, entry{v, int64(j)})
		}
		slices.SortFunc(best, compare)
		for j, e := range best[:kept] {
			ir.As[int64](dst)[(outer*kept+j)*inner+column] = e.index
		}
	}
}

func isNaN[T number](x T) bool { return math.IsNaN(float64(x)) }
