package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// gemmRanks is how many of cuBLASLt's algorithms become candidates.
const gemmRanks = 4

// matmul is a call of ir.MatMul.
type matmul struct {
	cublas.Problem // dense, and without the epilogue
	epilogue       epilogue
	a, b, out      ir.Type
}

func matmulOf(op ir.MatMul, call driver.Call) matmul {
	p := matmul{epilogue: epilogueOf(call.In, op.ReLU), a: call.In[0], b: call.In[1], out: call.Out[0]}
	batch, m, n, k := op.Dims(p.a.Shape, p.b.Shape)
	p.Problem = cublas.Problem{
		M: m, N: n, K: k, TransA: op.TransA, TransB: op.TransB, In: p.a.DType, Out: p.a.DType,
		Batch: batch, StrideA: m * k, StrideB: k * n, StrideC: m * n,
	}
	return p
}

func (d *Device) matmulCandidates(op ir.MatMul, call driver.Call) []driver.Candidate {
	p := matmulOf(op, call)
	var candidates []driver.Candidate
	ranked := func(name string, notes driver.Notes, p matmul, build func(*builder, matmul, int) (*kernel, error)) {
		for rank := range gemmRanks {
			candidates = append(candidates, d.candidate(fmt.Sprintf("%s/%d", name, rank), notes, func(b *builder) (driver.Plan, error) {
				k, err := build(b, p, rank)
				return k.plan(), err
			}))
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
	return append(candidates, trusted(d.single("direct", 0, func(b *builder) *kernel { return b.directMatmul(p) })))
}

// blasMatmul leaves to cuBLASLt as much of the epilogue as it takes.
func (b *builder) blasMatmul(p matmul, rank int) (*kernel, error) {
	problem, after := p.Problem, epilogue{}
	problem.Bias, problem.ReLU = p.epilogue.bias, p.epilogue.relu
	algorithm, err := b.gemm(problem, rank)
	if errors.Is(err, driver.ErrDeclined) && problem != p.Problem {
		after = epilogue{bias: p.epilogue.bias, relu: p.epilogue.relu}
		algorithm, err = b.gemm(p.Problem, rank)
	}
	if err != nil {
		return nil, err
	}
	return b.followedBy(&kernel{workspace: algorithm.Workspace, record: func(s *stream, m operands) error {
		return s.gemm(algorithm, cublas.Operands{
			A: m.in[0], B: m.in[1], Bias: m.in[ir.BiasOperand], Addend: m.in[ir.ResidualOperand], Out: m.out[0], Workspace: m.workspace,
		})
	}}, after, p.out), nil
}

// rows is a matrix, or a batch of them, whose rows may be spaced out.
type rows struct{ count, length, leading int }

// alignedRows returns t with each row on a multiple of 16 bytes.
func alignedRows(t ir.Type) rows {
	length := t.Shape[t.Rank()-1]
	return rows{t.Shape.Size() / length, length, roundUp(length, 16/t.DType.Size())}
}

func (r rows) spaced() bool { return r.leading != r.length }

// worthAligning reports whether a product is large, and has rows that keep
// cuBLASLt from its fastest kernels.
func (p matmul) worthAligning() bool {
	const large = 1 << 24
	return p.Batch*p.M*p.N >= large/p.K && slices.ContainsFunc([]ir.Type{p.a, p.b, p.out}, func(t ir.Type) bool { return alignedRows(t).spaced() })
}

// alignedMatmul multiplies copies whose rows are aligned.
func (b *builder) alignedMatmul(p matmul, rank int) (*kernel, error) {
	var space layout
	size := p.In.Size()
	spacing := ir.Fused{Out: []ir.Type{p.a, p.b}}
	var matrices [3]rows
	var offsets [3]int
	for i, t := range []ir.Type{p.a, p.b, p.out} {
		r := alignedRows(t)
		if matrices[i] = r; r.spaced() {
			offsets[i] = space.take(r.count * r.leading * size)
		}
		if r.spaced() && i < len(spacing.Out) {
			spacing.Loops = append(spacing.Loops, ir.Loop{
				Shape:  ir.Shape{r.count, r.length},
				Body:   []ir.Instr{{Fn: ir.Load, DType: p.In.Compute(), Access: ir.Access{Operand: i, Strides: []int{r.length, 1}}}},
				Stores: []ir.Store{{Access: ir.Access{Operand: i, Strides: []int{r.leading, 1}}}},
			})
		}
	}
	stride := func(r rows) int { return r.count / p.Batch * r.leading }
	a, w, out := matrices[0], matrices[1], matrices[2]
	inner := p
	inner.LDA, inner.LDB, inner.LDC = a.leading, w.leading, out.leading
	inner.StrideA, inner.StrideB, inner.StrideC = stride(a), stride(w), stride(out)
	var finish *kernel
	if out.spaced() {
		inner.epilogue, finish = epilogue{}, b.finish(p.epilogue, p.out, out.leading)
	}
	multiply, err := b.blasMatmul(inner, rank)
	if err != nil {
		return nil, err
	}
	spread, scratch := b.fused(spacing, spacing.Out), space.take(multiply.workspace)

	return &kernel{workspace: space.size, record: func(s *stream, m operands) error {
		at := []cu.Ptr{m.in[0], m.in[1], m.out[0]}
		for i, r := range matrices {
			if r.spaced() {
				at[i] = m.workspace.Add(offsets[i])
			}
		}
		bias, residual := m.in[ir.BiasOperand], m.in[ir.ResidualOperand]
		spreading := use{spread, operands{in: m.in[:2], out: at[:2]}}
		if finish == nil {
			return s.inOrder(spreading, use{multiply, operands{[]cu.Ptr{at[0], at[1], bias, residual}, m.out, m.workspace.Add(scratch)}})
		}
		return s.inOrder(spreading,
			use{multiply, operands{[]cu.Ptr{at[0], at[1], 0, 0}, at[2:], m.workspace.Add(scratch)}},
			use{finish, operands{in: []cu.Ptr{at[2], bias, residual}, out: m.out}})
	}}, nil
}

func (b *builder) directMatmul(p matmul) *kernel {
	const tile = 16
	ix := indexerFor(p.a, p.b, p.out)
	f := b.function(sourceOf("matmul", map[string]any{"T": p.In, "I": ix.dtype, "TRANS_A": p.TransA, "TRANS_B": p.TransB}, "matmul_direct.cu"))
	down, across := ceilDiv(p.M, tile), ceilDiv(p.N, tile)
	return &kernel{record: func(s *stream, m operands) error {
		return s.start(f, grid{blocks: p.Batch * down * across, threads: tile * tile},
			m.in[0], m.in[1], m.out[0], m.in[ir.BiasOperand], m.in[ir.ResidualOperand], p.epilogue.relu,
			slices.Concat(ix.number(p.M), ix.number(p.N), ix.number(p.K)), ix.divisors(down), ix.divisors(across))
	}}
}
