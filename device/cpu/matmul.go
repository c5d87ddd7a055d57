package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) matMulCandidates(op ir.MatMul, call driver.Call) []driver.Candidate {
	p := matMul{MatMul: op, left: 0, right: 1, stable: call.IsStable(1)}
	p.batch, p.m, p.n, p.k = op.Dims(call.In[0].Shape, call.In[1].Shape)
	if call.In[0].DType == ir.Float64 {
		return productCandidates[float64](d, p, true)
	}
	return productCandidates[float32](d, p, true)
}

// matMul is a product of matrices, of whichever op.
type matMul struct {
	ir.MatMul
	batch, m, n, k int
	left, right    int  // the factors' operands
	stable         bool // whether the right one is
	bfloats        bool // whether it is rounded
}

func productCandidates[T gemm.Float](d *device, p matMul, trusted bool) []driver.Candidate {
	e := gemm.New[T](d.isa)
	exact := productCandidatesOn(d, e, p, trusted)
	if !e.MultipliesPairs() || p.Wide {
		return exact
	}
	p.bfloats = true
	return append(inBFloats(productCandidatesOn(d, e.InBFloats(), p, false)...), exact...)
}

func productCandidatesOn[T gemm.Float](d *device, e gemm.Engine[T], p matMul, trusted bool) []driver.Candidate {
	// Few rows take as long as several, since they wait for the right factor.
	threads := d.pool.Workers(e.Nanoseconds(p.batch * max(p.m, 4) * e.Whole(p.n) * (p.k + 4)))
	whole := candidate("gemm", trusted, func() (*kernel, error) { return matMulKernel(d, e, p, threads), nil })
	split := candidate("gemm-split-depth", false, func() (*kernel, error) { return splitDepthKernel(d, e, p, threads), nil })
	switch possible, likely := p.splitsDepth(threads); {
	case likely:
		return []driver.Candidate{split, whole}
	case possible:
		return []driver.Candidate{whole, split}
	}
	return []driver.Candidate{whole}
}

// elements views an operand, and is nil for an absent one.
func elements[T ir.Element](in [][]byte, operand int) []T {
	if operand >= len(in) || len(in[operand]) == 0 {
		return nil
	}
	return ir.As[T](in[operand])
}

func epilogueOf[T gemm.Float](m *memory, op ir.MatMul) gemm.Epilogue[T] {
	return gemm.Epilogue[T]{
		Bias:      elements[T](m.in, ir.BiasOperand),
		Add:       elements[T](m.in, ir.ResidualOperand),
		Rectifier: rectifierOf[T](op.ReLU, op.Rectifier),
	}
}

func rectifierOf[T gemm.Float](rectified bool, r ir.Rectifier) micro.Rectifier[T] {
	switch {
	case !rectified:
		return micro.Rectifier[T]{}
	case r.Ceiling != 0:
		return micro.CappedReLU(T(r.Ceiling))
	case r.Leak != 0:
		return micro.LeakyReLU(T(r.Leak))
	case r.HardSwish:
		return micro.HardSwish[T]()
	default:
		return micro.ReLU[T]()
	}
}

// bytesOf returns the size of n elements.
func bytesOf[T gemm.Float](n int) int { return n * len(ir.AsBytes(make([]T, 1))) }

// factor views one matrix of a batch.
func factor[T gemm.Float](data []T, index, rows, cols int, transposed bool) gemm.Matrix[T] {
	data = data[index*rows*cols:]
	if transposed {
		return gemm.RowMajor(data, cols, rows, rows).T()
	}
	return gemm.RowMajor(data, rows, cols, cols)
}

// packedFactor is the layout of a stable right factor.
type packedFactor struct {
	batch, k, n         int
	transposed, bfloats bool
}

// streams reports whether the product reads each weight once, from far beyond the caches.
// Packing them would then only hold them twice.
func (p matMul) streams() bool {
	const manyWeights = 1 << 22
	return p.m == 1 && p.k*p.n >= manyWeights && !p.bfloats
}

func matMulKernel[T gemm.Float](d *device, e gemm.Engine[T], p matMul, threads int) *kernel {
	job := e.Split(p.m, p.n, p.k, workers.PartsEach(threads, p.batch))
	scratchLen := e.ScratchFor(p.k, p.n)
	// A transposed left factor is worth the copying that Mul does.
	prepacked := p.stable && !p.TransA && !e.Narrow(p.m, p.n, p.k) && !p.streams()
	if prepacked {
		scratchLen = 0
	}
	return &kernel{workspace: bytesOf[T](threads * scratchLen), bind: func(m *memory) (func(), error) {
		a, b, c := elements[T](m.in, p.left), elements[T](m.in, p.right), ir.As[T](m.out[0])
		ep, scratch, refresh := epilogueOf[T](m, p.MatMul), ir.As[T](m.work), func() {}
		var packed []T
		if prepacked {
			var err error
			if packed, refresh, err = packFactor(d, m, e, p); err != nil {
				return nil, err
			}
		}
		if p.batch*job.Parts() == 1 && !prepacked {
			left := factor(a, 0, p.m, p.k, p.TransA)
			right := factor(b, 0, p.k, p.n, p.TransB)
			return wholeProduct(e, factor(c, 0, p.m, p.n, false), left, right, ep, scratch), nil
		}
		body := func(worker, item int) {
			i, part := item/job.Parts(), item%job.Parts()
			c, a, ep := factor(c, i, p.m, p.n, false), factor(a, i, p.m, p.k, p.TransA), ep.From(0, i*p.m*p.n)
			if prepacked {
				e.MulPackedPart(job, part, c, a, e.Packed(packed[i*e.PackedLen(p.k, p.n):], p.k, p.n), ep)
			} else {
				e.MulPart(job, part, c, a, factor(b, i, p.k, p.n, p.TransB), ep, scratch[worker*scratchLen:])
			}
		}
		return func() {
			refresh()
			d.pool.For(p.batch*job.Parts(), threads, body)
		}, nil
	}}
}

// wholeProduct returns the run of a product that is not divided. A deep model of small ones waits
// for what its steps point to, so all that this needs lies together.
func wholeProduct[T gemm.Float](e gemm.Engine[T], c, a, b gemm.Matrix[T], ep gemm.Epilogue[T], scratch []T) func() {
	return func() { e.Mul(c, a, b, ep, scratch) }
}

func packFactor[T gemm.Float](d *device, m *memory, e gemm.Engine[T], p matMul) (packed []T, refresh func(), err error) {
	b, size := elements[T](m.in, p.right), e.PackedLen(p.k, p.n)
	panels := intmath.CeilDiv(p.n, e.Panel())
	pack := func(_, item int) {
		i, lo := item/panels, item%panels*e.Panel()
		hi := min(lo+e.Panel(), p.n)
		e.Packed(packed[i*size:], p.k, p.n).Columns(lo, hi).Fill(factor(b, i, p.k, p.n, p.TransB).Slice(0, p.k, lo, hi))
	}
	data, refresh, err := m.packed(p.right, packedFactor{p.batch, p.k, p.n, p.TransB, p.bfloats}, bytesOf[T](p.batch*size), func([]byte) {
		d.pool.For(p.batch*panels, d.pool.Workers(p.batch*size/4), pack)
	})
	packed = ir.As[T](data)
	return packed, refresh, err
}
