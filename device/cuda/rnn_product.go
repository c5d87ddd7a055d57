package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/driver"
)

// product is a matrix product with a workspace for each direction that may run it at once.
type product struct {
	algorithm cublas.Algorithm
	workspace int // the offset of the first
}

// newProduct finds room for a product's workspaces.
func newProduct(a cublas.Algorithm, work *layout, atOnce int) product {
	return product{a, work.take(atOnce * driver.Aligned(a.Workspace))}
}

// algorithm solves a problem in the task's arithmetic.
func (t rnnTask) algorithm(b *builder, p cublas.Problem) (cublas.Algorithm, error) {
	p.In = t.DType
	p.Out = t.DType
	p.TF32 = t.TF32
	return b.rankedAlgorithm(p, 0)
}

// rankedAlgorithm returns the algorithm at a rank in cuBLASLt's list, or its last: one
// of a cell's products may have few to choose from while another has many.
func (b *builder) rankedAlgorithm(p cublas.Problem, rank int) (cublas.Algorithm, error) {
	p.Alignment = 16
	algorithms, err := b.gemmAlgorithms(p)
	if err != nil {
		return cublas.Algorithm{}, err
	}
	return algorithms[min(rank, len(algorithms)-1)], nil
}

// branch returns a function that records the product.
func (p product) branch(s *stream, direction int, workspace cu.Ptr, m cublas.Operands) func() error {
	m.Workspace = workspace.Add(p.workspace + direction*driver.Aligned(p.algorithm.Workspace))
	return func() error { return s.gemm(p.algorithm, m) }
}

// perLayer plans a product for each window of each layer, given its tokens and
// the width of its input. Products that cannot overlap share a workspace.
func (st *rnnStack) perLayer(
	b *builder, work *layout, atOnce int, windows []window, problem func(tokens, input int) cublas.Problem,
) ([][]product, error) {
	products, start := make([][]product, st.Layers), *work
	for layer := range products {
		if len(windows) > 1 {
			start = *work
		}
		for _, w := range windows {
			a, err := st.algorithm(b, problem(w.steps*st.batch, st.inputOf(layer)))
			if err != nil {
				return nil, err
			}
			room := start
			products[layer] = append(products[layer], newProduct(a, &room, atOnce))
			work.size = max(work.size, room.size)
		}
	}
	return products, nil
}
