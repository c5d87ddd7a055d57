package cuda

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// gemmRanks is how many of cuBLASLt's algorithms become candidates.
const gemmRanks = 4

// matmul is a call of ir.MatMul or ir.StridedMatMul.
type matmul struct {
	cublas.Problem // without the epilogue
	epilogue       epilogue
	a, b, out      ir.Type // as if they were dense
	places         [2]ir.Place
}

func matmulOf(op ir.StridedMatMul, call driver.Call) matmul {
	in := op.Dense(call.In)
	p := matmul{epilogue: epilogueOf(in, op.Product.ReLU), a: in[0], b: in[1], out: call.Out[0], places: op.Places}
	p.Problem = cublas.Problem{TransA: op.Product.TransA, TransB: op.Product.TransB, In: p.a.DType, Out: p.a.DType}
	if p.places[0].Shape != nil || p.places[1].Shape != nil {
		p.Alignment = ir.StridedUnit * p.In.Size()
	}
	return p.measured()
}

// measured returns p with the extents and the strides of its tensors.
func (p matmul) measured() matmul {
	p.Batch, p.M, p.N, p.K = ir.MatMul{TransA: p.TransA, TransB: p.TransB}.Dims(p.a.Shape, p.b.Shape)
	p.StrideA, p.LDA = matrixStrides(p.a, p.places[0])
	p.StrideB, p.LDB = matrixStrides(p.b, p.places[1])
	p.StrideC = p.M * p.N
	return p
}

// matrixStrides returns the elements from one of a factor's matrices to the next, and from one stored row to the next.
func matrixStrides(t ir.Type, place ir.Place) (matrix, row int) {
	strides := place.Strides
	if strides == nil {
		strides = t.Shape.Strides()
	}
	return strides[0], strides[t.Rank()-2]
}

// factors returns where the first elements of a and b are.
func (p matmul) factors(m operands) (a, b cu.Ptr) {
	return m.in[0].Add(p.places[0].Offset * p.In.Size()), m.in[1].Add(p.places[1].Offset * p.In.Size())
}

func (d *Device) matmulCandidates(op ir.StridedMatMul, call driver.Call) []driver.Candidate {
	p := matmulOf(op, call)
	var candidates []driver.Candidate
	ranked := func(name string, notes driver.Notes, p matmul, build func(*builder, matmul, int) (*kernel, error)) {
		for rank := range gemmRanks {
			ofRank := func(b *builder) (*kernel, error) { return build(b, p, rank) }
			candidates = append(candidates, d.fallible(fmt.Sprintf("%s/%d", name, rank), notes, ofRank))
		}
	}
	if p.In == ir.Float32 && d.gpu.Major >= 8 {
		rounded := p
		rounded.TF32 = true
		if p.worthAligning() {
			ranked("cublas-aligned-tf32", driver.TF32, rounded, (*builder).alignedMatmul)
		}
		ranked("cublas-tf32", driver.TF32, rounded, (*builder).blasMatmul)
	}
	if p.In.IsHalf() && p.worthAligning() {
		ranked("cublas-aligned", 0, p, (*builder).alignedMatmul)
	}
	ranked("cublas", 0, p, (*builder).blasMatmul)
	candidates = append(candidates, d.convolvingCandidates(p)...)
	return append(candidates, trusted(d.single("direct", 0, func(b *builder) *kernel { return b.directMatmul(p) })))
}

// blasMatmul leaves the residual to cuBLASLt, and the bias if it can. It keeps
// the ReLU, which in some of the library's kernels turns NaN into zero.
func (b *builder) blasMatmul(p matmul, rank int) (*kernel, error) {
	problem, after := p.Problem, epilogue{relu: p.epilogue.relu}
	problem.Bias = p.epilogue.bias
	algorithm, err := b.gemm(problem, rank)
	if errors.Is(err, driver.ErrDeclined) && problem.Bias {
		after.bias = true
		algorithm, err = b.gemm(p.Problem, rank)
	}
	if err != nil {
		return nil, err
	}
	core := &kernel{workspace: algorithm.Workspace, record: func(s *stream, m operands) error {
		at := cublas.Operands{Bias: m.in[ir.BiasOperand], Out: m.out[0], Workspace: m.workspace}
		at.A, at.B = p.factors(m)
		if p.epilogue.residual {
			at.Addend = m.in[ir.ResidualOperand]
		}
		return s.gemm(algorithm, at)
	}}
	return b.framed(core, unframed(p.a), unframed(p.b), unframed(p.out), after), nil
}

// aligned returns the product with zeros added until every stored row is a
// multiple of 16 bytes, as cuBLASLt's fastest kernels need.
func (p matmul) aligned() matmul {
	multiple := 16 / p.In.Size()
	m, n, k := p.M, intmath.RoundUp(p.N, multiple), p.K
	if p.TransA {
		m = intmath.RoundUp(m, multiple)
	}
	if !p.TransA || p.TransB {
		k = intmath.RoundUp(k, multiple)
	}
	resized := func(t ir.Type, rows, columns int, transposed bool) ir.Type {
		if transposed {
			rows, columns = columns, rows
		}
		return ir.Type{DType: t.DType, Shape: t.Shape.With(t.Rank()-2, rows).With(t.Rank()-1, columns)}
	}
	p.a, p.b, p.out = resized(p.a, m, k, p.TransA), resized(p.b, k, n, p.TransB), resized(p.out, m, n, false)
	return p.measured()
}

// worthAligning reports whether a product is unaligned, and large enough to
// repay copies. Only dense factors are copied.
func (p matmul) worthAligning() bool {
	const large = 1 << 28
	padded := p.aligned()
	if p.places[0].Shape != nil && !padded.a.Equal(p.a) || p.places[1].Shape != nil && !padded.b.Equal(p.b) {
		return false
	}
	return p.Batch*p.M*p.N >= large/p.K && padded.Problem != p.Problem
}

func (b *builder) alignedMatmul(p matmul, rank int) (*kernel, error) {
	inner, after := p.aligned(), epilogue{}
	if !inner.out.Equal(p.out) {
		inner.epilogue, after = epilogue{}, p.epilogue
	}
	core, err := b.blasMatmul(inner, rank)
	if err != nil {
		return nil, err
	}
	within := func(t, whole ir.Type) frame { return frame{t, whole.Shape, make([]int, t.Rank())} }
	return b.framed(core, within(p.a, inner.a), within(p.b, inner.b), within(p.out, inner.out), after), nil
}

func (b *builder) directMatmul(p matmul) *kernel {
	const tile = 16
	ix := csource.IndexerUpTo(max(p.a.Shape.Size(), p.b.Shape.Size(), p.out.Shape.Size(), p.places[0].Span(), p.places[1].Span()))
	f := b.function(sourceOf("matmul", map[string]any{"T": p.In, "I": ix.I, "TRANS_A": p.TransA, "TRANS_B": p.TransB}, "matmul_direct.cu"))
	down, across := intmath.CeilDiv(p.M, tile), intmath.CeilDiv(p.N, tile)
	return &kernel{record: func(s *stream, m operands) error {
		a, b := p.factors(m)
		return s.start(f, grid{blocks: p.Batch * down * across, threads: tile * tile},
			a, b, m.out[0], m.in[ir.BiasOperand], m.in[ir.ResidualOperand], p.epilogue.relu,
			ix.Numbers(p.M, p.N, p.K), ix.Numbers(p.StrideA, p.LDA), ix.Numbers(p.StrideB, p.LDB), ix.Divisors(down), ix.Divisors(across))
	}}
}
