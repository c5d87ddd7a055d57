package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
)

// gemmAlgorithms returns cuBLASLt's heuristic list, which has one at least.
func (b *builder) gemmAlgorithms(p cublas.Problem) ([]cublas.Algorithm, error) {
	if !b.multiplies(p.In) {
		return nil, declined("bfloat16 needs compute capability 8.0")
	}
	handle, err := b.blasHandle()
	if err != nil {
		return nil, err
	}
	algorithms, err := borrow(b, b.gemms, p, func() ([]cublas.Algorithm, error) { return handle.Algorithms(p) })
	if err == nil && len(algorithms) == 0 {
		return nil, declined("cuBLASLt offers no algorithm")
	}
	return algorithms, err
}

// gemm returns the algorithm at a rank, from 0, in cuBLASLt's heuristic list.
// It declines past the list's end.
func (b *builder) gemm(p cublas.Problem, rank int) (cublas.Algorithm, error) {
	algorithms, err := b.gemmAlgorithms(p)
	if err != nil {
		return cublas.Algorithm{}, err
	}
	if rank >= len(algorithms) {
		return cublas.Algorithm{}, declined("cuBLASLt offers %d algorithms", len(algorithms))
	}
	return algorithms[rank], nil
}

func (d *Device) blasHandle() (handle cublas.Handle, err error) {
	d.blasMu.Lock()
	defer d.blasMu.Unlock()
	if d.blas == 0 {
		d.blas, err = cublas.NewHandle()
	}
	return d.blas, err
}

// gemm records a matrix product. Products that may run at once need separate
// workspaces.
func (s *stream) gemm(a cublas.Algorithm, m cublas.Operands) error {
	return s.device.blas.Multiply(s.handle, a, m)
}

// multiplication is a product that has all but a workspace.
type multiplication struct {
	algorithm cublas.Algorithm
	operands  cublas.Operands
}

// gemms records independent products side by side, as many at a time as find
// room in the workspace. Each must fit it alone.
func (s *stream) gemms(list []multiplication, workspace cu.Ptr, room int) error {
	var (
		branches []func() error
		used     layout
	)
	for _, m := range list {
		if used.size+m.algorithm.Workspace > room {
			if err := s.parallel(branches...); err != nil {
				return err
			}
			branches, used = nil, layout{}
		}
		m.operands.Workspace = workspace.Add(used.take(m.algorithm.Workspace))
		branches = append(branches, func() error { return s.gemm(m.algorithm, m.operands) })
	}
	return s.parallel(branches...)
}
