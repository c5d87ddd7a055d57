package cpu

import "github.com/volute-ml/volute/internal/ir"

type number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// cumulators hold the kernel for each type. It runs along the middle axis of
// [outer, n, inner], for the outer places in [lo, hi).
var cumulators = map[ir.DType]func(fn ir.Fn, dst, src, scratch []byte, shape ir.Shape, lo, hi int){
	ir.Int8:    cumulateRows[int8, int8],
	ir.Int16:   cumulateRows[int16, int16],
	ir.Int32:   cumulateRows[int32, int32],
	ir.Int64:   cumulateRows[int64, int64],
	ir.Uint8:   cumulateRows[uint8, uint8],
	ir.Uint16:  cumulateRows[uint16, uint16],
	ir.Uint32:  cumulateRows[uint32, uint32],
	ir.Uint64:  cumulateRows[uint64, uint64],
	ir.Float32: cumulateRows[float32, float64],
	ir.Float64: cumulateRows[float64, float64],
}

func (d *device) cumulate(op ir.Cumulate, t ir.Type) *kernel {
	cumulate := cumulators[t.DType]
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
