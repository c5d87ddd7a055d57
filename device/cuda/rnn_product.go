package cuda

import (
	"cmp"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
)

// product is a matrix product with a workspace for each direction that may run it at once.
type product struct {
	algorithm cublas.Algorithm
	workspace int // the offset of the first
}

// algorithm solves a problem in the task's arithmetic.
func (t rnnTask) algorithm(b *builder, p cublas.Problem) (cublas.Algorithm, error) {
	p.In, p.Out, p.TF32, p.Alignment = t.DType, cmp.Or(p.Out, t.DType), t.TF32, 16
	return b.gemm(p, 0)
}

// product plans a problem, and finds room for its workspaces.
func (t rnnTask) product(b *builder, work *layout, atOnce int, p cublas.Problem) (product, error) {
	algorithm, err := t.algorithm(b, p)
	return product{algorithm, work.take(atOnce * aligned(algorithm.Workspace))}, err
}

// branch returns a function that records the product.
func (p product) branch(s *stream, direction int, workspace cu.Ptr, m cublas.Operands) func() error {
	m.Workspace = workspace.Add(p.workspace + direction*aligned(p.algorithm.Workspace))
	return func() error { return s.gemm(p.algorithm, m) }
}

// perLayer plans a product for each window of each layer, given its tokens and
// the width of its input. Products that cannot overlap share a workspace.
func (st *rnnStack) perLayer(b *builder, work *layout, atOnce int, windows []window, problem func(tokens, input int) cublas.Problem) ([][]product, error) {
	products, start := make([][]product, st.Layers), *work
	for layer := range products {
		if len(windows) > 1 {
			start = *work
		}
		for _, w := range windows {
			room := start
			p, err := st.product(b, &room, atOnce, problem(w.steps*st.batch, st.inputOf(layer)))
			if err != nil {
				return nil, err
			}
			products[layer], work.size = append(products[layer], p), max(work.size, room.size)
		}
	}
	return products, nil
}
