package cublas

import (
	"cmp"
	"unsafe"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Problem is out[M,N] = a[M,K]·b[K,N] + addend + bias over row-major
// matrices. Sums are float32, or float64 for such factors, and repeatable.
type Problem struct {
	M, N, K        int
	TransA, TransB bool // the factor is stored transposed
	// The elements from one stored row to the next; zero for dense rows. LDC
	// serves the addend too.
	LDA, LDB, LDC int
	// Batch is the number of products; zero counts as one. The strides are the
	// elements from one matrix to the next, and zero shares a factor.
	Batch                     int
	StrideA, StrideB, StrideC int
	In, Out                   ir.DType // of the factors, and of all else; Out is In or Float32
	TF32                      bool
	Bias                      bool
	// Alignment is the bytes that every address is a multiple of; zero for
	// [driver.Alignment].
	Alignment int
}

// Operands are a product's addresses. Addend may be zero or equal Out.
type Operands struct{ A, B, Addend, Bias, Out, Workspace cu.Ptr }

// Algorithm is one way to compute a problem.
type Algorithm struct {
	Workspace int // bytes

	problem Problem
	config  [8]uint64
}

type heuristic struct {
	config    [8]uint64
	workspace int
	state     status
	_         [5]int32
}

// MaxWorkspace is the most bytes that an algorithm asks for.
const MaxWorkspace = 32 << 20

const maxAlgorithms = 8

// Algorithms returns the ways that the library's heuristic ranks highest, the
// best first. There may be none.
func (h Handle) Algorithms(p Problem) ([]Algorithm, error) {
	const (
		workspaceLimit, reductionSchemes, alignmentOfA, alignmentOfOut = 1, 3, 5, 8
		reduceInComputeType                                            = 2
	)
	alignment := cmp.Or(p.Alignment, driver.Alignment)
	d := describe(p, cu.Ptr(alignment)) // the heuristic looks only at the bias's alignment
	defer d.destroy()
	var preference object
	if d.check(preferenceCreate(&preference)); d.err != nil {
		return nil, d.err
	}
	defer preferenceDestroy(preference)
	set(d, preferenceSet, preference, workspaceLimit, uint64(MaxWorkspace))
	set(d, preferenceSet, preference, reductionSchemes, uint32(reduceInComputeType))
	for attribute := int32(alignmentOfA); attribute <= alignmentOfOut; attribute++ {
		set(d, preferenceSet, preference, attribute, uint32(alignment))
	}
	if d.err != nil {
		return nil, d.err
	}
	results := make([]heuristic, maxAlgorithms)
	var count int32
	s := getHeuristic(h, d.desc, d.b, d.a, d.out, d.out, preference, maxAlgorithms, &results[0], &count)
	err := s.err("cublasLtMatmulAlgoGetHeuristic")
	var algorithms []Algorithm
	for _, r := range results[:count] {
		if r.state == 0 {
			algorithms = append(algorithms, Algorithm{Workspace: r.workspace, problem: p, config: r.config})
		}
	}
	return algorithms, err
}

// Multiply queues a product.
func (h Handle) Multiply(s cu.Stream, a Algorithm, m Operands) error {
	d := describe(a.problem, m.Bias)
	defer d.destroy()
	if d.err != nil {
		return d.err
	}
	one, zero := unsafe.Pointer(new(float32(1))), unsafe.Pointer(new(float64(0)))
	if a.problem.In == ir.Float64 {
		one = unsafe.Pointer(new(float64(1)))
	}
	beta := one
	if m.Addend == 0 {
		beta, m.Addend = zero, m.Out
	}
	return matmul(h, d.desc, one, m.B, d.b, m.A, d.a, beta, m.Addend, d.out, m.Out, d.out,
		&a.config, m.Workspace, a.Workspace, s).err("cublasLtMatmul")
}

// description is a problem in the library's column-major terms, where it reads
// outᵀ = bᵀ·aᵀ. It keeps the first error in its making.
type description struct {
	desc, a, b, out object
	err             error
}

var dataTypes = map[ir.DType]int32{ir.Float32: 0, ir.Float64: 1, ir.Float16: 2, ir.BFloat16: 14}

func describe(p Problem, bias cu.Ptr) *description {
	const (
		compute32, compute64, computeTF32              = 68, 70, 77
		transFirst, transSecond, epilogue, biasPointer = 3, 4, 7, 8
		epilogueBias, transposed                       = 4, 1
	)
	d := &description{}
	compute := int32(compute32)
	if p.In == ir.Float64 {
		compute = compute64
	} else if p.In == ir.Float32 && p.TF32 {
		compute = computeTF32
	}
	d.check(descCreate(&d.desc, compute, dataTypes[p.In.Compute()]))
	if p.TransB {
		set(d, descSet, d.desc, transFirst, int32(transposed))
	}
	if p.TransA {
		set(d, descSet, d.desc, transSecond, int32(transposed))
	}
	if p.Bias {
		set(d, descSet, d.desc, epilogue, uint32(epilogueBias))
		set(d, descSet, d.desc, biasPointer, bias)
	}
	d.a = d.layout(p.In, p.M, p.K, p.TransA, p.LDA, p.Batch, p.StrideA)
	d.b = d.layout(p.In, p.K, p.N, p.TransB, p.LDB, p.Batch, p.StrideB)
	d.out = d.layout(p.Out, p.M, p.N, false, p.LDC, p.Batch, p.StrideC)
	return d
}

func (d *description) layout(t ir.DType, rows, columns int, transposed bool, leading, batch, stride int) (o object) {
	const batchCount, batchStride = 5, 6
	if transposed {
		rows, columns = columns, rows
	}
	d.check(layoutCreate(&o, dataTypes[t], columns, rows, cmp.Or(leading, columns)))
	if batch > 1 {
		set(d, layoutSet, o, batchCount, int32(batch))
		set(d, layoutSet, o, batchStride, int64(stride))
	}
	return o
}

func set[T any](d *description, setAttribute setter, o object, attribute int32, value T) {
	if d.err == nil {
		d.check(setAttribute(o, attribute, unsafe.Pointer(&value), unsafe.Sizeof(value)))
	}
}

func (d *description) check(s status) {
	if d.err == nil {
		d.err = s.err("describing a matrix product")
	}
}

func (d *description) destroy() {
	descDestroy(d.desc)
	for _, o := range []object{d.a, d.b, d.out} {
		layoutDestroy(o)
	}
}
