package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/ir"
)

// splitsDepth reports whether a product is so deep, for the size of its result, that
// each of threads might do better with a slice of the depth than with a part of the
// result, and whether that is likely.
func (p matMul) splitsDepth(threads int) (possible, likely bool) {
	const mostElements = 1 << 18 // in the result, of which each thread has a copy
	possible = p.batch == 1 && threads > 1 && p.m*p.n <= mostElements && p.k >= 128*threads && p.k >= 2*max(p.m, p.n)
	return possible, possible && p.m*p.n <= 8192*threads && p.k >= 256*threads && !p.stable
}

func splitDepthKernel[T gemm.Float](d *device, e gemm.Engine[T], p matMul, threads int) *kernel {
	stride, scratchLen := e.Whole(p.n), e.ScratchFor(p.k, p.n)
	sums := e.Slices(threads, p.m*stride)
	adders := min(d.pool.Workers(sums.Len/8), p.m)
	return &kernel{workspace: bytesOf[T](sums.Len + threads*scratchLen), bind: func(m *memory) (func(), error) {
		a := factor(elements[T](m.in, p.left), 0, p.m, p.k, p.TransA)
		b := factor(elements[T](m.in, p.right), 0, p.k, p.n, p.TransB)
		c, ep, work := factor(ir.As[T](m.out[0]), 0, p.m, p.n, false), epilogueOf[T](m, p.MatMul), ir.As[T](m.work)
		multiply := func(worker, slice int) {
			lo, hi := workers.Split(p.k, threads, slice)
			sum := gemm.RowMajor(work[sums.Starts[slice]:], p.m, p.n, stride)
			e.Mul(sum, a.Slice(0, p.m, lo, hi), b.Slice(lo, hi, 0, p.n), gemm.Epilogue[T]{}, work[sums.Len+worker*scratchLen:])
		}
		add := func(_, part int) {
			lo, hi := workers.Split(p.m, adders, part)
			sums.Total(c.Slice(lo, hi, 0, p.n), work[lo*stride:], stride, ep.From(0, lo*p.n))
		}
		return func() {
			d.pool.For(threads, threads, multiply)
			d.pool.For(adders, adders, add)
		}, nil
	}}
}
